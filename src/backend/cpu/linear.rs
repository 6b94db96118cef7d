//! A linear layer, fused with the norm before it and the epilogue after it.
//!
//! The input is encoded once. Then each task multiplies a chunk of tokens by one panel of 64
//! outputs, and finishes the result while it is in the L1 cache. Every sum is made in one order,
//! whatever the other tokens and the number of threads.

use std::ops::Range;

use rayon::prelude::*;

use super::{
    arena::{Buffer, Panels},
    block::{self, BLOCK, Block},
    epilogue::Epilogue,
    int8::{self, Refined},
    isa::{Vectors, vectorised},
    kernel::{Format, Kernel},
    matrix::{Chunk, Matrix, Part, TRAILER},
    norm::Input,
    prepare::{self, Terms},
    store::Blob,
};
use crate::backend::{LinearWeights, Result};

/// Tokens in a task: a multiple of every kernel's tile height, and 12 kB of sums.
const CHUNK: usize = 48;
/// Tokens whose encoded lines stay in the L2 cache while all panels pass by.
const WAVE: usize = 16 * CHUNK;
/// Tokens encoded in a task.
const ENCODED_TOGETHER: usize = 4;

/// A layer that is ready to multiply.
pub(super) struct Packed {
    vectors: Vectors,
    format: Format,
    /// Words from one encoded line to the next.
    stride: usize,
    terms: Terms,
    matrix: Matrix,
}

/// Some tokens, encoded.
struct Wave<'a> {
    tokens: Range<usize>,
    chunks: Vec<Chunk<'a>>,
    /// Those of `tokens` that get more than eight bits, the lines of the twofold ones again for the
    /// weights' residues, and the residues of all their lines.
    refined: &'a [Refined],
    twofold_chunks: Vec<Chunk<'a>>,
    residue_chunks: Vec<Chunk<'a>>,
}

impl Packed {
    pub fn new(vectors: Vectors, kernel: Kernel, weights: &LinearWeights, blob: &Blob) -> Self {
        let ((terms, start), [_, inputs]) = (Terms::read(weights, blob), prepare::shape(weights));
        let (format, matrix) = (kernel.format(), Matrix::new(kernel, inputs, blob, start));
        Self { vectors, format, stride: format.words(inputs) + TRAILER, terms, matrix }
    }

    /// Hands `input` times the layer to `epilogue`, which writes `out`. Under int8, the ascending
    /// tokens `refined` are also multiplied by what rounding left of the operands.
    pub fn apply(
        &self,
        input: Input,
        refined: &[Refined],
        epilogue: Epilogue,
        out: &mut Panels,
    ) -> Result<()> {
        let tokens = out.tokens;
        let mut rest: Vec<&mut [Block]> = out.blocks_mut().chunks_mut(tokens).collect();
        for first in (0..tokens).step_by(WAVE) {
            let tokens = first..tokens.min(first + WAVE);
            let refined = &refined[within(refined, &tokens)];
            let mut buffer =
                Buffer::new((tokens.len() + 2 * refined.len()) * self.stride * size_of::<u32>())?;
            let wave = self.encode(input, tokens, refined, buffer.get_mut());
            let panels = rest.len();
            rest.par_iter_mut().enumerate().with_max_len(1).for_each(|(panel, rest)| {
                let out = rest.split_off_mut(..wave.tokens.len()).expect("within the panel");
                let gate = matches!(epilogue, Epilogue::Geglu).then_some(panels + panel);
                let gate = gate.map(|gate| (gate, self.refinements(&wave, gate)));
                let refinements = self.refinements(&wave, panel);
                let tasks = out.par_chunks_mut(CHUNK).enumerate().with_max_len(4);
                tasks.for_each_init(
                    || [Block::ZERO; CHUNK],
                    |sums, (chunk, out)| {
                        let sums = &mut sums[..out.len()];
                        out.iter().for_each(Block::prefetch);
                        if let Some((gate, refinements)) = &gate {
                            self.outputs(&wave, chunk, *gate, refinements, out);
                        }
                        self.outputs(&wave, chunk, panel, &refinements, sums);
                        vectorised!(self.vectors, |isa| epilogue.apply(
                            isa,
                            panel,
                            first + chunk * CHUNK,
                            sums,
                            out
                        ));
                    },
                );
            });
        }
        Ok(())
    }

