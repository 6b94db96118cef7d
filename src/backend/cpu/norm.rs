//! Layer norm, and the lines of a matrix as seen through one.

use super::{
    arena::Panels,
    block::{self, BLOCK, Block},
};
use crate::backend::NormWeights;

/// A layer norm on the CPU backend.
pub struct Norm {
    weight: Vec<Block>,
    bias: Option<Vec<Block>>,
    eps: f32,
}

impl Norm {
    pub(super) fn new(weights: &NormWeights) -> Self {
        let widen = |weight: &crate::checkpoint::Weight| {
            let mut line = block::zeros(weight.shape()[0]);
            block::read(weight, 0, &mut line);
            weight.release();
            line
        };
        Self { weight: widen(&weights.weight), bias: weights.bias.as_ref().map(widen), eps: weights.eps }
    }

    #[inline(always)]
    pub(super) fn apply(&self, line: &mut [Block]) {
        let width = (line.len() * BLOCK) as f32;
        let mean = block::sum(line, |x| x) / width;
        let variance = block::sum(line, |x| (x - mean) * (x - mean)) / width;
        let scale = (variance + self.eps).sqrt().recip();
        block::merge(line, &self.weight, |x, weight| (x - mean) * scale * weight);
        if let Some(bias) = &self.bias {
            block::merge(line, bias, |x, bias| x + bias);
        }
    }
}

/// What a linear layer multiplies: `norm(x)`, made one line at a time and never stored.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub x: &'a Panels,
    pub norm: Option<&'a Norm>,
}

impl Input<'_> {
    #[inline(always)]
    pub fn read(&self, token: usize, line: &mut [Block]) {
        self.x.read(token, line);
        if let Some(norm) = self.norm {
            norm.apply(line);
        }
    }
}
