//! Tests of layad as its users meet it. One binary, so that the crate is linked once.

#![cfg(feature = "app")]

mod ask;
mod bench;
mod checkpoints;
mod completions;
#[cfg(feature = "cuda")]
mod cuda;
mod doctor;
mod playground;
mod routing;
mod server;
mod sidecar;
mod support;
mod tune;
