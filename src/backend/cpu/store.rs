//! Prepared weights on disk, memory-mapped, so that a second start has nothing to compute.
//!
//! The file is the layers end to end, a JSON index of their places and checksums, and the index's
//! length. It is only a cache: whatever is wrong with it, the weights are prepared again.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    ops::{Deref, Range},
    path::Path,
    sync::Arc,
};

use memmap2::Mmap;
use rayon::prelude::*;

/// One prepared layer, in a mapped file or in memory. It starts on a cache line.
#[derive(Clone)]
pub(super) struct Blob {
    map: Arc<Mmap>,
    range: Range<usize>,
    in_file: bool,
}

/// Prepared layers by name.
pub(super) type Blobs = BTreeMap<String, Blob>;
type Index = BTreeMap<String, (Range<usize>, u32)>;

impl Blob {
    pub fn new(map: Mmap) -> Self {
        Self { range: 0..map.len(), map: Arc::new(map), in_file: false }
    }

    /// Gives back the memory that reading a file took. The blob can still be read again.
    pub fn release(&self) {
        if self.in_file {
            crate::checkpoint::release(&self.map, self.range.clone());
        }
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }
}

/// Maps the file at `path`, if it is whole. Checking also brings it into memory, unless `keep` is off.
pub(super) fn open(path: &Path, keep: bool) -> io::Result<Blobs> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "it is damaged");
    // SAFETY: these files are replaced by renaming and never written in place.
    let map = Arc::new(unsafe { Mmap::map(&File::open(path)?) }?);
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    let (body, length) = map.split_last_chunk().ok_or_else(damaged)?;
    let start = body.len().checked_sub(u32::from_le_bytes(*length) as usize).ok_or_else(damaged)?;
    let index: Index = serde_json::from_slice(&body[start..]).map_err(|_| damaged())?;
    let check = |(name, (range, expected)): (String, (Range<usize>, u32))| {
        let whole = body.get(range.clone()).is_some_and(|bytes| checksum(&name, bytes) == expected);
        let blob = whole.then(|| Blob { map: Arc::clone(&map), range, in_file: true }).ok_or_else(damaged)?;
        if !keep {
            blob.release();
        }
        Ok((name, blob))
    };
    index.into_par_iter().map(check).collect()
}

/// Writes the file that [`open`] reads.
pub(super) fn write(file: &mut File, blobs: &Blobs) -> io::Result<()> {
    let (mut index, mut end) = (Index::new(), 0);
    for (name, blob) in blobs {
        file.write_all(blob)?;
        index.insert(name.clone(), (end..end + blob.len(), checksum(name, blob)));
        end += blob.len();
    }
    let index = serde_json::to_vec(&index)?;
    file.write_all(&[&index[..], &(index.len() as u32).to_le_bytes()].concat())
}

fn checksum(name: &str, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(name.as_bytes());
    hasher.update(bytes);
    hasher.finalize()
}
