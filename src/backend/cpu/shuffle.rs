//! Moving values between lanes, which rten's portable vectors have no operation for. Each is
//! written on arrays with constant indices, and compiles to one shuffle for each vector.

use rten_simd::{
    Isa, Simd,
    ops::{BitOps, NumOps},
};

/// In the widest vector, AVX-512's.
pub(super) const MOST_LANES: usize = 16;

/// Sums and differences of lanes that are `GAP` apart, if a vector is that wide.
#[inline(always)]
pub(super) fn butterflies<I: Isa, const GAP: usize>(isa: I, x: I::F32) -> I::F32 {
    let ops = isa.f32();
    if GAP >= ops.len() {
        return x;
    }
    let (values, mut partners, mut signs) = (x.to_array(), [0.0; MOST_LANES], [0.0; MOST_LANES]);
    for lane in 0..ops.len() {
        (partners[lane], signs[lane]) = (values[lane ^ GAP], if lane & GAP == 0 { 1.0 } else { -1.0 });
    }
    ops.mul_add(x, ops.load(&signs), ops.load(&partners))
}

/// Transposes as many vectors as one has lanes.
#[inline(always)]
pub(super) fn transpose<I: Isa>(isa: I, mut square: [I::F32; MOST_LANES]) -> [I::F32; MOST_LANES] {
    let (ops, half) = (isa.f32(), isa.f32().len() / 2);
    for _ in 0..ops.len().ilog2() {
        let before = square;
        for i in 0..half {
            let (a, b, mut zipped) =
                (before[i].to_array(), before[half + i].to_array(), [0.0; 2 * MOST_LANES]);
            for lane in 0..2 * half {
                (zipped[2 * lane], zipped[2 * lane + 1]) = (a[lane], b[lane]);
            }
            (square[2 * i], square[2 * i + 1]) = (ops.load(&zipped), ops.load(&zipped[2 * half..]));
        }
    }
    square
}
