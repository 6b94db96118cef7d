//! The decision head with its weights as variables, so that training runs the code that serves.

use candle_core::{DType, Device, Tensor, Var};

use super::{Batch, Head, KINDS, Row};
use crate::{
    backend::{
        Result,
        plain::{Pass, Plain},
    },
    checkpoint::{Config, Weights},
};

/// Everything between the encoder and the options' logits. The act head is not part of it.
pub struct TrainableHead {
    backend: Plain,
    head: Head<Plain>,
    kinds: Tensor,
    /// The type embeddings as loaded, which the encoder's output already includes.
    loaded_kinds: Tensor,
    last_weight: Tensor,
    last_bias: Tensor,
}

impl TrainableHead {
    /// Loads the head of a checkpoint, in f32 on the CPU.
    pub fn load(config: &Config, weights: &Weights) -> Result<Self> {
        let (backend, width) = (Plain::trainable(Device::Cpu), config.encoder.width);
        let variable = |name: &str, shape: &[usize]| backend.upload(&weights.get(name, shape)?, DType::F32);
        let kinds = variable("type_emb.weight", &[KINDS, width])?;
        Ok(Self {
            head: Head::load(config, weights, &backend)?,
            loaded_kinds: kinds.detach().copy()?,
            kinds,
            last_weight: variable("scorer.3.weight", &[1, width])?,
            last_bias: variable("scorer.3.bias", &[1])?,
            backend,
        })
    }

    /// Every weight, by its name in the checkpoint.
    pub fn variables(&self) -> Vec<(String, Var)> {
        self.backend.variables()
    }

    /// Each row's `[options]` logits. `encoded` is what [`Forward::encode`](super::Forward::encode)
    /// gives for `rows` on the checkpoint that this head was loaded from.
    pub fn logits(&self, rows: &[Row], encoded: &Tensor) -> Result<Vec<Tensor>> {
        let batch = Batch::pack(rows);
        let kinds = Tensor::new(batch.kinds.as_slice(), encoded.device())?;
        let x = (encoded + (&self.kinds - &self.loaded_kinds)?.index_select(&kinds, 0)?)?;
        let (_, hidden) = self.head.decide(&self.backend, &Pass::new(&batch), x)?;
        let logits = hidden.matmul(&self.last_weight.t()?)?.broadcast_add(&self.last_bias)?.squeeze(1)?;
        // A row's first pick is its CLS.
        (batch.rows.iter().map(|row| Ok(logits.narrow(0, row.picks.start + 1, row.picks.len() - 1)?)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{
        checkpoint::Checkpoint,
        model::{Forward, Model},
    };

    /// Fused and unfused f32 operations round differently.
    const ROUNDING: f32 = 1e-4;

    /// The tiny head, its logits for a row of each type, and the served model's.
    fn run() -> (Checkpoint, TrainableHead, Vec<Tensor>, Vec<f32>) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("models/tiny/checkpoint");
        let tiny = Checkpoint::open(&folder).unwrap();
        let row = |kind: u8, len: u32| Row {
            ids: (10..10 + len).collect(),
            markers: (0..=u32::from(kind) + 1).map(|option| 2 + 3 * option).collect(),
            kind,
            spans_end: None,
        };
        let rows = [row(0, 9), row(1, 140), row(2, 20)];
        let mut model = Model::load(&tiny.config, &tiny.weights, Plain::reference()).unwrap();
        let shape = ((), tiny.config.encoder.width);
        let encoded = Tensor::from_vec(model.encode(&rows).unwrap(), shape, &Device::Cpu).unwrap();
        let head = TrainableHead::load(&tiny.config, &tiny.weights).unwrap();
        let logits = head.logits(&rows, &encoded).unwrap();
        let served = model.forward(&rows).unwrap().into_iter().flat_map(|row| row.options).collect();
        (tiny, head, logits, served)
    }

    #[test]
    fn the_trainable_head_gives_the_served_logits() {
        let (.., logits, served) = run();
        let logits: Vec<f32> = Tensor::cat(&logits, 0).unwrap().to_vec1().unwrap();
        assert_eq!((logits.len(), served.len()), (9, 9));
        for (ours, theirs) in logits.iter().zip(served) {
            assert!((ours - theirs).abs() <= ROUNDING, "{ours} against {theirs}");
        }
    }

    #[test]
    fn every_head_tensor_gets_a_gradient() {
        let (tiny, head, logits, _) = run();
        let loss = Tensor::cat(&logits, 0).unwrap().sqr().unwrap().sum_all().unwrap();
        let (gradients, variables) = (loss.backward().unwrap(), head.variables());
        let mut names = tiny.weights.names();
        names.retain(|name| ["head.", "scorer.", "type_emb."].iter().any(|part| name.starts_with(part)));
        assert_eq!(names.len(), 2 * 12 + 6 + 1);
        for name in names {
            let (_, variable) = variables.iter().find(|(known, _)| *known == name).expect(&name);
            let gradient = gradients.get(variable).expect(&name);
            // Each third on its own: a softmax that stopped gradients would leave only V's.
            let parts = gradient.chunk(if name.ends_with("in_proj_weight") { 3 } else { 1 }, 0).unwrap();
            for part in parts {
                let size: f32 = part.abs().unwrap().sum_all().unwrap().to_scalar().unwrap();
                assert!(size > 0.0 && size.is_finite(), "{name}: {size}");
            }
        }
    }
}
