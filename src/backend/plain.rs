//! The operations in stock candle, on any device. Every tuned operation is tested against its twin
//! here, and this backend is tested against upstream.

use std::{cell::RefCell, collections::HashMap, ops::Range};

use candle_core::{D, DType, Device, Tensor, TensorId, Var};
use candle_nn::ops::{layer_norm, layer_norm_slow, softmax, softmax_last_dim};

use super::{Activation, Attention, Backend, LinearWeights, NormWeights, Readout, Result, Role};
use crate::{
    checkpoint::Weight,
    model::{Batch, HEAD_DIM},
};

/// Queries that attend at once. It bounds the scores of a long row to `[heads, 128, keys]`.
const QUERY_BLOCK: usize = 128;
/// Added to the score of a key that is not seen. Metal compiles with fast math, which allows no infinity.
const HIDDEN: f32 = -1e30;

/// Attention for one block of queries, with the signature of [`mix`].
pub(super) type Mix = fn(&Tensor, &Tensor, &Tensor, Option<Tensor>) -> Result<Tensor>;

/// The plain backend.
pub struct Plain {
    device: Device,
    dtype: DType,
    resident: bool,
    mix: Mix,
    /// When training, every tensor that was loaded, by its name in the checkpoint.
    variables: Option<RefCell<Vec<(String, Var)>>>,
}

impl Plain {
    /// Keeps the weights on `device` and multiplies in `dtype`.
    pub fn new(device: Device, dtype: DType) -> Self {
        Self { device, dtype, resident: true, mix, variables: None }
    }

    /// Computes in f32 on the CPU, and widens one layer at a time, so that it takes little memory.
    pub fn reference() -> Self {
        Self { resident: false, ..Self::new(Device::Cpu, DType::F32) }
    }

    /// Computes in f32 and holds norms and linear layers as variables, which gradients reach.
    pub fn trainable(device: Device) -> Self {
        Self { variables: Some(RefCell::default()), ..Self::new(device, DType::F32) }
    }

    /// Attends with a device's own kernel.
    #[cfg(any(test, target_os = "macos"))]
    pub(super) fn with_attention(self, mix: Mix) -> Self {
        Self { mix, ..self }
    }

    /// The variables loaded so far, by their names in the checkpoint.
    pub fn variables(&self) -> Vec<(String, Var)> {
        self.variables.as_ref().map_or(Vec::new(), |variables| variables.borrow().clone())
    }

    /// Copies `weight` to the device, as a variable if this backend is trainable.
    pub(crate) fn upload(&self, weight: &Weight, dtype: DType) -> Result<Tensor> {
        let tensor = weight.to_tensor(&self.device)?.to_dtype(dtype)?;
        weight.release();
        let Some(variables) = &self.variables else { return Ok(tensor) };
        let variable = Var::from_tensor(&tensor)?;
        variables.borrow_mut().push((weight.name().to_owned(), variable.clone()));
        Ok(variable.into_inner())
    }

    /// `linear(x)` in f32.
    fn apply(&self, linear: &Linear, x: &Tensor) -> Result<Tensor> {
        let weight = match &linear.resident {
            Some(weight) => weight.clone(),
            None => self.upload(&linear.stored, self.dtype)?,
        };
        let y = x.to_dtype(self.dtype)?.matmul(&weight.t()?)?.to_dtype(DType::F32)?;
        Ok(match &linear.bias {
            Some(bias) => y.broadcast_add(bias)?,
            None => y,
        })
    }

    /// The lines `indices` of `table`. It stays on the host, since a batch needs little of it.
    fn look_up(&self, table: &Weight, indices: &[u32]) -> Result<Tensor> {
        let width = table.shape()[1];
        let mut lines = vec![0.0; indices.len() * width];
        for (line, &index) in lines.chunks_exact_mut(width).zip(indices) {
            table.read(index as usize * width, line);
        }
        Ok(Tensor::from_vec(lines, (indices.len(), width), &self.device)?)
    }

    fn indices(&self, indices: &[u32]) -> Result<Tensor> {
        Ok(Tensor::new(indices, &self.device)?)
    }

