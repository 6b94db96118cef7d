//! What makes eight bits enough: centring, balancing and rotating a line before it is rounded.
//!
//! ModernBERT's activations have a few channels far larger than the rest, which would take all of a
//! line's range. So each channel's usual value is subtracted, and returns through the bias. Each
//! channel is scaled against its weights. Then one orthogonal transform, applied to inputs and
//! weights alike, spreads what still stands out over the whole line. None changes the exact product.
//!
//! Most of the error that remains comes through a few tokens of each row: the markers, which the
//! logits are read from, and the separators, which draw much of the attention. These are refined:
//! multiplied also by the residues that rounding left of their inputs and of the weights.

use rayon::prelude::*;
use rten_simd::Isa;

use super::{
    block::{self, BLOCK, Block},
    isa::{Vectors, vectorised},
    norm::Input,
    rotation::rotate,
};
use crate::{checkpoint::Weight, model::Batch};

/// How much of eight bits a kernel can use.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Levels {
    /// The largest rounded input, and the offset that makes inputs unsigned.
    pub input: u8,
    /// The largest sum of two rounded weights that the kernel takes together.
    pub weight_pair: u8,
}

impl Levels {
    pub const FULL: Self = Self { input: 127, weight_pair: u8::MAX };
    /// For kernels that add two products in 16 bits: (2 · 110) · 148 is just under 2^15. Two large
    /// weights are seldom neighbours, so this leaves weights about as many levels as inputs.
    pub const NARROW: Self = Self { input: 110, weight_pair: 148 };
}

/// The unit of a weight's residue, in steps of the weight.
pub(super) const WEIGHT_RESIDUE: f32 = 1.0 / 256.0;
/// A weight's residue is kept as its top two bits, and stands for the middle of what they span.
pub(super) const RESIDUES_IN_A_BYTE: usize = 4;
pub(super) const TOP_BITS: u32 = 0xc0c0_c0c0;
/// With more options than this, each probability is small, and refining the markers is not worth
/// what it costs: a refined token takes two or three times as long.
const MOST_REFINED_MARKERS: usize = 8;

/// A token that is multiplied by its input's residue.
pub(super) struct Refined {
    pub token: usize,
    /// Whether it meets the weights' residues too.
    pub is_twofold: bool,
}

/// The tokens of `batch` that are refined, ascending. Markers gain most from the weights' residues, so
/// where those `cost_much`, they alone meet them.
pub(super) fn refined_tokens(batch: &Batch, cost_much: bool) -> Vec<Refined> {
    let mut refined = Vec::new();
    for row in &batch.rows {
        // A separator comes just before the first marker.
        let separator = row.markers.first().map(|&first| batch.ids[first.max(row.tokens.start + 1) - 1]);
        let markers = if row.markers.len() <= MOST_REFINED_MARKERS { &row.markers[..] } else { &[] };
        let matters = |token: &usize| Some(batch.ids[*token]) == separator || markers.contains(token);
        let refine = |token| Refined { token, is_twofold: !cost_much || markers.contains(&token) };
        refined.extend(row.tokens.clone().filter(matters).map(refine));
    }
    refined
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

/// Rotates and rounds a line of input, to unsigned bytes. Returns the size of a step: the products
/// of two lines' integers and steps sum to the product of the lines.
#[inline(always)]
pub(super) fn quantise_input<I: Isa>(isa: I, line: &mut [Block], levels: Levels, out: &mut [u8]) -> f32 {
    let gain = rotate(isa, line);
    quantise(line, peak(line), levels.input, levels.input, out) / gain
}

/// The same for a line of weights, to signed bytes.
#[inline(always)]
pub(super) fn quantise_weights<I: Isa>(isa: I, line: &mut [Block], levels: Levels, out: &mut [u8]) -> f32 {
    const LIMIT: u8 = i8::MAX as u8;
    let gain = rotate(isa, line);
    let mut pairs = Block::ZERO;
    for block in line.iter() {
        for (most, [a, b]) in pairs.0.iter_mut().zip(block.0.as_chunks().0) {
            *most = larger(*most, (a + b).abs());
        }
    }
    // Rounding can add one to a pair.
    let for_pairs = peak(&[pairs]) * (f32::from(LIMIT) / f32::from(levels.weight_pair - 1));
    quantise(line, larger(peak(line), for_pairs), LIMIT, 0, out) / gain
}

/// Rounds `line` so that `peak` becomes `limit`, and adds `offset`, wrapping. Returns the size of a
/// step. What rounding left, within half a step of zero, stays in `line`.
#[inline(always)]
fn quantise(line: &mut [Block], peak: f32, limit: u8, offset: u8, out: &mut [u8]) -> f32 {
    round(line, f32::from(limit) / peak.max(1e-30), offset, out);
    // The rotation carries a NaN to every channel, and from here it reaches the logits.
    (peak + 0.0 * line[0].0[0]) / f32::from(limit)
}

#[inline(always)]
fn peak(line: &[Block]) -> f32 {
    block::reduce(line, f32::abs, larger)
}

/// One instruction, unlike `f32::max`.
#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// Rounds what [`quantise`] left of an input. Returns the size of a step, in steps of the input.
#[inline(always)]
pub(super) fn input_residue(left: &mut [Block], levels: Levels, out: &mut [u8]) -> f32 {
    let scale = 2.0 * f32::from(levels.input);
    round(left, scale, levels.input, out);
    scale.recip()
}

/// Rounds what [`quantise`] left of a line of weights to two bits: -96, -32, 32 or 96.
#[inline(always)]
pub(super) fn weight_residue(left: &mut [Block], out: &mut [u8]) {
    round(left, WEIGHT_RESIDUE.recip() - 2.0, 0, out);
    out.iter_mut().for_each(|byte| *byte = *byte & 0xc0 | 0x20);
}

/// Keeps the two bits that vary of each byte of `residues`.
pub(super) fn squeeze(residues: &[u32]) -> Vec<u32> {
    let groups = residues.as_chunks::<RESIDUES_IN_A_BYTE>().0.iter();
    groups.map(|words| words.iter().rfold(0, |bits, word| bits >> 2 | word & TOP_BITS)).collect()
}

/// Writes `line * scale`, rounded, plus `offset`, and leaves the rounding's error in `line`.
#[inline(always)]
fn round(line: &mut [Block], scale: f32, offset: u8, out: &mut [u8]) {
    // Adding 1.5 · 2^23 leaves the nearest integer in the low bits.
    let magic = 12_582_912.0 + f32::from(offset);
    for (block, out) in line.iter_mut().zip(out.as_chunks_mut::<BLOCK>().0) {
        let mut bytes = [0; BLOCK];
        for (byte, value) in bytes.iter_mut().zip(&mut block.0) {
            let rounded = *value * scale + magic;
            (*byte, *value) = (rounded.to_bits() as u8, *value * scale - (rounded - magic));
        }
        *out = bytes;
    }
}
