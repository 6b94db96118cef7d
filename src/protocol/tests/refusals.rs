use serde_json::{Value, json};

use crate::protocol::{BatchRequest, Dialect, Error, ErrorKind, Kind, Question, Questions, Request};

/// A valid body of either route, with `changes` laid over it.
fn body(changes: &Value) -> Vec<u8> {
    let mut body = json!({"state": "s", "states": ["s"], "questions": {"q": {"type": "noul"}}});
    body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    body.to_string().into_bytes()
}

fn numbered(count: usize, value: &Value) -> Value {
    (0..count).map(|index| (index.to_string(), value.clone())).collect()
}

#[test]
fn each_fault_has_its_place_and_a_status_in_both_dialects() {
    let question = |question: Value| json!({"questions": {"q": question}});
    let of = |kind: &str, criteria: Value| question(json!({"type": kind, "criteria": criteria}));
    let noul = |field: &str, value: Value| question(json!({"type": "noul", field: value}));
    let cases = [
        (json!({"state": null}), "state", 400),
        (json!({"questions": []}), "questions", 400),
        (json!({"questions": numbered(2049, &json!({"type": "noul"}))}), "questions", 413),
        (json!({"questions": {" ": {"type": "noul"}}}), "questions/ ", 422),
        (question(Value::Null), "questions/q", 422),
        (question(json!({"type": "box"})), "questions/q/type", 422),
        (of("choice", Value::Null), "questions/q/criteria", 422),
        (of("choice", json!({})), "questions/q/criteria", 422),
        (of("choice", numbered(256, &Value::Null)), "questions/q/criteria", 413),
        (of("choice", json!(["a", "a"])), "questions/q/criteria/1", 422),
        (of("choice", json!(["a", ["b"]])), "questions/q/criteria/1", 422),
        (of("score", json!({"low": "a"})), "questions/q/criteria", 422),
        (of("score", json!(["a", null])), "questions/q/criteria/1", 422),
        (of("score", vec!["a"; 33].into()), "questions/q/criteria", 413),
        (of("noul", json!({"maybe": "a"})), "questions/q/criteria/maybe", 422),
        (noul("labels", json!({"true": "a", "false": " a "})), "questions/q/labels", 422),
        (question(json!({"type": "score", "criteria": [1], "labels": {}})), "questions/q/labels", 422),
        (noul("option_order", json!([1, 1])), "questions/q/option_order", 422),
        (noul("option_order", json!([true, false])), "questions/q/option_order", 422),
        (json!({"max_len": 0}), "max_len", 422),
        (json!({"head_max_len": 12.0}), "head_max_len", 422),
        (json!({"lang": 7}), "lang", 422),
        (json!({"min_confidence": 1.5}), "min_confidence", 422),
        (json!({"min_confidence": {"choice:4": 0.5}}), "min_confidence/choice:4", 422),
        (json!({"hooks": []}), "hooks", 422),
        (json!({"states": []}), "states", 400),
        (json!({"states": ["a", null]}), "states/1", 400),
        (json!({"states": vec!["a"; 257]}), "states", 413),
        (
            json!({"states": vec!["a"; 256], "questions": {"q".repeat(300_000): {"type": "noul"}}}),
            "states",
            413,
        ),
        (json!({"batch_size": true}), "batch_size", 422),
        (json!({"sort_by_length": 1}), "sort_by_length", 422),
        (json!({"diagnostics": {}}), "diagnostics", 422),
    ];
    for (changes, place, upstream_status) in cases {
        let refusal = |dialect| {
            let single = Request::parse(&body(&changes), dialect).err();
            single.or(BatchRequest::parse(&body(&changes), dialect).err()).expect(place)
        };
        let step = |step: &str| step.parse::<usize>().map_or(json!(step), |index| json!(index));
        let loc: Value = ["body"].into_iter().chain(place.split('/')).map(step).collect();
        assert_eq!(json!(refusal(Dialect::Jev).body(Dialect::Jev))["detail"][0]["loc"], loc);
        assert_eq!(refusal(Dialect::Jev).status(Dialect::Jev), 422, "{place}");
        assert_eq!(refusal(Dialect::Laya).status(Dialect::Laya), upstream_status, "{place}");
        assert!(json!(refusal(Dialect::Laya).body(Dialect::Laya))["detail"].is_string());
    }
}

#[test]
fn upstreams_dialect_takes_what_upstream_ignores() {
    let cases = [
        json!({"questions": {}}),
        json!({"assets": [1]}),
        json!({"model": 5}),
        json!({"x_overflow": "sideways"}),
        json!({"questions": {"q": {"type": "choice", "criteria": [1, "1"]}}}),
    ];
    for changes in cases {
        assert!(Request::parse(&body(&changes), Dialect::Laya).is_ok(), "{changes}");
        assert!(Request::parse(&body(&changes), Dialect::Jev).is_err(), "{changes}");
    }
}

#[test]
fn null_is_absent_and_unknown_fields_are_ignored() {
    let nulls = json!({
        "model": null, "max_len": null, "hooks": null, "assets": null, "min_confidence": null, "seed": 7,
        "questions": {"q": {"type": "noul", "instructions": null, "criteria": null, "labels": null, "option_order": null}},
    });
    let plain = Request::parse(&body(&json!({})), Dialect::Jev).unwrap();
    assert_eq!(Request::parse(&body(&nulls), Dialect::Jev).unwrap(), plain);
}

#[test]
fn options_are_worded_as_upstream_words_them() {
    let texts = |question: Value| -> Vec<String> {
        Question::from_value(&question).unwrap().options.into_iter().map(|option| option.text).collect()
    };
    let described = json!({"a": null, "b": "", "c": 0, "d": false, "e": {"k": [1]}});
    assert_eq!(
        texts(json!({"type": "choice", "criteria": described})),
        ["a", "b", "c: 0", "d: false", r#"e: {"k": [1]}"#]
    );
    assert_eq!(texts(json!({"type": "choice", "criteria": [true, 2.0, 3]})), ["True", "2.0", "3"]);
    assert_eq!(texts(json!({"type": "score", "criteria": ["", [1]]})), ["level 0: ", "level 1: [1]"]);
    assert_eq!(
        texts(
            json!({"type": "noul", "criteria": {"TRUE": "so"}, "labels": {"true": " on ", "false": "off"}})
        ),
        ["off: no, the statement does not hold", "on: so"]
    );
}

#[test]
fn questions_in_a_configuration_file_are_checked_alike() {
    let questions: Questions =
        serde_json::from_value(json!({"q": {"type": "score", "criteria": ["a"]}})).unwrap();
    assert_eq!(questions["q"].kind, Kind::Score);
    let error = serde_json::from_value::<Questions>(json!({"q": {"type": "score", "criteria": ["a", null]}}));
    assert!(error.unwrap_err().to_string().starts_with("q.criteria[1]: must be the description of a level"));
}

#[test]
fn the_cause_of_our_own_failure_is_for_the_log_alone() {
    for kind in [ErrorKind::Internal, ErrorKind::Unavailable] {
        let error = Error::new(kind, "/private/path");
        assert_eq!(error.to_string(), "/private/path");
        for dialect in [Dialect::Jev, Dialect::Laya] {
            assert_eq!(error.status(dialect), 500);
            assert!(!json!(error.body(dialect)).to_string().contains("private"));
        }
    }
}
