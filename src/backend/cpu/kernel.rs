//! Which code multiplies a layer's matrices, and in what number format.

#[cfg(target_arch = "x86_64")]
use super::avx512;
use super::{
    int8::{Levels, RESIDUES_IN_A_BYTE},
    isa::Isa,
    library,
};
use crate::backend::Precision;

#[derive(Clone, Copy)]
pub(super) enum Kernel {
    /// The library's f32.
    F32,
    /// The library's int8.
    Int8(Levels),
    /// Our own int8.
    #[cfg(target_arch = "x86_64")]
    Vnni(avx512::Kernel),
    /// Our own bf16.
    #[cfg(target_arch = "x86_64")]
    Bf16(avx512::Kernel),
}

impl Kernel {
    /// The fastest kernel for `precision`, if `isa` has one on this CPU.
    pub fn new(isa: Isa, precision: Precision) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        match (isa, precision, avx512::Kernel::int8()) {
            (Isa::Avx512, Precision::Int8, Some(kernel)) => return Some(Self::Vnni(kernel)),
            (Isa::Avx512, Precision::Bf16, _) => return avx512::Kernel::bf16().map(Self::Bf16),
            _ => {}
        }
        match precision {
            Precision::F32 => Some(Self::F32),
            // Narrow on AVX2 whatever else the CPU has, so that asking for AVX2 gives AVX2's answers.
            Precision::Int8 if isa == Isa::Avx2 || library::int8_saturates() => {
                Some(Self::Int8(Levels::NARROW))
            }
            Precision::Int8 => Some(Self::Int8(Levels::FULL)),
            _ => None,
        }
    }

    /// Names the arithmetic and the layout of prepared weights.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "rten-f32",
            Self::Int8(Levels::NARROW) => "rten-int8-narrow",
            Self::Int8(_) => "rten-int8",
            #[cfg(target_arch = "x86_64")]
            Self::Vnni(_) => "vnni",
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(_) => "bf16",
        }
    }

    pub fn format(self) -> Format {
        match self {
            Self::F32 => Format::F32,
            Self::Int8(levels) => Format::Int8(levels),
            #[cfg(target_arch = "x86_64")]
            Self::Vnni(_) => Format::Int8(Levels::FULL),
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(_) => Format::Bf16,
        }
    }

    /// The words that a prepared layer takes for each output: its weights, and any residues.
    pub fn words_an_output(self, inputs: usize) -> usize {
        let words = self.format().words(inputs);
        match self.format() {
            Format::Int8(_) => words + words / RESIDUES_IN_A_BYTE,
            _ => words,
        }
    }

    /// Copies `[64 outputs, words]` to `panel`, in the order that the kernel takes.
    pub fn arrange(self, lines: &[u32], panel: &mut [u32]) {
        #[cfg(target_arch = "x86_64")]
        if !self.is_library() {
            return avx512::interleave(lines, panel);
        }
        panel.copy_from_slice(lines);
    }

    /// Whether the kernel is the library's, which packs a copy of the prepared weights.
    pub fn is_library(self) -> bool {
        matches!(self, Self::F32 | Self::Int8(_))
    }
}

/// How both operands of a product are stored.
#[derive(Clone, Copy)]
pub(super) enum Format {
    F32,
    #[cfg(target_arch = "x86_64")]
    Bf16,
    Int8(Levels),
}

impl Format {
    /// The four-byte words that `width` numbers take.
    pub fn words(self, width: usize) -> usize {
        match self {
            Self::F32 => width,
            #[cfg(target_arch = "x86_64")]
            Self::Bf16 => width / 2,
            Self::Int8(_) => width / 4,
        }
    }
}
