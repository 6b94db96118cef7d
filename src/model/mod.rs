//! The forward pass, written once for every backend: a ModernBERT encoder, then Laya's decision
//! head. A row's logits do not depend on the other rows of its batch.

mod batch;
mod load;
mod outputs;
#[cfg(test)]
mod tests;
mod trainable;

pub use batch::{Batch, Extent, Row};
pub use load::rotary_table;
pub use outputs::{Logits, softmax};
pub use trainable::TrainableHead;

use crate::backend::{Attention, Backend, Error, Result};

/// The width of every attention head.
pub const HEAD_DIM: usize = 64;
/// How many question types there are.
const KINDS: usize = 3;

/// A loaded model, on whichever backend.
pub trait Forward: Send {
    /// The logits of each row, in one pass.
    fn forward(&mut self, rows: &[Row]) -> Result<Vec<Logits>>;

    /// What the head would read of `rows`, packed end to end: `[tokens, width]`.
    fn encode(&mut self, _rows: &[Row]) -> Result<Vec<f32>> {
        Err(Error::Unavailable("this model does not give out its encoder's output".into()))
    }
}

/// A checkpoint's weights on one backend.
pub struct Model<B: Backend> {
    network: Network<B>,
    outputs: outputs::Outputs,
    vocabulary: usize,
    max_positions: usize,
    backend: B,
}

/// The part of the model that runs on the device.
struct Network<B: Backend> {
    embeddings: B::Table,
    embedding_norm: B::Norm,
    full_rotary: B::Rotary,
    sliding_rotary: B::Rotary,
    /// Each layer, with its window if it slides.
    encoder: Vec<(Layer<B>, Option<usize>)>,
    final_norm: B::Norm,
    kinds: B::Table,
    head: Head<B>,
}

/// The decision head, as far as it runs on the device.
struct Head<B: Backend> {
    layers: Vec<Layer<B>>,
    scorer_norm: B::Norm,
    scorer: B::Linear,
}

/// A pre-norm transformer layer, of the encoder or of the head.
struct Layer<B: Backend> {
    attention_norm: Option<B::Norm>,
    qkv: B::Linear,
    attention_out: B::Linear,
    mlp_norm: B::Norm,
    up: B::Linear,
    down: B::Linear,
}

impl<B: Backend> Layer<B> {
    fn run(
        &self,
        ops: &B,
        pass: &B::Pass<'_>,
        x: B::Stream,
        scope: Attention<B::Rotary>,
    ) -> Result<B::Stream> {
        let only_picks = matches!(scope, Attention::Picks);
        let mixed = ops.attend(pass, &x, self.attention_norm.as_ref(), &self.qkv, scope)?;
        let x = if only_picks { ops.pick(pass, x)? } else { x };
        let x = ops.add_linear(pass, x, mixed, &self.attention_out)?;
        let hidden = ops.project(pass, &x, &self.mlp_norm, &self.up)?;
        ops.add_linear(pass, x, hidden, &self.down)
    }
}

impl<B: Backend> Network<B> {
    /// The encoder's output plus the question type's embedding, `[tokens, width]`.
    fn encode(&self, ops: &B, pass: &B::Pass<'_>) -> Result<B::Stream> {
        let mut x = ops.embed(pass, &self.embeddings, &self.embedding_norm)?;
        for (layer, window) in &self.encoder {
            let rotary = if window.is_some() { &self.sliding_rotary } else { &self.full_rotary };
            x = layer.run(ops, pass, x, Attention::Encoder { rotary, window: *window })?;
        }
        ops.add_kind(pass, x, &self.final_norm, &self.kinds)
    }
}

impl<B: Backend> Head<B> {
    /// The head's output and the scorer's hidden layer, both `[picks, width]`.
    fn decide(&self, ops: &B, pass: &B::Pass<'_>, mut x: B::Stream) -> Result<(B::Stream, B::Hidden)> {
        let x = match self.layers.split_last() {
            None => ops.pick(pass, x)?,
            Some((last, earlier)) => {
                for layer in earlier {
                    x = layer.run(ops, pass, x, Attention::Head)?;
                }
                last.run(ops, pass, x, Attention::Picks)?
            }
        };
        self.read_out(ops, pass, x)
    }

    /// `x` and the scorer's hidden layer for it.
    fn read_out(&self, ops: &B, pass: &B::Pass<'_>, x: B::Stream) -> Result<(B::Stream, B::Hidden)> {
        let scorer = ops.project(pass, &x, &self.scorer_norm, &self.scorer)?;
        Ok((x, scorer))
    }
}

impl<B: Backend> Model<B> {
    /// The backend that the model runs on.
    pub fn backend(&self) -> &B {
        &self.backend
    }

    /// Backends index tables with what a row holds, some of them unchecked.
    fn check(&self, row: &Row) -> Result<()> {
        let ascending = row.markers.iter().chain(&row.spans_end).is_sorted_by(|a, b| a < b);
        let fault = if row.ids.len() > self.max_positions {
            format!("it has more than {} tokens", self.max_positions)
        } else if row.ids.iter().any(|&id| id as usize >= self.vocabulary) {
            "the tokenizer gave an id that the weights have no embedding for".into()
        } else if !ascending || row.markers.last().is_none_or(|&last| last as usize >= row.ids.len()) {
            "its markers are missing, out of order or past its end".into()
        } else if usize::from(row.kind) >= KINDS {
            "its question type is unknown".into()
        } else {
            return Ok(());
        };
        Err(Error::Row(fault))
    }
}

impl<B: Backend> Forward for Model<B> {
    fn forward(&mut self, rows: &[Row]) -> Result<Vec<Logits>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        rows.iter().try_for_each(|row| self.check(row))?;
        let (ops, network, batch) = (&self.backend, &self.network, Batch::pack(rows));
        let readout =
            ops.execute(&batch, |ops, pass| network.head.decide(ops, pass, network.encode(ops, pass)?))?;
        Ok(batch.rows.iter().map(|row| self.outputs.logits(&readout, row.picks.clone())).collect())
    }

    fn encode(&mut self, rows: &[Row]) -> Result<Vec<f32>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        rows.iter().try_for_each(|row| self.check(row))?;
        let (ops, network, batch) = (&self.backend, &self.network, Batch::pack(rows).for_encoder());
        let readout = ops.execute(&batch, |ops, pass| {
            network.head.read_out(ops, pass, ops.pick(pass, network.encode(ops, pass)?)?)
        })?;
        Ok(readout.stream)
    }
}
