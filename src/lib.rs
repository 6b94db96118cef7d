//! Runs Laya, a model that answers typed questions about a text in one forward pass.

pub mod backend;
pub mod checkpoint;
pub mod engine;
pub mod model;
pub mod prompt;
pub mod protocol;

pub use engine::{Engine, Settings};
