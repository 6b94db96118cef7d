use serde_json::{Value, json};

use crate::{
    prompt::tests::{Harness, logits_of},
    protocol::{BatchReply, Dialect, Reply, Routing, Shape},
};

/// A reply whose probabilities are those of the logits `ln p`, read at a temperature of 1.
fn reply(dialect: Dialect) -> Reply {
    let request = json!({"state": "s", "min_confidence": {"noul:2": 0.9}, "questions": {
        "effort": {"type": "choice", "criteria": [true, "standard", "hard"]},
        "risk": {"type": "score", "criteria": ["low", {"a": 1}, "high"]},
        "plan": {"type": "noul"},
    }});
    let p: [&[f32]; 3] = [&[0.62, 0.31, 0.07], &[0.7, 0.2, 0.1], &[0.88, 0.12]];
    let (reply, _) = Harness::tiny(dialect).ask(&request, |row| logits_of(p[row.kind as usize])).unwrap();
    let routing =
        Routing { model: "english".into(), reason: "why".into(), repo: "r".into(), ..Routing::default() };
    Reply { model: "english".into(), routing, ..reply }
}

fn shaped(shape: Shape) -> Value {
    serde_json::from_str(&reply(shape.dialect).to_json(shape)).unwrap()
}

fn keys(object: &Value) -> String {
    object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_default_shape_is_jevs_with_prefixed_extras() {
    let reply = shaped(Shape::default());
    let action = json!({"act_probability": 0.5});
    let expected = json!({
        "effort": {"type": "choice", "choice": "true", "probabilities": {"true": 0.62, "standard": 0.31, "hard": 0.07},
            "confidence": 0.43, "x_entropy_confidence": 0.2303, "x_answer_confidence": 0.62, "x_action": action,
            "x_abstention": "passed", "x_abstention_threshold": 0.0},
        "risk": {"type": "score", "score": 0.4, "legend": {"0": "low", "1": {"a": 1}, "2": "high"},
            "probabilities": {"0": 0.7, "1": 0.2, "2": 0.1}, "confidence": 0.4, "x_entropy_confidence": 0.2702,
            "x_answer_confidence": 0.7, "x_action": action, "x_abstention": "passed", "x_abstention_threshold": 0.0},
        "plan": {"type": "noul", "noul": 0.12, "x_answer_confidence": 0.88, "x_action": action,
            "x_low_confidence": true, "x_abstention": "abstained", "x_abstention_threshold": 0.9},
    });
    assert_eq!(reply["answers"].to_string(), expected.to_string());
    assert_eq!(reply["x_routing"], json!({"model": "english", "reason": "why"}));
    assert_eq!(
        keys(&reply["usage"]),
        "input_tokens output_tokens state_tokens state_tokens_dropped truncated truncated_questions \
         x_beyond_trained_length"
    );
}

#[test]
fn upstreams_shape_has_its_names_in_its_order() {
    let reply = shaped(Shape { dialect: Dialect::Laya, ..Shape::default() });
    let Value::Object(answers) = &reply["answers"] else { panic!() };
    assert_eq!(
        (keys(&reply).as_str(), &reply["model"]),
        ("model answers usage routing", &json!("laya-rl-agent"))
    );
    assert_eq!(keys(&reply["routing"]), "model repo reason detection workflow");
    assert_eq!(
        keys(&answers["effort"]),
        "type choice probabilities confidence answer_confidence action abstention abstention_threshold \
         x_jev_confidence"
    );
    assert_eq!(
        keys(&answers["plan"]),
        "type noul confidence answer_confidence action low_confidence abstention abstention_threshold"
    );
    assert_eq!(answers["effort"]["choice"], true);
    assert_eq!(answers["risk"]["legend"]["1"], r#"{"a": 1}"#);
    assert_eq!(
        (&answers["risk"]["confidence"], &answers["risk"]["x_jev_confidence"]),
        (&json!(0.2702), &json!(0.4))
    );
    assert!(!keys(&reply["usage"]).contains("x_"));
}

#[test]
fn the_sidecar_gives_upstreams_confidence_even_on_a_noul() {
    for strict in [false, true] {
        let answers = &shaped(Shape { sidecar: true, strict, ..Shape::default() })["answers"];
        assert_eq!(
            ["effort", "risk", "plan"].map(|id| answers[id]["confidence"].as_f64().unwrap()),
            [0.2303, 0.2702, 0.88]
        );
    }
}

#[test]
fn the_strict_shape_has_only_jevs_fields() {
    for dialect in [Dialect::Jev, Dialect::Laya] {
        let reply = shaped(Shape { dialect, strict: true, sidecar: false });
        assert_eq!(keys(&reply), "model answers usage");
        assert_eq!(keys(&reply["usage"]), "input_tokens output_tokens");
        assert_eq!(keys(&reply["answers"]["risk"]), "type score confidence probabilities legend");
        assert_eq!(keys(&reply["answers"]["plan"]), "type noul");
    }
}

#[test]
fn a_batch_is_its_replies_and_their_sum() {
    let (one, shape) = (reply(Dialect::Laya), Shape { dialect: Dialect::Laya, ..Shape::default() });
    let batch: Value = serde_json::from_str(&BatchReply::from(vec![one.clone(); 2]).to_json(shape)).unwrap();
    let total = json!({"input_tokens": 2 * one.usage.input_tokens, "output_tokens": 0});
    assert_eq!(batch, json!({"results": [shaped(shape), shaped(shape)], "total_usage": total}));
}
