//! A report's figures as tables of text, the same for a terminal and for a page.

use std::cmp::Reverse;

use super::{QuestionReport, Report};
use crate::tune::metrics::{Cut, Summary};

/// With more options than this, only the commonest mistakes are listed.
const WIDEST_CONFUSION: usize = 10;
const LISTED_MISTAKES: usize = 20;
const COVERAGES: [f64; 5] = [1.0, 0.9, 0.75, 0.5, 0.25];

/// Figures under a title. The first column names each row.
#[derive(Clone, Debug)]
pub struct Table {
    /// What it shows.
    pub title: String,
    /// The name of each column.
    pub header: Vec<String>,
    /// The cells.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    fn new(title: impl Into<String>, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let header = header.iter().map(|name| name.to_string()).collect();
        Self { title: title.into(), header, rows: rows.into_iter().collect() }
    }
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn range([low, high]: [f64; 2]) -> String {
    format!("{} to {}", percent(low), percent(high))
}

fn summaries<'a>(title: &str, rows: impl IntoIterator<Item = (String, &'a Summary)>) -> Table {
    let header = ["", "Answers", "Accuracy", "95% interval", "Majority", "Calibration error", "Log loss"];
    let row = |(name, it): (String, &Summary)| {
        let (error, loss) = (format!("{:.3}", it.calibration_error), format!("{:.3}", it.log_loss));
        vec![
            name,
            it.count.to_string(),
            percent(it.accuracy),
            range(it.interval),
            percent(it.baseline),
            error,
            loss,
        ]
    };
    Table::new(title, &header, rows.into_iter().map(row))
}

/// The figures of each question, `before` if there is a before and `after`, and the thresholds after.
pub fn comparison(title: &str, before: Option<&Report>, after: &Report) -> Vec<Table> {
    let reports = || before.map(|report| ("before", report)).into_iter().chain([("after", after)]);
    let rows = (0..after.parts().len()).flat_map(|index| {
        reports().map(move |(when, report)| {
            let (name, summary) = report.parts()[index];
            (format!("{name}, {when}"), summary)
        })
    });
    let thresholds = after.questions.iter().map(|question| question.threshold_table(after.wanted_accuracy));
    [summaries(title, rows)].into_iter().chain(thresholds).collect()
}

impl Report {
    /// Each question's summary and, if there are several, that of all.
    fn parts(&self) -> Vec<(&str, &Summary)> {
        let all = (self.questions.len() > 1).then_some(("all questions", &self.overall));
        self.questions.iter().map(|question| (question.id.as_str(), &question.summary)).chain(all).collect()
    }

    /// Accuracy and calibration, a row for each question.
    pub fn summary_table(&self) -> Table {
        let title = format!("Answered by {}", Vec::from_iter(self.models.iter().cloned()).join(", "));
        summaries(&title, self.parts().into_iter().map(|(name, summary)| (name.into(), summary)))
    }
}

impl QuestionReport {
    /// The confusion table, accuracy against coverage, and the thresholds for the `wanted` accuracy.
    pub fn tables(&self, wanted: f64) -> [Table; 3] {
        [self.confusion_table(), self.coverage_table(), self.threshold_table(wanted)]
    }

    fn confusion_table(&self) -> Table {
        let Self { id, options, confusion, .. } = self;
        let distance =
            self.level_error.map(|error| format!(" (the score is {error:.2} levels off on average)"));
        let distance = distance.unwrap_or_default();
        if options.len() > WIDEST_CONFUSION {
            let cells =
                (0..options.len()).flat_map(|label| (0..options.len()).map(move |answer| (label, answer)));
            let mut mistakes: Vec<_> = cells.filter(|&(a, b)| a != b && confusion[a][b] > 0).collect();
            mistakes.sort_by_key(|&(a, b)| Reverse(confusion[a][b]));
            let row = |(a, b): (usize, usize)| {
                vec![options[a].clone(), options[b].clone(), confusion[a][b].to_string()]
            };
            let rows = mistakes.into_iter().take(LISTED_MISTAKES).map(row);
            return Table::new(
                format!("{id}: commonest mistakes{distance}"),
                &["Label", "Answer", "Count"],
                rows,
            );
        }
        let header: Vec<&str> =
            ["Label \\ answer"].into_iter().chain(options.iter().map(String::as_str)).collect();
        let row = |(name, counts): (&String, &Vec<usize>)| {
            [name.clone()].into_iter().chain(counts.iter().map(usize::to_string)).collect()
        };
        Table::new(format!("{id}: confusion{distance}"), &header, options.iter().zip(confusion).map(row))
    }

    fn coverage_table(&self) -> Table {
        let reaching = |coverage: &f64| self.coverage.iter().find(|cut| cut.coverage >= *coverage);
        let mut cuts: Vec<&Cut> = COVERAGES.iter().filter_map(reaching).collect();
        cuts.dedup();
        let header = ["Confidence at least", "Coverage", "Accuracy", "95% interval"];
        Table::new(format!("{}: accuracy against coverage", self.id), &header, cuts.into_iter().map(cells))
    }

    /// The thresholds that give the `wanted` accuracy.
    fn threshold_table(&self, wanted: f64) -> Table {
        let thresholds = &self.thresholds;
        let mut scales = vec![("top probability (min_confidence)", &thresholds.top_probability)];
        if self.kind != "noul" {
            scales.insert(0, ("confidence (replies, router rules)", &thresholds.confidence));
            scales.push(("confidence (sidecar)", &thresholds.sidecar_confidence));
        }
        let row = |(scale, cut): (&str, &Option<Cut>)| {
            let none = || ["not reached", "", "", ""].map(String::from).into();
            [vec![scale.into()], cut.as_ref().map_or_else(none, cells)].concat()
        };
        let title = format!("{}: threshold for {} accuracy", self.id, percent(wanted));
        Table::new(
            title,
            &["Scale", "At least", "Coverage", "Accuracy", "95% interval"],
            scales.into_iter().map(row),
        )
    }
}

fn cells(cut: &Cut) -> Vec<String> {
    vec![format!("{:.3}", cut.threshold), percent(cut.coverage), percent(cut.accuracy), range(cut.interval)]
}
