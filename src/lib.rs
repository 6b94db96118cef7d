//! Runs Laya, a model that answers typed questions about a text in one forward pass.

pub mod backend;
pub mod checkpoint;
pub mod model;
pub mod protocol;
