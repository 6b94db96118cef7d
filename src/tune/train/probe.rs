//! Fits, in closed form, the three linear maps that a new head starts from: which tokens are the
//! state's, what their mean says about each option, and which option a marker stands for.

use std::ops::RangeInclusive;

use half::f16;
use nalgebra::DVector;

use super::{
    Item,
    features::Features,
    ridge::{Affine, Matrix, Ridge, moments},
    topics::{Member, Topic},
};
use crate::{
    model::softmax,
    tune::{
        Progress, Result,
        temperature::{self, Sample},
    },
};

/// The most samples in any one regression, which bounds its memory. Training uses every row.
const MOST_SAMPLES: usize = 8000;
/// One question token in this many is sampled. They repeat, and even weights within the state
/// matter more than even weights within the question.
const QUESTION_STRIDE: usize = 10;
/// The log of how much more weight the state gets than the question, in a row of mean length. More
/// weight also makes it more uneven within the state.
const STATE_LEAD: f64 = 1.6;
/// Penalties for each sample.
const KEY_PENALTY: f64 = 0.003;
const MARKER_PENALTY: f64 = 0.001;
/// Penalties for each input, of which leave-one-out chooses one.
const PROBE_PENALTIES: [f64; 7] = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];
/// What regression scores, which aim at 0 and 1, may be divided by to become logits.
const SCORE_TEMPERATURES: RangeInclusive<f64> = 0.025..=5.0;
/// A channel that varies less than this is not stretched further.
const LEAST_DEVIATION: f64 = 0.05;

/// What a new head computes before any training.
pub struct Probe {
    /// Standardises a normalised token.
    pub tokens: Scaling,
    /// From a standardised token to the log of its weight in the mean.
    pub key: Affine,
    /// From that mean to a logit for each option of every topic.
    pub logits: Affine,
    /// The highest logit that each option got on any row, its own topic's or not.
    pub ceilings: DVector<f64>,
    /// Which option a marker stands for.
    pub markers: Markers,
}

/// How markers are told apart.
pub struct Markers {
    /// Standardises a centred marker, and blanks the spare channels.
    pub scaling: Scaling,
    /// From a standardised marker to about 1 for its own option and 0 for the others.
    pub identity: Affine,
    /// Channels that markers say least in: two for each option, and two more.
    pub spare: Vec<usize>,
    /// The share of markers that a fit to all the others gets wrong.
    pub mistaken: f64,
}

/// A factor and a shift for each channel, both exact in the half precision that they are saved in.
pub struct Scaling {
    pub factor: DVector<f64>,
    pub shift: DVector<f64>,
}

impl Scaling {
    fn standardising(x: &Matrix) -> Self {
        let (mean, deviation) = moments(x);
        let saved = |value: f64| f16::from_f64(value).to_f64();
        let factor = deviation.map(|deviation| saved(deviation.max(LEAST_DEVIATION).recip()));
        Self { shift: (-mean.component_mul(&factor)).map(saved), factor }
    }

    fn apply(&self, mut x: Matrix) -> Matrix {
        for mut sample in x.column_iter_mut() {
            sample.component_mul_assign(&self.factor);
            sample += &self.shift;
        }
        x
    }
}

impl Probe {
    /// Fits the training rows of `topics`.
    pub fn fit(
        features: &Features,
        items: &[Item],
        topics: &[Topic],
        progress: &dyn Progress,
    ) -> Result<Self> {
        progress.begin("fitting a new head", topics.len() + 2);
        let (tokens, key) = fit_key(features, topics)?;
        progress.advance(1);
        let means = |rows: &mut dyn Iterator<Item = usize>| {
            let mut columns = Vec::new();
            for row in rows {
                let x = tokens.apply(normalised(features, row)?);
                let scores: Vec<f32> = key.apply(&x).iter().map(|&score| score as f32).collect();
                let weights = softmax(&scores, 1.0).into_iter().map(f64::from);
                columns.extend((x * DVector::from_iterator(scores.len(), weights)).iter());
            }
            Ok::<_, crate::tune::Error>(matrix(features.width, columns))
        };

        let options = topics.iter().map(|topic| topic.options).sum();
        let mut logits =
            Affine { weight: Matrix::zeros(options, features.width), bias: DVector::zeros(options) };
        for topic in topics {
            let members = &topic.members[..topic.members.len().min(MOST_SAMPLES)];
            let fitted = fit_logits(means(&mut members.iter().map(|member| member.item))?, members, items);
            logits.weight.rows_mut(topic.first, topic.options).copy_from(&fitted.weight);
            logits.bias.rows_mut(topic.first, topic.options).copy_from(&fitted.bias);
            progress.advance(1);
        }

        // Each row brings all its markers, so every option gets as many samples.
        let rows_each = MOST_SAMPLES / options;
        let sampled =
            topics.iter().flat_map(|topic| topic.members.iter().take(rows_each).map(move |it| (topic, it)));
        let known =
            sampled.map(|(topic, it)| (it.item, it.options.iter().map(|at| topic.first + at).collect()));
        let rows: Vec<(usize, Vec<usize>)> = known.collect();
        let reached = logits.apply(&means(&mut rows.iter().map(|(row, _)| *row))?);
        let ceilings = DVector::from_iterator(options, reached.row_iter().map(|option| option.max()));
        let markers = fit_identity(features, &rows, options)?;
        progress.advance(1);
        Ok(Self { tokens, key, logits, ceilings, markers })
    }
}

