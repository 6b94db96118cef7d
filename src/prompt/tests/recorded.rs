//! Rows and answers against what upstream itself produced.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::Harness;
use crate::{
    checkpoint::{Checkpoint, OptionLayout},
    model::{Logits, Row},
    prompt::{Rules, row, whole_row},
    protocol::{Dialect, Options, Overflow, Request, Shape},
};

#[derive(Deserialize)]
struct Case {
    id: String,
    request: Box<RawValue>,
    rows: Vec<RecordedRow>,
    answers: Value,
    input_tokens: usize,
    usage: Option<Value>,
}

#[derive(Deserialize)]
struct RecordedRow {
    ids: Vec<u32>,
    markers: Vec<u32>,
    logits: Vec<f32>,
    act_logits: Vec<f32>,
}

fn cases(lines: &str) -> Vec<Case> {
    let cases: Vec<Case> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!cases.is_empty());
    cases
}

fn harness(checkpoint: Checkpoint, dialect: Dialect) -> Harness {
    Harness { checkpoint, rules: Rules { dialect, ..Rules::default() } }
}

impl Case {
    fn request(&self) -> Request {
        Request::parse(self.request.get().as_bytes(), Dialect::Laya).unwrap()
    }

    /// Decodes the recorded logits, checks the answers, and returns the usage and the rows built.
    fn check_answers(&self, harness: &Harness) -> (Value, Vec<Row>) {
        let mut recorded =
            self.rows.iter().map(|row| Logits { options: row.logits.clone(), act: row.act_logits.clone() });
        let (reply, rows) =
            harness.ask_bytes(self.request.get().as_bytes(), |_| recorded.next().unwrap()).unwrap();
        let mut reply = reply.to_value(Shape { dialect: Dialect::Laya, ..Shape::default() });
        for answer in reply["answers"].as_object_mut().unwrap().values_mut() {
            // Upstream's server adds this; the recordings are its library's.
            answer.as_object_mut().unwrap().shift_remove("x_jev_confidence");
        }
        assert_eq!(reply["answers"].to_string(), self.answers.to_string(), "{}", self.id);
        (reply["usage"].take(), rows)
    }

    fn check(&self, harness: &Harness) -> Vec<Row> {
        let (usage, rows) = self.check_answers(harness);
        let built: Vec<_> = rows.iter().map(|row| (&row.ids, &row.markers)).collect();
        assert_eq!(
            built,
            self.rows.iter().map(|row| (&row.ids, &row.markers)).collect::<Vec<_>>(),
            "{}",
            self.id
        );
        assert_eq!(usage["input_tokens"], self.input_tokens, "{}", self.id);
        assert!(self.usage.as_ref().is_none_or(|recorded| *recorded == usage), "{}: {usage}", self.id);
        rows
    }
}

#[test]
fn rows_answers_and_usage_equal_upstreams() {
    let harness = harness(Checkpoint::tiny(), Dialect::Laya);
    for case in cases(include_str!("../../../models/tiny/sequential.jsonl")) {
        assert!(case.check(&harness).iter().all(|row| row.spans_end.is_none()));
    }
}

#[test]
fn parallel_rows_also_say_where_the_options_end() {
    let mut harness = harness(Checkpoint::tiny(), Dialect::Laya);
    harness.checkpoint.config.option_layout = OptionLayout::Parallel;
    for case in cases(include_str!("../../../models/tiny/parallel.jsonl")) {
        for row in case.check(&harness) {
            let mut seps = (0..).zip(&row.ids).filter(|(_, id)| **id == harness.checkpoint.tokenizer.sep);
            assert_eq!(row.spans_end, seps.nth(1).map(|(index, _)| index));
        }
    }
}

#[test]
fn the_default_dialect_builds_upstreams_row_unless_upstream_clips() {
    let checkpoint = Checkpoint::tiny();
    let mut longer = Vec::new();
    for case in cases(include_str!("../../../models/tiny/sequential.jsonl")) {
        let Request { state, questions, options } = case.request();
        for (question, recorded) in
            questions.values().zip(&case.rows).filter(|_| options == Options::default())
        {
            assert_eq!(row(&checkpoint, &state, question).unwrap().ids, recorded.ids);
            let whole = whole_row(&checkpoint, &state, question, Overflow::Error).unwrap();
            if whole.ids != recorded.ids {
                assert!(whole.ids.len() > recorded.ids.len());
                longer.push(case.id.clone());
            }
        }
    }
    assert_eq!(longer, ["long-option", "squeezed-head", "cut-text", "cut-list"]);
}

/// Against recordings of the published weights, which are not part of this repository.
mod shared {
    use std::path::Path;

    use super::*;
    use crate::{
        backend::{self, Precision},
        checkpoint::{ENGLISH, MULTILINGUAL, Source, SourceOptions, TYPED_DECISIONS},
    };

    /// Two f32 implementations of 28 layers differ by about 1e-4; a wrong detail moves a logit by 0.1.
    const LOGIT_TOLERANCE: f32 = 0.02;

    fn golden(name: &str) -> Vec<Case> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/golden");
        cases(&std::fs::read_to_string(folder.join(format!("{name}.jsonl"))).unwrap())
    }

    fn load(repo: &str, name: &str) -> Checkpoint {
        Source::open(repo, SourceOptions::default()).unwrap().load(name).unwrap()
    }

    #[test]
    #[ignore = "needs ../shared/golden, and a stand-in bundle in LAYAD_TEST_STANDIN"]
    fn rows_and_answers_equal_the_recordings() {
        let standin = std::env::var("LAYAD_TEST_STANDIN").expect("LAYAD_TEST_STANDIN is set");
        for name in [ENGLISH, TYPED_DECISIONS] {
            let harness = harness(load(&standin, name), Dialect::Laya);
            golden(name).iter().for_each(|case| drop(case.check(&harness)));
        }
        // The stand-in has another vocabulary than the real checkpoint, so its ids differ.
        let harness = harness(load(&standin, MULTILINGUAL), Dialect::Laya);
        golden(MULTILINGUAL).iter().for_each(|case| drop(case.check_answers(&harness)));
    }

    #[test]
    #[ignore = "needs ../shared/golden, and the published weights: a Hub id or folder in LAYAD_TEST_WEIGHTS"]
    fn the_published_weights_give_the_recorded_logits() {
        let Ok(repo) = std::env::var("LAYAD_TEST_WEIGHTS") else {
            return eprintln!("skipped: LAYAD_TEST_WEIGHTS is not set");
        };
        for name in [ENGLISH, MULTILINGUAL, TYPED_DECISIONS] {
            let harness = harness(load(&repo, name), Dialect::Laya);
            let options = backend::Options { precision: Precision::F32, ..backend::Options::default() };
            let mut model = backend::load(&harness.checkpoint, &options).unwrap().model;
            for case in golden(name) {
                for (ours, recorded) in model.forward(&case.check(&harness)).unwrap().iter().zip(&case.rows) {
                    let close = |(a, b): (&f32, &f32)| (a - b).abs() <= LOGIT_TOLERANCE;
                    let (ours, recorded) = (&ours.options, &recorded.logits);
                    assert!(ours.iter().zip(recorded).all(close), "{}: {ours:?}, not {recorded:?}", case.id);
                }
            }
        }
    }
}
