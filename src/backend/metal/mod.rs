//! Apple's GPU: the plain backend in f16 with candle's fused attention kernel, and without it to
//! step down to.
//!
//! Buffer use is bounded by one pass of [`BATCH_TOKENS`]: candle empties its pool whenever results
//! are read back, and each pass releases the Objective-C objects that it made.

mod attention;

use candle_core::DType;
use objc2::rc::autoreleasepool;

use super::{
    Device, Error, Precision, Report, Result,
    check::Candidate,
    gpu::{Gpu, candidate},
    plain::Plain,
    twins::{self, Twin},
};
use crate::{
    checkpoint::Checkpoint,
    model::{Forward, Logits, Row},
};

/// The plain backend takes about 100 kB a token, which candle rounds up to powers of two.
const BATCH_TOKENS: usize = 2048;

/// The first GPU of this Mac.
pub struct Metal(candle_metal_kernels::metal::Device);

impl Metal {
    /// The GPU, or why not. candle would panic in either case.
    pub fn open() -> Result<Self> {
        if !objc2::available!(macos = 15.0) {
            return Err(Error::Unavailable("Metal needs macOS 15 or later".into()));
        }
        let first = candle_metal_kernels::metal::Device::all().into_iter().next();
        first.map(Self).ok_or_else(|| Error::Unavailable("this Mac shows no Metal device".into()))
    }
}

impl Gpu for Metal {
    fn hardware(&self) -> String {
        self.0.architecture_name()
    }

    fn candidates<'a>(&self, checkpoint: &'a Checkpoint) -> Vec<Candidate<'a>> {
        let path = |name, precision, backend: fn() -> Result<Plain>| {
            let report = Report::new(Device::Metal, precision, name, BATCH_TOKENS);
            let (inner, device) = (candidate(report, checkpoint, backend), self.0.clone());
            let load = move || {
                let model = autoreleasepool(|_| (inner.load)())?;
                // Past this size Metal still allocates, and the whole machine swaps.
                let (used, room) =
                    (device.current_allocated_size(), device.recommended_max_working_set_size());
                if used > room {
                    let (used, room) = (used >> 20, room >> 20);
                    return Err(Error::OutOfMemory(format!(
                        "the weights take {used} MiB of the GPU's {room} MiB"
                    )));
                }
                Ok(Box::new(Pooled(model)) as Box<dyn Forward>)
            };
            Candidate { load: Box::new(load), ..inner }
        };
        vec![
            path("metal-fused", Precision::F16, fused),
            path("metal-plain", Precision::F16, || plain(DType::F16)),
            path("metal-plain", Precision::F32, || plain(DType::F32)),
        ]
    }

    fn check_kernels(&self) -> Result<Vec<Twin>> {
        autoreleasepool(|_| twins::compare(|_, _| fused()))
    }
}

fn plain(dtype: DType) -> Result<Plain> {
    Ok(Plain::new(candle_core::Device::new_metal(0)?, dtype))
}

fn fused() -> Result<Plain> {
    Ok(plain(DType::F16)?
        .with_attention(|q, k, v, mask| attention::mix_with(candle_nn::ops::sdpa, q, k, v, mask)))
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