fn matrix(height: usize, columns: Vec<f64>) -> Matrix {
    Matrix::from_vec(height, columns.len() / height, columns)
}

/// `[width, tokens]` of a row, each token less its mean.
fn centred(features: &Features, row: usize) -> Result<Matrix> {
    let mut x = matrix(features.width, features.read(row)?.into_iter().map(f64::from).collect());
    x.column_iter_mut().for_each(|mut token| token.add_scalar_mut(-token.mean()));
    Ok(x)
}

/// The same as a layer norm leaves it, before its weight and bias.
fn normalised(features: &Features, row: usize) -> Result<Matrix> {
    let mut x = centred(features, row)?;
    x.column_iter_mut()
        .for_each(|mut token| token /= (token.norm_squared() / features.width as f64 + 1e-5).sqrt());
    Ok(x)
}

fn fit_key(features: &Features, topics: &[Topic]) -> Result<(Scaling, Affine)> {
    let (mut columns, mut is_state, mut lengths) = (Vec::new(), Vec::new(), [0.0f64; 2]);
    let longest = topics.iter().map(|topic| topic.members.len()).max().unwrap_or(0);
    let in_turn =
        (0..longest).flat_map(|turn| topics.iter().filter_map(move |topic| topic.members.get(turn)));
    for (number, member) in in_turn.enumerate() {
        let start =
            features.rows[member.item].spans_end.expect("a new head has the parallel layout") as usize + 1;
        for (index, token) in normalised(features, member.item)?.column_iter().enumerate() {
            lengths[usize::from(index >= start)] += 1.0;
            if index >= start || (index + number) % QUESTION_STRIDE == 0 {
                columns.extend(token.iter());
                is_state.push(f64::from(index >= start));
            }
        }
        if is_state.len() >= MOST_SAMPLES {
            break;
        }
    }
    let (x, y) = (matrix(features.width, columns), matrix(1, is_state));
    let scaling = Scaling::standardising(&x);
    let x = scaling.apply(x);
    let key = Ridge::new(x.clone(), y.clone()).fit(KEY_PENALTY * y.len() as f64);
    // The slope of the scores on the flags is how far the state's mean score is above the question's.
    let flags = y.add_scalar(-y.mean());
    let gap = key.apply(&x).dot(&flags) / flags.norm_squared();
    let wanted = (STATE_LEAD + (lengths[0] / lengths[1]).ln()).clamp(1.0, 4.0);
    Ok((scaling, key.scaled(wanted / gap.max(0.1))))
}

/// Regresses the labels on the `means`, with the penalty and the scale that do best on rows left out.
fn fit_logits(means: Matrix, members: &[Member], items: &[Item]) -> Affine {
    let (width, options) = (means.nrows() as f64, members[0].options.len());
    let mut targets = Matrix::zeros(options, members.len());
    for (column, member) in members.iter().enumerate() {
        for (&option, weight) in member.options.iter().zip(&items[member.item].target) {
            targets[(option, column)] += weight;
        }
    }
    // Centred targets give centred logits.
    let ridge = Ridge::new(means, targets.add_scalar(-1.0 / options as f64));
    let trial = |penalty: f64| {
        let scores: Vec<f32> =
            ridge.leave_one_out(penalty * width).iter().map(|&score| score as f32).collect();
        let pairs = scores.chunks(options).zip(targets.as_slice().chunks(options));
        let samples: Vec<_> = pairs.map(|(logits, target)| Sample { logits, target }).collect();
        let temperature = temperature::fit(&samples, SCORE_TEMPERATURES);
        (temperature::loss(&samples, temperature), penalty, temperature)
    };
    let best = PROBE_PENALTIES.into_iter().map(trial).min_by(|a, b| a.0.total_cmp(&b.0));
    let (_, penalty, temperature) = best.expect("there are penalties");
    ridge.fit(penalty * width).scaled(temperature.recip())
}

/// `rows` have the option of each marker.
fn fit_identity(features: &Features, rows: &[(usize, Vec<usize>)], options: usize) -> Result<Markers> {
    let (mut columns, mut flags) = (Vec::new(), Vec::new());
    for (row, owners) in rows {
        let x = centred(features, *row)?;
        for (slot, &marker) in features.rows[*row].markers.iter().enumerate() {
            columns.extend(x.column(marker as usize).iter());
            flags.extend((0..options).map(|option| f64::from(owners[slot] == option)));
        }
    }
    let x = matrix(features.width, columns);
    let loudness: Vec<f64> = x.row_iter().map(|channel| channel.norm_squared()).collect();
    let mut spare = Vec::from_iter(0..features.width);
    spare.sort_by(|&a, &b| loudness[a].total_cmp(&loudness[b]));
    spare.truncate(2 * options + 2);
    let mut scaling = Scaling::standardising(&x);
    for &channel in &spare {
        (scaling.factor[channel], scaling.shift[channel]) = (0.0, 0.0);
    }
    let (penalty, flags) = (MARKER_PENALTY * x.ncols() as f64, matrix(options, flags));
    let ridge = Ridge::new(scaling.apply(x), flags.clone());
    let errors = ridge.leave_one_out(penalty) - flags;
    let mistaken =
        errors.column_iter().filter(|marker| marker.amax() > 0.5).count() as f64 / errors.ncols() as f64;
    Ok(Markers { scaling, identity: ridge.fit(penalty), spare, mistaken })
}
