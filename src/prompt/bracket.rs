//! Tournaments: a choice among many options, asked as rounds of small groups and a final.
//!
//! Any other question is a bracket that is only a final.

use super::Rules;
use crate::protocol::{Dialect, Kind, Question, Questions, first_largest};

/// A choice with more options than this is split, unless a group size is set.
const ONE_ROW_OPTIONS: usize = 20;
const GROUP: usize = 16;
/// The most options that upstream reads in one row.
const UPSTREAM_ROW_OPTIONS: usize = 100;

/// One question's progress through its rounds.
#[derive(Clone, Debug)]
pub struct Bracket {
    group: usize,
    /// The options still in play, in the order of their slots.
    pub alive: Vec<usize>,
    /// The rounds played.
    pub rounds: usize,
    losses: Vec<Loss>,
}

#[derive(Clone, Debug)]
struct Loss {
    loser: usize,
    winner: usize,
    /// The loser's probability over the winner's, in their group.
    ratio: f64,
}

/// The bracket of each question, before any round, on a checkpoint tuned with `options_per_row`.
pub fn brackets(
    questions: &Questions,
    rules: Rules,
    options_per_row: usize,
) -> impl Iterator<Item = Bracket> {
    let (threshold, group) = match (rules.tournament_group.map(|group| group.max(2)), rules.dialect) {
        (None, Dialect::Jev) => (ONE_ROW_OPTIONS.max(options_per_row), GROUP),
        (Some(group), Dialect::Jev) => (group.max(options_per_row), group),
        (Some(group), Dialect::Laya) if upstream_plays(questions, group) => (group, group),
        (_, Dialect::Laya) => (usize::MAX, usize::MAX),
    };
    questions.values().map(move |question| {
        let plays = is_large(question, threshold);
        let order = question.order.clone().filter(|_| !plays);
        let alive = order.unwrap_or_else(|| (0..question.options.len()).collect());
        Bracket { group: if plays { group } else { usize::MAX }, alive, rounds: 0, losses: Vec::new() }
    })
}

fn is_large(question: &Question, threshold: usize) -> bool {
    question.kind == Kind::Choice && question.options.len() > threshold
}

/// Upstream plays no tournament in a request where one would cost an order or a label's type, unless
/// some question cannot do without.
fn upstream_plays(questions: &Questions, group: usize) -> bool {
    let is_plain =
        |it: &Question| it.order.is_none() && it.options.iter().all(|option| option.sent.is_string());
    questions.values().any(|question| is_large(question, UPSTREAM_ROW_OPTIONS))
        || questions.values().filter(|question| is_large(question, group)).all(is_plain)
}

impl Bracket {
    /// The options of each row of the next round.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = &[usize]> {
        let (options, groups) = (self.alive.len(), self.alive.len().div_ceil(self.group));
        (0..groups).map(move |index| &self.alive[index * options / groups..(index + 1) * options / groups])
    }

    /// Whether the next round is the last.
    pub fn is_final(&self) -> bool {
        self.alive.len() <= self.group
    }

    /// Plays a round before the final. `weigh` gives the probabilities of one group's options.
    pub fn advance(&mut self, mut weigh: impl FnMut(&[usize]) -> Vec<f64>) {
        let (mut winners, mut losses) = (Vec::new(), Vec::new());
        for group in self.groups() {
            let weights = weigh(group);
            let top = first_largest(&weights);
            let winner = group[top];
            winners.push(winner);
            let losers = group.iter().zip(&weights).filter(|(option, _)| **option != winner);
            losses.extend(losers.map(|(&loser, weight)| Loss {
                loser,
                winner,
                ratio: weight / weights[top],
            }));
        }
        self.losses.extend(losses);
        self.alive = winners;
        self.rounds += 1;
    }

    /// The probability of every option in the caller's order, from those of the final's slots.
    /// Upstream gives losers nothing, which hides the runner-up.
    pub fn distribution(&self, slots: &[f64], dialect: Dialect) -> Vec<f64> {
        let mut weights = vec![0.0; self.alive.len() + self.losses.len()];
        for (&option, &probability) in self.alive.iter().zip(slots) {
            weights[option] = probability;
        }
        if dialect == Dialect::Jev && self.rounds > 0 {
            for loss in self.losses.iter().rev() {
                weights[loss.loser] = weights[loss.winner] * loss.ratio;
            }
            let total: f64 = weights.iter().sum();
            weights.iter_mut().for_each(|weight| *weight /= total);
        }
        weights
    }
}
