//! The model's operations, each put together from a linear layer, attention or a norm.

use std::sync::{
    Mutex, OnceLock, PoisonError,
    atomic::{AtomicBool, Ordering},
};

use rayon::prelude::*;

use super::{
    arena::{self, Buffer, Panels},
    attention,
    block::{self, BLOCK, Block},
    epilogue::Epilogue,
    int8,
    isa::{Vectors, vectorised},
    kernel::{Format, Kernel},
    linear::Packed,
    norm::{Input, Norm},
    prepare,
    store::Blobs,
    threads::Threads,
};
use crate::{
    backend::{Activation, Attention, Backend, Error, LinearWeights, NormWeights, Readout, Result, Role},
    checkpoint::Weight,
    model::Batch,
};

/// The tuned CPU backend.
pub struct Cpu {
    pub(super) vectors: Vectors,
    /// For the layers that every token passes through.
    pub(super) kernel: Kernel,
    /// For those that only picked tokens do. They cost little, and lead straight to the logits.
    pub(super) picks_kernel: Kernel,
    pub(super) threads: Threads,
    /// Layers that were prepared before, and those prepared since.
    pub(super) blobs: Mutex<Blobs>,
    /// Whether some int8 layer waits for its sample.
    pub(super) unfitted: AtomicBool,
    /// Whether a layer that is fitted leaves only its blob. The library packs a copy, and all
    /// blobs and all copies together would double a first start's memory.
    pub(super) only_fits: bool,
}

/// A linear layer on the CPU backend. An int8 layer that was not stored is fitted to the first
/// input that it meets, so a model's first pass must be over sample text.
pub struct Linear {
    weights: LinearWeights,
    kernel: Kernel,
    packed: OnceLock<Packed>,
}

impl Cpu {
    fn prepare(&self, linear: &Linear, sample: Option<Input>) -> Result<Packed> {
        let blob = prepare::prepare(self.vectors, linear.kernel, &linear.weights, sample)?;
        let packed = Packed::new(self.vectors, linear.kernel, &linear.weights, &blob);
        // f32 is as quick to widen again as to read back.
        if !matches!(linear.kernel, Kernel::F32) {
            let name = linear.weights.weight.name().to_owned();
            self.blobs.lock().unwrap_or_else(PoisonError::into_inner).insert(name, blob);
        }
        Ok(packed)
    }

    fn apply(
        &self,
        batch: &Batch,
        linear: &Linear,
        input: Input,
        epilogue: Epilogue,
        mut out: Panels,
    ) -> Result<Panels> {
        let packed = match linear.packed.get() {
            Some(packed) => packed,
            None if self.only_fits => &self.prepare(linear, Some(input))?,
            None => {
                let packed = self.prepare(linear, Some(input))?;
                linear.packed.get_or_init(|| packed)
            }
        };
        let is_int8 = matches!(linear.kernel.format(), Format::Int8(_));
        let refined =
            if is_int8 { int8::refined_tokens(batch, linear.kernel.is_library()) } else { Vec::new() };
        packed.apply(input, &refined, epilogue, &mut out)?;
        Ok(out)
    }

    /// A matrix whose line `token` is what `write` leaves in it.
    fn collect(tokens: usize, width: usize, write: impl Fn(usize, &mut [Block]) + Sync) -> Result<Panels> {
        let mut lines = Buffer::new(tokens * width * size_of::<f32>())?;
        lines
            .get_mut()
            .par_chunks_mut(width / BLOCK)
            .enumerate()
            .for_each(|(token, line)| write(token, line));
        let mut panels = Panels::new(tokens, width)?;
        panels.blocks_mut().par_chunks_mut(tokens).enumerate().for_each(|(panel, blocks)| {
            for (block, line) in blocks.iter_mut().zip(lines.get::<Block>().chunks_exact(width / BLOCK)) {
                *block = line[panel];
            }
        });
        Ok(panels)
    }
}

impl Backend for Cpu {
    /// Stays mapped: a batch needs little of it.
    type Table = Weight;
    type Norm = Norm;
    type Linear = Linear;
    type Rotary = Rotary;
    type Pass<'a> = &'a Batch;
    type Stream = Panels;
    type Hidden = Panels;

    fn table(&self, weight: Weight) -> Result<Weight> {
        Ok(weight)
    }

    fn norm(&self, weights: NormWeights) -> Result<Norm> {
        Ok(Norm::new(&weights))
    }

