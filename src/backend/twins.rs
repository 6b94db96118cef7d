//! Each operation of a tuned backend against its plain twin in f32 on the CPU, on random weights and at
//! awkward sizes. Where the self-check says whether a path is sound, this says which kernel is not.

use half::f16;
use safetensors::{Dtype, tensor::TensorView};

use super::{Activation, Attention, Backend, LinearWeights, NormWeights, Result, Role, plain::Plain};
use crate::{
    checkpoint::{Weight, Weights},
    model::{Batch, Row, rotary_table},
};

/// Widths of the stream and the MLP: less than a warp, a ragged number of warps and of blocks, and
/// the English checkpoint's. Then how many of [`LENGTHS`] are run at that size.
const SIZES: [(usize, usize, usize); 3] = [(64, 24, 12), (192, 520, 12), (1024, 2624, 3)];
/// One token, either side of a tile of queries, a tile of keys and the window, and several of each.
const LENGTHS: [usize; 12] = [131, 1, 33, 2, 31, 32, 63, 64, 65, 66, 129, 290];
const WINDOW: usize = 64;
const VOCABULARY: usize = 97;

/// How far one operation is from its twin.
#[derive(Clone, Debug)]
pub struct Twin {
    /// What was run.
    pub operation: &'static str,
    /// The largest difference in any value, over the root mean square of the twin's values.
    pub error: f32,
}

impl Twin {
    /// The largest error that is accepted. Rounding operands to f16 gives up to 0.005, and a
    /// window that is one token too wide gives 1.8.
    pub const LIMIT: f32 = 0.02;

    /// Whether the operation agrees with its twin.
    pub fn passed(&self) -> bool {
        self.error <= Self::LIMIT
    }
}

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Embed,
    AddKind,
    Project(Activation),
    /// The encoder's first layer has no norm, and its layers have no biases.
    Encoder {
        window: Option<usize>,
        normed: bool,
    },
    Head,
    Picks,
}

pub(super) const OPERATIONS: [(&str, Operation); 9] = [
    ("embedding with norm", Operation::Embed),
    ("norm with question type", Operation::AddKind),
    ("GeGLU and residual", Operation::Project(Activation::Geglu)),
    ("ReLU and residual with biases", Operation::Project(Activation::Relu)),
    ("GELU and residual with biases", Operation::Project(Activation::Gelu)),
    ("rotary attention", Operation::Encoder { window: None, normed: false }),
    ("rotary attention in a window", Operation::Encoder { window: Some(WINDOW), normed: true }),
    ("attention with biases", Operation::Head),
    ("attention of the picks", Operation::Picks),
];

/// Compares every operation of a GPU backend. `backend` makes one for a stream and an MLP of the given widths.
pub(super) fn compare<B: Backend>(backend: impl Fn(usize, usize) -> Result<B>) -> Result<Vec<Twin>> {
    let twin = |&(name, operation): &(&'static str, Operation)| {
        let mut error = 0.0;
        for size @ (width, mlp_width, _) in SIZES {
            let trial = Trial::new(operation, size);
            let expected = trial.run(&Plain::reference())?;
            error = distance(&trial.run(&backend(width, mlp_width)?)?, &expected).max(error);
        }
        Ok(Twin { operation: name, error })
    };
    OPERATIONS.iter().map(twin).collect()
}

/// As [`Twin::error`]; infinite if any value is NaN or missing.
fn distance(found: &[f32], expected: &[f32]) -> f32 {
    let scale = (expected.iter().map(|value| value * value).sum::<f32>() / expected.len() as f32).sqrt();
    let gaps = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs() / scale);
    let worst = gaps.map(|gap| if gap.is_nan() { f32::INFINITY } else { gap }).fold(0.0, f32::max);
    if found.len() == expected.len() { worst } else { f32::INFINITY }
}

/// Rows of `lengths` with every token read back; then two batches of one size but different rows, so
/// that a recording of the first must serve the second.
fn batches(lengths: &[usize]) -> [Batch; 3] {
    let mut random = fastrand::Rng::with_seed(1);
    let mut row = |tokens: usize, markers: Vec<u32>, spans_end| Row {
        ids: (0..tokens).map(|_| random.u32(..VOCABULARY as u32)).collect(),
        markers,
        kind: random.u8(..3),
        spans_end,
    };
    let mut awkward: Vec<Row> = lengths.iter().map(|&tokens| row(tokens, Vec::new(), None)).collect();
    // Parallel options, of which the last cannot see the whole first tile of keys.
    awkward.push(row(193, vec![0, 70, 73, 110], Some(125)));
    // More picks than a tile holds, in a row that was cut inside its last option.
    let crowded = [row(150, (5..140).step_by(4).collect(), Some(160)), row(41, vec![3, 40], None)];
    let short: Vec<Row> = (0..21).map(|index| row(9, vec![index % 8 + 1], None)).collect();
    [Batch::pack(&awkward).for_encoder(), Batch::pack(&crowded), Batch::pack(&short)]
}

/// One operation at one size.
pub(super) struct Trial {
    operation: Operation,
    width: usize,
    mlp_width: usize,
    batches: [Batch; 3],
}

