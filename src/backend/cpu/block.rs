//! Sixty-four channels of one token: the unit that every CPU operation works in.
//!
//! A block is one attention head, and the output width of one panel of weights. Loops over a whole
//! block have a fixed length and no tail, so the compiler turns them into vector code of any width.

use bytemuck::{Pod, Zeroable};

/// Channels in a block.
pub(super) const BLOCK: usize = crate::model::HEAD_DIM;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Block(pub [f32; BLOCK]);

impl Block {
    pub const ZERO: Self = Self([0.0; BLOCK]);

    /// Starts bringing this block into the cache. Only a hint, and only given on x86.
    #[inline(always)]
    pub fn prefetch(&self) {
        #[cfg(target_arch = "x86_64")]
        for line in self.0.chunks_exact(16) {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            // SAFETY: every x86-64 CPU has SSE.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast()) };
        }
    }

    /// Replaces each channel with `f` of it.
    #[inline(always)]
    pub fn update(&mut self, f: impl Fn(f32) -> f32) {
        for value in &mut self.0 {
            *value = f(*value);
        }
    }

    /// Replaces each channel with `f` of it and the same channel of `other`.
    #[inline(always)]
    pub fn merge(&mut self, other: &Self, f: impl Fn(f32, f32) -> f32) {
        let other = *other;
        for i in 0..BLOCK {
            self.0[i] = f(self.0[i], other.0[i]);
        }
    }
}

/// Combines `term` of every channel of `line`, in an order that no instruction set changes.
/// Zero must be neutral for `combine`.
#[inline(always)]
pub(super) fn reduce(line: &[Block], term: impl Fn(f32) -> f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut partial = Block::ZERO;
    for block in line {
        partial.merge(block, |sum, value| combine(sum, term(value)));
    }
    let mut quarter = [0.0; BLOCK / 4];
    for (i, value) in quarter.iter_mut().enumerate() {
        let at = |part: usize| partial.0[i + part * BLOCK / 4];
        *value = combine(combine(at(0), at(1)), combine(at(2), at(3)));
    }
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            quarter[i] = combine(quarter[i], quarter[i + half]);
        }
    }
    quarter[0]
}

/// The sum of `term` over every channel of `line`.
#[inline(always)]
pub(super) fn sum(line: &[Block], term: impl Fn(f32) -> f32) -> f32 {
    reduce(line, term, |a, b| a + b)
}

/// [`Block::merge`], along two lines.
#[inline(always)]
pub(super) fn merge(line: &mut [Block], other: &[Block], f: impl Fn(f32, f32) -> f32) {
    for (block, other) in line.iter_mut().zip(other) {
        block.merge(other, &f);
    }
}

/// A line of `width` zeros.
pub(super) fn zeros(width: usize) -> Vec<Block> {
    vec![Block::ZERO; width / BLOCK]
}

/// Widens line `index` of a matrix as wide as `line`.
pub(super) fn read(weight: &crate::checkpoint::Weight, index: usize, line: &mut [Block]) {
    weight.read(index * line.len() * BLOCK, bytemuck::cast_slice_mut(line));
}
