//! Finds, verifies and reads checkpoints. A checkpoint's own folder is only ever read.

mod config;
mod error;
mod tokenizer;
mod weights;

use std::path::Path;

pub use config::{Config, Encoder, OptionLayout};
pub use error::Error;
pub use tokenizer::Tokenizer;
pub use weights::{Weight, Weights};

/// A checkpoint whose files have been read and agree with each other.
pub struct Checkpoint {
    /// The architecture, row budgets and temperatures.
    pub config: Config,
    /// Turns text into this checkpoint's token ids.
    pub tokenizer: Tokenizer,
    /// The tensors, mapped and not yet touched.
    pub weights: Weights,
}

impl Checkpoint {
    /// Reads the five files of the checkpoint in `folder`.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let read = |name: &str| File::read(&folder.join(name));
        Ok(Self {
            config: Config::parse(&read("rl_agent_config.json")?, &read("encoder/config.json")?)?,
            tokenizer: Tokenizer::parse(
                &read("tokenizer/tokenizer.json")?,
                &read("tokenizer/tokenizer_config.json")?,
            )?,
            weights: Weights::open(&folder.join("model.safetensors"))?,
        })
    }
}

/// One of a checkpoint's small files, with the name that messages call it by.
struct File {
    name: String,
    bytes: Vec<u8>,
}

impl File {
    fn read(path: &Path) -> Result<Self, Error> {
        let name = path.display().to_string();
        match std::fs::read(path) {
            Ok(bytes) => Ok(Self { name, bytes }),
            Err(source) => Err(Error::Unreadable { file: name, source }),
        }
    }

    fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        let (text, ..) = encoding_rs::UTF_8.decode(&self.bytes);
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text))
            .map_err(|error| self.invalid(error))
    }

    fn invalid(&self, reason: impl ToString) -> Error {
        Error::Invalid { file: self.name.clone(), reason: reason.to_string() }
    }
}
