//! Runs the real binary, apart from the environment and the caches of whoever runs the tests.

mod process;
mod requests;
mod server;

pub use process::{Layad, Output, layad};
pub use requests::{many, mixed, past_limits, question, with};
pub use server::{Reply, Server};

/// The folder of a bundle with all three checkpoints, untrained.
pub fn standin() -> String {
    std::env::var("LAYAD_TEST_STANDIN").expect("LAYAD_TEST_STANDIN names a stand-in bundle")
}
