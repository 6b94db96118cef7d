//! A linear layer, fused with the norm before it and the epilogue after it.
//!
//! The input is encoded once. Then each task multiplies a chunk of tokens by one panel of 64
//! outputs, and finishes the result while it is in the L1 cache. Every sum is made in one order,
//! whatever the other tokens and the number of threads.

use rayon::prelude::*;
use rten_gemm::PackedAMatrix;

use super::{
    arena::{Buffer, Panels},
    block::{self, BLOCK, Block},
    epilogue::Epilogue,
    isa::{Vectors, vectorised},
    kernel::{Format, Kernel},
    library,
    norm::Input,
    prepare::{self, Scaling, Terms},
    store::Blob,
};
use crate::backend::{LinearWeights, Result};

/// Tokens in a task: a multiple of every kernel's tile height, and 12 kB of sums.
const CHUNK: usize = 48;
/// Tokens whose encoded lines stay in the L2 cache while all panels pass by.
const WAVE: usize = 16 * CHUNK;
/// Tokens encoded in a task.
const ENCODED_TOGETHER: usize = 8;
/// Words after each encoded line. The first holds its step, and all keep lines of 1,024 channels
/// from landing in the same cache sets.
const TRAILER: usize = 16;

/// A layer that is ready to multiply.
pub(super) struct Packed {
    format: Format,
    terms: Terms,
    matrix: Matrix,
}

enum Matrix {
    F32(library::Matrix<f32, f32, f32>),
    Int8(library::Matrix<u8, i8, i32>),
    /// The matrix is the last `usize` bytes of the blob.
    #[cfg(target_arch = "x86_64")]
    Avx512(super::avx512::Kernel, Blob, usize),
}

/// A chunk of encoded lines.
struct Chunk<'a> {
    lines: &'a [u32],
    packed: PackedChunk,
}

enum PackedChunk {
    F32(PackedAMatrix<f32>),
    Int8(PackedAMatrix<u8>),
    #[cfg(target_arch = "x86_64")]
    Unneeded,
}

impl Packed {
    pub fn new(kernel: Kernel, weights: &LinearWeights, blob: &Blob) -> Self {
        let (terms, bytes) = Terms::split(weights, blob);
        let [_, inputs] = prepare::shape(weights);
        let matrix = match kernel {
            Kernel::F32 => Matrix::F32(library::Matrix::pack(&library::F32, bytes, inputs)),
            Kernel::Int8(_) => Matrix::Int8(library::Matrix::pack(&library::INT8, bytes, inputs)),
            #[cfg(target_arch = "x86_64")]
            Kernel::Vnni(own) | Kernel::Bf16(own) => Matrix::Avx512(own, blob.clone(), bytes.len()),
        };
        if kernel.is_library() {
            blob.release();
        }
        Self { format: kernel.format(), terms, matrix }
    }

    /// Hands `input` times the layer to `epilogue`, which writes `out`.
    pub fn apply(&self, vectors: Vectors, input: Input, epilogue: Epilogue, out: &mut Panels) -> Result<()> {
        let (tokens, panels) = (out.tokens, out.width / BLOCK);
        let stride = self.format.words(input.x.width) + TRAILER;
        let mut rest: Vec<&mut [Block]> = out.blocks_mut().chunks_mut(tokens).collect();
        for first in (0..tokens).step_by(WAVE) {
            let count = WAVE.min(tokens - first);
            let mut encoded = Buffer::new(count * stride * size_of::<u32>())?;
            self.encode(vectors, input, first, stride, encoded.get_mut());
            let chunks = self.chunks(encoded.get(), stride);

            let waves = rest.iter_mut().map(|panel| panel.split_off_mut(..count).expect("within the panel"));
            let tasks: Vec<&mut [Block]> = waves.flat_map(|wave| wave.chunks_mut(CHUNK)).collect();
            tasks.into_par_iter().enumerate().with_max_len(2).for_each(|(task, out)| {
                let (panel, index) = (task / chunks.len(), task % chunks.len());
                let mut sums = [Block::ZERO; CHUNK];
                let sums = &mut sums[..out.len()];
                let progress = [index * CHUNK, index * CHUNK + out.len(), count];
                if matches!(epilogue, Epilogue::Geglu) {
                    self.multiply(vectors, &chunks[index], stride, panel + panels, progress, out);
                }
                self.multiply(vectors, &chunks[index], stride, panel, progress, sums);
                vectorised!(vectors, |isa| epilogue.apply(isa, panel, first + index * CHUNK, sums, out));
            });
        }
        Ok(())
    }

