//! Matrix products by rten's pre-packed kernels: f32 everywhere, and int8 on AVX2 and NEON.

use std::thread::LocalKey;

use rayon::prelude::*;
use rten_gemm::{
    GemmExecutor, GemmInT, GemmInputA, GemmInputB, GemmOptions, GemmOutT, PackedAMatrix, PackedBMatrix,
    QuantParams,
};
use rten_tensor::NdTensorView;

use super::{
    block::{BLOCK, Block},
    int8::{RESIDUES_IN_A_BYTE, TOP_BITS},
    isa::{Vectors, vectorised},
};

/// Outputs whose residues stay in the L1 cache while each line meets them.
const WIDENED_TOGETHER: usize = 16;
/// The byte that a widened residue of zero would be.
const WIDENED_ZERO: i8 = 24;

// rten's kernels cannot be sent between threads.
thread_local! {
    pub(super) static F32: GemmExecutor<f32, f32, f32> = GemmExecutor::new();
    pub(super) static INT8: GemmExecutor<u8, i8, i32> = GemmExecutor::new();
}

/// A linear layer's weights, packed a panel at a time for the best kernel that rten has here.
pub(super) struct Matrix<Input: GemmInT + 'static, Weight: GemmInT + 'static, Sum: GemmOutT + 'static> {
    kernel: &'static LocalKey<GemmExecutor<Input, Weight, Sum>>,
    /// Each with its squeezed residues, if it has any.
    panels: Vec<(PackedBMatrix<Weight>, Vec<u32>)>,
    inputs: usize,
}

impl<Input, Weight, Sum> Matrix<Input, Weight, Sum>
where
    Input: GemmInT + bytemuck::Pod,
    Weight: GemmInT + bytemuck::Pod,
    Sum: GemmOutT + bytemuck::Pod,
{
    /// Each panel of `prepared` is `[64, inputs]` weights and then any residues, in `words` words an output.
    pub fn pack(
        kernel: &'static LocalKey<GemmExecutor<Input, Weight, Sum>>,
        prepared: &[u8],
        inputs: usize,
        words: usize,
    ) -> Self {
        let pack = |panel: &[u8]| {
            let (weights, residues) = panel.split_at(BLOCK * inputs * size_of::<Weight>());
            let weights = NdTensorView::from_data([BLOCK, inputs], bytemuck::cast_slice(weights));
            (
                kernel.with(|kernel| kernel.prepack_b(weights.transposed())),
                bytemuck::pod_collect_to_vec(residues),
            )
        };
        let panels = prepared.par_chunks(BLOCK * words * size_of::<u32>()).map(pack).collect();
        Self { kernel, panels, inputs }
    }

    /// Packs the lines that start every `stride` words of `lines`, once for all panels.
    pub fn pack_lines(&self, lines: &[u32], stride: usize) -> PackedAMatrix<Input> {
        let strides = [stride * size_of::<u32>() / size_of::<Input>(), 1];
        let shape = [lines.len() / stride, self.inputs];
        let view = NdTensorView::from_slice_with_strides(shape, bytemuck::cast_slice(lines), strides);
        self.kernel.with(|kernel| kernel.prepack_a(view.expect("a line fits its stride")))
    }

    /// Sets `sums` to `lines` times one panel.
    pub fn multiply(&self, lines: &PackedAMatrix<Input>, panel: usize, sums: &mut [Block]) {
        let (lines, weights) = (GemmInputA::Packed(lines), GemmInputB::Packed(&self.panels[panel].0));
        let sums = bytemuck::cast_slice_mut(sums);
        let result = self.kernel.with(|kernel| kernel.gemm(sums, lines, weights, Default::default()));
        result.expect("both were packed by this kernel");
    }
}

impl Matrix<u8, i8, i32> {
    /// Sets `sums` to the lines that start every `stride` words, times one panel's residues.
    ///
    /// Packed, residues would take a byte each and double a model's memory. So they are widened for
    /// each use, and meet one line at a time: that is the only product for which rten packs nothing.
    pub fn multiply_residues(
        &self,
        vectors: Vectors,
        lines: &[u32],
        stride: usize,
        panel: usize,
        sums: &mut [Block],
    ) {
        let (squeezed, inputs) = (&self.panels[panel].1, self.inputs);
        let mut wide = vec![[0; RESIDUES_IN_A_BYTE]; squeezed.len() * WIDENED_TOGETHER / BLOCK];
        for (part, squeezed) in squeezed.chunks_exact(wide.len()).enumerate() {
            vectorised!(vectors, |_| widen(squeezed, &mut wide));
            let residues = NdTensorView::from_data([WIDENED_TOGETHER, inputs], bytemuck::cast_slice(&wide));
            let residues = GemmInputB::Unpacked(residues.transposed());
            for (line, sums) in lines.chunks_exact(stride).zip(&mut *sums) {
                let line = NdTensorView::from_data([1, inputs], &bytemuck::cast_slice(line)[..inputs]);
                let sums = &mut bytemuck::cast_slice_mut(&mut sums.0)[part * WIDENED_TOGETHER..];
                let (line, sums) = (GemmInputA::Unpacked(line), &mut sums[..WIDENED_TOGETHER]);
                let b_quant = Some(QuantParams { zero_point: &[WIDENED_ZERO; WIDENED_TOGETHER] });
                let options = GemmOptions { b_quant, ..Default::default() };
                let result = self.kernel.with(|kernel| kernel.gemm(sums, line, residues, options));
                result.expect("the shapes match");
                sums.iter_mut().for_each(|sum| *sum *= 4);
            }
        }
    }
}

/// Gives each squeezed residue a byte: [`WIDENED_ZERO`] plus a quarter of it. At full size, two
/// products would not fit AVX2's 16 bits.
#[inline(always)]
fn widen(squeezed: &[u32], wide: &mut [[u32; RESIDUES_IN_A_BYTE]]) {
    const SIGNS: u32 = 0xaaaa_aaaa;
    for (words, bits) in wide.iter_mut().zip(squeezed) {
        *words = [0, 2, 4, 6].map(|shift| ((bits ^ SIGNS) << shift & TOP_BITS) >> 2);
    }
}

/// Whether rten's int8 kernel adds pairs of products in 16 bits here, as it must without VNNI.
pub(super) fn int8_saturates() -> bool {
    INT8.with(GemmExecutor::may_saturate)
}
