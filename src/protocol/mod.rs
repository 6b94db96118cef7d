//! The System-One wire contract: requests, replies, errors and limits. No I/O.
//!
//! A [`Request`] that exists has been checked, so the rest of the crate can trust it.

mod error;
mod field;
mod json;
pub mod limits;
mod options;
mod python;
mod question;
mod reply;
mod request;
#[cfg(feature = "app")]
mod schema;
mod shape;
#[cfg(test)]
pub(crate) mod tests;

pub use error::{Detail, Error, ErrorBody, ErrorKind, Step, Violation};
pub use options::{MinConfidence, Options, Overflow};
pub use python::python_repr;
pub use question::{Alternative, Kind, Question, Questions, Text, bucket};
pub(crate) use reply::first_largest;
pub use reply::{
    Abstention, Action, Answer, BatchReply, Collapsed, Decision, Reply, Routing, TotalUsage, Tournament,
    Usage, Window, jev_confidence, round,
};
pub use request::{BatchRequest, Request, State};
pub use shape::Shape;

/// Whose conventions requests and replies follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// Jev's shape. Input is read whole, or the reply says what was left out, or it is refused.
    #[default]
    Jev,
    /// The answers and reply fields of upstream's own server, with its clipping.
    Laya,
}
