//! Which tensor of a checkpoint goes where in the model.

use super::{HEAD_DIM, Head, KINDS, Layer, Model, Network, outputs::Outputs};
use crate::{
    backend::{Activation, Backend, LinearWeights, NormWeights, Result, Role},
    checkpoint::{Config, Weights},
};

/// PyTorch's default, which the head's norms use whatever the encoder's is.
const HEAD_NORM_EPS: f32 = 1e-5;

impl<B: Backend> Model<B> {
    /// Prepares a checkpoint's weights for `backend`, checking every name and shape.
    pub fn load(config: &Config, weights: &Weights, backend: B) -> Result<Self> {
        let shape = &config.encoder;
        let (width, mlp_width) = (shape.width, shape.mlp_width);
        let encoder =
            Part { backend: &backend, weights, width, biased: false, picks_only: false, eps: shape.norm_eps };

        let encoder_layer = |(index, &sliding): (usize, &bool)| {
            let name = |suffix: &str| format!("encoder.layers.{index}.{suffix}");
            let layer = Layer {
                attention_norm: (index > 0).then(|| encoder.norm(&name("attn_norm."))).transpose()?,
                qkv: encoder.linear(&name("attn.Wqkv."), [3 * width, width], Role::Qkv)?,
                attention_out: encoder.linear(&name("attn.Wo."), [width, width], Role::AttentionOut)?,
                mlp_norm: encoder.norm(&name("mlp_norm."))?,
                up: encoder.linear(&name("mlp.Wi."), [2 * mlp_width, width], Role::Up(Activation::Geglu))?,
                down: encoder.linear(&name("mlp.Wo."), [width, mlp_width], Role::Down)?,
            };
            Ok((layer, sliding.then_some(shape.window)))
        };

        let embeddings =
            weights.get("encoder.embeddings.tok_embeddings.weight", &[shape.vocabulary, width])?;
        let network = Network {
            embeddings: backend.table(embeddings)?,
            embedding_norm: encoder.norm("encoder.embeddings.norm.")?,
            full_rotary: backend.rotary(rotary_table(shape.full_theta, shape.max_positions))?,
            sliding_rotary: backend.rotary(rotary_table(shape.sliding_theta, shape.max_positions))?,
            encoder: shape.sliding.iter().enumerate().map(encoder_layer).collect::<Result<_>>()?,
            final_norm: encoder.norm("encoder.final_norm.")?,
            kinds: backend.table(weights.get("type_emb.weight", &[KINDS, width])?)?,
            head: Head::load(config, weights, &backend)?,
        };
        let outputs = Outputs::load(weights, width, config.actions)?;
        Ok(Self {
            network,
            outputs,
            vocabulary: shape.vocabulary,
            max_positions: shape.max_positions,
            backend,
        })
    }
}

impl<B: Backend> Head<B> {
    pub(super) fn load(config: &Config, weights: &Weights, backend: &B) -> Result<Self> {
        let width = config.encoder.width;
        let head = Part { backend, weights, width, biased: true, picks_only: false, eps: HEAD_NORM_EPS };
        let picked = Part { picks_only: true, ..head };
        let head_layer = |index: usize| {
            let name = |suffix: &str| format!("head.layers.{index}.{suffix}");
            let rest = if index + 1 == config.head_layers { &picked } else { &head };
            Ok(Layer {
                attention_norm: Some(head.norm(&name("norm1."))?),
                qkv: head.linear(&name("self_attn.in_proj_"), [3 * width, width], Role::Qkv)?,
                attention_out: rest.linear(
                    &name("self_attn.out_proj."),
                    [width, width],
                    Role::AttentionOut,
                )?,
                mlp_norm: head.norm(&name("norm2."))?,
                up: rest.linear(&name("linear1."), [4 * width, width], Role::Up(Activation::Relu))?,
                down: rest.linear(&name("linear2."), [width, 4 * width], Role::Down)?,
            })
        };
        Ok(Self {
            layers: (0..config.head_layers).map(head_layer).collect::<Result<_>>()?,
            scorer_norm: head.norm("scorer.0.")?,
            scorer: picked.linear("scorer.1.", [width, width], Role::Up(Activation::Gelu))?,
        })
    }
}

/// Loads the layers of the encoder, which has no biases, or of the head, which has them everywhere.
struct Part<'a, B> {
    backend: &'a B,
    weights: &'a Weights,
    width: usize,
    biased: bool,
    picks_only: bool,
    eps: f32,
}

impl<B: Backend> Part<'_, B> {
    fn norm(&self, prefix: &str) -> Result<B::Norm> {
        let get = |name: &str| self.weights.get(&format!("{prefix}{name}"), &[self.width]);
        let bias = self.biased.then(|| get("bias")).transpose()?;
        self.backend.norm(NormWeights { weight: get("weight")?, bias, eps: self.eps })
    }

    fn linear(&self, prefix: &str, shape: [usize; 2], role: Role) -> Result<B::Linear> {
        let weight = self.weights.get(&format!("{prefix}weight"), &shape)?;
        let bias =
            self.biased.then(|| self.weights.get(&format!("{prefix}bias"), &shape[..1])).transpose()?;
        self.backend.linear(LinearWeights { weight, bias, role, picks_only: self.picks_only })
    }
}

/// `[positions, 64]`: 32 cosines, then 32 sines. The angles are rounded to f32, as upstream's are.
pub fn rotary_table(theta: f32, positions: usize) -> Vec<f32> {
    const HALF: usize = HEAD_DIM / 2;
    let rates: [f32; HALF] = std::array::from_fn(|j| theta.powf(j as f32 / HALF as f32).recip());
    let mut table = vec![0.0; positions * HEAD_DIM];
    for (position, line) in table.chunks_exact_mut(HEAD_DIM).enumerate() {
        for (j, rate) in rates.iter().enumerate() {
            (line[HALF + j], line[j]) = (position as f32 * rate).sin_cos();
        }
    }
    table
}
