//! Memory for activations, reused from one operation and one pass to the next.

use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;

use super::block::{BLOCK, Block};
use crate::backend::{Error, Result};

/// Kept between passes: enough for 1,024 tokens of the English checkpoint. A long row's memory goes
/// back to the system.
const KEPT_BYTES: usize = 96 << 20;

/// One for the process, so that each further checkpoint costs only its weights.
static FREE: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());

fn free() -> MutexGuard<'static, Vec<MmapMut>> {
    FREE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Zeroed, page-aligned memory, on huge pages where the system has them.
pub(super) fn allocate(bytes: usize) -> Result<MmapMut> {
    let map = MmapMut::map_anon(bytes)
        .map_err(|error| Error::Unavailable(format!("cannot allocate {bytes} bytes: {error}")))?;
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}

/// Ends a pass.
pub(super) fn trim() {
    let mut free = free();
    if free.iter().map(|map| map.len()).sum::<usize>() > KEPT_BYTES {
        free.clear();
    }
}

/// Memory that holds leftovers at first, and returns to the arena when dropped.
pub(super) struct Buffer {
    map: Option<MmapMut>,
    bytes: usize,
}

impl Buffer {
    pub fn new(bytes: usize) -> Result<Self> {
        let mut free = free();
        let fit = (0..free.len()).filter(|&i| free[i].len() >= bytes).min_by_key(|&i| free[i].len());
        let map = match fit {
            Some(index) => free.swap_remove(index),
            None => {
                // One that is too small makes way, so the arena holds no more than a pass uses at once.
                free.pop();
                allocate(bytes.next_multiple_of(2 << 20))?
            }
        };
        Ok(Self { map: Some(map), bytes })
    }

    pub fn get<T: bytemuck::Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.map.as_ref().expect("held until dropped")[..self.bytes])
    }

    pub fn get_mut<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.map.as_mut().expect("held until dropped")[..self.bytes])
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        free().extend(self.map.take());
    }
}

/// An f32 matrix stored as `[width / 64, tokens, 64]`. A head of attention, and the output of one
/// task of a matrix product, are then each one run of memory.
pub struct Panels {
    buffer: Buffer,
    pub(super) tokens: usize,
    pub(super) width: usize,
}

impl Panels {
    /// Blocks past the last panel that may be read, so that attention needs no tail loop.
    pub(super) const OVERHANG: usize = 8;

    pub(super) fn new(tokens: usize, width: usize) -> Result<Self> {
        let blocks = tokens * width / BLOCK + Self::OVERHANG;
        Ok(Self { buffer: Buffer::new(blocks * size_of::<Block>())?, tokens, width })
    }

    /// Panel `index`, and all that follows it.
    pub(super) fn panel(&self, index: usize) -> &[Block] {
        &self.buffer.get()[index * self.tokens..]
    }

    /// All panels.
    pub(super) fn blocks_mut(&mut self) -> &mut [Block] {
        &mut self.buffer.get_mut()[..self.tokens * self.width / BLOCK]
    }

    /// Copies all of one token's channels into `line`.
    #[inline(always)]
    pub(super) fn read(&self, token: usize, line: &mut [Block]) {
        let blocks = self.panel(0);
        for (panel, block) in line.iter_mut().enumerate() {
            *block = blocks[panel * self.tokens + token];
            blocks[panel * self.tokens + token + 2].prefetch();
        }
    }

    /// As `[tokens, width]`.
    pub(super) fn to_vec(&self) -> Vec<f32> {
        let lines =
            (0..self.tokens).flat_map(|token| (0..self.width / BLOCK).map(move |panel| (token, panel)));
        lines.map(|(token, panel)| self.panel(panel)[token].0).collect::<Vec<_>>().into_flattened()
    }
}
