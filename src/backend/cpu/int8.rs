//! What makes eight bits enough: centring, balancing and rotating a line before it is rounded.
//!
//! ModernBERT's activations have a few channels far larger than the rest, which would take all of a
//! line's range. So each channel's usual value is subtracted, and returns through the bias. Each
//! channel is scaled against its weights. Then one orthogonal transform, applied to inputs and
//! weights alike, spreads what still stands out over the whole line. None changes the exact product.

use rayon::prelude::*;
use rten_simd::{
    Isa, Simd,
    ops::{BitOps, NumOps},
};

use super::{
    block::{self, BLOCK, Block},
    isa::{Vectors, vectorised},
    norm::Input,
};
use crate::checkpoint::Weight;

/// What is added to a rounded input to make it unsigned, and the largest rounded weight.
#[derive(Clone, Copy)]
pub(super) struct Levels {
    /// The largest rounded input, and the offset that makes inputs unsigned.
    pub input: u8,
    /// The largest rounded weight.
    pub weight: u8,
}

impl Levels {
    pub const FULL: Self = Self { input: 127, weight: 127 };
    /// For kernels that add two products in 16 bits: 2 · (2 · 90) · 91 is just under 2^15.
    pub const NARROW: Self = Self { input: 90, weight: 91 };
}

/// Finds each input channel's `center`, and the `balance` that it is multiplied by, from a sample.
pub(super) fn calibrate(
    vectors: Vectors,
    sample: Input,
    weight: &Weight,
    center: &mut [Block],
    balance: &mut [Block],
) {
    let width = sample.x.width;
    let tokens = sample.x.tokens;
    let mut lengths: Vec<f32> = (0..tokens)
        .into_par_iter()
        .map_init(
            || block::zeros(width),
            |line, token| {
                vectorised!(vectors, |_| {
                    sample.read(token, line);
                    block::sum(line, |x| x * x)
                })
            },
        )
        .collect();
    // A few tokens, such as CLS, are thousands of times longer than the rest. They must not decide.
    let shares: Vec<f32> = {
        let all = lengths.clone();
        let typical = *lengths.select_nth_unstable_by(tokens / 2, f32::total_cmp).1;
        all.iter().map(|length| (length.max(typical) + f32::MIN_POSITIVE.sqrt()).recip()).collect()
    };
    let total: f32 = shares.iter().sum();
    let mean = |term: &(dyn Fn(&mut [Block]) + Sync)| {
        column_sums(vectors, tokens, width, |token, line| {
            vectorised!(vectors, |_| sample.read(token, line));
            term(line);
            shares[token] / total
        })
    };
    center.copy_from_slice(&mean(&|_| {}));
    let mut spread =
        mean(&|line| vectorised!(vectors, |_| block::merge(line, center, |x, c| (x - c) * (x - c))));
    let mut reach = column_sums(vectors, weight.shape()[0], width, |output, line| {
        block::read(weight, output, line);
        vectorised!(vectors, |_| line.iter_mut().for_each(|block| block.update(|w| w * w)));
        1.0
    });
    // A channel that is quiet in the sample may not be in other text.
    for (squares, floor) in [(&mut spread, 0.1), (&mut reach, 0.001)] {
        let mean = block::sum(squares, |x| x) / width as f32 + f32::MIN_POSITIVE;
        squares.iter_mut().for_each(|block| block.update(|square| square / mean + floor));
    }
    balance.copy_from_slice(&reach);
    block::merge(balance, &spread, |reach, spread| (reach / spread).sqrt().sqrt());
}

/// The sum of `count` lines, each times the factor that `read` returns for it. The order of
/// additions does not depend on the number of threads.
fn column_sums(
    vectors: Vectors,
    count: usize,
    width: usize,
    read: impl Fn(usize, &mut [Block]) -> f32 + Sync,
) -> Vec<Block> {
    let partial = |indices: Vec<usize>| {
        let (mut sums, mut line) = (block::zeros(width), block::zeros(width));
        for index in indices {
            let factor = read(index, &mut line);
            vectorised!(vectors, |_| block::merge(&mut sums, &line, |sum, x| sum + factor * x));
        }
        sums
    };
    let mut sums = block::zeros(width);
    for part in (0..count).into_par_iter().chunks(BLOCK).map(partial).collect::<Vec<_>>() {
        block::merge(&mut sums, &part, |sum, x| sum + x);
    }
    sums
}

