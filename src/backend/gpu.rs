//! Which GPUs this build can use, why not the others, and what every path on a GPU has in common.

use super::{Backend, Device, Error, Report, Result, check::Candidate, splitting::Splitting, twins::Twin};
use crate::{
    checkpoint::Checkpoint,
    model::{Forward, Model, Row},
};

/// A GPU that this build can use.
pub(super) trait Gpu {
    /// Its model and driver.
    fn hardware(&self) -> String;
    /// The ways to run `checkpoint` on it, fastest first.
    fn candidates<'a>(&self, checkpoint: &'a Checkpoint) -> Vec<Candidate<'a>>;
    /// Each operation of the fastest way, against its plain twin.
    fn check_kernels(&self) -> Result<Vec<Twin>>;
}

/// Opens `device`, or says why it cannot be used.
pub(super) fn open(device: Device) -> Result<Box<dyn Gpu>> {
    let cause = match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(ordinal) => return Ok(Box::new(super::cuda::Card::open(ordinal)?)),
        #[cfg(not(feature = "cuda"))]
        Device::Cuda(_) => {
            "this build has no CUDA backend (rebuild with `cargo build --release --features cuda`)"
        }
        #[cfg(target_os = "macos")]
        Device::Metal => return Ok(Box::new(super::metal::Metal::open()?)),
        #[cfg(not(target_os = "macos"))]
        Device::Metal => "Metal exists only on macOS",
        Device::Auto | Device::Cpu => "it is not a GPU",
    };
    Err(Error::Unavailable(cause.into()))
}

/// The GPUs that `auto` tries, in order: those that this build is for or that this machine has.
pub(super) fn expected() -> Vec<Device> {
    // What NVIDIA's driver leaves on Linux, under WSL and on Windows.
    const DRIVERS: [&str; 3] =
        ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1", r"C:\Windows\System32\nvcuda.dll"];
    let cuda = cfg!(feature = "cuda") || DRIVERS.iter().any(|path| std::path::Path::new(path).exists());
    let devices = [cuda.then_some(Device::Cuda(0)), cfg!(target_os = "macos").then_some(Device::Metal)];
    devices.into_iter().flatten().collect()
}

/// The model and driver of the GPU `device`, or why it cannot be used.
pub fn describe_gpu(device: Device) -> Result<String> {
    Ok(open(device)?.hardware())
}

/// Runs each operation of the fastest path on the GPU `device` beside its plain twin on the CPU.
pub fn check_kernels(device: Device) -> Result<Vec<Twin>> {
    open(device)?.check_kernels()
}

/// The path that loads `checkpoint` on `backend`.
///
/// Even in f32 it is checked, and against the CPU: a reference on the GPU would share its faults and
/// take its memory.
#[cfg_attr(not(any(feature = "cuda", target_os = "macos")), expect(dead_code))]
pub(super) fn candidate<'a, B: Backend + 'static>(
    report: Report,
    checkpoint: &'a Checkpoint,
    backend: impl FnOnce() -> Result<B> + 'a,
) -> Candidate<'a> {
    let batch_tokens = report.batch_tokens;
    let load = move || {
        let mut model = Model::load(&checkpoint.config, &checkpoint.weights, backend()?)?;
        // A verdict may be cached, so this is what shows that the GPU still has room and works.
        model.forward(&[Row::least()])?;
        Ok(Box::new(Splitting { model: Box::new(model), batch_tokens }) as Box<dyn Forward>)
    };
    Candidate { report, is_exact: false, load: Box::new(load) }
}
