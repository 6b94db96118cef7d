//! The tensors of a new head: one ordinary layer and a scorer, set so that they compute a [`Probe`].
//!
//! 1. Attention takes a weighted mean of the row. Its values are the probe's logits, so every marker
//!    receives the logit of every option, each on a pair of spare channels as `+v` and `-v`.
//! 2. The MLP has a gate for each option. It is silent at that option's marker, and at any other
//!    pushes that option's logit far down.
//! 3. The scorer's GELU drops what was pushed down and passes the one logit that is left.
//!
//! One more pair holds a large constant, the *anchor*. It fixes the spread that the later norms divide
//! by, which makes them linear. All other units start with random inputs and no output, for training
//! to put to use.

use indexmap::IndexMap;
use nalgebra::DVector;

use super::{
    probe::{Markers, Probe, Scaling},
    ridge::Matrix,
};
use crate::model::HEAD_DIM;

/// The stream's standard deviation once the anchor is in it. A power of two scales halves exactly.
const SPREAD: f64 = 1024.0;
/// What a logit of 1 is written as, so that the marker's own value on that channel is negligible.
const LOUDNESS: f64 = 16.0;
/// Lifts a logit to where GELU passes it unchanged.
const LIFT: f64 = 8.0;
/// How far below zero GELU gives nothing.
const SILENCE: f64 = 4.0;
/// A gate is silent at an identity above the first, and has done all its work below the second.
const GATE: (f64, f64) = (0.5, 0.25);

const LAYER: &str = "head.layers.0.";

/// A tensor's values, in row-major order.
pub struct Values {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// Tensors by their names in a checkpoint.
pub struct Tensors(pub IndexMap<String, Values>);

impl Tensors {
    /// Everything that a checkpoint of this `width` needs beside its encoder. Its logits are all zero.
    pub fn blank(width: usize) -> Self {
        let norms = [format!("{LAYER}norm1."), format!("{LAYER}norm2."), "scorer.0.".into()];
        let linears = [
            (format!("{LAYER}self_attn.in_proj_"), [3 * width, width]),
            (format!("{LAYER}self_attn.out_proj."), [width, width]),
            (format!("{LAYER}linear1."), [4 * width, width]),
            (format!("{LAYER}linear2."), [width, 4 * width]),
            ("scorer.1.".into(), [width, width]),
            ("scorer.3.".into(), [1, width]),
            ("act_head.0.".into(), [256, width + 4]),
            ("act_head.2.".into(), [2, 256]),
        ];
        let layers = norms.map(|name| (name, vec![width])).into_iter();
        let shapes = (layers.chain(linears.map(|(name, shape)| (name, shape.into()))))
            .flat_map(|(name, shape)| {
                [(format!("{name}bias"), vec![shape[0]]), (format!("{name}weight"), shape)]
            })
            .chain([("type_emb.weight".into(), vec![3, width]), ("temperature".into(), vec![3])]);
        let zeros = |shape: Vec<usize>| Values { values: vec![0.0; shape.iter().product()], shape };
        let mut tensors = Self(shapes.map(|(name, shape)| (name, zeros(shape))).collect());
        tensors.0["temperature"].values.fill(1.0);
        // The act head is never trained. Like the published ones, this always says to act.
        tensors.0["act_head.2.bias"].values = vec![10.0, -10.0];
        tensors
    }

    /// The head that gives the logits of `probe`.
    pub fn wired(probe: &Probe, random: &mut fastrand::Rng) -> Self {
        let (options, width) = probe.logits.weight.shape();
        let Markers { scaling: Scaling { factor, shift }, identity, spare, .. } = &probe.markers;
        let mut tensors = Self::blank(width);
        let reach = (3.0 / width as f64).sqrt();
        let mut noise = |outputs| Matrix::from_fn(outputs, width, |_, _| reach * (2.0 * random.f64() - 1.0));
        // `[width, options + 1]`: each option's pair of channels, and then the anchor's.
        let mut pairs = Matrix::zeros(width, options + 1);
        for (column, pair) in spare.chunks(2).enumerate() {
            (pairs[(pair[0], column)], pairs[(pair[1], column)]) = (1.0, -1.0);
        }
        let (anchor, pairs) = (pairs.column(options), pairs.columns(0, options));
        let writing = |inputs, factor: f64| (pairs * factor).resize_horizontally(inputs, 0.0);

        let (mut qkv, mut qkv_bias) = (noise(3 * width), DVector::zeros(3 * width));
        qkv.rows_mut(0, width).fill(0.0);
        for head in (0..width).step_by(HEAD_DIM) {
            qkv_bias[head] = (HEAD_DIM as f64).sqrt();
            qkv.rows_mut(width + head, 1).copy_from(&probe.key.weight);
        }
        qkv.rows_mut(2 * width, options).copy_from(&probe.logits.weight);
        qkv_bias.rows_mut(2 * width, options).copy_from(&probe.logits.bias);
        tensors.set(&format!("{LAYER}norm1."), probe.tokens.factor.as_slice(), &probe.tokens.shift);
        tensors.set_linear(&format!("{LAYER}self_attn.in_proj_"), &qkv, &qkv_bias);
        let anchor = anchor * SPREAD * (width as f64 / 2.0).sqrt();
        tensors.set_linear(&format!("{LAYER}self_attn.out_proj."), &writing(width, LOUDNESS), &anchor);

        let (mut gates, mut gate_bias) = (noise(4 * width), DVector::zeros(4 * width));
        for option in 0..options {
            let steepness = (LIFT + SILENCE + probe.ceilings[option].max(0.0)) / (GATE.0 - GATE.1);
            gates.set_row(option, &(identity.weight.row(option) * -steepness));
            gate_bias[option] = steepness * (GATE.0 - identity.bias[option]);
        }
        tensors.set(&format!("{LAYER}norm2."), (factor * SPREAD).as_slice(), shift);
        tensors.set_linear(&format!("{LAYER}linear1."), &gates, &gate_bias);
        tensors.set_linear(
            &format!("{LAYER}linear2."),
            &writing(4 * width, -LOUDNESS),
            &DVector::zeros(width),
        );

        let mut scorer = noise(width);
        spare.iter().for_each(|&channel| scorer.column_mut(channel).fill(0.0));
        scorer.rows_mut(0, options).copy_from(&(pairs.transpose() / 2.0));
        let in_use = DVector::from_fn(width, |unit, _| f64::from(unit < options));
        let factor = (factor + pairs.abs().column_sum() / LOUDNESS) * SPREAD;
        tensors.set("scorer.0.", factor.as_slice(), shift);
        tensors.set_linear("scorer.1.", &scorer, &(&in_use * LIFT));
        tensors.set("scorer.3.", in_use.as_slice(), &DVector::from_element(1, -LIFT));
        tensors
    }

    fn set_linear(&mut self, prefix: &str, weight: &Matrix, bias: &DVector<f64>) {
        self.set(prefix, weight.transpose().as_slice(), bias);
    }

    fn set(&mut self, prefix: &str, weight: &[f64], bias: &DVector<f64>) {
        for (name, values) in [("weight", weight), ("bias", bias.as_slice())] {
            self.0[&format!("{prefix}{name}")].values = values.iter().map(|&value| value as f32).collect();
        }
    }
}