    /// The cosines and the sines of each token's position, both `[tokens, 32]`.
    fn angles(&self, pass: &Pass, rotary: &Tensor) -> Result<[Tensor; 2]> {
        if let Some(angles) = pass.angles.borrow().get(&rotary.id()) {
            return Ok(angles.clone());
        }
        let lines = rotary.index_select(&self.indices(&pass.batch.positions)?, 0)?;
        let half = |index: usize| lines.narrow(1, index * HEAD_DIM / 2, HEAD_DIM / 2)?.contiguous();
        let angles = [half(0)?, half(1)?];
        pass.angles.borrow_mut().insert(rotary.id(), angles.clone());
        Ok(angles)
    }

    /// `[queries, keys]`: 0 where the query sees the key, else [`HIDDEN`].
    fn mask(
        &self,
        pass: &Pass,
        queries: Range<usize>,
        keys: Range<usize>,
        window: Option<usize>,
    ) -> Result<Tensor> {
        // Only bands are kept: a long row's full masks would add up to its length squared.
        let band = window.map(|window| (queries.start, window));
        if let Some(mask) = band.and_then(|band| pass.bands.borrow().get(&band).cloned()) {
            return Ok(mask);
        }
        let (batch, shape) = (pass.batch, (queries.len(), keys.len()));
        let pairs = queries.flat_map(|query| keys.clone().map(move |key| batch.sees(query, key, window)));
        let values = pairs.map(|sees| if sees { 0.0 } else { HIDDEN }).collect();
        let mask = Tensor::from_vec(values, shape, &self.device)?;
        pass.bands.borrow_mut().extend(band.map(|band| (band, mask.clone())));
        Ok(mask)
    }
}

/// A batch, and what its layers would otherwise each build and upload again.
pub struct Pass<'a> {
    batch: &'a Batch,
    /// By rotary table.
    angles: RefCell<HashMap<TensorId, [Tensor; 2]>>,
    /// The masks of sliding layers, by first query and window.
    bands: RefCell<HashMap<(usize, usize), Tensor>>,
}

impl<'a> Pass<'a> {
    /// A pass over `batch`.
    pub fn new(batch: &'a Batch) -> Self {
        Self { batch, angles: RefCell::default(), bands: RefCell::default() }
    }
}

/// A layer norm on the plain backend.
pub struct Norm {
    weight: Tensor,
    /// Zeros where the checkpoint has none: candle's fused norm needs one.
    bias: Tensor,
    eps: f32,
}

impl Norm {
    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        // The fused norm has no backward pass, and would silently stop gradients.
        let norm = if self.weight.track_op() { layer_norm_slow } else { layer_norm };
        Ok(norm(&x.contiguous()?, &self.weight, &self.bias, self.eps)?)
    }
}

/// A linear layer on the plain backend.
pub struct Linear {
    stored: Weight,
    resident: Option<Tensor>,
    bias: Option<Tensor>,
    role: Role,
}

/// `x` is `[heads, tokens, 64]`.
fn rotate(x: &Tensor, [cosines, sines]: &[Tensor; 2]) -> Result<Tensor> {
    Ok(candle_nn::rotary_emb::rope(&x.unsqueeze(0)?, cosines, sines)?.squeeze(0)?)
}

/// `q`, `k` and `v` are `[heads, tokens, 64]`, and so is the result.
pub(super) fn mix(q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<Tensor>) -> Result<Tensor> {
    let scores = (q.matmul(&k.t()?)? / (HEAD_DIM as f64).sqrt())?;
    let scores = match mask {
        Some(mask) => scores.broadcast_add(&mask)?,
        None => scores,
    };
    // Nor has the fused softmax a backward pass.
    let weights = if scores.track_op() { softmax(&scores, D::Minus1) } else { softmax_last_dim(&scores) };
    Ok(weights?.matmul(v)?)
}

impl Backend for Plain {
    type Table = Weight;
    type Norm = Norm;
    type Linear = Linear;
    type Rotary = Tensor;
    type Pass<'a> = Pass<'a>;
    type Stream = Tensor;
    type Hidden = Tensor;

    fn table(&self, weight: Weight) -> Result<Weight> {
        Ok(weight)
    }

    fn norm(&self, weights: NormWeights) -> Result<Norm> {
        let weight = self.upload(&weights.weight, DType::F32)?;
        let bias = match weights.bias {
            Some(bias) => self.upload(&bias, DType::F32)?,
            None => weight.zeros_like()?,
        };
        Ok(Norm { weight, bias, eps: weights.eps })
    }

