//! How good a set of answers is. Nothing here knows where they came from.

use serde::Serialize;

use crate::protocol::first_largest;

/// Equal-width bins of the top probability, as many as upstream uses.
const BINS: usize = 15;
/// The normal quantile of a two-sided 95% interval.
const Z: f64 = 1.959_963_984_540_054;
/// Probabilities arrive with four decimals, so a zero stands for anything below this.
pub(super) const SMALLEST_PROBABILITY: f64 = 5e-5;
/// Thresholds are multiples of one part in this many.
const THRESHOLD_STEPS: f64 = 1000.0;
/// The fewest answers that a suggested threshold may rest on.
const FEWEST_KEPT: usize = 10;

/// One answer beside its label.
#[derive(Clone, Copy, Debug)]
pub struct Scored<'a> {
    /// The label's weight for each option.
    pub target: &'a [f64],
    /// The answer's probability for each option.
    pub probabilities: &'a [f64],
}

impl Scored<'_> {
    /// The most probable option.
    pub fn answer(&self) -> usize {
        first_largest(self.probabilities)
    }

    /// The label's heaviest option; of several, the one that was answered.
    pub fn truth(&self) -> usize {
        let first = first_largest(self.target);
        if self.target[self.answer()] == self.target[first] { self.answer() } else { first }
    }

    /// The probability of the answer.
    pub fn top_probability(&self) -> f64 {
        self.probabilities[self.answer()]
    }

    /// Whether the answer is the label.
    pub fn is_right(&self) -> bool {
        self.answer() == self.truth()
    }

    fn pairs(&self) -> impl Iterator<Item = (f64, f64)> {
        self.target.iter().copied().zip(self.probabilities.iter().copied())
    }
}

/// The figures that make sense for any mix of questions.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// How many answers there are.
    pub count: usize,
    /// The share that is right.
    pub accuracy: f64,
    /// Wilson's 95% interval of the accuracy.
    pub interval: [f64; 2],
    /// The accuracy of always giving each question's commonest label.
    pub baseline: f64,
    /// The mean gap between top probability and accuracy, over the bins.
    pub calibration_error: f64,
    /// The mean cross-entropy, in nats.
    pub log_loss: f64,
    /// The mean squared error, summed over options.
    pub brier: f64,
    /// The bins that hold answers.
    pub bins: Vec<Bin>,
}

/// Answers of about the same top probability.
#[derive(Clone, Debug, Serialize)]
pub struct Bin {
    /// How many there are.
    pub count: usize,
    /// Their mean top probability.
    pub probability: f64,
    /// The share that is right.
    pub accuracy: f64,
}

/// What is left when answers below a threshold are set aside.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cut {
    /// The least confidence that is kept.
    pub threshold: f64,
    /// How many answers are kept.
    pub count: usize,
    /// Their share of all.
    pub coverage: f64,
    /// The share of them that is right.
    pub accuracy: f64,
    /// Wilson's 95% interval of that share.
    pub interval: [f64; 2],
}

fn mean(answers: &[Scored], value: impl Fn(&Scored) -> f64) -> f64 {
    answers.iter().map(value).sum::<f64>() / answers.len() as f64
}

fn accuracy(answers: &[Scored]) -> f64 {
    mean(answers, |answer| f64::from(answer.is_right()))
}

impl Summary {
    /// Sums up the answers to each of several questions. There must be an answer.
    pub fn new(by_question: &[&[Scored]]) -> Self {
        let all = by_question.concat();
        let (count, share) = (all.len(), accuracy(&all));
        let mut binned = vec![Vec::new(); BINS];
        for answer in &all {
            let bin = (answer.top_probability() * BINS as f64).ceil() as usize;
            binned[bin.clamp(1, BINS) - 1].push(*answer);
        }
        let bin = |answers: &Vec<Scored>| Bin {
            count: answers.len(),
            probability: mean(answers, |answer| answer.top_probability()),
            accuracy: accuracy(answers),
        };
        let bins: Vec<Bin> = binned.iter().filter(|answers| !answers.is_empty()).map(bin).collect();
        let gaps = bins.iter().map(|bin| (bin.probability - bin.accuracy).abs() * bin.count as f64);
        Self {
            count,
            accuracy: share,
            interval: wilson(share, count),
            baseline: by_question.iter().map(|answers| commonest(answers)).sum::<usize>() as f64
                / count as f64,
            calibration_error: gaps.sum::<f64>() / count as f64,
            log_loss: mean(&all, |it| it.pairs().map(|(t, p)| -t * p.max(SMALLEST_PROBABILITY).ln()).sum()),
            brier: mean(&all, |it| it.pairs().map(|(t, p)| (t - p).powi(2)).sum()),
            bins,
        }
    }
}

