//! A backend that times another's operations where they run: inside a pass, on cold weights.

use std::{collections::BTreeMap, sync::Mutex, time::Instant};

use layad::{
    backend::{Attention, Backend, LinearWeights, NormWeights, Readout, Result, Role, cpu::Cpu},
    checkpoint::Weight,
    model::Batch,
};

/// What one kind of operation took, and the work that it cannot avoid.
#[derive(Default)]
pub struct Cost {
    pub seconds: f64,
    /// Operations in the linear layer, at the path's precision.
    pub linear: f64,
    /// Operations in attention, in f32.
    pub attention: f64,
}

pub struct Timed {
    inner: Cpu,
    costs: Mutex<BTreeMap<&'static str, Cost>>,
}

/// A layer, with its name in the table and its operations for each token.
pub struct Linear(<Cpu as Backend>::Linear, &'static str, f64);

impl Timed {
    pub fn new(inner: Cpu) -> Self {
        Self { inner, costs: Mutex::default() }
    }

    /// The costs since the last call.
    pub fn take(&self) -> BTreeMap<&'static str, Cost> {
        std::mem::take(&mut self.costs.lock().expect("no panic"))
    }

    fn time<R>(&self, name: &'static str, linear: f64, attention: f64, operation: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = operation();
        let mut costs = self.costs.lock().expect("no panic");
        let cost = costs.entry(name).or_default();
        cost.seconds += start.elapsed().as_secs_f64();
        cost.linear += linear;
        cost.attention += attention;
        result
    }
}

const REST: &str = "the rest";

type Panels = <Cpu as Backend>::Stream;
type Norm = <Cpu as Backend>::Norm;

impl Backend for Timed {
    type Table = Weight;
    type Norm = Norm;
    type Linear = Linear;
    type Rotary = <Cpu as Backend>::Rotary;
    type Pass<'a> = &'a Batch;
    type Stream = Panels;
    type Hidden = Panels;

    fn table(&self, weight: Weight) -> Result<Weight> {
        self.inner.table(weight)
    }

    fn norm(&self, weights: NormWeights) -> Result<Norm> {
        self.inner.norm(weights)
    }

    fn linear(&self, weights: LinearWeights) -> Result<Linear> {
        let operations = 2.0 * weights.weight.shape().iter().product::<usize>() as f64;
        let (name, operations) = match weights.role {
            _ if weights.picks_only => (REST, 0.0),
            Role::Qkv => ("norm, QKV, rotary, attention", operations),
            Role::AttentionOut => ("attention out, residual", operations),
            Role::Up(_) => ("norm, MLP up, activation", operations),
            Role::Down => ("MLP down, residual", operations),
        };
        Ok(Linear(self.inner.linear(weights)?, name, operations))
    }

    fn rotary(&self, table: Vec<f32>) -> Result<Self::Rotary> {
        self.inner.rotary(table)
    }

    fn execute(
        &self,
        batch: &Batch,
        network: impl Fn(&Self, &&Batch) -> Result<(Panels, Panels)> + Sync,
    ) -> Result<Readout> {
        self.inner.execute(batch, |_, pass| network(self, pass))
    }

    fn embed(&self, batch: &&Batch, table: &Weight, norm: &Norm) -> Result<Panels> {
        self.time(REST, 0.0, 0.0, || self.inner.embed(batch, table, norm))
    }

    fn attend(
        &self,
        batch: &&Batch,
        x: &Panels,
        norm: Option<&Norm>,
        Linear(qkv, name, operations): &Linear,
        attention: Attention<Self::Rotary>,
    ) -> Result<Panels> {
        let pairs = batch.rows.iter().map(|row| match attention {
            Attention::Encoder { window, .. } => {
                row.tokens.clone().map(|query| row.keys(query..query + 1, window).len()).sum()
            }
            Attention::Head => row.tokens.len().pow(2),
            Attention::Picks => row.picks.len() * row.tokens.len(),
        });
        let width = (operations / 6.0).sqrt();
        let mixing = 4.0 * width * pairs.sum::<usize>() as f64;
        let linear = operations * batch.ids.len() as f64;
        self.time(name, linear, mixing, || self.inner.attend(batch, x, norm, qkv, attention))
    }

    fn project(&self, batch: &&Batch, x: &Panels, norm: &Norm, up: &Linear) -> Result<Panels> {
        self.time(up.1, up.2 * batch.ids.len() as f64, 0.0, || self.inner.project(batch, x, norm, &up.0))
    }

    fn add_linear(&self, batch: &&Batch, x: Panels, hidden: Panels, linear: &Linear) -> Result<Panels> {
        let operations = linear.2 * batch.ids.len() as f64;
        self.time(linear.1, operations, 0.0, || self.inner.add_linear(batch, x, hidden, &linear.0))
    }

    fn add_kind(&self, batch: &&Batch, x: Panels, norm: &Norm, table: &Weight) -> Result<Panels> {
        self.time(REST, 0.0, 0.0, || self.inner.add_kind(batch, x, norm, table))
    }

    fn pick(&self, batch: &&Batch, x: Panels) -> Result<Panels> {
        self.time(REST, 0.0, 0.0, || self.inner.pick(batch, x))
    }
}
