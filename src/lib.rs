//! Runs Laya, a model that answers typed questions about a text in one forward pass.
