//! The toy checkpoint of `models/tiny`, built into the binary.

use std::path::Path;

use sha2::{Digest, Sha256};

use super::{
    AGENT_CONFIG, Checkpoint, ENCODER_CONFIG, Error, File, TINY, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS,
    Weights,
    digests::{FileDigests, demand},
    hex,
};

pub(super) fn bytes(file: &str) -> Result<&'static [u8], Error> {
    Ok(match file {
        AGENT_CONFIG => include_bytes!("../../models/tiny/checkpoint/rl_agent_config.json"),
        ENCODER_CONFIG => include_bytes!("../../models/tiny/checkpoint/encoder/config.json"),
        TOKENIZER_CONFIG => include_bytes!("../../models/tiny/checkpoint/tokenizer/tokenizer_config.json"),
        TOKENIZER => include_bytes!("../../models/tiny/checkpoint/tokenizer/tokenizer.json"),
        WEIGHTS => include_bytes!("../../models/tiny/checkpoint/model.safetensors"),
        _ => return Err(Error::unreadable(&Path::new(TINY).join(file), std::io::ErrorKind::NotFound.into())),
    })
}

pub(super) fn verify(digests: &FileDigests) -> Result<(), Error> {
    digests.iter().try_for_each(|(file, expected)| {
        demand(&Path::new(TINY).join(file), expected, hex(&Sha256::digest(bytes(file)?)))
    })
}

impl Checkpoint {
    /// The built-in toy checkpoint. Its weights are random, so its answers mean nothing.
    pub fn tiny() -> Self {
        let read = |file: &str| Ok(File { name: format!("{TINY}/{file}"), bytes: bytes(file)?.into() });
        Self::assemble(read, || Weights::from_static(TINY, bytes(WEIGHTS)?))
            .expect("the built-in checkpoint is valid")
    }
}
