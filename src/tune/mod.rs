//! Measures, calibrates and tunes a checkpoint on the user's own labels.
//!
//! A [`Dataset`] is read, [`Answers`] are had for it from an engine or a server, and a [`Report`]
//! compares the two. [`calibrate`] and [`tune`] are built on those three steps.

mod answers;
mod calibrate;
mod data;
pub mod metrics;
#[cfg(feature = "app")]
mod remote;
mod report;
mod seen;
mod temperature;
mod train;

pub use answers::Answers;
pub use calibrate::{Calibrated, calibrate};
pub use data::{Asked, Dataset, Example, Given, Label};
#[cfg(feature = "app")]
pub use remote::Remote;
pub use report::{Answered, QuestionReport, Report, Table, Thresholds, comparison};
pub use seen::Seen;
pub use train::{Destination, Epoch, Outcome, Settings, tune};

use crate::{backend, checkpoint, protocol};

/// Measuring or tuning failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One row of the data cannot be read or answered.
    #[error("line {line}: {reason}")]
    Row { line: usize, reason: String },
    /// The data as a whole will not do.
    #[error("{0}")]
    Data(String),
    /// A setting cannot be followed.
    #[error("{0}")]
    Setting(String),
    /// A file could not be written or read back.
    #[error("cannot use {file}: {cause}")]
    File { file: String, cause: std::io::Error },
    /// A checkpoint could not be read.
    #[error(transparent)]
    Checkpoint(#[from] checkpoint::Error),
    /// The model could not be loaded or run.
    #[error(transparent)]
    Backend(#[from] backend::Error),
    /// The engine could not start or answer.
    #[error(transparent)]
    Engine(#[from] protocol::Error),
    /// A step of training failed.
    #[error(transparent)]
    Training(#[from] candle_core::Error),
}

/// The result of measuring or tuning.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    fn file(path: &std::path::Path) -> impl Fn(std::io::Error) -> Self {
        |cause| Self::File { file: path.display().to_string(), cause }
    }
}

/// Is told how far long work has come.
pub trait Progress: Sync {
    /// A stage of this many `steps` begins, and any earlier one is over.
    fn begin(&self, stage: &str, steps: usize);
    /// This many more `steps` are done.
    fn advance(&self, steps: usize);
}
