//! Brings a linear layer's weights, and later each line of its input, into a kernel's format.

use rayon::prelude::*;

use super::{
    arena,
    block::{self, BLOCK, Block},
    int8,
    isa::{Vectors, vectorised},
    kernel::{Format, Kernel},
    norm::Input,
    store::Blob,
};
use crate::backend::{LinearWeights, Result};

/// What turns one panel's raw sums into outputs: `(sum - offset) * step * token's step + bias`.
/// Only int8 has steps and offsets.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Scaling {
    pub bias: Block,
    pub step: Block,
    /// For the weights, and for their residues.
    pub offsets: [[i32; BLOCK]; 2],
}

/// A layer's blob is a centre and a balance for each input, a [`Scaling`] for each panel, and the
/// matrix. This is all but the matrix.
pub(super) struct Terms {
    center: Vec<Block>,
    balance: Vec<Block>,
    pub scalings: Vec<Scaling>,
}

impl Terms {
    fn bytes(weights: &LinearWeights) -> (usize, usize) {
        let [outputs, inputs] = shape(weights);
        (inputs * size_of::<f32>(), outputs / BLOCK * size_of::<Scaling>())
    }

    /// The terms of `blob`, and the byte at which its matrix starts.
    pub fn read(weights: &LinearWeights, blob: &[u8]) -> (Self, usize) {
        let (line, scalings) = Self::bytes(weights);
        let (center, rest) = blob.split_at(line);
        let (balance, rest) = rest.split_at(line);
        let (scalings, matrix) = rest.split_at(scalings);
        let line = |bytes| bytemuck::cast_slice(bytes).to_vec();
        let scalings = bytemuck::cast_slice(scalings).to_vec();
        (Self { center: line(center), balance: line(balance), scalings }, blob.len() - matrix.len())
    }

    /// Writes one line of input in `format`. Returns its step.
    #[inline(always)]
    pub fn encode<I: rten_simd::Isa>(
        &self,
        isa: I,
        format: Format,
        line: &mut [Block],
        out: &mut [u32],
    ) -> f32 {
        let Format::Int8(levels) = format else { return encode_float(format, line, out) };
        for (block, (center, balance)) in line.iter_mut().zip(self.center.iter().zip(&self.balance)) {
            block.merge(center, |x, center| x - center);
            block.merge(balance, |x, balance| x * balance);
        }
        int8::quantise_input(isa, line, levels, bytemuck::cast_slice_mut(out))
    }
}

/// `[outputs, inputs]`.
pub(super) fn shape(weights: &LinearWeights) -> [usize; 2] {
    [weights.weight.shape()[0], weights.weight.shape()[1]]
}

/// The length of the blob that [`prepare`] makes.
pub(super) fn blob_bytes(kernel: Kernel, weights: &LinearWeights) -> usize {
    let ([outputs, inputs], (line, scalings)) = (shape(weights), Terms::bytes(weights));
    2 * line + scalings + outputs * kernel.words_an_output(inputs) * size_of::<u32>()
}

/// Prepares a layer. int8 is fitted to `sample`, typical inputs of this very layer.
pub(super) fn prepare(
    vectors: Vectors,
    kernel: Kernel,
    weights: &LinearWeights,
    sample: Option<Input>,
) -> Result<Blob> {
    let (format, [_, inputs], (line, scalings)) = (kernel.format(), shape(weights), Terms::bytes(weights));
    let mut blob = arena::allocate(blob_bytes(kernel, weights))?;
    let (lines, rest) = blob.split_at_mut(2 * line);
    let (center, balance) = bytemuck::cast_slice_mut(lines).split_at_mut(inputs / BLOCK);
    if let Some(sample) = sample {
        int8::calibrate(vectors, sample, &weights.weight, center, balance);
    }
    let (center, balance) = (&*center, &*balance);

    let (scalings, matrix) = rest.split_at_mut(scalings);
    let words = format.words(inputs);
    let panels =
        bytemuck::cast_slice_mut::<u8, u32>(matrix).par_chunks_mut(BLOCK * kernel.words_an_output(inputs));
    let scalings = bytemuck::cast_slice_mut::<u8, Scaling>(scalings).par_iter_mut();
    panels.zip(scalings).enumerate().for_each(|(index, (panel, scaling))| {
        if let Some(bias) = &weights.bias {
            block::read(bias, index, std::slice::from_mut(&mut scaling.bias));
        }
        let (mut line, mut centred) = (block::zeros(inputs), block::zeros(inputs));
        // Each `[64, words]`, as the library takes its weights.
        let (mut rounded, mut residues) = (vec![0; BLOCK * words], vec![0; BLOCK * words]);
        let outputs = rounded.chunks_exact_mut(words).zip(residues.chunks_exact_mut(words));
        for (output, (out, residue)) in outputs.enumerate() {
            block::read(&weights.weight, index * BLOCK + output, &mut line);
            vectorised!(vectors, |isa| {
                if let Format::Int8(levels) = format {
                    centred.copy_from_slice(&line);
                    block::merge(&mut centred, center, |weight, center| weight * center);
                    scaling.bias.0[output] += block::sum(&centred, |x| x);
                    block::merge(&mut line, balance, |weight, balance| weight / balance);
                    let [out, residue] = [out, residue].map(bytemuck::cast_slice_mut);
                    scaling.step.0[output] = int8::quantise_weights(isa, &mut line, levels, out);
                    int8::weight_residue(&mut line, residue);
                    for (offsets, bytes) in scaling.offsets.iter_mut().zip([out, residue]) {
                        let total: i32 = bytes.iter().map(|&byte| i32::from(byte as i8)).sum();
                        offsets[output] = total * i32::from(levels.input);
                    }
                } else {
                    encode_float(format, &line, out);
                }
            });
        }
        let (front, back) = panel.split_at_mut(rounded.len());
        kernel.arrange(&rounded, front);
        if let Format::Int8(_) = format {
            kernel.arrange(&int8::squeeze(&residues), back);
        }
    });
    weights.weight.release();
    Ok(Blob::new(blob.make_read_only().map_err(candle_core::Error::from)?))
}

#[inline(always)]
fn encode_float(format: Format, line: &[Block], out: &mut [u32]) -> f32 {
    let bits: &[u32] = bytemuck::cast_slice(line);
    match format {
        #[cfg(target_arch = "x86_64")]
        Format::Bf16 => {
            // To nearest, ties to even. The `half` crate's own loop has a branch and stays scalar.
            for (half, bits) in bytemuck::cast_slice_mut::<u32, u16>(out).iter_mut().zip(bits) {
                *half = (bits.saturating_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16;
            }
        }
        _ => out[..bits.len()].copy_from_slice(bits),
    }
    1.0
}
