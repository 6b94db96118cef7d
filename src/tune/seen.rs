//! Which states a tuned checkpoint was trained on, so that they are not taken for unseen ones.

use std::{collections::BTreeSet, io::ErrorKind, path::Path};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Error, Example, Result};
use crate::checkpoint::Source;

/// Digests of states. They hold none of the text, but can confirm a guess at it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Seen(BTreeSet<u64>);

impl Seen {
    /// Its name in a tuned checkpoint's folder.
    pub(super) const FILE: &str = "trained_on.json";

    /// What the checkpoints `names` were trained on, as far as they are folders that say so.
    pub fn of<'a>(source: &Source, names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut all = Self::default();
        for folder in names.into_iter().filter_map(|name| source.folder(name)) {
            all.0.extend(Self::read(&folder.join(Self::FILE))?.0);
        }
        Ok(all)
    }

    fn read(path: &Path) -> Result<Self> {
        match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(Error::file(path)),
        }
    }

    /// Whether the state of `example` is among them.
    pub fn has(&self, example: &Example) -> bool {
        self.0.contains(&digest(example))
    }

    pub(super) fn add(&mut self, example: &Example) {
        self.0.insert(digest(example));
    }
}

/// The same for states that differ only in letter case and spacing. It fits a JSON number exactly.
pub(super) fn digest(example: &Example) -> u64 {
    let text = example.state().text().split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    Sha256::digest(text)[..6].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
