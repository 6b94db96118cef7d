mod json;
mod refusals;
mod shapes;

use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Map, Value, json};

/// The same `cases` on every run. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make it a fuzzer.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn text() -> impl Strategy<Value = String> + Clone {
    let words =
        ["the job failed ", "[MASK]", "[SEP]", "  ", "\n", "é", "e\u{301}", "日本語", "🙂", "\0", "\"", "\\"];
    prop_oneof![
        3 => vec(select(words.to_vec()), 0..6).prop_map(|words| words.concat()),
        3 => "[a-z ]{0,20}",
        1 => vec(any::<char>(), 0..8).prop_map(String::from_iter),
    ]
}

fn object(entries: Vec<(String, Value)>) -> Value {
    Map::from_iter(entries).into()
}

fn value() -> BoxedStrategy<Value> {
    let leaf = prop_oneof![
        4 => text().prop_map(Value::from),
        1 => any::<Option<bool>>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<f64>().prop_map(Value::from),
    ];
    let nested = |inner: BoxedStrategy<Value>| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            vec((text(), inner), 0..4).prop_map(object)
        ]
    };
    leaf.prop_recursive(2, 8, 4, nested).boxed()
}

fn question() -> impl Strategy<Value = Value> {
    let criteria = prop_oneof![
        vec((text(), value()), 1..5).prop_map(|options| ("choice", object(options))),
        (1..45).prop_map(|count| ("choice", (0..count).map(|index| format!("o{index}")).collect())),
        vec(text(), 1..6).prop_map(|levels| ("score", levels.into())),
        value().prop_map(|yes| ("noul", json!({"True": yes}))),
    ];
    (criteria, value(), any::<bool>()).prop_map(|((kind, criteria), instructions, reversed)| {
        let listed = criteria.as_array().map(Vec::len).or(criteria.as_object().map(Map::len));
        let count = listed.filter(|_| kind != "noul").unwrap_or(2);
        let order = reversed.then(|| (0..count).rev().collect::<Vec<_>>());
        json!({"type": kind, "instructions": instructions, "criteria": criteria, "option_order": order})
    })
}

/// Bodies of requests: most are valid, and the rest are damaged in a field or in their bytes.
pub fn body() -> impl Strategy<Value = Vec<u8>> {
    let state =
        prop_oneof![value(), (text(), 0..60usize).prop_map(|(text, times)| text.repeat(times).into())];
    let options = (
        option::of(1..400),
        option::weighted(0.3, 1..200),
        option::of(select(vec!["error", "truncate", "scan"])),
        option::of(0.0..1.0),
    );
    let fields = ["/state", "/questions", "/questions/q0/criteria", "/questions/q0/option_order", "/max_len"];
    let wrong_field = option::weighted(0.2, (select(fields.to_vec()), value()));
    let scraps: Vec<&[u8]> =
        vec![b"", b"\\ud83d", b"\\u", b"1e999", b"-", b"NaN", b"[", b"}", b"\"", b"\xff", b","];
    let damage = option::weighted(0.2, (any::<Index>(), 0..3usize, select(scraps)));
    (state, vec(question(), 1..4), options, wrong_field, damage).prop_map(
        |(state, questions, (max_len, head_max_len, overflow, min_confidence), wrong_field, damage)| {
            let questions =
                object(questions.into_iter().enumerate().map(|(i, it)| (format!("q{i}"), it)).collect());
            let mut body = json!({
                "state": state, "questions": questions, "max_len": max_len, "head_max_len": head_max_len,
                "x_overflow": overflow, "min_confidence": min_confidence,
            });
            if let Some((pointer, value)) = wrong_field {
                *body.pointer_mut(pointer).unwrap() = value;
            }
            let mut bytes = body.to_string().into_bytes();
            if let Some((place, length, scrap)) = damage {
                let start = place.index(bytes.len());
                bytes.splice(start..bytes.len().min(start + length), scrap.iter().copied());
            }
            bytes
        },
    )
}