    /// Fills `encoded` with the lines of `input` from token `first` on.
    fn encode(&self, vectors: Vectors, input: Input, first: usize, stride: usize, encoded: &mut [u32]) {
        let tasks = encoded.par_chunks_mut(ENCODED_TOGETHER * stride).enumerate();
        tasks.for_each_init(
            || block::zeros(input.x.width),
            |line, (task, lines)| {
                vectorised!(vectors, |isa| {
                    for (index, out) in lines.chunks_exact_mut(stride).enumerate() {
                        input.read(first + task * ENCODED_TOGETHER + index, line);
                        out[stride - TRAILER] = self.terms.encode(isa, self.format, line, out).to_bits();
                    }
                });
            },
        );
    }

    fn chunks<'a>(&self, encoded: &'a [u32], stride: usize) -> Vec<Chunk<'a>> {
        let pack = |lines| match &self.matrix {
            Matrix::F32(matrix) => PackedChunk::F32(matrix.pack_lines(lines, stride)),
            Matrix::Int8(matrix) => PackedChunk::Int8(matrix.pack_lines(lines, stride)),
            #[cfg(target_arch = "x86_64")]
            Matrix::Avx512(..) => PackedChunk::Unneeded,
        };
        encoded.par_chunks(CHUNK * stride).map(|lines| Chunk { lines, packed: pack(lines) }).collect()
    }

    /// Sets `out` to the outputs of one panel for `chunk`, which is tokens `start..end` of `count`.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn multiply(
        &self,
        vectors: Vectors,
        chunk: &Chunk,
        stride: usize,
        panel: usize,
        [start, end, count]: [usize; 3],
        out: &mut [Block],
    ) {
        match (&self.matrix, &chunk.packed) {
            (Matrix::F32(matrix), PackedChunk::F32(lines)) => matrix.multiply(lines, panel, out),
            (Matrix::Int8(matrix), PackedChunk::Int8(lines)) => matrix.multiply(lines, panel, out),
            #[cfg(target_arch = "x86_64")]
            (Matrix::Avx512(kernel, blob, bytes), _) => {
                let words = stride - TRAILER;
                let matrix: &[Block] = bytemuck::cast_slice(&blob[blob.len() - bytes..]);
                let (this, later) = matrix[panel * words..].split_at(words);
                // Each chunk fetches its share of the next panel, which this thread will want next.
                let ahead = later.get(words * start / count..words * end / count).unwrap_or(this);
                kernel.multiply(chunk.lines, stride, this, ahead, out);
            }
            _ => unreachable!("a chunk is packed by the matrix that multiplies it"),
        }
        let Scaling { bias, step, offset } = &self.terms.scalings[panel];
        vectorised!(vectors, |_| {
            for (block, line) in out.iter_mut().zip(chunk.lines.chunks_exact(stride)) {
                if matches!(self.format, Format::Int8(_)) {
                    let line_step = f32::from_bits(line[stride - TRAILER]);
                    block.merge(&bytemuck::cast(*offset), |sum, offset| {
                        (sum.to_bits().wrapping_sub(offset.to_bits()) as i32) as f32 * line_step
                    });
                    block.merge(step, |sum, step| sum * step);
                }
                block.merge(bias, |sum, bias| sum + bias);
            }
        });
    }
}
