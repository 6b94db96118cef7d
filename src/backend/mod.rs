//! The operations that the model needs, on each device, and the choice among them.

mod ops;
mod options;
pub mod plain;

pub use ops::{Activation, Attention, Backend, LinearWeights, NormWeights, Readout, Role};
pub use options::{Device, Options, Precision};

use crate::{
    checkpoint::{self, Checkpoint},
    model::{Forward, Model},
};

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
}

/// Prepares `checkpoint` to run as `options` ask.
pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Loaded> {
    if !matches!(
        (options.device, options.precision),
        (Device::Auto | Device::Cpu, Precision::Auto | Precision::F32)
    ) {
        return Err(Error::Unavailable("this build runs on the CPU in f32".into()));
    }
    let backend = plain::Plain::new(candle_core::Device::Cpu, candle_core::DType::F32);
    let model = Box::new(Model::load(&checkpoint.config, &checkpoint.weights, backend)?);
    let report =
        Report { device: Device::Cpu, precision: Precision::F32, path: "plain".into(), batch_tokens: 512 };
    Ok(Loaded { model, report })
}
