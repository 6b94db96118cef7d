//! Why a checkpoint cannot be used, and what to do about it.

use std::path::Path;

const REPAIR: &str = "Copy the checkpoint again or, if it came from the Hub, repair it with `layad pull`";

/// A checkpoint could not be found, fetched or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file is missing, or may not be read.
    #[error("cannot read {file}: {cause}. {REPAIR}")]
    Unreadable { file: String, cause: std::io::Error },
    /// A file is cut off, damaged, or describes a model that is not Laya.
    #[error("{file} cannot be used: {reason}. {REPAIR}")]
    Invalid { file: String, reason: String },
    /// A clone made without Git LFS has a stub where a large file belongs.
    #[error("{file} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder")]
    Pointer { file: String },
    /// The weights do not fit the configuration.
    #[error(
        "tensor {tensor} in {file} {reason}. The weights and the configuration must come from the same checkpoint"
    )]
    Tensor { file: String, tensor: String, reason: String },
    /// A repo leads to no checkpoint.
    #[error(
        "{repo} {reason}. A repo is a Hub id such as convaiinnovations/laya, a folder that holds \
         rl_agent_config.json, or `tiny`"
    )]
    NotFound { repo: String, reason: String },
    /// No checkpoint of the source has this name.
    #[error("there is no checkpoint named {name:?}; choose from {}", names.join(", "))]
    UnknownName { name: String, names: Vec<String> },
    /// A file is not in the cache, and the Hub did not supply it.
    #[error(
        "cannot get {file} of {repo}, which is not in the cache at {cache}: {reason}\n\
         To go on, do one of these:\n  \
         - set HF_ENDPOINT to a Hub mirror that this machine can reach\n  \
         - copy the checkpoint from another machine, and pass its folder as --repo\n  \
         - pass --repo tiny to try the API on a built-in toy, whose answers mean nothing"
    )]
    Unavailable { repo: String, file: String, cache: String, reason: String },
    /// A file does not have the SHA-256 that `LAYA_SHA256_DIGESTS` demands.
    #[error(
        "{file} has SHA-256 {actual}, but LAYA_SHA256_DIGESTS demands {expected}. Restore the file, or correct \
         the digest"
    )]
    Digest { file: String, expected: String, actual: String },
    /// A setting cannot be followed.
    #[error("{0}")]
    Setting(String),
}

impl Error {
    pub(super) fn refuse_pointer(file: &str, bytes: &[u8]) -> Result<(), Self> {
        if bytes.starts_with(b"version https://git-lfs") {
            Err(Self::Pointer { file: file.into() })
        } else {
            Ok(())
        }
    }

    pub(super) fn unreadable(path: &Path, cause: std::io::Error) -> Self {
        Self::Unreadable { file: path.display().to_string(), cause }
    }
}
