//! Attention over packed rows, in f32, reading only the band of keys that a window allows.
//!
//! Queries lie across the vector lanes. So softmax needs no sum across lanes, keys and values are
//! used as they are stored, and both products are one small kernel. Keys come a chunk at a time
//! with a running softmax, so memory does not grow with the row.

use std::ops::Range;

use rayon::prelude::*;
use rten_simd::{
    Isa, SimdUnaryOp,
    ops::{BitOps, FloatOps, MaskOps, NumOps},
};

use super::{
    arena::Panels,
    block::{BLOCK, Block},
    isa::{Vectors, vectorised},
    shuffle::{MOST_LANES, transpose},
};
use crate::{
    backend::{Attention, Result},
    model::{Batch, Extent},
};

/// Queries in a task: two AVX-512 vectors.
const QUERIES: usize = 32;
/// Keys scored at once: a sliding layer's whole band, and with its values about an L1 cache.
const KEYS: usize = 160;
/// The score of a key that is not seen. Finite, so that a chunk with no key seen gives no NaN.
const HIDDEN: f32 = -1e30;
/// A score this far below the best weighs nothing, which keeps slow subnormal numbers out.
const NEGLIGIBLE: f32 = -50.0;

/// One value for each query that is being worked on.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Lanes([f32; QUERIES]);

/// `qkv` holds all heads of Q, then of K, then of V, already rotated.
pub(super) fn attend<R: Sync>(
    vectors: Vectors,
    batch: &Batch,
    qkv: &Panels,
    attention: &Attention<R>,
) -> Result<Panels> {
    let heads = qkv.width / BLOCK / 3;
    let picks = matches!(attention, Attention::Picks).then_some(&batch.picks[..]);
    let mut mixed = Panels::new(picks.map_or(qkv.tokens, <[u32]>::len), heads * BLOCK)?;

    let mut tasks = Vec::new();
    let mut rest = mixed.blocks_mut();
    for head in 0..heads {
        for row in &batch.rows {
            let lines = if picks.is_some() { &row.picks } else { &row.tokens };
            for start in lines.clone().step_by(QUERIES) {
                let count = QUERIES.min(lines.end - start);
                tasks.push((head, row, start, rest.split_off_mut(..count).expect("rows tile the batch")));
            }
        }
    }
    tasks.into_par_iter().with_max_len(2).for_each(|(head, row, start, out)| {
        let [q, k, v] = [0, 1, 2].map(|part| qkv.panel(part * heads + head));
        let (window, masked) = match *attention {
            Attention::Encoder { window, .. } => (window, window.is_some() || row.slack > 0),
            Attention::Head | Attention::Picks => (None, false),
        };
        let head = Head { batch, row, picks, q, k, v, window, masked };
        vectorised!(vectors, |isa| head.attend(isa, start, out));
    });
    Ok(mixed)
}

/// One head of one row.
struct Head<'a> {
    batch: &'a Batch,
    row: &'a Extent,
    picks: Option<&'a [u32]>,
    q: &'a [Block],
    k: &'a [Block],
    v: &'a [Block],
    window: Option<usize>,
    masked: bool,
}

