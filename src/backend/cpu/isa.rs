//! The instruction set that vector code runs on, picked at run time.

use std::{fmt, str::FromStr};

#[cfg(target_arch = "x86_64")]
use rten_simd::isa::{Avx2Isa, Avx512Isa};

/// A family of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// x86 with 512-bit vectors.
    Avx512,
    /// x86 with 256-bit vectors and fused multiply-add.
    Avx2,
    /// 64-bit Arm.
    Neon,
    /// Whatever the compiler may assume of the target, such as SSE2.
    Baseline,
}

impl Isa {
    const ALL: [Self; 4] = [Self::Avx512, Self::Avx2, Self::Neon, Self::Baseline];

    /// Those that this CPU has, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.vectors().is_some())
    }

    pub(super) fn vectors(self) -> Option<Vectors> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Avx512Isa::new().map(Vectors::Avx512),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Avx2Isa::new().map(Vectors::Avx2),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => rten_simd::isa::ArmNeonIsa::new().map(Vectors::Neon),
            Self::Baseline => Some(Vectors::Baseline),
            _ => None,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Isa {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (Self::ALL.into_iter().find(|isa| isa.to_string().eq_ignore_ascii_case(text.trim())))
            .ok_or_else(|| "expected avx512, avx2, neon or baseline".into())
    }
}

/// Proof that this CPU has an [`Isa`].
#[derive(Clone, Copy)]
pub(super) enum Vectors {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512Isa),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2Isa),
    #[cfg(target_arch = "aarch64")]
    Neon(rten_simd::isa::ArmNeonIsa),
    Baseline,
}

#[cfg(target_arch = "x86_64")]
pub(super) fn with_avx512<R>(_: Avx512Isa, body: impl FnOnce() -> R) -> R {
    #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c")]
    fn run<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    // SAFETY: an `Avx512Isa` can only be made where these features exist.
    unsafe { run(body) }
}

#[cfg(target_arch = "x86_64")]
pub(super) fn with_avx2<R>(_: Avx2Isa, body: impl FnOnce() -> R) -> R {
    #[target_feature(enable = "avx2,fma,f16c")]
    fn run<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    // SAFETY: an `Avx2Isa` can only be made where these features exist.
    unsafe { run(body) }
}

/// Compiles `$body` once for each instruction set, and runs the copy for `$vectors` with `$isa`
/// bound to rten's handle on it. Only what is inlined into `$body` gets the wider instructions,
/// which is why the vector code of this backend is all `#[inline(always)]`.
macro_rules! vectorised {
    ($vectors:expr, |$isa:pat_param| $body:expr) => {{
        use $crate::backend::cpu::isa;
        match $vectors {
            #[cfg(target_arch = "x86_64")]
            isa::Vectors::Avx512(proof) => isa::with_avx512(
                proof,
                #[inline(always)]
                || {
                    let $isa = proof;
                    $body
                },
            ),
            #[cfg(target_arch = "x86_64")]
            isa::Vectors::Avx2(proof) => isa::with_avx2(
                proof,
                #[inline(always)]
                || {
                    let $isa = proof;
                    $body
                },
            ),
            #[cfg(target_arch = "aarch64")]
            isa::Vectors::Neon($isa) => $body,
            isa::Vectors::Baseline => {
                let $isa = rten_simd::isa::GenericIsa::new();
                $body
            }
        }
    }};
}
pub(super) use vectorised;
