//! A linear layer's packed weights, times a chunk of encoded lines, by whichever kernel.

use rten_gemm::PackedAMatrix;

#[cfg(target_arch = "x86_64")]
use super::avx512;
use super::{block::Block, isa::Vectors, kernel::Kernel, library, store::Blob};

/// Words after each encoded line. The first holds its step, and all keep lines of 1,024 channels
/// from landing in the same cache sets.
pub(super) const TRAILER: usize = 16;

pub(super) enum Matrix {
    F32(library::Matrix<f32, f32, f32>),
    Int8(library::Matrix<u8, i8, i32>),
    /// The panels start at byte `start` of the blob, and take `pitch` blocks with their residues.
    #[cfg(target_arch = "x86_64")]
    Avx512 {
        kernel: avx512::Kernel,
        blob: Blob,
        start: usize,
        pitch: usize,
    },
}

/// Which of a panel's numbers to multiply by.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// The weights. The chunk is tokens `start..end` of the `count` that this panel meets, and
    /// fetches that share of the next panel, which its thread will want next.
    Weights {
        #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
        progress: [usize; 3],
    },
    /// What int8's rounding left of them.
    Residues,
}

/// Some encoded lines, ready for one matrix.
pub(super) struct Chunk<'a> {
    lines: &'a [u32],
    stride: usize,
    packed: Packed,
}

enum Packed {
    F32(PackedAMatrix<f32>),
    Int8(PackedAMatrix<u8>),
    Unneeded,
}

impl<'a> Chunk<'a> {
    /// Lines for [`Part::Residues`], which no kernel packs. They start every `stride` words.
    pub fn unpacked(lines: &'a [u32], stride: usize) -> Self {
        Self { lines, stride, packed: Packed::Unneeded }
    }

    /// The size of a step in each line, if they are int8.
    #[inline(always)]
    pub fn steps(&self) -> impl Iterator<Item = f32> {
        self.lines.chunks_exact(self.stride).map(|line| f32::from_bits(line[self.stride - TRAILER]))
    }
}

impl Matrix {
    /// The matrix that starts at byte `start` of `blob`.
    pub fn new(kernel: Kernel, inputs: usize, blob: &Blob, start: usize) -> Self {
        let (prepared, pitch) = (&blob[start..], kernel.words_an_output(inputs));
        let matrix = match kernel {
            Kernel::F32 => Self::F32(library::Matrix::pack(&library::F32, prepared, inputs, pitch)),
            Kernel::Int8(_) => Self::Int8(library::Matrix::pack(&library::INT8, prepared, inputs, pitch)),
            #[cfg(target_arch = "x86_64")]
            Kernel::Vnni(own) | Kernel::Bf16(own) => {
                Self::Avx512 { kernel: own, blob: blob.clone(), start, pitch }
            }
        };
        if kernel.is_library() {
            blob.release();
        }
        matrix
    }

    /// `lines` start every `stride` words.
    pub fn chunk<'a>(&self, lines: &'a [u32], stride: usize) -> Chunk<'a> {
        let packed = match self {
            Self::F32(matrix) => Packed::F32(matrix.pack_lines(lines, stride)),
            Self::Int8(matrix) => Packed::Int8(matrix.pack_lines(lines, stride)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 { .. } => Packed::Unneeded,
        };
        Chunk { lines, stride, packed }
    }

    /// Sets `sums` to the raw products, f32 or i32, of `chunk` and a part of one panel.
    pub fn multiply(&self, vectors: Vectors, chunk: &Chunk, panel: usize, part: Part, sums: &mut [Block]) {
        match (self, &chunk.packed) {
            (Self::F32(matrix), Packed::F32(lines)) => matrix.multiply(lines, panel, sums),
            (Self::Int8(matrix), _) if matches!(part, Part::Residues) => {
                matrix.multiply_residues(vectors, chunk.lines, chunk.stride, panel, sums);
            }
            (Self::Int8(matrix), Packed::Int8(lines)) => matrix.multiply(lines, panel, sums),
            #[cfg(target_arch = "x86_64")]
            (&Self::Avx512 { kernel, ref blob, start, pitch }, _) => {
                let (this, later) = bytemuck::cast_slice(&blob[start..])[panel * pitch..].split_at(pitch);
                let (weights, residues) = this.split_at(chunk.stride - TRAILER);
                let (kernel, numbers, ahead) = match part {
                    Part::Weights { progress: [start, end, count] } => {
                        (kernel, weights, later.get(pitch * start / count..pitch * end / count))
                    }
                    Part::Residues => (kernel.for_residues(), residues, None),
                };
                kernel.multiply(chunk.lines, chunk.stride, numbers, ahead.unwrap_or(&this[..0]), sums);
            }
            _ => unreachable!("a chunk is packed by the matrix that multiplies it"),
        }
    }
}
