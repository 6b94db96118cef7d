//! Matrix products on AVX-512: int8 with VNNI, and bf16. They differ in one instruction.
//!
//! Both multiply four-byte words: four int8 or two bf16 inputs. A panel of weights is stored as
//! `[words, 64 outputs]`, and six tokens by 64 outputs are summed in 24 registers.

use std::arch::x86_64::*;

use super::{
    block::{BLOCK, Block},
    int8::{RESIDUES_IN_A_BYTE, TOP_BITS},
};

const TOKENS: usize = 6;
const VECTORS: usize = 4;
const CACHE_LINE: usize = 64;
const HALF_STEP: u32 = 0x2020_2020;

/// Proof that this CPU has the instruction for one kind of product.
#[derive(Clone, Copy)]
pub(super) struct Kernel(Weights);

#[derive(Clone, Copy, PartialEq)]
enum Weights {
    Int8,
    Residues,
    Bf16,
}

impl Kernel {
    /// Unsigned inputs times signed weights, with sums in i32.
    pub fn int8() -> Option<Self> {
        is_x86_feature_detected!("avx512vnni").then_some(Self(Weights::Int8))
    }

    /// bf16 inputs and weights, with sums in f32.
    pub fn bf16() -> Option<Self> {
        is_x86_feature_detected!("avx512bf16").then_some(Self(Weights::Bf16))
    }

    /// The int8 kernel, for a panel that [`super::int8::squeeze`] made.
    pub fn for_residues(self) -> Self {
        assert!(self.0 == Weights::Int8);
        Self(Weights::Residues)
    }

    /// Sets `sums[t]` to the line at `lines[t * stride..]` times `panel`, and meanwhile draws
    /// `ahead` into the cache: weights come from main memory, and are needed again only next pass.
    pub fn multiply(
        self,
        lines: &[u32],
        stride: usize,
        panel: &[Block],
        ahead: &[Block],
        sums: &mut [Block],
    ) {
        let words = panel.len() * if self.0 == Weights::Residues { RESIDUES_IN_A_BYTE } else { 1 };
        assert!(words <= stride && sums.len() * stride <= lines.len());
        let steps = sums.len().div_ceil(TOKENS) * words;
        let pace = size_of_val(ahead).div_ceil(steps).min(CACHE_LINE);
        for (tile, sums) in sums.chunks_mut(TOKENS).enumerate() {
            let tile = Tile {
                lines: &lines[tile * TOKENS * stride..],
                stride,
                panel,
                ahead: ahead.as_ptr().cast::<i8>().wrapping_add(tile * words * pace),
                pace,
            };
            // SAFETY: `self` proves the features, and the assertion above gives each of `sums` a line.
            unsafe {
                match self.0 {
                    Weights::Int8 => tile.int8::<1>(sums),
                    Weights::Residues => tile.int8::<RESIDUES_IN_A_BYTE>(sums),
                    Weights::Bf16 => tile.bf16(sums),
                }
            }
        }
    }
}

/// Turns `[64 outputs, words]` into the order that [`Kernel::multiply`] reads.
pub(super) fn interleave(lines: &[u32], panel: &mut [u32]) {
    let words = lines.len() / BLOCK;
    for (word, outputs) in panel.chunks_exact_mut(BLOCK).enumerate() {
        for (output, line) in outputs.iter_mut().zip(lines.chunks_exact(words)) {
            *output = line[word];
        }
    }
}

struct Tile<'a> {
    lines: &'a [u32],
    stride: usize,
    panel: &'a [Block],
    ahead: *const i8,
    /// Bytes that `ahead` advances for each word.
    pace: usize,
}

impl Tile<'_> {
    #[target_feature(enable = "avx512f,avx512vnni")]
    unsafe fn int8<const PACKED: usize>(&self, sums: &mut [Block]) {
        let dot = |sum, input, weights| _mm512_dpbusd_epi32(sum, input, weights);
        // SAFETY: passed on from the caller.
        unsafe { self.any_height::<PACKED>(sums, dot) }
    }

    #[target_feature(enable = "avx512f,avx512bf16")]
    unsafe fn bf16(&self, sums: &mut [Block]) {
        let dot = |sum, input, weights| {
            let (input, weights) = (bytemuck::cast(input), bytemuck::cast(weights));
            _mm512_castps_si512(_mm512_dpbf16_ps(_mm512_castsi512_ps(sum), input, weights))
        };
        // SAFETY: passed on from the caller.
        unsafe { self.any_height::<1>(sums, dot) }
    }

    #[inline(always)]
    unsafe fn any_height<const PACKED: usize>(
        &self,
        sums: &mut [Block],
        dot: impl Fn(__m512i, __m512i, __m512i) -> __m512i,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            match sums.len() {
                1 => self.run::<1, PACKED>(sums, dot),
                2 => self.run::<2, PACKED>(sums, dot),
                3 => self.run::<3, PACKED>(sums, dot),
                4 => self.run::<4, PACKED>(sums, dot),
                5 => self.run::<5, PACKED>(sums, dot),
                _ => self.run::<TOKENS, PACKED>(sums, dot),
            }
        }
    }

    /// # Safety
    /// The CPU has AVX-512F, and `lines` holds `HEIGHT` lines of `PACKED` words for each of `panel`.
    #[inline(always)]
    unsafe fn run<const HEIGHT: usize, const PACKED: usize>(
        &self,
        out: &mut [Block],
        dot: impl Fn(__m512i, __m512i, __m512i) -> __m512i,
    ) {
        // SAFETY: by the contract above. A prefetch may name any address.
        unsafe {
            let mut sums = [[_mm512_setzero_si512(); VECTORS]; HEIGHT];
            for word in 0..self.panel.len() * PACKED {
                _mm_prefetch::<_MM_HINT_T1>(self.ahead.wrapping_add(word * self.pace));
                let mut weights: [__m512i; VECTORS] =
                    bytemuck::cast(*self.panel.get_unchecked(word / PACKED));
                if PACKED > 1 {
                    let shift = _mm512_set1_epi32(2 * (word % PACKED) as i32);
                    let (top, half) =
                        (_mm512_set1_epi32(TOP_BITS as i32), _mm512_set1_epi32(HALF_STEP as i32));
                    for weights in &mut weights {
                        *weights =
                            _mm512_or_si512(_mm512_and_si512(_mm512_sllv_epi32(*weights, shift), top), half);
                    }
                }
                for (token, sums) in sums.iter_mut().enumerate() {
                    let input =
                        _mm512_set1_epi32(*self.lines.get_unchecked(token * self.stride + word) as i32);
                    for i in 0..VECTORS {
                        sums[i] = dot(sums[i], input, weights[i]);
                    }
                }
            }
            out.copy_from_slice(bytemuck::cast_slice(&sums));
        }
    }
}