/// How many of one question's labels the best constant answer would get right.
fn commonest(answers: &[Scored]) -> usize {
    let heaviest: Vec<f64> =
        answers.iter().map(|answer| answer.target[first_largest(answer.target)]).collect();
    let right =
        |option| answers.iter().zip(&heaviest).filter(|(it, most)| it.target[option] == **most).count();
    (0..answers.first().map_or(0, |answer| answer.target.len())).map(right).max().unwrap_or(0)
}

fn wilson(share: f64, count: usize) -> [f64; 2] {
    let (n, spread) = (count as f64, Z * Z / count as f64);
    let reach = Z * (share * (1.0 - share) / n + spread / (4.0 * n)).sqrt();
    [-reach, reach].map(|reach| ((share + spread / 2.0 + reach) / (1.0 + spread)).clamp(0.0, 1.0))
}

/// `[label][answer]` counts.
pub fn confusion(answers: &[Scored], options: usize) -> Vec<Vec<usize>> {
    let mut counts = vec![vec![0; options]; options];
    answers.iter().for_each(|answer| counts[answer.truth()][answer.answer()] += 1);
    counts
}

/// The mean distance between a score and its label, in levels.
pub fn level_error(answers: &[Scored]) -> f64 {
    mean(answers, |it| {
        it.pairs().zip(0..).map(|((t, p), level)| f64::from(level) * (p - t)).sum::<f64>().abs()
    })
}

/// A cut at each confidence that occurs, from the strictest to the one that keeps everything.
pub fn coverage(answers: &[Scored], confidence: impl Fn(&Scored) -> f64) -> Vec<Cut> {
    // The nudge keeps 0.57, which is 569.99.. steps, from falling to 0.569.
    let step = |answer: &Scored| (confidence(answer) * THRESHOLD_STEPS + 1e-6) as u32;
    let mut ranked: Vec<_> = answers.iter().map(|answer| (step(answer), answer.is_right())).collect();
    ranked.sort_unstable_by(|a, b| b.cmp(a));
    let (mut count, mut right) = (0, 0);
    let cut = |tied: &[(u32, bool)]| {
        count += tied.len();
        right += tied.iter().filter(|(_, is_right)| *is_right).count();
        let accuracy = right as f64 / count as f64;
        let (threshold, coverage) =
            (f64::from(tied[0].0) / THRESHOLD_STEPS, count as f64 / answers.len() as f64);
        Cut { threshold, count, coverage, accuracy, interval: wilson(accuracy, count) }
    };
    ranked.chunk_by(|a, b| a.0 == b.0).map(cut).collect()
}

/// Of the `cuts` that reach the `wanted` accuracy, the one that keeps the most.
pub fn threshold(cuts: &[Cut], wanted: f64) -> Option<Cut> {
    cuts.iter().rev().find(|cut| cut.accuracy >= wanted && cut.count >= FEWEST_KEPT).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const YES: &[f64] = &[0.0, 1.0];
    const NO: &[f64] = &[1.0, 0.0];

    /// Ten right at 0.9; at 0.57, three right and seven wrong.
    fn answers() -> Vec<Scored<'static>> {
        let unsure = |target| Scored { target, probabilities: &[0.43, 0.57] };
        [
            vec![Scored { target: YES, probabilities: &[0.1, 0.9] }; 10],
            vec![unsure(YES); 3],
            vec![unsure(NO); 7],
        ]
        .concat()
    }

    #[test]
    fn the_summary_matches_sums_done_by_hand() {
        let summary = Summary::new(&[&answers()]);
        assert_eq!((summary.count, summary.accuracy, summary.baseline), (20, 0.65, 0.65));
        assert!((summary.calibration_error - (0.1 + 0.27) / 2.0).abs() <= 1e-12);
        assert_eq!(confusion(&answers(), 2), [[0, 7], [0, 13]]);
    }

    #[test]
    fn the_threshold_keeps_as_much_as_the_wanted_accuracy_allows() {
        let cuts = coverage(&answers(), |answer| answer.top_probability());
        let found = |wanted| threshold(&cuts, wanted).map(|cut| (cut.threshold, cut.coverage));
        assert_eq!((found(0.65), found(0.66)), (Some((0.57, 1.0)), Some((0.9, 0.5))));
        let few = coverage(&answers()[1..], |answer| answer.top_probability());
        assert_eq!(threshold(&few, 0.9), None);
    }

    #[test]
    fn either_neighbour_of_a_level_halfway_between_is_right() {
        let scored = |probabilities| Scored { target: &[0.0, 0.5, 0.5], probabilities };
        let answers = [scored(&[0.0, 0.0, 1.0]), scored(&[0.0, 1.0, 0.0]), scored(&[1.0, 0.0, 0.0])];
        assert_eq!(answers.map(|answer| answer.is_right()), [true, true, false]);
        assert_eq!(level_error(&answers), 2.5 / 3.0);
    }
}
