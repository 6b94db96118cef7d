//! What a user can ask of the backend.

use std::{fmt, num::NonZeroUsize, path::PathBuf, str::FromStr};

use super::cpu::Isa;

/// Where and how exactly a model should run.
#[derive(Clone, Debug)]
pub struct Options {
    /// Where the model runs.
    pub device: Device,
    /// The precision of its matrix products.
    pub precision: Precision,
    /// CPU threads; by default, as many as the affinity mask and the CPU quota allow.
    pub threads: Option<NonZeroUsize>,
    /// The CPU's instruction set; by default, the widest that it has.
    pub isa: Option<Isa>,
    /// Where prepared weights and self-check verdicts are kept; `None` keeps nothing.
    pub cache: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        let home = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = home.or_else(dirs::cache_dir).map(|home| home.join("layad"));
        Self { device: Device::Auto, precision: Precision::Auto, threads: None, isa: None, cache }
    }
}

impl Options {
    /// How many threads compute on the CPU.
    pub fn thread_count(&self) -> usize {
        self.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }
}

/// Where a model runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// The first usable of CUDA, Metal and the CPU.
    Auto,
    /// The CPU.
    Cpu,
    /// The NVIDIA GPU with this number.
    Cuda(usize),
    /// Apple's GPU.
    Metal,
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            "metal" | "mps" => Ok(Self::Metal),
            other => (other.strip_prefix("cuda:").and_then(|number| number.parse().ok()).map(Self::Cuda))
                .ok_or_else(|| "expected auto, cpu, cuda, cuda:N or metal".into()),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(number) => write!(f, "cuda:{number}"),
            Self::Metal => f.write_str("metal"),
        }
    }
}

/// The precision of the operands of matrix products. Sums and everything else are f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// The fastest that passes the self-check on this checkpoint and device.
    Auto,
    /// Exact: upstream's arithmetic on a CPU.
    F32,
    /// IEEE half precision, for GPUs.
    F16,
    /// Brain floating point.
    Bf16,
    /// Eight-bit integers after balancing and rotation, for CPUs.
    Int8,
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = [Self::Auto, Self::F32, Self::F16, Self::Bf16, Self::Int8];
        (all.into_iter().find(|precision| precision.to_string().eq_ignore_ascii_case(text.trim())))
            .ok_or_else(|| "expected auto, f32, f16, bf16 or int8".into())
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
