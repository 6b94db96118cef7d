//! Requests of known shapes.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Reply, Server};

/// A short request with one question of each type.
pub fn question() -> Value {
    json!({"state": "The export has failed every night this week.", "questions": {
        "team": {"type": "choice", "instructions": "Who takes it?", "criteria": {"billing": null, "ops": "outages"}},
        "mood": {"type": "score", "instructions": "How upset?", "criteria": ["calm", "annoyed", "furious"]},
        "urgent": {"type": "noul", "instructions": "Is it urgent?"},
    }})
}

/// The object `base`, with the fields of `changes` written over it.
pub fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

/// `count` different questions about a state of `sentences` sentences.
pub fn many(count: usize, sentences: usize) -> Value {
    let noul = |i| (format!("q{i}"), json!({"type": "noul", "instructions": format!("Is item {i} late?")}));
    json!({"state": "The parcel left on time. ".repeat(sentences), "questions": (0..count).map(noul).collect::<Value>()})
}

/// Some of the questions of [`question`], about a state of 1 to 40 sentences that no other `seed` gives.
pub fn mixed(seed: u64) -> Value {
    let mut random = fastrand::Rng::with_seed(seed);
    let length = if seed.is_multiple_of(10) { random.usize(5..=40) } else { random.usize(1..5) };
    let state: String = (0..length).map(|_| format!("Job {seed} failed {} times. ", random.u8(..))).collect();
    let mut request = with(question(), json!({"state": state}));
    let kept = random.usize(..3);
    let mut index = 0..;
    request["questions"].as_object_mut().unwrap().retain(|_, _| index.next() == Some(kept) || random.bool());
    request
}

/// A request that is past one limit, and as large as the others allow.
pub struct PastLimit {
    pub name: &'static str,
    pub status: u16,
    /// The limit, which the refusal must give.
    pub number: &'static str,
    path: &'static str,
    body: String,
}

impl PastLimit {
    pub fn send(&self, server: &Server) -> Reply {
        Reply::to(server.request(Method::POST, self.path).body(self.body.clone()))
    }
}

/// A request past each limit of the default dialect.
pub fn past_limits() -> Vec<PastLimit> {
    let case = |name, status, number, changes: Value| {
        let path = if changes["states"].is_array() { "/v1/systemone/batch" } else { "/v1/systemone" };
        PastLimit { name, status, number, path, body: with(question(), changes).to_string() }
    };
    let asking = |question: Value| json!({"questions": {"q": question}});
    let names = || (0..500_000).map(|i| format!("option {i}")).collect::<Value>();
    let text = |bytes: usize| "It is late. ".repeat(bytes / 12);
    vec![
        case("body", 413, "8388608", json!({"state": text(9 << 20)})),
        PastLimit { body: "[".repeat(8 << 20), ..case("nesting", 422, "100", json!({})) },
        case("questions", 422, "2048", many(100_000, 1)),
        case("options", 422, "255", asking(json!({"type": "choice", "criteria": names()}))),
        case("levels", 422, "32", asking(json!({"type": "score", "criteria": names()}))),
        case("states", 422, "256", json!({"states": names()})),
        case("a row: prose", 400, "8192", json!({"state": text(8_000_000)})),
        case("a row: one word", 400, "8192", json!({"state": "x".repeat(8_000_000)})),
        case("a row: numbers", 400, "8192", json!({"state": vec![0; 4_000_000]})),
        case(
            "a row: instructions",
            400,
            "8192",
            asking(json!({"type": "noul", "instructions": text(8_000_000)})),
        ),
        case(
            "tokens: questions",
            400,
            "8388608",
            with(many(2048, 1), json!({"states": vec![text(9000); 2]})),
        ),
        case("tokens: states", 400, "8388608", with(many(2048, 1), json!({"states": vec![text(100); 256]}))),
        case("tokens: scan", 400, "8388608", json!({"state": text(8_000_000), "x_overflow": "scan"})),
    ]
}
