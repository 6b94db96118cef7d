//! Finds, verifies and reads checkpoints. A checkpoint's own folder is only ever read.
//!
//! [`Source`] says which checkpoints there are and loads one by name; [`Checkpoint::open`] reads a folder.

mod base;
mod calibration;
mod config;
mod digests;
mod error;
mod extra;
mod hub;
mod location;
mod names;
mod source;
mod tiny;
mod tokenizer;
mod weights;

use std::{borrow::Cow, path::Path};

pub use base::{Base, Laya};
pub use calibration::{Binning, Calibration};
pub use config::{Config, Encoder, OptionLayout};
pub use digests::Digests;
pub use error::Error;
pub use extra::ExtraModels;
pub use hub::HubOptions;
pub use names::{DEFAULT_REPO, ENGLISH, MULTILINGUAL, TINY, TYPED_DECISIONS, canonical_name};
pub use source::{Pulled, Source, SourceOptions};
pub use tokenizer::Tokenizer;
pub(crate) use weights::release;
pub use weights::{Weight, Weights};

const AGENT_CONFIG: &str = "rl_agent_config.json";
const ENCODER_CONFIG: &str = "encoder/config.json";
const TOKENIZER_CONFIG: &str = "tokenizer/tokenizer_config.json";
const TOKENIZER: &str = "tokenizer/tokenizer.json";
const WEIGHTS: &str = "model.safetensors";

/// The files of a checkpoint, within its folder, from the smallest to the largest.
pub const FILES: [&str; 5] = [AGENT_CONFIG, ENCODER_CONFIG, TOKENIZER_CONFIG, TOKENIZER, WEIGHTS];

/// A checkpoint whose files have been read and agree with each other.
pub struct Checkpoint {
    /// The architecture, row budgets and temperatures.
    pub config: Config,
    /// Turns text into this checkpoint's token ids.
    pub tokenizer: Tokenizer,
    /// The tensors, mapped and not yet touched.
    pub weights: Weights,
    /// The Hub commit that it was read from, if it came from the Hub.
    pub revision: Option<String>,
}

impl Checkpoint {
    /// Reads the five files of the checkpoint in `folder`.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        Self::assemble(|name| File::read(&folder.join(name)), || Weights::open(&folder.join(WEIGHTS)))
    }

    fn assemble(
        read: impl Fn(&str) -> Result<File, Error>,
        weights: impl FnOnce() -> Result<Weights, Error>,
    ) -> Result<Self, Error> {
        let config = Config::parse(&read(AGENT_CONFIG)?, &read(ENCODER_CONFIG)?)?;
        let weights = weights()?;
        // Loading the model finds tensors that are missing; layers that it would skip are found here.
        weights.refuse_prefix(&format!("encoder.layers.{}.", config.encoder.sliding.len()))?;
        weights.refuse_prefix(&format!("head.layers.{}.", config.head_layers))?;
        let tokenizer =
            Tokenizer::parse(&read(TOKENIZER)?, &read(TOKENIZER_CONFIG)?, config.encoder.vocabulary)?;
        Ok(Self { config, tokenizer, weights, revision: None })
    }
}

/// One of a checkpoint's JSON files, with the name that messages call it by.
struct File {
    name: String,
    bytes: Cow<'static, [u8]>,
}

impl File {
    fn read(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path).map_err(|cause| Error::unreadable(path, cause))?;
        let name = path.display().to_string();
        Error::refuse_pointer(&name, &bytes)?;
        Ok(Self { name, bytes: bytes.into() })
    }

    fn text(&self) -> Cow<'_, str> {
        encoding_rs::UTF_8.decode(&self.bytes).0
    }

    fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&self.text()))
            .map_err(|error| self.invalid(error))
    }

    fn invalid(&self, reason: impl ToString) -> Error {
        Error::Invalid { file: self.name.clone(), reason: reason.to_string() }
    }
}

/// Whether `path`, joined to a folder, names something inside that folder.
fn stays_inside(path: &str) -> bool {
    !path.contains(['\\', ':']) && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