    fn encode<'a>(
        &self,
        input: Input,
        tokens: Range<usize>,
        refined: &'a [Refined],
        buffer: &'a mut [u32],
    ) -> Wave<'a> {
        let (stride, scratch) = (self.stride, || block::zeros(input.x.width));
        let (lines, rest) = buffer.split_at_mut(tokens.len() * stride);
        let (refined_lines, residues) = rest.split_at_mut(refined.len() * stride);
        let encode = |line: &mut [Block], token: usize, out: &mut [u32], residue: Option<&mut [u32]>| {
            vectorised!(self.vectors, |isa| {
                bytemuck::pod_align_to::<u32, Block>(out).1.iter().for_each(Block::prefetch);
                input.read(token, line);
                let step = self.terms.encode(isa, self.format, line, out);
                out[stride - TRAILER] = step.to_bits();
                if let (Some(residue), Format::Int8(levels)) = (residue, self.format) {
                    let finer = int8::input_residue(line, levels, bytemuck::cast_slice_mut(residue));
                    residue[stride - TRAILER] = (step * finer).to_bits();
                }
            });
        };
        let all = lines.par_chunks_mut(stride).enumerate().with_min_len(ENCODED_TOGETHER);
        let again = refined_lines.par_chunks_mut(stride).zip(residues.par_chunks_mut(stride)).zip(refined);
        rayon::join(
            || all.for_each_init(scratch, |line, (index, out)| encode(line, tokens.start + index, out, None)),
            || {
                again.for_each_init(scratch, |line, ((out, residue), refined)| {
                    encode(line, refined.token, out, Some(residue))
                })
            },
        );
        let mut end = 0;
        for (index, _) in refined.iter().enumerate().filter(|(_, refined)| refined.is_twofold) {
            refined_lines.copy_within(index * stride..(index + 1) * stride, end);
            end += stride;
        }
        let chunks = |lines: &'a [u32]| {
            lines.par_chunks(CHUNK * stride).map(|lines| self.matrix.chunk(lines, stride)).collect()
        };
        let twofold_chunks =
            refined_lines[..end].chunks(CHUNK * stride).map(|lines| Chunk::unpacked(lines, stride)).collect();
        Wave { tokens, chunks: chunks(lines), refined, twofold_chunks, residue_chunks: chunks(residues) }
    }

    /// What to add to one panel's outputs, for each refined token.
    fn refinements(&self, wave: &Wave, panel: usize) -> Vec<Block> {
        let twofold = wave.refined.iter().filter(|refined| refined.is_twofold).count();
        let mut sums = vec![Block::ZERO; wave.refined.len() + twofold];
        let (of_inputs, of_weights) = sums.split_at_mut(wave.refined.len());
        for (chunk, sums) in wave.residue_chunks.iter().zip(of_inputs.chunks_mut(CHUNK)) {
            self.products(chunk, panel, Part::Weights { progress: [0, 0, 1] }, &Block::ZERO, sums);
        }
        for (chunk, sums) in wave.twofold_chunks.iter().zip(of_weights.chunks_mut(CHUNK)) {
            self.products(chunk, panel, Part::Residues, &Block::ZERO, sums);
        }
        let of_twofold = of_inputs.iter_mut().zip(wave.refined).filter(|(_, refined)| refined.is_twofold);
        vectorised!(self.vectors, |_| {
            for ((sums, _), more) in of_twofold.zip(of_weights) {
                sums.merge(more, |sum, more| sum + more * int8::WEIGHT_RESIDUE);
            }
        });
        sums
    }

    /// Sets `out` to one panel's outputs for one chunk of `wave`.
    fn outputs(&self, wave: &Wave, chunk: usize, panel: usize, refinements: &[Block], out: &mut [Block]) {
        let start = chunk * CHUNK;
        let weights = Part::Weights { progress: [start, start + out.len(), wave.tokens.len()] };
        self.products(&wave.chunks[chunk], panel, weights, &self.terms.scalings[panel].bias, out);
        let first = wave.tokens.start + start;
        for index in within(wave.refined, &(first..first + out.len())) {
            out[wave.refined[index].token - first].merge(&refinements[index], |sum, more| sum + more);
        }
    }

    /// Sets `out` to `chunk` times a part of one panel, plus `bias`, in f32.
    fn products(&self, chunk: &Chunk, panel: usize, part: Part, bias: &Block, out: &mut [Block]) {
        self.matrix.multiply(self.vectors, chunk, panel, part, out);
        let scaling = &self.terms.scalings[panel];
        vectorised!(self.vectors, |_| {
            if !matches!(self.format, Format::Int8(_)) {
                return out.iter_mut().for_each(|block| block.merge(bias, |sum, bias| sum + bias));
            }
            // Copies, so that they stay in registers.
            let (step, bias) = (scaling.step.0, bias.0);
            let offsets = scaling.offsets[usize::from(matches!(part, Part::Residues))];
            for (block, line_step) in out.iter_mut().zip(chunk.steps()) {
                for i in 0..BLOCK {
                    let sum = (block.0[i].to_bits() as i32).wrapping_sub(offsets[i]);
                    block.0[i] = sum as f32 * line_step * step[i] + bias[i];
                }
            }
        });
    }
}

/// Where the ascending `refined` lie in `range`.
fn within(refined: &[Refined], range: &Range<usize>) -> Range<usize> {
    let before = |end| refined.partition_point(|refined| refined.token < end);
    before(range.start)..before(range.end)
}
