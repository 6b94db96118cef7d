//! What happens to a linear layer's outputs before they leave the cache.

use rten_simd::{Isa, SimdUnaryOp, ops::BitOps};

use super::block::{self, BLOCK, Block};

#[derive(Clone, Copy)]
pub(super) enum Epilogue<'a> {
    /// Nothing.
    Store,
    /// They are added to the residual stream.
    Add,
    /// The first `panels`, which are the heads of Q and K, turn by each token's position.
    Rotate {
        table: &'a [Block],
        positions: &'a [u32],
        panels: usize,
    },
    Relu,
    Gelu,
    /// GELU, times the gate that the output already holds.
    Geglu,
}

impl Epilogue<'_> {
    /// `sums` is one panel of the layer's outputs from token `first` on.
    #[inline(always)]
    pub fn apply<I: Isa>(self, isa: I, panel: usize, first: usize, sums: &mut [Block], out: &mut [Block]) {
        if matches!(self, Self::Gelu | Self::Geglu) {
            let ops = isa.f32();
            for lanes in bytemuck::cast_slice_mut::<Block, f32>(sums).chunks_exact_mut(ops.len()) {
                ops.store(rten_vecmath::Gelu {}.eval(isa, ops.load(lanes)), lanes);
            }
        }
        match self {
            Self::Add => block::merge(out, sums, |x, sum| x + sum),
            Self::Rotate { table, positions, panels } if panel < panels => {
                for ((out, head), &position) in out.iter_mut().zip(&*sums).zip(&positions[first..]) {
                    *out = rotate(head, &table[position as usize]);
                }
            }
            Self::Relu => block::merge(out, sums, |_, sum| if sum < 0.0 { 0.0 } else { sum }),
            Self::Geglu => block::merge(out, sums, |gate, activated| gate * activated),
            Self::Store | Self::Rotate { .. } | Self::Gelu => out.copy_from_slice(sums),
        }
    }
}

/// Channel `j` pairs with `j + 32`; `angles` is 32 cosines and 32 sines.
#[inline(always)]
fn rotate(head: &Block, angles: &Block) -> Block {
    const HALF: usize = BLOCK / 2;
    let mut turned = Block::ZERO;
    for j in 0..HALF {
        let (u, w, cos, sin) = (head.0[j], head.0[HALF + j], angles.0[j], angles.0[HALF + j]);
        (turned.0[j], turned.0[HALF + j]) = (u * cos - w * sin, w * cos + u * sin);
    }
    turned
}
