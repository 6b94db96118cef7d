//! The seam between routing and inference.

use futures_util::future::BoxFuture;

use crate::engine::Engine;
use crate::protocol::{Error, Reply, Request};

/// Answers a router's questions. Dropping the future gives up on them.
pub trait Classifier: Send + Sync {
    /// The answers to one request.
    fn classify(&self, request: Request) -> BoxFuture<'_, Result<Reply, Error>>;
}

impl Classifier for Engine {
    fn classify(&self, request: Request) -> BoxFuture<'_, Result<Reply, Error>> {
        Box::pin(self.ask(request))
    }
}
