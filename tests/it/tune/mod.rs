//! `eval`, `calibrate` and `tune`, on made-up rows whose labels follow from their words.

mod calibrate;
mod eval;
mod routed;
mod train;

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    thread::JoinHandle,
};

use safetensors::SafeTensors;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Output, layad};

const TINY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/models/tiny/checkpoint");
const TIERS: [&str; 3] = ["trivial", "standard", "hard"];
const WORDS: [[&str; 4]; 3] = [
    ["typo", "tweak", "tiny", "text"],
    ["form", "filter", "flag", "fix"],
    ["design", "database", "deadlock", "migrate"],
];

fn effort() -> Value {
    json!({"type": "choice", "instructions": "How much work?", "criteria": TIERS})
}

/// A different state for each `number`, in the words of its tier, which is the number modulo 3.
fn state(number: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let words: Vec<&str> = (0..8).map(|_| WORDS[number % 3][random.usize(..4)]).collect();
    format!("{} {number}", words.join(" "))
}

/// A CSV of the states `numbers`, each with the label that `label` gives its number.
fn sheet(numbers: std::ops::Range<usize>, label: impl Fn(usize) -> String) -> String {
    numbers.fold("text,label\n".into(), |sheet, number| {
        sheet + &format!("{},{}\n", state(number), label(number))
    })
}

fn tier(number: usize) -> String {
    TIERS[number % 3].into()
}

/// A scratch folder that commands run in. It starts with `questions.json`, `train.csv` and `test.csv`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.write("questions.json", json!({"effort": effort()}).to_string());
        desk.write("train.csv", sheet(0..120, tier));
        desk.write("test.csv", sheet(300..360, tier));
        desk
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Runs the words of `command`, with `questions.json` unless it names other questions.
    fn run(&self, command: &str) -> Output {
        let mut args: Vec<&str> = command.split(' ').collect();
        if !args.contains(&"--questions") {
            args.extend(["--questions", "questions.json"]);
        }
        let mut layad = layad();
        layad.current_dir(self.0.path()).env("SERVER_KEY", "sesame");
        layad.run(&args, "")
    }

    fn json(&self, command: &str) -> Value {
        self.run(&format!("{command} --json")).json().remove(0)
    }

    /// The log of a `command` that must fail and print no result.
    fn refusal(&self, command: &str) -> String {
        let output = self.run(command);
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""), "{output:#?}");
        output.stderr
    }

    /// Saves the tiny encoder in `bare`, laid out as a masked language model is.
    fn add_bare_encoder(&self) {
        fs::create_dir(self.path("bare")).unwrap();
        for file in ["encoder/config.json", "tokenizer/tokenizer.json", "tokenizer/tokenizer_config.json"] {
            fs::copy(
                format!("{TINY}/{file}"),
                self.path(&format!("bare/{}", file.split_once('/').unwrap().1)),
            )
            .unwrap();
        }
        let bytes = fs::read(format!("{TINY}/model.safetensors")).unwrap();
        let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
        let renamed =
            tensors.filter_map(|(name, it)| Some((format!("model.{}", name.strip_prefix("encoder.")?), it)));
        self.write("bare/model.safetensors", safetensors::serialize(renamed, None).unwrap());
    }
}

/// A server that gives each status line and body in turn. It yields the requests' bodies.
fn scripted(replies: Vec<(&'static str, Value)>) -> (String, JoinHandle<Vec<Value>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move |(status, body): (&str, Value)| {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let head: Vec<_> =
            stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let request = serde_json::from_reader(stream.by_ref().take(length.parse().unwrap())).unwrap();
        let (body, close) = (body.to_string(), "connection: close");
        write!(
            stream.get_mut(),
            "HTTP/1.1 {status}\r\n{close}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        request
    };
    (url, std::thread::spawn(move || replies.into_iter().map(serve).collect()))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}