    fn linear(&self, weights: LinearWeights) -> Result<Linear> {
        Ok(Linear {
            resident: self.resident.then(|| self.upload(&weights.weight, self.dtype)).transpose()?,
            bias: weights.bias.map(|bias| self.upload(&bias, DType::F32)).transpose()?,
            stored: weights.weight,
            role: weights.role,
        })
    }

    fn rotary(&self, table: Vec<f32>) -> Result<Tensor> {
        Ok(Tensor::from_vec(table, ((), HEAD_DIM), &self.device)?)
    }

    fn execute(
        &self,
        batch: &Batch,
        network: impl Fn(&Self, &Pass) -> Result<(Tensor, Tensor)> + Sync,
    ) -> Result<Readout> {
        let (stream, scorer) = network(self, &Pass::new(batch))?;
        Ok(Readout { stream: stream.flatten_all()?.to_vec1()?, scorer: scorer.flatten_all()?.to_vec1()? })
    }

    fn embed(&self, pass: &Pass, table: &Weight, norm: &Norm) -> Result<Tensor> {
        norm.apply(&self.look_up(table, &pass.batch.ids)?)
    }

    fn attend(
        &self,
        pass: &Pass,
        x: &Tensor,
        norm: Option<&Norm>,
        qkv: &Linear,
        attention: Attention<Tensor>,
    ) -> Result<Tensor> {
        let batch = pass.batch;
        let normed = norm.map_or(Ok(x.clone()), |norm| norm.apply(x))?;
        let qkv = self.apply(qkv, &normed)?.reshape((batch.ids.len(), 3, (), HEAD_DIM))?;
        let part = |index: usize| qkv.get_on_dim(1, index)?.transpose(0, 1)?.contiguous();
        let (mut q, mut k, v) = (part(0)?, part(1)?, part(2)?);
        match attention {
            Attention::Encoder { rotary, .. } => {
                let angles = self.angles(pass, rotary)?;
                (q, k) = (rotate(&q, &angles)?, rotate(&k, &angles)?);
            }
            Attention::Head => {}
            Attention::Picks => q = q.index_select(&self.indices(&batch.picks)?, 1)?,
        }

        let lines = |x: &Tensor, range: &Range<usize>| x.narrow(1, range.start, range.len());
        let mut blocks = Vec::new();
        for row in &batch.rows {
            let all = if matches!(attention, Attention::Picks) { &row.picks } else { &row.tokens };
            for start in all.clone().step_by(QUERY_BLOCK) {
                let queries = start..all.end.min(start + QUERY_BLOCK);
                let (keys, mask) = match attention {
                    Attention::Encoder { window, .. } if window.is_some() || row.slack > 0 => {
                        let keys = row.keys(queries.clone(), window);
                        (keys.clone(), Some(self.mask(pass, queries.clone(), keys, window)?))
                    }
                    _ => (row.tokens.clone(), None),
                };
                blocks.push((self.mix)(&lines(&q, &queries)?, &lines(&k, &keys)?, &lines(&v, &keys)?, mask)?);
            }
        }
        Ok(Tensor::cat(&blocks, 1)?.transpose(0, 1)?.flatten_from(1)?)
    }

    fn project(&self, _: &Pass, x: &Tensor, norm: &Norm, up: &Linear) -> Result<Tensor> {
        let y = self.apply(up, &norm.apply(x)?)?;
        Ok(match up.role {
            Role::Up(Activation::Geglu) => {
                let halves = y.chunk(2, D::Minus1)?;
                (halves[0].gelu_erf()? * &halves[1])?
            }
            Role::Up(Activation::Relu) => y.relu()?,
            _ => y.gelu_erf()?,
        })
    }

    fn add_linear(&self, _: &Pass, x: Tensor, hidden: Tensor, linear: &Linear) -> Result<Tensor> {
        Ok((x + self.apply(linear, &hidden)?)?)
    }

    fn add_kind(&self, pass: &Pass, x: Tensor, norm: &Norm, table: &Weight) -> Result<Tensor> {
        Ok((norm.apply(&x)? + self.look_up(table, &pass.batch.kinds)?)?)
    }

    fn pick(&self, pass: &Pass, x: Tensor) -> Result<Tensor> {
        Ok(x.index_select(&self.indices(&pass.batch.picks)?, 0)?)
    }
}