    fn linear(&self, weights: LinearWeights) -> Result<Linear> {
        let [outputs, inputs] = prepare::shape(&weights);
        let halves = if weights.role == Role::Up(Activation::Geglu) { 2 } else { 1 };
        if !outputs.is_multiple_of(halves * BLOCK) || !inputs.is_multiple_of(BLOCK) {
            return Err(Error::Unavailable(format!(
                "{} is not a multiple of 64 wide",
                weights.weight.name()
            )));
        }
        let kernel = if weights.picks_only { self.picks_kernel } else { self.kernel };
        let linear = Linear { weights, kernel, packed: OnceLock::new() };
        let stored =
            self.blobs.lock().unwrap_or_else(PoisonError::into_inner).remove(linear.weights.weight.name());
        let packed = self.threads.run(|| match stored {
            Some(blob) if blob.len() == prepare::blob_bytes(kernel, &linear.weights) => {
                Ok(Some(Packed::new(self.vectors, kernel, &linear.weights, &blob)))
            }
            _ if matches!(kernel.format(), Format::Int8(_)) => {
                self.unfitted.store(true, Ordering::Relaxed);
                Ok(None)
            }
            _ => self.prepare(&linear, None).map(Some),
        })?;
        Ok(Linear { packed: packed.map_or_else(OnceLock::new, OnceLock::from), ..linear })
    }

    fn rotary(&self, table: Vec<f32>) -> Result<Rotary> {
        Ok(Rotary(bytemuck::pod_collect_to_vec(&table)))
    }

    fn execute(
        &self,
        batch: &Batch,
        network: impl Fn(&Self, &&Batch) -> Result<(Panels, Panels)> + Sync,
    ) -> Result<Readout> {
        let readout = self.threads.run_awake(|| {
            network(self, &batch)
                .map(|(stream, scorer)| Readout { stream: stream.to_vec(), scorer: scorer.to_vec() })
        });
        arena::trim();
        readout
    }

    fn embed(&self, batch: &&Batch, table: &Weight, norm: &Norm) -> Result<Panels> {
        Self::collect(batch.ids.len(), table.shape()[1], |token, line| {
            block::read(table, batch.ids[token] as usize, line);
            vectorised!(self.vectors, |_| norm.apply(line));
        })
    }

    fn attend(
        &self,
        batch: &&Batch,
        x: &Panels,
        norm: Option<&Norm>,
        qkv: &Linear,
        attention: Attention<Rotary>,
    ) -> Result<Panels> {
        let epilogue = match attention {
            Attention::Encoder { rotary, .. } => Epilogue::Rotate {
                table: &rotary.0,
                positions: &batch.positions,
                panels: 2 * x.width / BLOCK,
            },
            Attention::Head | Attention::Picks => Epilogue::Store,
        };
        let qkv = self.apply(batch, qkv, Input { x, norm }, epilogue, Panels::new(x.tokens, 3 * x.width)?)?;
        attention::attend(self.vectors, batch, &qkv, &attention)
    }

    fn project(&self, batch: &&Batch, x: &Panels, norm: &Norm, up: &Linear) -> Result<Panels> {
        let [outputs, _] = prepare::shape(&up.weights);
        let (epilogue, width) = match up.weights.role {
            Role::Up(Activation::Geglu) => (Epilogue::Geglu, outputs / 2),
            Role::Up(Activation::Relu) => (Epilogue::Relu, outputs),
            _ => (Epilogue::Gelu, outputs),
        };
        self.apply(batch, up, Input { x, norm: Some(norm) }, epilogue, Panels::new(x.tokens, width)?)
    }

    fn add_linear(&self, batch: &&Batch, x: Panels, hidden: Panels, linear: &Linear) -> Result<Panels> {
        self.apply(batch, linear, Input { x: &hidden, norm: None }, Epilogue::Add, x)
    }

    fn add_kind(&self, batch: &&Batch, x: Panels, norm: &Norm, table: &Weight) -> Result<Panels> {
        let kinds: Vec<Block> = bytemuck::pod_collect_to_vec(&table.to_vec());
        Self::collect(x.tokens, x.width, |token, line| {
            vectorised!(self.vectors, |_| {
                Input { x: &x, norm: Some(norm) }.read(token, line);
                block::merge(line, &kinds[batch.kinds[token] as usize * line.len()..], |x, kind| x + kind);
            });
        })
    }

    fn pick(&self, batch: &&Batch, x: Panels) -> Result<Panels> {
        Self::collect(batch.picks.len(), x.width, |pick, line| x.read(batch.picks[pick] as usize, line))
    }
}

/// A rotary table on the CPU backend.
pub struct Rotary(Vec<Block>);
