use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use proptest::{prelude::*, sample::select};
use serde_json::Value;

use super::Harness;
use crate::{
    model::{Logits, Row},
    protocol::{
        Dialect, Overflow, Request, Shape,
        tests::{body, seeded},
    },
};

/// Logits that are arbitrary, some of them extreme, and the same for the same row.
fn erratic(row: &Row) -> Logits {
    let mut random = fastrand::Rng::with_seed(BuildHasherDefault::<DefaultHasher>::default().hash_one(row));
    let scale = [0.0, 3.0, 500.0][random.usize(..3)];
    Logits { options: row.markers.iter().map(|_| random.f32() * scale).collect(), act: vec![3000.0, -2500.0] }
}

thread_local! {
    static HARNESS: std::cell::RefCell<Harness> = Harness::tiny(Dialect::Jev).into();
}

fn check(harness: &Harness, body: &[u8]) {
    let dialect = harness.rules.dialect;
    let (reply, rows) = match harness.ask_bytes(body, erratic) {
        Ok(answered) => answered,
        Err(error) => return assert!(matches!(error.status(dialect), 400 | 413 | 422), "{error}"),
    };
    let request = Request::parse(body, dialect).unwrap();
    assert!(reply.answers.keys().eq(request.questions.keys()));
    assert_eq!(reply.usage.input_tokens, rows.iter().map(|row| row.ids.len()).sum::<usize>());
    for row in &rows {
        let masks = (0..).zip(&row.ids).filter(|(_, id)| **id == harness.checkpoint.tokenizer.mask);
        assert_eq!(masks.map(|(index, _)| index).collect::<Vec<u32>>(), row.markers);
        assert!(row.ids.len() <= request.options.max_len.unwrap_or(8192));
    }
    // Unless the reply says otherwise, every row holds the whole state. Upstream alone does not say
    // what the early rounds of a tournament lost.
    let is_silent = dialect == Dialect::Laya && reply.answers.values().any(|it| it.tournament.is_some());
    let state = harness.encode(request.state.text());
    if !is_silent && !reply.usage.truncated && reply.usage.windows.is_none_or(|windows| windows == 1) {
        assert!(rows.iter().all(|row| row.ids[..row.ids.len() - 1].ends_with(&state)));
    }
    for answer in reply.answers.values() {
        let fractions = [answer.confidence(), answer.entropy_confidence, Some(answer.answer_confidence)];
        assert!(
            fractions.into_iter().flatten().all(|fraction| (0.0..=1.0).contains(&fraction)),
            "{answer:?}"
        );
        if let Some(probabilities) = answer.probabilities() {
            assert!(
                (probabilities.values().sum::<f64>() - 1.0).abs() <= 0.000_051 * probabilities.len() as f64
            );
            assert!(answer.choice().is_none_or(|choice| probabilities[choice] == answer.answer_confidence));
        }
    }
    serde_json::from_str::<Value>(&reply.to_json(Shape { dialect, ..Shape::default() })).unwrap();
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_body_gets_sound_rows_and_answers_or_is_the_clients_fault(
        body in body(),
        dialect in select(vec![Dialect::Jev, Dialect::Laya]),
        overflow in select(vec![Overflow::Error, Overflow::Trained, Overflow::BothEnds]),
        group in proptest::option::of(2..8usize),
    ) {
        HARNESS.with_borrow_mut(|harness| {
            (harness.rules.dialect, harness.rules.overflow, harness.rules.tournament_group) = (dialect, overflow, group);
            check(harness, &body);
        });
    }
}
