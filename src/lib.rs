//! Runs Laya, a model that answers typed questions about a text in one forward pass.

pub mod backend;
pub mod checkpoint;
#[cfg(feature = "app")]
pub mod cli;
pub mod engine;
pub mod model;
#[cfg(feature = "app")]
mod net;
pub mod prompt;
pub mod protocol;
#[cfg(feature = "app")]
pub mod proxy;
#[cfg(feature = "app")]
pub mod router;
#[cfg(feature = "app")]
pub mod server;
pub mod tune;

pub use engine::{Engine, Settings};

/// Runs the examples of the manual's page on the library.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryPage;
