//! Which GPUs this build can use, why not the others, and what every path on a GPU has in common.

use super::{Backend, Device, Error, Precision, Result, splitting::Splitting, twins::Twin};
use crate::{
    checkpoint::Checkpoint,
    model::{Forward, Model, Row},
};

/// A usable GPU, and the ways to run one checkpoint on it.
pub(super) struct Gpu<'a> {
    /// Its model and driver.
    pub hardware: String,
    /// Fastest first.
    pub paths: Vec<Path<'a>>,
}

/// One way to run a checkpoint on a GPU.
pub(super) struct Path<'a> {
    pub name: &'static str,
    pub precision: Precision,
    pub batch_tokens: usize,
    pub load: Box<dyn FnOnce() -> Result<Box<dyn Forward>> + 'a>,
}

impl<'a> Path<'a> {
    /// The path that loads `checkpoint` on `backend`.
    #[cfg_attr(not(any(feature = "cuda", target_os = "macos")), expect(dead_code))]
    pub fn new<B: Backend + 'static>(
        name: &'static str,
        precision: Precision,
        batch_tokens: usize,
        checkpoint: &'a Checkpoint,
        backend: impl FnOnce() -> Result<B> + 'a,
    ) -> Self {
        let load = move || {
            let mut model = Model::load(&checkpoint.config, &checkpoint.weights, backend()?)?;
            // A verdict may be cached, so this is what shows that the GPU still has room and works.
            model.forward(&[Row { ids: vec![0; 2], markers: vec![1], kind: 0, spans_end: None }])?;
            Ok(Box::new(Splitting { model: Box::new(model), batch_tokens }) as Box<dyn Forward>)
        };
        Self { name, precision, batch_tokens, load: Box::new(load) }
    }
}

/// Opens `device` for `checkpoint`.
#[cfg_attr(not(any(feature = "cuda", target_os = "macos")), expect(unused_variables))]
pub(super) fn open(device: Device, checkpoint: &Checkpoint) -> Result<Gpu<'_>> {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(ordinal) => super::cuda::open(ordinal, checkpoint),
        #[cfg(target_os = "macos")]
        Device::Metal => super::metal::open(checkpoint),
        _ => Err(not_built(device)),
    }
}

/// Runs each operation of the fastest path on the GPU `device` beside its plain twin on the CPU.
pub fn check_kernels(device: Device) -> Result<Vec<Twin>> {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(ordinal) => super::cuda::check_kernels(ordinal),
        #[cfg(target_os = "macos")]
        Device::Metal => super::metal::check_kernels(),
        _ => Err(not_built(device)),
    }
}

fn not_built(device: Device) -> Error {
    Error::Unavailable(match device {
        Device::Cuda(_) => {
            "this build has no CUDA back end; rebuild with `cargo build --release --features cuda`".into()
        }
        Device::Metal => "Metal exists only on macOS".into(),
        Device::Auto | Device::Cpu => format!("{device} is not a GPU"),
    })
}
