//! The SHA-256 digests that a user demands of checkpoint files.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    path::Path,
    str::FromStr,
};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{Error, canonical_name, hex, is_hex, stays_inside};

/// A digest for each path within a checkpoint's folder.
pub(super) type FileDigests = BTreeMap<String, String>;

/// The value of `LAYA_SHA256_DIGESTS`: `{file: digest}` for every checkpoint, or `{checkpoint: {file: digest}}`.
#[derive(Clone, Debug, Default)]
pub struct Digests {
    all: FileDigests,
    by_name: BTreeMap<String, FileDigests>,
}

impl FromStr for Digests {
    type Err = String;

    fn from_str(json: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected JSON: {file: digest}, or {checkpoint: {file: digest}}")]
        enum Shape {
            Flat(FileDigests),
            Nested(BTreeMap<String, FileDigests>),
        }
        let mut digests = Self::default();
        match serde_json::from_str(json).map_err(|error| error.to_string())? {
            Shape::Flat(files) => digests.all = checked(files)?,
            Shape::Nested(by_name) => {
                for (name, files) in by_name {
                    if digests.by_name.insert(canonical_name(&name), checked(files)?).is_some() {
                        return Err(format!("{name:?} names a checkpoint that is listed already"));
                    }
                }
            }
        }
        Ok(digests)
    }
}

fn checked(files: FileDigests) -> Result<FileDigests, String> {
    let check = |(file, digest): (String, String)| {
        let digest = digest.trim().to_ascii_lowercase();
        let file = file.trim_start_matches("./").to_owned();
        if !stays_inside(&file) {
            Err(format!("{file:?} is not a path within a checkpoint's folder"))
        } else if !is_hex(&digest, 64) {
            Err(format!("the digest of {file} is not 64 hexadecimal digits"))
        } else {
            Ok((file, digest))
        }
    };
    files.into_iter().map(check).collect()
}

impl Digests {
    /// The checkpoints that have digests of their own.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    pub(super) fn of(&self, name: &str) -> &FileDigests {
        self.by_name.get(name).unwrap_or(&self.all)
    }
}

/// Fails unless `actual`, the digest of `file`, is the one that the user demands.
pub(super) fn demand(file: &Path, expected: &str, actual: String) -> Result<(), Error> {
    if actual == expected {
        return Ok(());
    }
    Err(Error::Digest { file: file.display().to_string(), expected: expected.to_owned(), actual })
}

/// The SHA-256 of a file of any size, in lower-case hexadecimal.
pub(super) fn sha256(path: &Path) -> Result<String, Error> {
    let hash = || {
        let mut reader = BufReader::with_capacity(1 << 20, std::fs::File::open(path)?);
        let mut digest = Sha256::new();
        while !reader.fill_buf()?.is_empty() {
            digest.update(reader.buffer());
            reader.consume(reader.buffer().len());
        }
        Ok(hex(&digest.finalize()))
    };
    hash().map_err(|cause| Error::unreadable(path, cause))
}
