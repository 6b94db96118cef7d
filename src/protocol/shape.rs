//! A reply in the shapes other than the default, each as a rewrite of the default one.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Answer, BatchReply, Decision, Dialect, Kind, Reply, jev_confidence, round};

/// The `model` of every reply of upstream's.
const UPSTREAM_MODEL: &str = "laya-rl-agent";
/// The fields that Jev has, in a reply, an answer or `usage`, in the order that upstream gives them.
const JEV_FIELDS: [&str; 12] = [
    "model",
    "answers",
    "usage",
    "type",
    "choice",
    "score",
    "noul",
    "confidence",
    "probabilities",
    "legend",
    "input_tokens",
    "output_tokens",
];

/// Which fields a reply is written with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// Whose names they have.
    pub dialect: Dialect,
    /// Only those that Jev has.
    pub strict: bool,
    /// `confidence` is upstream's and a noul has one, as the Python sidecar's users expect.
    pub sidecar: bool,
}

impl Reply {
    /// The reply as JSON text.
    pub fn to_json(&self, shape: Shape) -> String {
        if shape == Shape::default() { text(self) } else { text(&self.to_value(shape)) }
    }

    /// The reply as a JSON value.
    pub fn to_value(&self, shape: Shape) -> Value {
        let mut reply = serde_json::to_value(self).expect("a reply has only string keys");
        for (id, answer) in &self.answers {
            shape.answer(answer, object(&mut reply["answers"][id]));
        }
        let usage = object(&mut reply["usage"]);
        if shape.strict || self.answers.is_empty() {
            keep_jev_fields(usage);
        }
        if shape.dialect == Dialect::Laya {
            usage.retain(|name, _| !name.starts_with("x_"));
            object(&mut reply).shift_remove("x_routing");
            let routing = &self.routing;
            reply["model"] = UPSTREAM_MODEL.into();
            reply["routing"] = json!({
                "model": routing.model,
                "repo": routing.repo,
                "reason": routing.reason,
                "detection": routing.detection,
                "workflow": routing.workflow,
            });
        }
        if shape.strict {
            keep_jev_fields(object(&mut reply));
        }
        reply
    }
}

impl BatchReply {
    /// The reply as JSON text.
    pub fn to_json(&self, shape: Shape) -> String {
        // One result at a time: a whole batch as a `Value` would take many times the text's size.
        let results: Vec<String> = self.results.iter().map(|reply| reply.to_json(shape)).collect();
        format!(r#"{{"results":[{}],"total_usage":{}}}"#, results.join(","), text(&self.total_usage))
    }
}

impl Shape {
    fn answer(self, answer: &Answer, fields: &mut Map<String, Value>) {
        if self.dialect == Dialect::Laya {
            as_upstream(answer, fields);
        } else if self.sidecar {
            fields.insert("confidence".into(), upstream_confidence(answer));
        }
        if self.strict {
            keep_jev_fields(fields);
            if answer.confidence().is_none() && !self.sidecar {
                fields.shift_remove("confidence");
            }
        }
    }
}

fn as_upstream(answer: &Answer, fields: &mut Map<String, Value>) {
    fields.shift_remove("x_entropy_confidence");
    let extras = fields.iter().position(|(name, _)| name.starts_with("x_")).unwrap_or(fields.len());
    let unprefixed = |name: String| match name.strip_prefix("x_") {
        Some(plain) if plain != "tournament" => plain.into(),
        _ => name,
    };
    *fields = std::mem::take(fields).into_iter().map(|(name, value)| (unprefixed(name), value)).collect();
    let (kind, probabilities) = match &answer.decision {
        Decision::Noul { .. } => {
            fields.shift_insert(extras, "confidence".into(), upstream_confidence(answer));
            return;
        }
        Decision::Choice { probabilities, .. } => {
            fields["choice"] = json!(answer.top);
            (Kind::Choice, probabilities)
        }
        Decision::Score { legend, probabilities, .. } => {
            fields["legend"] = legend.iter().map(|(level, text)| (level, text.as_str())).collect();
            (Kind::Score, probabilities)
        }
    };
    fields["confidence"] = upstream_confidence(answer);
    // Upstream computes this one from the rounded probabilities.
    let rounded: Vec<f64> = probabilities.values().copied().collect();
    fields.insert("x_jev_confidence".into(), round(jev_confidence(kind, &rounded)).into());
}

fn upstream_confidence(answer: &Answer) -> Value {
    answer.entropy_confidence.unwrap_or(answer.answer_confidence).into()
}

fn keep_jev_fields(fields: &mut Map<String, Value>) {
    *fields = JEV_FIELDS.iter().filter_map(|name| fields.shift_remove_entry(*name)).collect();
}

fn object(value: &mut Value) -> &mut Map<String, Value> {
    value.as_object_mut().expect("a struct serializes as an object")
}

fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a reply has only string keys")
}