impl Head<'_> {
    /// Fills `out`, which is the output from line `start` on.
    #[inline(always)]
    fn attend<I: Isa>(&self, isa: I, start: usize, out: &mut [Block]) {
        let lanes = isa.f32().len();
        for (group, out) in out.chunks_mut(2 * lanes).enumerate() {
            let start = start + group * 2 * lanes;
            // The sums must fit the registers: AVX-512 and NEON have 32, AVX2 has 16.
            match (out.len() > lanes, lanes == 8) {
                (true, true) => self.attend_group::<I, 4, 2>(isa, start, out),
                (true, false) => self.attend_group::<I, 8, 2>(isa, start, out),
                (false, _) => self.attend_group::<I, 8, 1>(isa, start, out),
            }
        }
    }

    /// Attends with up to `WIDE` vectors of queries, `TALL` keys or channels at a time.
    #[inline(always)]
    fn attend_group<I: Isa, const TALL: usize, const WIDE: usize>(
        &self,
        isa: I,
        start: usize,
        out: &mut [Block],
    ) {
        const { assert!(TALL <= Panels::OVERHANG && KEYS.is_multiple_of(TALL)) };
        let (ops, lanes) = (isa.f32(), isa.f32().len());
        let blank = Lanes([0.0; QUERIES]);
        let mut queries = [blank; BLOCK];
        // Spare lanes repeat the last query.
        let query = |lane: usize| {
            let line = start + lane.min(out.len() - 1);
            &self.q[self.picks.map_or(line, |picks| picks[line] as usize)].0
        };
        for lane in (0..WIDE * lanes).step_by(lanes) {
            for channel in (0..BLOCK).step_by(lanes) {
                let mut square = [ops.zero(); MOST_LANES];
                for (i, vector) in square[..lanes].iter_mut().enumerate() {
                    *vector = ops.load(&query(lane + i)[channel..]);
                }
                for (vector, queries) in
                    transpose(isa, square).into_iter().zip(&mut queries[channel..][..lanes])
                {
                    ops.store(vector, &mut queries.0[lane..]);
                }
            }
        }

        let (mut scores, mut sums) = ([blank; KEYS], [blank; BLOCK]);
        let (mut best, mut total) = ([ops.splat(HIDDEN); WIDE], [ops.zero(); WIDE]);
        let band = self.row.keys(start..start + out.len(), self.window);
        for first in band.clone().step_by(KEYS) {
            let keys = first..band.end.min(first + KEYS);
            for (at, scores) in keys.clone().step_by(TALL).zip(scores.chunks_exact_mut(TALL)) {
                let tile = &self.k[at..at + TALL];
                let mut products = [[ops.zero(); WIDE]; TALL];
                for (channel, queries) in queries.iter().enumerate() {
                    accumulate(isa, &mut products, queries, |key| tile[key].0[channel]);
                }
                for (scores, products) in scores.iter_mut().zip(products) {
                    store(isa, products, scores);
                }
            }
            let scores = &mut scores[..keys.len()];
            if self.masked {
                self.hide::<I, WIDE>(isa, start..start + out.len(), keys.clone(), scores);
            }
            let kept = weigh(isa, scores, &mut best, &mut total);
            for (tile, sums) in sums.chunks_exact_mut(TALL).enumerate() {
                let mut products = [[ops.zero(); WIDE]; TALL];
                for (weights, value) in scores.iter().zip(&self.v[keys.clone()]) {
                    let channels = &value.0[tile * TALL..][..TALL];
                    accumulate(isa, &mut products, weights, |channel| channels[channel]);
                }
                for (sums, mut products) in sums.iter_mut().zip(products) {
                    let earlier = load::<I, WIDE>(isa, sums);
                    for i in 0..WIDE {
                        products[i] = ops.mul_add(earlier[i], kept[i], products[i]);
                    }
                    store(isa, products, sums);
                }
            }
        }

        for (group, out) in out.chunks_mut(lanes).enumerate() {
            let share = ops.reciprocal(total[group]);
            for channel in (0..BLOCK).step_by(lanes) {
                let mut square = [ops.zero(); MOST_LANES];
                for (vector, sums) in square.iter_mut().zip(&sums[channel..][..lanes]) {
                    *vector = ops.mul(ops.load(&sums.0[group * lanes..]), share);
                }
                for (vector, block) in transpose(isa, square).into_iter().zip(&mut *out) {
                    ops.store(vector, &mut block.0[channel..]);
                }
            }
        }
    }

    /// [`Batch::sees`], for a vector of queries at once.
    #[inline(always)]
    fn hide<I: Isa, const WIDE: usize>(
        &self,
        isa: I,
        queries: Range<usize>,
        keys: Range<usize>,
        scores: &mut [Lanes],
    ) {
        let ops = isa.f32();
        let (mut positions, mut options) = (Lanes([0.0; QUERIES]), Lanes([0.0; QUERIES]));
        for (lane, query) in queries.enumerate() {
            positions.0[lane] = self.batch.positions[query] as f32;
            options.0[lane] = self.batch.options[query] as f32;
        }
        let (positions, options) = (load::<I, WIDE>(isa, &positions), load::<I, WIDE>(isa, &options));
        let window = ops.splat(self.window.map_or(f32::INFINITY, |window| window as f32));
        for (key, scores) in keys.zip(scores) {
            let (position, option) = (self.batch.positions[key] as f32, self.batch.options[key] as f32);
            let mut seen = load::<I, WIDE>(isa, scores);
            for i in 0..WIDE {
                let near = ops.le(ops.abs(ops.sub(positions[i], ops.splat(position))), window);
                seen[i] = ops.select(seen[i], ops.splat(HIDDEN), near);
                if option > 0.0 {
                    let apart = ops.abs(ops.sub(options[i], ops.splat(option)));
                    let rival = isa.m32().and(ops.gt(options[i], ops.zero()), ops.gt(apart, ops.zero()));
                    seen[i] = ops.select(ops.splat(HIDDEN), seen[i], rival);
                }
            }
            store(isa, seen, scores);
        }
    }
}

