//! The requests that `layad bench` sends: made-up tickets, in three shapes.

use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The size of a request. Token counts are the English checkpoint's.
#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// One question about a short prompt: about 100 tokens
    Route,
    /// Five questions about a paragraph: about 760 tokens
    Signals,
    /// One question about a long text: about 470 tokens
    Full,
}

const PARTS: [&str; 8] = [
    "The checkout service",
    "Our image resizer",
    "The weekly report",
    "The mobile client",
    "The mail sender",
    "A database backup",
    "The admin panel",
    "The payment webhook",
];
const TROUBLES: [&str; 6] = [
    "has been slow since the upgrade, with # requests waiting",
    "logs the same warning # times an hour",
    "should be split into # smaller modules before the launch",
    "returns stale data to about # users each day",
    "needs tests for the # cases that broke last month",
    "ran out of memory after # minutes under load",
];

impl Shape {
    /// How many questions each request asks.
    pub fn questions(self) -> usize {
        if matches!(self, Self::Signals) { 5 } else { 1 }
    }

    /// A request. Its text is drawn from `random` and carries a number of 32 bits, so that no cache
    /// has seen it.
    pub fn request(self, random: &mut fastrand::Rng, model: Option<&str>) -> Value {
        let sentences = match self {
            Self::Route => random.usize(1..=3),
            Self::Signals => random.usize(7..=9),
            Self::Full => random.usize(28..=29),
        };
        let mut state = format!("Case {}:", random.u32(..));
        for _ in 0..sentences {
            let trouble = TROUBLES[random.usize(..TROUBLES.len())].replace('#', &random.u8(2..).to_string());
            state += &format!(" {} {trouble}.", PARTS[random.usize(..PARTS.len())]);
        }
        let questions: Map<_, _> = questions()
            .into_iter()
            .take(self.questions())
            .map(|(id, question)| (id.into(), question))
            .collect();
        let mut request = json!({"state": state, "questions": questions});
        if let Some(model) = model {
            request["model"] = model.into();
        }
        request
    }
}

fn questions() -> [(&'static str, Value); 5] {
    let question = |kind, text, criteria| json!({"type": kind, "instructions": text, "criteria": criteria});
    let sizes = json!({
        "small": "a quick answer or a change of a few lines in a known place",
        "medium": "everyday work that takes some reading and touches a few files",
        "large": "a redesign, a migration, or a fault whose cause nobody knows",
    });
    let owners = json!({"backend": "services and data", "frontend": "pages and apps", "operations": null});
    let harms = json!(["none at all", "some annoyance", "customers are blocked", "data is lost"]);
    let clarity = json!({"true": "it names the part and the symptom", "false": "details are missing"});
    [
        ("size", question("choice", "How large is the task that this ticket describes?", sizes)),
        ("urgent", question("noul", "Does this have to be handled today?", Value::Null)),
        ("harm", question("score", "How much harm is being done?", harms)),
        ("owner", question("choice", "Which team should take it?", owners)),
        ("clear", question("noul", "Can work start without asking anything?", clarity)),
    ]
}
