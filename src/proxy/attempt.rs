//! One try of one model. However it ends, the breaker hears of it at most once.

use std::sync::Arc;
use std::time::Instant;

use super::events::{Ending, Observer};
use crate::router::Routing;
use crate::router::breaker::Permit;
use crate::router::conversation::{Key, call_key, id_key};
use crate::router::record::Outcome;

/// A request in progress. Dropped without a verdict, as when the client hangs up, it counts neither way.
pub struct Attempt {
    routing: Arc<Routing>,
    permit: Option<Permit>,
    outcome: Outcome,
    start: Instant,
    /// The conversation to remember the model for; `None` if this is no turn of one and is not to be judged.
    conversation: Option<Key>,
    has_called: bool,
}

impl Attempt {
    /// `outcome` has its model, price, decision and kind; the rest is filled in at the end.
    pub fn new(routing: Arc<Routing>, permit: Permit, outcome: Outcome, conversation: Option<Key>) -> Self {
        Self {
            routing,
            permit: Some(permit),
            outcome,
            start: Instant::now(),
            conversation,
            has_called: false,
        }
    }

    /// The configured name of the model.
    pub fn model(&self) -> &str {
        &self.outcome.model
    }

    fn remember(&self, key: Key) {
        let Outcome { model, decision, kind, .. } = &self.outcome;
        self.routing.remember(key, model, decision.as_deref(), kind.as_deref());
    }

    /// Notes that this model is the one that answers, before the client can send what follows.
    pub fn answers(&self, observer: &Observer) {
        let Some(conversation) = self.conversation else { return };
        let ids = [&self.outcome.decision, &observer.response_id].into_iter().flatten();
        ids.map(|id| id_key(id)).chain([conversation]).for_each(|key| self.remember(key));
    }

    /// Takes in what the reply has shown, and gives the verdict if the provider has said how it ends.
    pub fn settle(&mut self, observer: &Observer) {
        if let Some((conversation, id)) = self.conversation.as_ref().zip(observer.call_id.as_ref())
            && !std::mem::replace(&mut self.has_called, true)
        {
            self.remember(call_key(conversation, id));
        }
        self.outcome.usage = observer.usage;
        match observer.ending {
            Some(Ending::Complete) => self.record(true),
            Some(Ending::Failed) => self.fail("sent an error in place of its reply"),
            Some(Ending::Refused) | None => {}
        }
    }

    /// Counts a failure. `why` follows the model's name in the log, so it holds nothing that the provider wrote.
    pub fn fail(&mut self, why: &str) {
        if self.permit.is_some() {
            tracing::warn!("model `{}` {why}", self.outcome.model);
        }
        self.record(false);
    }

    fn record(&mut self, ok: bool) {
        if self.conversation.is_some() && self.permit.take().is_some() {
            (self.outcome.ok, self.outcome.seconds) = (ok, Some(self.start.elapsed().as_secs_f64()));
            self.routing.record(&self.outcome);
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(permit) = self.permit {
            self.routing.release(&self.outcome.model, permit);
        }
    }
}