impl Trial {
    /// The size is as in [`SIZES`].
    pub(super) fn new(operation: Operation, (width, mlp_width, rows): (usize, usize, usize)) -> Self {
        Self { operation, width, mlp_width, batches: batches(&LENGTHS[..rows]) }
    }

    /// The stream after the operation, at the picks of each batch, and the scorer's layer on it.
    pub(super) fn run<B: Backend>(&self, ops: &B) -> Result<Vec<f32>> {
        let (operation, width) = (self.operation, self.width);
        let biased = !matches!(operation, Operation::Project(Activation::Geglu) | Operation::Encoder { .. });
        let mut maker = Maker { ops, random: fastrand::Rng::with_seed(2), width, biased };
        let (words, kinds) = (maker.table(VOCABULARY)?, maker.table(3)?);
        let (first_norm, norm) = (maker.norm()?, maker.norm()?);
        let rotary = ops.rotary(rotary_table(10_000.0, 512))?;
        let (outputs, inputs, role, back) = match operation {
            Operation::Project(Activation::Geglu) => {
                (2 * self.mlp_width, self.mlp_width, Role::Up(Activation::Geglu), Role::Down)
            }
            Operation::Project(activation) => {
                (self.mlp_width, self.mlp_width, Role::Up(activation), Role::Down)
            }
            _ => (3 * width, width, Role::Qkv, Role::AttentionOut),
        };
        let (up, down) = (maker.linear([outputs, width], role)?, maker.linear([width, inputs], back)?);
        let scorer = maker.linear([width, width], Role::Up(Activation::Gelu))?;

        let network = |ops: &B, pass: &B::Pass<'_>| {
            let x = ops.embed(pass, &words, &first_norm)?;
            let add = |x, hidden| ops.add_linear(pass, x, hidden, &down);
            let attend = |normed: bool, scope| ops.attend(pass, &x, normed.then_some(&norm), &up, scope);
            let hidden = match operation {
                Operation::Embed | Operation::AddKind => None,
                Operation::Project(_) => Some(ops.project(pass, &x, &norm, &up)?),
                Operation::Encoder { window, normed } => {
                    Some(attend(normed, Attention::Encoder { rotary: &rotary, window })?)
                }
                Operation::Head => Some(attend(true, Attention::Head)?),
                Operation::Picks => Some(attend(true, Attention::Picks)?),
            };
            let x = match (operation, hidden) {
                (Operation::AddKind, _) => ops.pick(pass, ops.add_kind(pass, x, &norm, &kinds)?)?,
                (Operation::Picks, Some(hidden)) => add(ops.pick(pass, x)?, hidden)?,
                (_, Some(hidden)) => ops.pick(pass, add(x, hidden)?)?,
                (_, None) => ops.pick(pass, x)?,
            };
            let scores = ops.project(pass, &x, &norm, &scorer)?;
            Ok((x, scores))
        };
        let mut values = Vec::new();
        for batch in &self.batches {
            let readout = ops.execute(batch, network)?;
            values.extend(readout.stream);
            if matches!(operation, Operation::Project(Activation::Gelu)) {
                values.extend(readout.scorer);
            }
        }
        Ok(values)
    }
}

/// Makes the same random layers for whichever backend.
struct Maker<'a, B> {
    ops: &'a B,
    random: fastrand::Rng,
    width: usize,
    biased: bool,
}

impl<B: Backend> Maker<'_, B> {
    /// Values spread evenly over `centre ± reach`.
    fn weight(&mut self, shape: &[usize], centre: f32, reach: f32) -> Result<Weight> {
        let value = |_| f16::from_f32(centre + reach * (2.0 * self.random.f32() - 1.0));
        let values: Vec<f16> = (0..shape.iter().product()).map(value).collect();
        let file = TensorView::new(Dtype::F16, shape.to_vec(), bytemuck::cast_slice(&values))
            .and_then(|view| safetensors::serialize([("random", view)], None))
            .expect("the values fill the shape");
        Ok(Weights::from_bytes("random weights", file)?.get("random", shape)?)
    }

    fn bias(&mut self, length: usize) -> Result<Option<Weight>> {
        self.biased.then(|| self.weight(&[length], 0.0, 0.5)).transpose()
    }

    fn table(&mut self, entries: usize) -> Result<B::Table> {
        self.ops.table(self.weight(&[entries, self.width], 0.5, 2.0)?)
    }

    fn norm(&mut self) -> Result<B::Norm> {
        let (weight, bias) = (self.weight(&[self.width], 1.0, 0.3)?, self.bias(self.width)?);
        self.ops.norm(NormWeights { weight, bias, eps: 1e-5 })
    }

    /// Large enough that a few keys draw most of a query's attention, so that each key matters.
    fn linear(&mut self, shape: [usize; 2], role: Role) -> Result<B::Linear> {
        let weight = self.weight(&shape, 0.0, 2.4 / (shape[1] as f32).sqrt())?;
        self.ops.linear(LinearWeights { weight, bias: self.bias(shape[0])?, role, picks_only: false })
    }
}
