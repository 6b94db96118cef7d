//! The tuned CPU backend: weights packed once, int8, bf16 or f32 products with fused epilogues, and
//! banded attention. Results do not depend on the number of threads, to the last bit.

mod arena;
mod attention;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod block;
mod epilogue;
mod int8;
mod isa;
mod kernel;
mod library;
mod linear;
mod matrix;
mod norm;
mod ops;
mod prepare;
mod rotation;
mod shuffle;
mod store;
#[cfg(test)]
mod tests;
mod threads;

use std::sync::{Mutex, PoisonError, atomic::Ordering};

pub use isa::Isa;
pub use ops::Cpu;

use self::{isa::Vectors, kernel::Kernel, store::Blobs, threads::Threads};
use super::{Precision, Result, cache::Cache};
use crate::{
    checkpoint::{Config, Weights},
    model::{Forward, Model, Row},
};

/// One way to run on this CPU.
#[derive(Clone, Copy)]
pub struct Kernels {
    isa: Isa,
    vectors: Vectors,
    kernel: Kernel,
}

impl Kernels {
    /// `None` unless this CPU has `isa`, and a kernel for `precision` in it.
    pub fn new(isa: Isa, precision: Precision) -> Option<Self> {
        Some(Self { isa, vectors: isa.vectors()?, kernel: Kernel::new(isa, precision)? })
    }

    /// Such as `avx512-vnni`.
    pub fn name(&self) -> String {
        format!("{}-{}", self.isa, self.kernel.name())
    }

    /// A backend on these kernels, with nothing prepared.
    pub fn backend(self, threads: usize) -> Result<Cpu> {
        let picks_kernel = match self.kernel {
            Kernel::F32 => Kernel::F32,
            _ => Kernel::new(self.isa, Precision::Bf16).unwrap_or(Kernel::F32),
        };
        Ok(Cpu {
            vectors: self.vectors,
            kernel: self.kernel,
            picks_kernel,
            threads: Threads::new(threads)?,
            blobs: Mutex::default(),
            unfitted: false.into(),
            only_fits: false,
        })
    }

    /// Loads a model from the weights prepared in `cache`, or prepares and stores them. int8 is
    /// fitted to the rows of `sample`.
    pub fn load(
        self,
        config: &Config,
        weights: &Weights,
        threads: usize,
        sample: &[Row],
        cache: &Cache,
    ) -> Result<Model<Cpu>> {
        let file = format!("{}.weights", self.name());
        let mut backend = Cpu { only_fits: true, ..self.backend(threads)? };
        let open = |path: &_| backend.threads.run(|| store::open(path, !self.kernel.is_library()));
        backend.blobs = Mutex::new(cache.read(&file, open).unwrap_or_default());

        let mut model = Model::load(config, weights, backend)?;
        let is_unfitted = model.backend().unfitted.load(Ordering::Relaxed);
        if is_unfitted {
            model.forward(sample)?;
        }
        let prepared: Blobs =
            std::mem::take(&mut model.backend().blobs.lock().unwrap_or_else(PoisonError::into_inner));
        if !prepared.is_empty() {
            cache.write(&file, |file| store::write(file, &prepared));
        }
        if is_unfitted {
            drop(model);
            model = Model::load(config, weights, Cpu { blobs: prepared.into(), ..self.backend(threads)? })?;
        }
        Ok(model)
    }
}
