//! Why a checkpoint cannot be used, and what to do about it.

/// A checkpoint could not be found, fetched or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file is missing, or may not be read.
    #[error("cannot read {file}: {source}. Copy or download the checkpoint again")]
    Unreadable { file: String, source: std::io::Error },
    /// A file is cut off, damaged, or describes a model that is not Laya.
    #[error("{file} cannot be used: {reason}. Copy or download the checkpoint again")]
    Invalid { file: String, reason: String },
    /// The weights do not fit the configuration.
    #[error(
        "tensor {tensor} in {file} {reason}. The weights and the configuration must come from the same checkpoint"
    )]
    Tensor { file: String, tensor: String, reason: String },
}
