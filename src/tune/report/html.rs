//! A report as one page that needs no script and no other file.

use html_escape::encode_text;

use super::{QuestionReport, Report, Table, plot::Plot, tables::percent};

const HEAD: &str = include_str!("head.html");

impl Report {
    /// The whole report as an HTML page.
    pub fn to_html(&self) -> String {
        let warnings = tags("p role=\"alert\"", &self.warnings);
        let sections: String = self.questions.iter().map(|it| section(it, self.wanted_accuracy)).collect();
        format!("{HEAD}{warnings}{}{sections}</html>\n", table(&self.summary_table()))
    }
}

/// Each of `texts`, escaped, in an element that opens with `tag`.
fn tags(tag: &str, texts: &[String]) -> String {
    let name = tag.split(' ').next().unwrap_or(tag);
    texts.iter().map(|text| format!("<{tag}>{}</{name}>", encode_text(text))).collect()
}

fn table(table: &Table) -> String {
    let rows: String = table.rows.iter().map(|row| format!("<tr>{}</tr>\n", tags("td", row))).collect();
    let (title, header) = (encode_text(&table.title), tags("th", &table.header));
    format!("<table><caption>{title}</caption>\n<tr>{header}</tr>\n{rows}</table>\n")
}

fn section(question: &QuestionReport, wanted: f64) -> String {
    let mut coverage = Plot::new("Share of answers kept", "Accuracy");
    let cuts = || question.coverage.iter();
    let bound = |side: usize| cuts().map(move |cut| (cut.coverage, cut.interval[side]));
    coverage.line("band", bound(0).chain(bound(1).rev()));
    coverage.line("guide", [(0.0, wanted), (1.0, wanted)]);
    coverage.line("curve", cuts().map(|cut| (cut.coverage, cut.accuracy)));
    if let Some(cut) = &question.thresholds.confidence {
        coverage.dot((cut.coverage, cut.accuracy), 4.0, &format!("confidence at least {:.3}", cut.threshold));
    }

    let mut reliability = Plot::new("Top probability", "Accuracy");
    reliability.line("guide", [(0.0, 0.0), (1.0, 1.0)]);
    for bin in &question.summary.bins {
        let radius = 2.0 + 10.0 * (bin.count as f64 / question.summary.count as f64).sqrt();
        reliability.dot((bin.probability, bin.accuracy), radius, &format!("{} answers", bin.count));
    }

    let kept =
        format!("Keeping the most confident answers, with the 95% interval. Dashed: {}.", percent(wanted));
    format!(
        "<h2>{} ({})</h2>\n<div>{}{}</div>\n{}",
        encode_text(&question.id),
        question.kind,
        coverage.figure(&kept),
        reliability.figure("Calibrated answers lie on the dashed line. A larger dot holds more answers."),
        question.tables(wanted).iter().map(table).collect::<String>(),
    )
}
