//! What this CPU's multipliers and memory can do at best, measured on the spot.

use std::{hint::black_box, time::Instant};

use layad::backend::Precision;
use rten_simd::{
    Isa, SimdOp,
    ops::{BitOps, NumOps},
};

/// Independent sums, enough to hide an instruction's latency.
const CHAINS: usize = 14;
const STEPS: usize = 2_000_000;

/// The best of a few runs of `job` on every thread at once, in its units a second.
fn rate(threads: usize, job: impl Fn() -> usize + Sync) -> f64 {
    let once = |_| {
        let start = Instant::now();
        let done = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(&job)).collect();
            workers.into_iter().map(|worker| worker.join().expect("no panic")).sum::<usize>()
        });
        done as f64 / start.elapsed().as_secs_f64()
    };
    (0..7).map(once).fold(0.0, f64::max)
}

/// Bytes read from main memory in a second.
pub fn memory(threads: usize) -> f64 {
    let parts: Vec<Vec<f32>> = (0..threads).map(|_| vec![1.0; (1 << 27) / threads]).collect();
    let next = std::sync::atomic::AtomicUsize::new(0);
    rate(threads, || {
        let part = &parts[next.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % threads];
        black_box(rten_vecmath::Sum::new(part).dispatch());
        size_of_val(&part[..])
    })
}

/// Operations in a second, two for each product, on operands in registers. `None` where this
/// benchmark does not know the CPU's instruction for `precision`.
pub fn operations(threads: usize, precision: Precision) -> Option<f64> {
    match precision {
        Precision::F32 => Some(rate(threads, || Fma.dispatch())),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the features are checked by the guards.
        Precision::Int8 if is_x86_feature_detected!("avx512vnni") => {
            Some(rate(threads, || unsafe { x86::int8() }))
        }
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        Precision::Int8 if is_x86_feature_detected!("avx2") && !is_x86_feature_detected!("avx512f") => {
            Some(rate(threads, || unsafe { x86::int8_avx2() }))
        }
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        Precision::Bf16 if is_x86_feature_detected!("avx512bf16") => {
            Some(rate(threads, || unsafe { x86::bf16() }))
        }
        _ => None,
    }
}

#[inline(always)]
fn chains<T: Copy>(zero: T, step: impl Fn(T) -> T) -> usize {
    let mut sums = black_box([zero; CHAINS]);
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = step(*sum);
        }
    }
    // A copy, so that the sums themselves can stay in registers.
    black_box(sums.map(|sum| sum));
    2 * CHAINS * STEPS
}

struct Fma;

impl SimdOp for Fma {
    type Output = usize;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> usize {
        let (ops, x) = (isa.f32(), black_box(isa.f32().splat(0.5)));
        ops.len() * chains(ops.zero(), |sum| ops.mul_add(x, x, sum))
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{black_box, chains};

    #[target_feature(enable = "avx512f,avx512vnni")]
    pub fn int8() -> usize {
        let x = black_box(_mm512_set1_epi8(3));
        64 * chains(x, |sum| _mm512_dpbusd_epi32(sum, x, x))
    }

    /// Three instructions do what VNNI does in one. Each sum is its own operand, or the products
    /// would be made once, outside the loop.
    #[target_feature(enable = "avx2")]
    pub fn int8_avx2() -> usize {
        let x = black_box(_mm256_set1_epi8(3));
        32 * chains(x, |sum| _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(sum, x), x)))
    }

    #[target_feature(enable = "avx512f,avx512bf16")]
    pub fn bf16() -> usize {
        let x = black_box(bytemuck::cast(_mm512_set1_epi16(0x3c00)));
        32 * chains(_mm512_setzero_ps(), |sum| _mm512_dpbf16_ps(sum, x, x))
    }
}
