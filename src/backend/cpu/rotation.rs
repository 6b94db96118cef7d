//! The rotation that spreads a line's outliers over all of its channels before it is rounded.

use rten_simd::{
    Isa,
    ops::{BitOps, NumOps},
};

use super::{
    block::{BLOCK, Block},
    shuffle::butterflies,
};

/// An orthogonal transform that mixes all channels, times the gain that it returns. It is the
/// Hadamard transform; where the width is no power of two, two of them that overlap.
#[inline(always)]
pub(super) fn rotate<I: Isa>(isa: I, line: &mut [Block]) -> f32 {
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
