//! The operations that the model needs, on each device, and the choice among them.

mod cache;
mod check;
pub mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod gpu;
#[cfg(target_os = "macos")]
mod metal;
mod ops;
mod options;
pub mod plain;
mod probes;
mod select;
mod splitting;
#[cfg_attr(not(any(feature = "cuda", target_os = "macos")), allow(dead_code))]
mod twins;

// The parts of the GPU backends that need no GPU are tested in every build.
#[cfg(all(test, not(feature = "cuda")))]
#[path = "cuda/plan.rs"]
mod cuda_plan;
#[cfg(all(test, not(target_os = "macos")))]
#[path = "metal/attention.rs"]
mod metal_attention;

pub use cache::Cache;
pub use check::{Check, mean_gap};
pub use gpu::{check_kernels, describe_gpu};
pub use ops::{Activation, Attention, Backend, LinearWeights, NormWeights, Readout, Role};
pub use options::{Device, Options, Precision};
pub use probes::Probes;
pub use select::load;
pub use twins::Twin;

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
    /// The device has no room for the weights, or for one row.
    #[error("{0}")]
    OutOfMemory(String),
    /// An operation failed on the device.
    #[error(transparent)]
    Device(#[from] candle_core::Error),
}

impl Error {
    /// Whether less work at once might succeed. candle gives these causes only as text.
    pub fn is_out_of_memory(&self) -> bool {
        const CAUSES: [&str; 4] = [
            "CUDA_ERROR_OUT_OF_MEMORY",
            "CUBLAS_STATUS_ALLOC_FAILED",
            "Failed to create metal resource: Buffer",
            "CommandBufferCallbackErrorOutOfMemory",
        ];
        match self {
            Self::Device(error) => CAUSES.iter().any(|cause| error.to_string().contains(cause)),
            other => matches!(other, Self::OutOfMemory(_)),
        }
    }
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
    /// Why that device, and not one before it in the automatic order.
    pub reason: String,
    /// What else the arithmetic depends on, such as the GPU's model. A verdict holds for this.
    pub hardware: String,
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
        let (reason, hardware) = (String::new(), String::new());
        Self { device, reason, hardware, precision, path: path.to_owned(), batch_tokens, checks: Vec::new() }
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} ({}), {} in {}", self.device, self.hardware, self.path, self.precision)
    }
}
