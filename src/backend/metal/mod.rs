//! Apple's GPU: the plain backend in f16 with candle's fused attention kernel, and without it to
//! step down to.
//!
//! Buffer use is bounded by one pass of [`BATCH_TOKENS`]: candle empties its pool whenever results
//! are read back, and each pass releases the Objective-C objects that it made.

mod attention;

use candle_core::{DType, Device, Tensor};
use objc2::rc::autoreleasepool;

use super::{
    Error, Precision, Result,
    gpu::{Gpu, Path},
    plain::Plain,
    twins::{self, Twin},
};
use crate::{
    checkpoint::Checkpoint,
    model::{Forward, Logits, Row},
};

/// The plain backend takes about 100 kB a token, which candle rounds up to powers of two.
const BATCH_TOKENS: usize = 2048;

/// The GPU, or why not. candle would panic in either case.
fn find() -> Result<candle_metal_kernels::metal::Device> {
    if !objc2::available!(macos = 15.0) {
        return Err(Error::Unavailable("Metal needs macOS 15 or later".into()));
    }
    let first = candle_metal_kernels::metal::Device::all().into_iter().next();
    first.ok_or_else(|| Error::Unavailable("this Mac shows no Metal device".into()))
}

fn fused_attention(q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<Tensor>) -> Result<Tensor> {
    attention::mix_with(candle_nn::ops::sdpa, q, k, v, mask)
}

fn plain(dtype: DType) -> Result<Plain> {
    Ok(Plain::new(Device::new_metal(0)?, dtype))
}

fn fused() -> Result<Plain> {
    Ok(plain(DType::F16)?.with_attention(fused_attention))
}

/// The GPU and the ways to run `checkpoint` on it, fastest first.
pub fn open(checkpoint: &Checkpoint) -> Result<Gpu<'_>> {
    let device = find()?;
    let path = |name, precision, backend: fn() -> Result<Plain>| {
        let Path { load, .. } = Path::new(name, precision, BATCH_TOKENS, checkpoint, backend);
        let device = device.clone();
        let load = move || {
            let model = autoreleasepool(|_| load())?;
            // Past this size Metal still allocates, and the whole machine swaps.
            let (used, room) = (device.current_allocated_size(), device.recommended_max_working_set_size());
            if used > room {
                let (used, room) = (used >> 20, room >> 20);
                return Err(Error::OutOfMemory(format!(
                    "the weights take {used} MiB of the GPU's {room} MiB"
                )));
            }
            Ok(Box::new(Pooled(model)) as Box<dyn Forward>)
        };
        Path { name, precision, batch_tokens: BATCH_TOKENS, load: Box::new(load) }
    };
    let paths = vec![
        path("metal-fused", Precision::F16, fused),
        path("metal-plain", Precision::F16, || plain(DType::F16)),
        path("metal-plain", Precision::F32, || plain(DType::F32)),
    ];
    Ok(Gpu { hardware: device.architecture_name(), paths })
}

/// Each operation with the fused attention kernel, against its twin on the CPU.
pub fn check_kernels() -> Result<Vec<Twin>> {
    find()?;
    autoreleasepool(|_| twins::compare(|_, _| fused()))
}

/// Gives each pass an autorelease pool. A Rust thread has none, so command buffers would pile up.
struct Pooled(Box<dyn Forward>);

impl Forward for Pooled {
    fn forward(&mut self, rows: &[Row]) -> Result<Vec<Logits>> {
        autoreleasepool(|_| self.0.forward(rows))
    }

    fn encode(&mut self, rows: &[Row]) -> Result<Vec<f32>> {
        autoreleasepool(|_| self.0.encode(rows))
    }
}
