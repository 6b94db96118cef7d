//! Answers compared with their labels, as data, as tables and as a page.

mod html;
mod plot;
mod tables;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::Serialize;
pub use tables::{Table, comparison};

use super::{
    Answers, Dataset,
    metrics::{self, Cut, Scored, Summary},
};
use crate::{
    prompt::entropy_confidence,
    protocol::{Kind, Question, first_largest, jev_confidence},
};

/// How well a data set was answered. It holds no state's text.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The models that answered.
    pub models: BTreeSet<String>,
    /// What a reader should know before trusting the figures.
    pub warnings: Vec<String>,
    /// The accuracy that thresholds were sought for.
    pub wanted_accuracy: f64,
    /// All answers together.
    pub overall: Summary,
    /// Each question on its own.
    pub questions: Vec<QuestionReport>,
}

/// How well the questions of one id, type and size were answered.
#[derive(Clone, Debug, Serialize)]
pub struct QuestionReport {
    /// The question's id.
    pub id: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// The names of its options, or their places if the names differ from row to row.
    pub options: Vec<String>,
    /// Accuracy and calibration.
    #[serde(flatten)]
    pub summary: Summary,
    /// For a score, its mean distance from the label, in levels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level_error: Option<f64>,
    /// `[label][answer]` counts.
    pub confusion: Vec<Vec<usize>>,
    /// Accuracy against coverage, by `confidence`; for a noul, by the probability of its answer.
    pub coverage: Vec<Cut>,
    /// What gives the wanted accuracy.
    pub thresholds: Thresholds,
    /// Every answer.
    pub answers: Vec<Answered>,
}

/// The lowest threshold that gives the wanted accuracy, if any does, on each scale that clients use.
#[derive(Clone, Debug, Serialize)]
pub struct Thresholds {
    /// For a reply's `confidence` and a router's rules. On a noul, it is the top probability.
    pub confidence: Option<Cut>,
    /// For `x_answer_confidence` and a request's `min_confidence`.
    pub top_probability: Option<Cut>,
    /// For the `confidence` of the sidecar and of upstream.
    pub sidecar_confidence: Option<Cut>,
}

/// One answer beside its label.
#[derive(Clone, Debug, Serialize)]
pub struct Answered {
    /// The row's line in the data file.
    pub line: usize,
    /// The right option.
    pub label: String,
    /// The most probable option.
    pub answer: String,
    /// For each option.
    pub probabilities: Vec<f64>,
}

#[derive(Default)]
struct Group<'a> {
    /// The line and the question of each answer.
    rows: Vec<(usize, &'a Question)>,
    scored: Vec<Scored<'a>>,
}

impl Report {
    /// Compares `answers` with the labels of `data`, which has at least one.
    pub fn new(data: &Dataset, answers: &Answers, wanted_accuracy: f64) -> Self {
        let mut groups: IndexMap<_, Group> = IndexMap::new();
        for ((example, label), probabilities) in data.labels().zip(&answers.probabilities) {
            let asked = &data.questions[label.question];
            let group =
                groups.entry((&asked.id, asked.question.kind.name(), label.target.len())).or_default();
            group.rows.push((example.line, &asked.question));
            group.scored.push(Scored { target: &label.target, probabilities });
        }
        let by_question: Vec<_> = groups.values().map(|group| group.scored.as_slice()).collect();
        let cut = format!("{} states were too long, and only a part of each was read", answers.truncated);
        Self {
            models: answers.models.clone(),
            warnings: (answers.truncated > 0).then_some(cut).into_iter().collect(),
            wanted_accuracy,
            overall: Summary::new(&by_question),
            questions: groups.iter().map(|((id, ..), group)| group.report(id, wanted_accuracy)).collect(),
        }
    }
}

impl Group<'_> {
    fn report(&self, id: &str, wanted: f64) -> QuestionReport {
        let (first, scored) = (self.rows[0].1, &self.scored);
        let names =
            |question: &Question| question.options.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        let mut options = names(first);
        if self.rows.iter().any(|(_, question)| names(question) != options) {
            options = (1..=options.len()).map(|place| format!("option {place}")).collect();
        }
        let by = |confidence: fn(Kind, &[f64]) -> f64| {
            metrics::coverage(scored, |it| match first.kind {
                Kind::Noul => it.top_probability(),
                kind => confidence(kind, it.probabilities),
            })
        };
        let coverage = by(jev_confidence);
        let answered = |((line, question), it): (&(usize, &Question), &Scored)| Answered {
            line: *line,
            label: question.options[it.truth()].name.clone(),
            answer: question.options[it.answer()].name.clone(),
            probabilities: it.probabilities.into(),
        };
        QuestionReport {
            id: id.into(),
            kind: first.kind.name(),
            summary: Summary::new(&[scored]),
            level_error: (first.kind == Kind::Score).then(|| metrics::level_error(scored)),
            confusion: metrics::confusion(scored, options.len()),
            thresholds: Thresholds {
                confidence: metrics::threshold(&coverage, wanted),
                top_probability: metrics::threshold(&by(|_, p| p[first_largest(p)]), wanted),
                sidecar_confidence: metrics::threshold(&by(|_, p| entropy_confidence(p, p.len())), wanted),
            },
            answers: self.rows.iter().zip(scored).map(answered).collect(),
            coverage,
            options,
        }
    }
}
