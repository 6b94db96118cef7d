//! The round trip less the forward pass: HTTP, JSON, choice of checkpoint, tokenizing, queueing and decoding.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{client::Client, median, start};

const MOST_SAMPLES: usize = 300;
const TIME_FOR_EACH_SHAPE: Duration = Duration::from_secs(3);

/// `questions` three-way choices about a state of `sentences` sentences that no other `serial` gives.
fn request(serial: usize, sentences: usize, questions: usize) -> Value {
    let sentence =
        |i| format!("Find out why the nightly export dropped {} rows, and add a test for it. ", serial + i);
    let question = |i| {
        let instructions = format!("How much work will a coding agent need for part {i} of this request?");
        let criteria = json!({
            "trivial": "one lookup, a rename or a short reply",
            "standard": "an edit of several steps within a file or two",
            "hard": "a wide refactor, a new design or a long hunt for a bug",
        });
        (format!("effort_{i}"), json!({"type": "choice", "instructions": instructions, "criteria": criteria}))
    };
    let state: String = (0..sentences).map(sentence).collect();
    json!({"state": state, "questions": (0..questions).map(question).collect::<Value>()})
}

pub fn run() {
    let server = start(&[]);
    let mut client = Client::connect(&server);
    let forward_milliseconds = || server.metric("layad_forward_seconds_total") * 1e3;
    println!("| Median ms | Tokens | Forward pass | Server's own | Cached answer |\n|---|---|---|---|---|");
    let shapes = [
        ("Short: 2 sentences, 1 question", 2, 1),
        ("10 times the state", 20, 1),
        ("100 times the state", 200, 1),
        ("10 questions", 2, 10),
        ("100 questions", 2, 100),
    ];
    let mut serials = 1000..;
    for (name, sentences, questions) in shapes {
        let (mut forward, mut own, mut cached, mut tokens) = (vec![], vec![], vec![], 0);
        let start = Instant::now();
        while own.len() < 3 || (own.len() < MOST_SAMPLES && start.elapsed() < TIME_FOR_EACH_SHAPE) {
            let request = request(serials.next().unwrap(), sentences, questions);
            let (before, round_trip);
            (before, (round_trip, tokens)) = (forward_milliseconds(), client.time(&request));
            let pass = forward_milliseconds() - before;
            forward.push(pass);
            own.push(round_trip - pass);
            cached.push(client.time(&request).0);
        }
        let [forward, own, cached] = [forward, own, cached].map(median);
        println!("| {name} | {tokens} | {forward:.2} | {own:.3} | {cached:.3} |");
    }
}
