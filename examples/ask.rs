//! Asks three questions about a text, with layad as a library.
//!
//! `cargo run --release --example ask -- [REPO] [TEXT]`. The repo `tiny` needs no download, and its
//! answers mean nothing.

use layad::{
    Engine, Settings,
    checkpoint::{DEFAULT_REPO, Source, SourceOptions},
    protocol::{Decision, Questions, Request},
};
use serde_json::json;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let repo = arguments.next().unwrap_or(DEFAULT_REPO.into());
    let text = arguments.next().unwrap_or("I was charged twice this month. Please refund one today.".into());

    let engine = Engine::new(Source::open(&repo, SourceOptions::default())?, Settings::default())?;
    let questions = Questions::from_value(&json!({
        "team": {"type": "choice", "instructions": "Who should reply?", "criteria": ["billing", "support"]},
        "mood": {"type": "score", "instructions": "How upset is the writer?", "criteria": ["calm", "angry"]},
        "urgent": {"type": "noul", "instructions": "Is this urgent?"},
    }))?;

    let reply = engine.ask_blocking(Request::new(text, questions))?;
    for (id, answer) in &reply.answers {
        match &answer.decision {
            Decision::Choice { choice, confidence, .. } => {
                println!("{id}: {choice} (confidence {confidence})")
            }
            Decision::Score { score, confidence, .. } => println!("{id}: {score} (confidence {confidence})"),
            Decision::Noul { noul } => println!("{id}: yes with probability {noul}"),
        }
    }
    Ok(())
}
