//! Answers. These types serialize in the default dialect; [`Shape`](super::Shape) gives the others.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::{Kind, Text};

/// The answers about one state.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct Reply {
    /// The checkpoint that answered.
    pub model: String,
    /// One for each question, in the request's order.
    pub answers: IndexMap<String, Answer>,
    /// What was read, and what was not.
    pub usage: Usage,
    /// Why this checkpoint answered.
    #[serde(rename = "x_routing")]
    pub routing: Routing,
}

/// The answers about each of several states.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct BatchReply {
    /// One for each state, in order.
    pub results: Vec<Reply>,
    /// Their tokens, summed.
    pub total_usage: TotalUsage,
}

/// The answer to one question. Fractions are rounded to four decimals.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct Answer {
    /// The fields of the question's type.
    #[serde(flatten)]
    pub decision: Decision,
    /// One less the entropy of the probabilities, as a share of the most that it could be.
    #[serde(rename = "x_entropy_confidence", skip_serializing_if = "Option::is_none")]
    pub entropy_confidence: Option<f64>,
    /// The top probability.
    #[serde(rename = "x_answer_confidence")]
    pub answer_confidence: f64,
    /// The act head's opinion.
    #[serde(rename = "x_action")]
    pub action: Action,
    /// Present, and true, if the top probability is below `min_confidence`.
    #[serde(rename = "x_low_confidence", skip_serializing_if = "Option::is_none")]
    pub low_confidence: Option<bool>,
    /// The verdict of `min_confidence`.
    #[serde(rename = "x_abstention", skip_serializing_if = "Option::is_none")]
    pub abstention: Option<Abstention>,
    /// The threshold of `min_confidence` that applied.
    #[serde(rename = "x_abstention_threshold", skip_serializing_if = "Option::is_none")]
    pub abstention_threshold: Option<f64>,
    /// The part of a scanned state that gave this answer.
    #[serde(rename = "x_window", skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    /// How a choice among many options was narrowed.
    #[serde(rename = "x_tournament", skip_serializing_if = "Option::is_none")]
    pub tournament: Option<Tournament>,
    /// The first most probable option, as it was sent.
    #[serde(skip)]
    pub top: Text,
}

/// The fields of an answer that depend on its question's type.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Decision {
    /// The answer to a choice.
    Choice {
        /// The most probable option, the first on a tie.
        choice: String,
        /// By option, in the request's order.
        probabilities: IndexMap<String, f64>,
        /// 0 when all options are equally probable, 1 when one is certain.
        confidence: f64,
    },
    /// The answer to a score.
    Score {
        /// The expected level, counting from 0.
        score: f64,
        /// Each level as it was sent, by number.
        #[cfg_attr(feature = "app", schema(value_type = IndexMap<String, Value>))]
        legend: IndexMap<String, Text>,
        /// By level number.
        probabilities: IndexMap<String, f64>,
        /// 1 when one level is certain, falling as probability spreads away from it.
        confidence: f64,
    },
    /// The answer to a yes-or-no question.
    Noul {
        /// The probability of yes.
        noul: f64,
    },
}

/// The act head's opinion.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct Action {
    /// The probability that the answer should be acted on.
    pub act_probability: f64,
}

/// Whether an answer reached `min_confidence`. It is given either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Abstention {
    /// It did.
    Passed,
    /// It did not.
    Abstained,
}

/// One window of a scanned state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct Window {
    /// Its number, from 0.
    pub index: usize,
    /// Its first token in the state.
    pub token_start: usize,
    /// The token after its last.
    pub token_end: usize,
    /// How many windows were read.
    pub count: usize,
}

/// How a choice among many options was narrowed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct Tournament {
    /// The options that met in the final.
    pub finalists: Vec<String>,
    /// The rounds before the final.
    pub rounds: usize,
    /// Present, and true, if the question had an `option_order`, which groups cannot follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub option_order_dropped: Option<bool>,
}