/// `products[i] += factor(i) * lanes`.
#[inline(always)]
fn accumulate<I: Isa, const TALL: usize, const WIDE: usize>(
    isa: I,
    products: &mut [[I::F32; WIDE]; TALL],
    lanes: &Lanes,
    factor: impl Fn(usize) -> f32,
) {
    let lanes = load::<I, WIDE>(isa, lanes);
    for (index, products) in products.iter_mut().enumerate() {
        let factor = isa.f32().splat(factor(index));
        for i in 0..WIDE {
            products[i] = isa.f32().mul_add(factor, lanes[i], products[i]);
        }
    }
}

/// Turns a chunk of scores into weights relative to the best score so far, and adds them to
/// `total`. Returns the factor that brings earlier chunks' sums to the same scale.
#[inline(always)]
fn weigh<I: Isa, const WIDE: usize>(
    isa: I,
    scores: &mut [Lanes],
    best: &mut [I::F32; WIDE],
    total: &mut [I::F32; WIDE],
) -> [I::F32; WIDE] {
    let ops = isa.f32();
    let mut kept = *best;
    for scores in scores.iter() {
        let scores = load::<I, WIDE>(isa, scores);
        for i in 0..WIDE {
            best[i] = ops.max(best[i], scores[i]);
        }
    }
    for i in 0..WIDE {
        kept[i] = weight(isa, kept[i], best[i]);
        total[i] = ops.mul(total[i], kept[i]);
    }
    for scores in scores {
        let mut weights = load::<I, WIDE>(isa, scores);
        for i in 0..WIDE {
            weights[i] = weight(isa, weights[i], best[i]);
            total[i] = ops.add(total[i], weights[i]);
        }
        store(isa, weights, scores);
    }
    kept
}

#[inline(always)]
fn weight<I: Isa>(isa: I, score: I::F32, best: I::F32) -> I::F32 {
    let ops = isa.f32();
    let lag = ops.mul(ops.sub(score, best), ops.splat((BLOCK as f32).sqrt().recip()));
    let floor = ops.splat(NEGLIGIBLE);
    ops.select(ops.zero(), rten_vecmath::Exp::apply(isa, ops.max(floor, lag)), ops.lt(lag, floor))
}

#[inline(always)]
fn load<I: Isa, const WIDE: usize>(isa: I, lanes: &Lanes) -> [I::F32; WIDE] {
    let mut vectors = [isa.f32().zero(); WIDE];
    for (i, vector) in vectors.iter_mut().enumerate() {
        *vector = isa.f32().load(&lanes.0[i * isa.f32().len()..]);
    }
    vectors
}

#[inline(always)]
fn store<I: Isa, const WIDE: usize>(isa: I, vectors: [I::F32; WIDE], lanes: &mut Lanes) {
    for (i, vector) in vectors.into_iter().enumerate() {
        isa.f32().store(vector, &mut lanes.0[i * isa.f32().len()..]);
    }
}
