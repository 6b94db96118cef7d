//! Matrix products by rten's pre-packed kernels: f32 everywhere, and int8 on AVX2 and NEON.

use std::thread::LocalKey;

use rayon::prelude::*;
use rten_gemm::{GemmExecutor, GemmInT, GemmInputA, GemmInputB, GemmOutT, PackedAMatrix, PackedBMatrix};
use rten_tensor::NdTensorView;

use super::block::{BLOCK, Block};

// rten's kernels cannot be sent between threads.
thread_local! {
    pub(super) static F32: GemmExecutor<f32, f32, f32> = GemmExecutor::new();
    pub(super) static INT8: GemmExecutor<u8, i8, i32> = GemmExecutor::new();
}

/// A linear layer's weights, packed a panel at a time for the best kernel that rten has here.
pub(super) struct Matrix<Input: GemmInT + 'static, Weight: GemmInT + 'static, Sum: GemmOutT + 'static> {
    kernel: &'static LocalKey<GemmExecutor<Input, Weight, Sum>>,
    panels: Vec<PackedBMatrix<Weight>>,
    inputs: usize,
}

impl<Input, Weight, Sum> Matrix<Input, Weight, Sum>
where
    Input: GemmInT + bytemuck::Pod,
    Weight: GemmInT + bytemuck::Pod,
    Sum: GemmOutT + bytemuck::Pod,
{
    /// `weights` is `[outputs, inputs]`.
    pub fn pack(
        kernel: &'static LocalKey<GemmExecutor<Input, Weight, Sum>>,
        weights: &[u8],
        inputs: usize,
    ) -> Self {
        let panels = bytemuck::cast_slice(weights)
            .par_chunks(BLOCK * inputs)
            .map(|panel| NdTensorView::from_data([BLOCK, inputs], panel))
            .map(|panel| kernel.with(|kernel| kernel.prepack_b(panel.transposed())))
            .collect();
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
        let (lines, weights) = (GemmInputA::Packed(lines), GemmInputB::Packed(&self.panels[panel]));
        let sums = bytemuck::cast_slice_mut(sums);
        let result = self.kernel.with(|kernel| kernel.gemm(sums, lines, weights, Default::default()));
        result.expect("both were packed by this kernel");
    }
}

/// Whether rten's int8 kernel adds pairs of products in 16 bits here, as it must without VNNI.
pub(super) fn int8_saturates() -> bool {
    INT8.with(GemmExecutor::may_saturate)
}
