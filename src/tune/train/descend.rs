//! Gradient descent on the head, stopped when the held-out rows no longer gain from it.

use candle_core::{Device, Tensor};
use candle_nn::{AdamW, Optimizer, ParamsAdamW, ops::log_softmax};
use serde::Serialize;

use super::{Item, features::Features};
use crate::{
    model::TrainableHead,
    prompt::Temperatures,
    tune::{
        Progress, Result,
        metrics::Scored,
        temperature::{self, Sample},
    },
};

/// Epochs in a row without a gain that end training.
const PATIENCE: usize = 3;
/// The least fall in held-out loss, as a share of it, that counts as a gain and not as noise.
const LEAST_GAIN: f64 = 0.01;
/// Steps over which the learning rate rises, while Adam's estimates are still poor.
const WARM_UP_STEPS: f64 = 10.0;

/// How the head did on the held-out rows after one pass over the others.
#[derive(Clone, Debug, Serialize)]
pub struct Epoch {
    /// From 1; 0 is the head that training started from.
    pub number: usize,
    /// The cross-entropy at the best temperature.
    pub loss: f64,
    /// The share that is right.
    pub accuracy: f64,
    #[serde(skip)]
    losses: Vec<f64>,
}

impl Epoch {
    /// Whether its loss is below that of `other` by two standard errors, row for row.
    fn clearly_beats(&self, other: &Self) -> bool {
        let gain = other.loss - self.loss;
        let squares: f64 = other.losses.iter().zip(&self.losses).map(|(a, b)| (a - b - gain).powi(2)).sum();
        gain > 2.0 * squares.sqrt() / self.losses.len() as f64
    }
}

/// A head and the rows that it learns from.
pub struct Descent<'a> {
    pub head: &'a TrainableHead,
    pub features: &'a Features,
    /// The training items, and then the held-out ones.
    pub items: &'a [Item],
    pub training: usize,
    /// The head was fitted to these rows already, so an epoch that merely looks better is likely luck.
    pub is_fitted: bool,
    pub progress: &'a dyn Progress,
}

impl Descent<'_> {
    /// Trains for at most `epochs`, leaves the head as it was at its best, and says when that was.
    pub fn run(&self, epochs: usize, rate: f64, random: &mut fastrand::Rng) -> Result<(Vec<Epoch>, usize)> {
        let variables: Vec<_> = self.head.variables().into_iter().map(|(_, variable)| variable).collect();
        let snapshot = || variables.iter().map(|it| it.detach().copy()).collect::<Result<Vec<_>, _>>();
        let mut optimizer = AdamW::new(variables.clone(), ParamsAdamW::default())?;
        let (mut history, mut best, mut kept) = (vec![self.measure(0)?], 0, snapshot()?);
        let (mut order, mut step) = (Vec::from_iter(0..self.training), 0.0);
        for number in 1..=epochs {
            self.progress.begin(&format!("epoch {number}"), order.len());
            random.shuffle(&mut order);
            for batch in self.features.batches(&order) {
                step += 1.0;
                optimizer.set_learning_rate(rate * f64::min(1.0, step / WARM_UP_STEPS));
                optimizer.backward_step(&self.loss(batch)?)?;
                self.progress.advance(batch.len());
            }
            history.push(self.measure(number)?);
            let is_gain = history[number].loss < history[best].loss * (1.0 - LEAST_GAIN);
            if is_gain && (!self.is_fitted || history[number].clearly_beats(&history[0])) {
                (best, kept) = (number, snapshot()?);
            } else if number - best == PATIENCE {
                break;
            }
        }
        variables.iter().zip(&kept).try_for_each(|(variable, value)| variable.set(value))?;
        Ok((history, best))
    }

    fn logits(&self, batch: &[usize]) -> Result<Vec<Tensor>> {
        let rows: Vec<_> = batch.iter().map(|&index| self.features.rows[index].clone()).collect();
        let encoded = batch.iter().map(|&index| self.features.read(index)).collect::<Result<Vec<_>>>()?;
        let encoded = Tensor::from_vec(encoded.concat(), ((), self.features.width), &Device::Cpu)?;
        Ok(self.head.logits(&rows, &encoded)?)
    }

    /// The mean cross-entropy of `batch`.
    fn loss(&self, batch: &[usize]) -> Result<Tensor> {
        let logs =
            self.logits(batch)?.iter().map(|row| log_softmax(row, 0)).collect::<Result<Vec<_>, _>>()?;
        let targets = batch.iter().flat_map(|&index| &self.items[index].target).map(|&weight| weight as f32);
        let targets = Tensor::from_iter(targets, &Device::Cpu)?;
        Ok(((Tensor::cat(&logs, 0)? * targets)?.sum_all()? / -(batch.len() as f64))?)
    }

    fn measure(&self, number: usize) -> Result<Epoch> {
        let mut logits: Vec<Vec<f32>> = Vec::new();
        for batch in self.features.batches(&Vec::from_iter(self.training..self.items.len())) {
            logits.extend(self.logits(batch)?.iter().map(Tensor::to_vec1).collect::<Result<Vec<_>, _>>()?);
        }
        let pairs = logits.iter().zip(&self.items[self.training..]);
        let samples: Vec<_> = pairs.map(|(logits, item)| Sample { logits, target: &item.target }).collect();
        let temperature = temperature::fit(&samples, Temperatures::RANGE);
        let losses: Vec<f64> = samples.iter().map(|sample| sample.loss(temperature)).collect();
        let loss = losses.iter().sum::<f64>() / losses.len() as f64;
        let is_right =
            |it: &&Sample| Scored { target: it.target, probabilities: &it.probabilities(1.0) }.is_right();
        let accuracy = samples.iter().filter(is_right).count() as f64 / samples.len() as f64;
        tracing::info!("epoch {number}: held-out accuracy {:.1}%, loss {loss:.3}", 100.0 * accuracy);
        Ok(Epoch { number, loss, accuracy, losses })
    }
}
