//! What a user should be told about the data and the result.

use indexmap::IndexMap;

use crate::{
    protocol::first_largest,
    tune::{Dataset, QuestionReport, Report},
};

/// With fewer training rows than this, an option is poorly learnt.
const FEWEST_FOR_OPTION: usize = 20;
/// A share of markers past which mixing them up costs accuracy.
const MOST_MISTAKEN: f64 = 0.02;
/// The most options that one warning names.
const MOST_NAMED: usize = 8;

/// Names the options that `training` has too few rows of.
pub fn on_data(training: &Dataset) -> Option<String> {
    let name = |question: usize, option: usize| {
        let asked = &training.questions[question];
        (&asked.id, &asked.question.options[option].name)
    };
    let mut counts = IndexMap::new();
    for (question, asked) in training.questions.iter().enumerate() {
        counts.extend((0..asked.question.options.len()).map(|option| (name(question, option), 0)));
    }
    training.labels().for_each(|(_, label)| counts[&name(label.question, first_largest(&label.target))] += 1);
    counts.retain(|_, count| *count < FEWEST_FOR_OPTION);
    counts.sort_by_key(|_, count| *count);
    let named =
        counts.iter().take(MOST_NAMED).map(|((id, option), count)| format!("{id} {option} has {count}"));
    let named = named.collect::<Vec<_>>().join(", ");
    (!counts.is_empty()).then(|| {
        format!(
            "the data is too few: {} labels have under {FEWEST_FOR_OPTION} training rows ({named})",
            counts.len()
        )
    })
}

/// Says if a new head takes too large a share, `mistaken`, of markers for those of other options.
pub fn on_markers(mistaken: f64) -> Option<String> {
    let advice = "give the options and the questions more distinct wording, or tune fewer at once";
    (mistaken > MOST_MISTAKEN)
        .then(|| format!("the encoder mixes up {:.0}% of the options: {advice}", 100.0 * mistaken))
}

/// Names the questions that are answered no better than before, or than by their commonest label.
pub fn on_result(before: Option<&Report>, after: &Report) -> Vec<String> {
    let verdict = |(index, question): (usize, &QuestionReport)| {
        let (id, now) = (&question.id, &question.summary);
        let (rival, accuracy) = match before.map(|report| report.questions[index].summary.accuracy) {
            Some(earlier) if earlier >= now.baseline => ("the base", earlier),
            _ => ("always giving the commonest label", now.baseline),
        };
        let figures = format!("{:.1}% against {:.1}%", 100.0 * now.accuracy, 100.0 * accuracy);
        if now.accuracy <= accuracy {
            return Some(format!(
                "{id} is no better than {rival} ({figures}); add rows, or check the labels"
            ));
        }
        (now.interval[0] <= accuracy).then(|| {
            format!(
                "{id} may be no better than {rival} ({figures}): {} held-out rows are too few to tell",
                now.count
            )
        })
    };
    after.questions.iter().enumerate().filter_map(verdict).collect()
}
