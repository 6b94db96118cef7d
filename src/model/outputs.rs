//! The model's last, tiny layers. They run on the host in f32 for every backend, because the act
//! head reads the options' probabilities.

use std::ops::Range;

use rten_simd::SimdUnaryOp;

use crate::{
    backend::Readout,
    checkpoint::{Error, Weights},
};

const ACT_WIDTH: usize = 256;
const ACT_FEATURES: usize = 4;

/// What the model says about one row, before any temperature.
#[derive(Clone, Debug, PartialEq)]
pub struct Logits {
    /// One for each marker.
    pub options: Vec<f32>,
    /// The act head's; the first stands for acting on the answer.
    pub act: Vec<f32>,
}

pub(super) struct Outputs {
    width: usize,
    scorer: Dense,
    act_hidden: Dense,
    act: Dense,
}

impl Outputs {
    pub(super) fn load(weights: &Weights, width: usize, actions: usize) -> Result<Self, Error> {
        let dense = |name: &str, outputs: usize, inputs: usize| {
            let weight = weights.get(&format!("{name}.weight"), &[outputs, inputs])?.to_vec();
            Ok::<_, Error>(Dense { weight, bias: weights.get(&format!("{name}.bias"), &[outputs])?.to_vec() })
        };
        Ok(Self {
            width,
            scorer: dense("scorer.3", 1, width)?,
            act_hidden: dense("act_head.0", ACT_WIDTH, width + ACT_FEATURES)?,
            act: dense("act_head.2", actions, ACT_WIDTH)?,
        })
    }

    /// The logits of the row whose CLS and markers are the lines `picks` of `readout`.
    pub(super) fn logits(&self, readout: &Readout, picks: Range<usize>) -> Logits {
        let line = |pick: usize| pick * self.width..(pick + 1) * self.width;
        let cls = &readout.stream[line(picks.start)];
        let options: Vec<f32> =
            picks.skip(1).flat_map(|pick| self.scorer.apply(&readout.scorer[line(pick)])).collect();
        let mut hidden = self.act_hidden.apply(&[cls, &act_features(&options)].concat());
        rten_vecmath::Gelu {}.map_mut(&mut hidden);
        Logits { options, act: self.act.apply(&hidden) }
    }
}

/// The probabilities that `logits` stand for at `temperature`, in f32.
pub fn softmax(logits: &[f32], temperature: f32) -> Vec<f32> {
    let top = logits.iter().fold(f32::NEG_INFINITY, |top, logit| top.max(logit / temperature));
    let weights: Vec<f32> = logits.iter().map(|logit| (logit / temperature - top).exp()).collect();
    let total: f32 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

/// The top probability, its lead, the scaled entropy and the scaled option count.
fn act_features(logits: &[f32]) -> [f32; ACT_FEATURES] {
    let mut p = softmax(logits, 1.0);
    let count = p.len().max(2) as f32;
    let entropy: f32 = p.iter().map(|p| -p * p.max(1e-9).ln()).sum();
    p.sort_by(|a, b| b.total_cmp(a));
    [p[0], p[0] - p.get(1).unwrap_or(&0.0), entropy / count.ln(), count / 255.0]
}

struct Dense {
    /// `[outputs, inputs]`.
    weight: Vec<f32>,
    bias: Vec<f32>,
}

impl Dense {
    fn apply(&self, input: &[f32]) -> Vec<f32> {
        let mut products = vec![0.0; input.len()];
        let lines = self.weight.chunks_exact(input.len()).zip(&self.bias);
        lines
            .map(|(line, bias)| {
                products
                    .iter_mut()
                    .zip(line.iter().zip(input))
                    .for_each(|(product, (w, x))| *product = w * x);
                rten_simd::SimdOp::dispatch(rten_vecmath::Sum::new(&products)) + bias
            })
            .collect()
    }
}
