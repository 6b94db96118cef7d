//! Turns Laya's answers into a choice of LLM.
//!
//! [`policy`] decides, from [`rules`], [`select`] and [`breaker`]; none of them does I/O or reads a clock.
//! [`Routing`] gives them the classifier, the time and the [`store`].

pub mod ask;
pub mod breaker;
mod classifier;
pub mod config;
pub mod conversation;
mod decision;
pub mod frontier;
pub mod json;
mod needs;
pub mod policy;
pub mod record;
pub mod report;
pub mod rules;
pub mod select;
mod service;
pub mod store;

pub use classifier::Classifier;
pub use config::Config;
pub use decision::{Decision, Reason};
pub use needs::Needs;
pub use service::{RouterStatus, Routing, Status};