/// What was read, and what was not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct Usage {
    /// The tokens of all rows: the state counts once for each question, window and round.
    pub input_tokens: usize,
    /// Always 0.
    pub output_tokens: usize,
    /// The tokens of the whole state.
    pub state_tokens: usize,
    /// The most of them that any question did not read.
    pub state_tokens_dropped: usize,
    /// Whether any question did not read them all.
    pub truncated: bool,
    /// The questions that did not.
    pub truncated_questions: Vec<String>,
    /// The questions in which clipping left options identical.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<IndexMap<String, Collapsed>>,
    /// In `scan` mode, the most windows that any question read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windows: Option<usize>,
    /// Whether any row was longer than those that the checkpoint was trained on.
    #[serde(rename = "x_beyond_trained_length")]
    pub beyond_trained_length: bool,
    /// With `head_max_len`, the questions that lost text to it.
    #[serde(rename = "x_clipped_questions", skip_serializing_if = "Option::is_none")]
    pub clipped_questions: Option<Vec<String>>,
}

/// Options that clipping left identical.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct Collapsed {
    /// How many options there are.
    pub total: usize,
    /// How many of them the model can tell apart.
    pub distinct: usize,
    /// The tokens that each was cut to, if the options did not fit the budget together.
    pub tokens_per_option: Option<usize>,
}

/// The tokens of a whole batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct TotalUsage {
    /// The tokens of all rows.
    pub input_tokens: usize,
    /// Always 0.
    pub output_tokens: usize,
}

/// Why a checkpoint answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct Routing {
    /// The checkpoint.
    pub model: String,
    /// The reason, for people to read.
    pub reason: String,
    /// Where the checkpoint comes from.
    #[serde(skip)]
    pub repo: String,
    /// In upstream's dialect, its account of the state's language; otherwise null.
    #[serde(skip)]
    pub detection: Value,
    /// The workflow of `typed-decisions` that has these question ids.
    #[serde(skip)]
    pub workflow: Option<&'static str>,
}

impl Answer {
    /// The option chosen, for a choice.
    pub fn choice(&self) -> Option<&str> {
        if let Decision::Choice { choice, .. } = &self.decision { Some(choice) } else { None }
    }

    /// A score's expected level, or a noul's probability of yes.
    pub fn value(&self) -> Option<f64> {
        match self.decision {
            Decision::Score { score: value, .. } | Decision::Noul { noul: value } => Some(value),
            Decision::Choice { .. } => None,
        }
    }

    /// Jev's confidence, for a choice or a score.
    pub fn confidence(&self) -> Option<f64> {
        match self.decision {
            Decision::Choice { confidence, .. } | Decision::Score { confidence, .. } => Some(confidence),
            Decision::Noul { .. } => None,
        }
    }

    /// The probability of each option or level, for a choice or a score.
    pub fn probabilities(&self) -> Option<&IndexMap<String, f64>> {
        match &self.decision {
            Decision::Choice { probabilities, .. } | Decision::Score { probabilities, .. } => {
                Some(probabilities)
            }
            Decision::Noul { .. } => None,
        }
    }
}

impl From<Vec<Reply>> for BatchReply {
    fn from(results: Vec<Reply>) -> Self {
        let input_tokens = results.iter().map(|reply| reply.usage.input_tokens).sum();
        Self { results, total_usage: TotalUsage { input_tokens, output_tokens: 0 } }
    }
}

/// Rounds to four decimals as Python does: by the exact binary value, ties to even.
pub fn round(value: f64) -> f64 {
    format!("{value:.4}").parse().expect("a printed float parses")
}

/// Jev's confidence in a choice or a score whose options have these `weights`, unrounded.
pub fn jev_confidence(kind: Kind, weights: &[f64]) -> f64 {
    if weights.len() < 2 {
        return 1.0;
    }
    let (count, total) = (weights.len() as f64, weights.iter().sum::<f64>());
    let top = first_largest(weights);
    let confidence = if kind == Kind::Score {
        let spread: f64 = weights.iter().enumerate().map(|(i, w)| w / total * i.abs_diff(top) as f64).sum();
        let even: f64 = (0..weights.len()).map(|i| (i as f64 - (count - 1.0) / 2.0).abs()).sum();
        1.0 - spread / (even / count)
    } else {
        (weights[top] / total - 1.0 / count) / (1.0 - 1.0 / count)
    };
    confidence.clamp(0.0, 1.0)
}

/// The index of the largest weight, the first on a tie.
pub(crate) fn first_largest(weights: &[f64]) -> usize {
    (0..weights.len()).fold(0, |top, index| if weights[index] > weights[top] { index } else { top })
}
