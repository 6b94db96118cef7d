//! The operations that the model needs, on each device, and the choice among them.

mod cache;
mod check;
pub mod cpu;
mod ops;
mod options;
pub mod plain;
mod probes;
mod select;

pub use cache::Cache;
pub use check::{Check, mean_gap};
pub use ops::{Activation, Attention, Backend, LinearWeights, NormWeights, Readout, Role};
pub use options::{Device, Options, Precision};
pub use probes::Probes;
pub use select::load;

use crate::{checkpoint, model::Forward};

/// Loading or running a model failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The weights do not fit the configuration.
    #[error(transparent)]
    Checkpoint(#[from] checkpoint::Error),
    /// The device or precision that was asked for cannot be used.
    #[error("{0}")]
    Unavailable(String),
    /// A row is not one that the model can read.
    #[error("a row cannot be run: {0}")]
    Row(String),
    /// An operation failed on the device.
    #[error(transparent)]
    Device(#[from] candle_core::Error),
}

/// The result of loading or running a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A model that is ready to run.
pub struct Loaded {
    /// The model.
    pub model: Box<dyn Forward>,
    /// How it runs.
    pub report: Report,
}

/// How a loaded model runs.
#[derive(Clone, Debug)]
pub struct Report {
    /// Never `Auto`.
    pub device: Device,
    /// Never `Auto`.
    pub precision: Precision,
    /// The kernels in use, such as `avx512-vnni`.
    pub path: String,
    /// The tokens in a pass from which a larger one costs no less for each token.
    pub batch_tokens: usize,
    /// The self-check of each faster path that was passed over, then this one's unless it is exact.
    pub checks: Vec<Check>,
}

impl Report {
    /// A path that has not been checked yet.
    pub fn new(device: Device, precision: Precision, path: &str, batch_tokens: usize) -> Self {
        Self { device, precision, path: path.to_owned(), batch_tokens, checks: Vec::new() }
    }
}