/// Rotates `line`, rounds it to `-limit..=limit` and adds `offset`, wrapping. Returns the size of a
/// step: the products of two lines' integers and steps sum to the product of the lines.
#[inline(always)]
pub(super) fn quantise<I: Isa>(isa: I, line: &mut [Block], limit: u8, offset: u8, out: &mut [u8]) -> f32 {
    let gain = rotate(isa, line);
    let peak = block::reduce(line, f32::abs, |a, b| if a > b { a } else { b });
    let scale = f32::from(limit) / peak.max(1e-30);
    // Adding 1.5 · 2^23 leaves the nearest integer in the low bits.
    let magic = 12_582_912.0 + f32::from(offset);
    for (block, out) in line.iter().zip(out.as_chunks_mut::<BLOCK>().0) {
        let mut bytes = [0; BLOCK];
        for (byte, value) in bytes.iter_mut().zip(&block.0) {
            *byte = (value * scale + magic).to_bits() as u8;
        }
        *out = bytes;
    }
    // The rotation carries a NaN to every channel, and from here it reaches the logits.
    (peak + 0.0 * line[0].0[0]) / f32::from(limit) / gain
}

/// An orthogonal transform that mixes all channels, times the gain that it returns. It is the
/// Hadamard transform; where the width is no power of two, two of them that overlap.
#[inline(always)]
fn rotate<I: Isa>(isa: I, line: &mut [Block]) -> f32 {
    for block in line.iter_mut() {
        hadamard_within(isa, block);
    }
    let span = 1 << line.len().ilog2();
    let gain = (span as f32).sqrt();
    hadamard(&mut line[..span]);
    if span < line.len() {
        let skipped = line.len() - span;
        for (index, block) in line.iter_mut().enumerate() {
            // Both transforms must leave every channel with one gain. Irregular signs keep the
            // second from undoing the first.
            let sign = if 0x9e37_79b9_7f4a_7c15_u64.rotate_right(index as u32) & 1 == 0 { 1.0 } else { -1.0 };
            let factor = if (skipped..span).contains(&index) { sign / gain } else { sign };
            block.update(|x| x * factor);
        }
        hadamard(&mut line[skipped..]);
    }
    gain * (BLOCK as f32).sqrt()
}

/// The Hadamard transform of one block's channels, in registers.
#[inline(always)]
fn hadamard_within<I: Isa>(isa: I, block: &mut Block) {
    let (ops, lanes) = (isa.f32(), isa.f32().len());
    for part in block.0.chunks_exact_mut(lanes) {
        let x = butterflies::<I, 2>(isa, butterflies::<I, 1>(isa, ops.load(part)));
        ops.store(butterflies::<I, 8>(isa, butterflies::<I, 4>(isa, x)), part);
    }
    for gap in [4, 8, 16, 32] {
        for at in (0..BLOCK).step_by(lanes) {
            if gap >= lanes && at & gap == 0 {
                let (low, high) = (ops.load(&block.0[at..]), ops.load(&block.0[at + gap..]));
                ops.store(ops.add(low, high), &mut block.0[at..]);
                ops.store(ops.sub(low, high), &mut block.0[at + gap..]);
            }
        }
    }
}

/// Sums and differences of lanes that are `GAP` apart, if a vector is that wide.
#[inline(always)]
fn butterflies<I: Isa, const GAP: usize>(isa: I, x: I::F32) -> I::F32 {
    let ops = isa.f32();
    if GAP >= ops.len() {
        return x;
    }
    // This compiles to one shuffle and a constant.
    let (values, mut partners, mut signs) = (x.to_array(), [0.0; 16], [0.0; 16]);
    for lane in 0..ops.len() {
        (partners[lane], signs[lane]) = (values[lane ^ GAP], if lane & GAP == 0 { 1.0 } else { -1.0 });
    }
    ops.mul_add(x, ops.load(&signs), ops.load(&partners))
}

/// The Hadamard transform across a power of two of blocks, channel by channel.
#[inline(always)]
fn hadamard(blocks: &mut [Block]) {
    for gap in (0..blocks.len().ilog2()).map(|stage| 1 << stage) {
        for pair in blocks.chunks_exact_mut(2 * gap) {
            let (low, high) = pair.split_at_mut(gap);
            for (low, high) in low.iter_mut().zip(high) {
                let first = *low;
                low.merge(high, |a, b| a + b);
                high.merge(&first, |b, a| a - b);
            }
        }
    }
}
