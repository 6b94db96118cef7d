//! A client's request: read once, then copied for each model with only `model` and its `body` fields changed.

use std::ops::Range;

use bytes::Bytes;
use serde_json::Value;

use super::Refusal;
use crate::router::config::Model;
use crate::router::conversation::Conversation;
use crate::router::json::Object;

/// The body of a request to an LLM.
pub struct Incoming {
    body: Bytes,
    /// Where each top-level field's value lies in `body`, in order.
    fields: Vec<(String, Range<usize>)>,
    /// The name that was asked for.
    pub model: String,
    /// Whether the reply is wanted as events.
    pub wants_stream: bool,
    /// What routing needs to know.
    pub conversation: Conversation,
}

impl Incoming {
    /// Asks only that the body is a JSON object with a `model`; the rest is for the provider to judge.
    pub fn read(body: Bytes) -> Result<Self, Refusal> {
        let object = Object::parse(&body).map_err(|problem| Refusal::invalid("invalid_json", problem))?;
        let model = object.text("model").map(String::from);
        let model = model
            .ok_or_else(|| Refusal::invalid("missing_model", "`model` must name a router or a model"))?;
        let place = |value: &str| {
            let start = value.as_ptr().addr() - body.as_ptr().addr();
            start..start + value.len()
        };
        Ok(Self {
            fields: object.0.iter().map(|(name, value)| (name.to_string(), place(value))).collect(),
            wants_stream: object.get("stream") == Some("true"),
            conversation: Conversation::read(&object),
            model,
            body: body.clone(),
        })
    }

    /// The body to send to `model`. Counting tokens takes few fields, so it goes without the model's `body`.
    pub fn for_model(&self, model: &Model, with_body: bool) -> Vec<u8> {
        let id = Value::from(model.id.as_deref());
        let extra = model.body.iter().filter(|_| with_body).map(|(name, value)| (name.as_str(), value));
        let changes: Vec<(&str, &Value)> = extra.chain([("model", &id)]).collect();
        let (mut edited, mut copied) = (Vec::with_capacity(self.body.len() + 256), 0);
        for (name, place) in &self.fields {
            if let Some((_, value)) = changes.iter().find(|(changed, _)| changed == name) {
                edited.extend_from_slice(&self.body[copied..place.start]);
                edited.extend_from_slice(value.to_string().as_bytes());
                copied = place.end;
            }
        }
        let end = self.fields.last().expect("`model` is a field").1.end;
        edited.extend_from_slice(&self.body[copied..end]);
        for (name, value) in
            changes.iter().filter(|(name, _)| self.fields.iter().all(|(sent, _)| sent != name))
        {
            edited.extend_from_slice(format!(",{}:{value}", Value::from(*name)).as_bytes());
        }
        edited.extend_from_slice(&self.body[end..]);
        edited
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::router::Config;

    #[test]
    fn every_other_byte_stays_as_it_was_sent() {
        let config = Config::from_toml(
            "[models.m]\nid = 'big \"1\"'\nbody = { top_p = 0.5, effort = { level = 'low' } }",
        )
        .unwrap();
        let sent = r#" { "model" : "x", "seed": 123456789012345678901234567890, "t": 1.0E0, "s": "\ud83d\u00e9",
            "top_p": 1, "inner": {"model": "auto"}, "mod\u0065l": "auto" } "#;
        let expected = r#" { "model" : "big \"1\"", "seed": 123456789012345678901234567890, "t": 1.0E0, "s": "\ud83d\u00e9",
            "top_p": 0.5, "inner": {"model": "auto"}, "mod\u0065l": "big \"1\"","effort":{"level":"low"} } "#;
        let incoming = Incoming::read(sent.into()).unwrap();
        assert_eq!(incoming.model, "auto");
        assert_eq!(String::from_utf8(incoming.for_model(&config.models["m"], true)).unwrap(), expected);
    }
}
