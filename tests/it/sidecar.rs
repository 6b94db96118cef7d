//! `layad sidecar`, launched as pi-classifier-router launches its worker.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use serde_json::{Value, json};

use crate::support::{Server, layad, many, question, standin, with};

const WORKER: [&str; 5] = ["/nowhere/python/laya_worker.py", "--repo", "tiny", "--router", "--preload"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn predict(request: Value) -> String {
    format!("{}\n", with(request, json!({"id": 7, "op": "predict"})))
}

#[test]
fn each_line_is_answered_before_the_next_is_sent() {
    let mut layad = layad();
    let command = layad.args(["sidecar", "--repo", "tiny"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
    let mut replies = stdout.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(replies.next(), Some(json!({"event": "ready", "version": VERSION, "loaded": []})));
    let exchanges = [
        ("preload", json!({"loaded": ["english"]})),
        ("ping", json!({"laya": true, "version": VERSION, "loaded": ["english"]})),
        ("shutdown", json!({"bye": true})),
    ];
    for (id, (op, result)) in exchanges.into_iter().enumerate() {
        writeln!(stdin, "{}", json!({"id": id, "op": op})).unwrap();
        assert_eq!(replies.next(), Some(json!({"id": id, "ok": true, "result": result})));
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn confidence_and_the_cut_of_a_long_state_are_upstreams() {
    let request = with(question(), json!({"state": many(1, 200)["state"]}));
    let upstream = Server::start(&["--compat", "laya"], &[]).post("/v1/systemone", &request).json();
    let lines = layad().run(&WORKER, predict(request.clone())).json();
    assert_eq!(lines[0]["loaded"], json!(["english"]));
    let result = &lines[1]["result"];
    assert_eq!((&result["model"], &result["usage"]["truncated"]), (&json!("english"), &json!(true)));
    assert_eq!(result["usage"]["input_tokens"], 3 * 512);
    for id in ["team", "mood", "urgent"] {
        assert!(result["answers"][id]["confidence"].is_f64());
        assert_eq!(result["answers"][id]["confidence"], upstream["answers"][id]["confidence"]);
    }
    let mut whole = layad();
    whole.env("LAYAD_OVERFLOW", "error");
    assert_eq!(whole.run(&WORKER, predict(request)).json()[1]["result"]["usage"]["truncated"], false);
}

#[test]
fn it_serves_on_after_any_line() {
    let input = [
        "\n[1]\nnot JSON\n".into(),
        "{\"id\": 7, \"op\": \"dance\"}\r\n".into(),
        predict(json!({"state": "no questions"})),
        predict(with(question(), json!({"state": "x".repeat(9 << 20)}))),
        predict(with(question(), json!({"deadline": 1}))),
        "{\"id\": 7, \"op\": \"preload\", \"deadline\": 1}\n".into(),
        predict(with(question(), json!({"deadline": 1e300}))),
        predict(question()).replace("week.", "week \\ud83d").trim_end().into(),
    ];
    let lines = layad().run(&WORKER, input.concat()).json();
    let kinds: Vec<_> = lines[1..].iter().map(|line| line["kind"].as_str().unwrap_or("served")).collect();
    assert_eq!(kinds, ["protocol", "protocol", "protocol", "timeout", "timeout", "served", "served"]);
    assert!(lines[1..].iter().all(|line| line["id"] == 7 && line["ok"] == line["error"].is_null()));
}

#[test]
fn a_failed_start_is_an_event_and_exit_code_2() {
    for (flags, cause) in [(["--repo", "./absent"], "absent"), (["--device", "tpu"], "tpu")] {
        let output = layad().run(&[&WORKER[..1], &flags, &["--preload"]].concat(), "");
        let event: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(
            (output.code, &event["event"], &event["kind"]),
            (Some(2), &json!("error"), &json!("unavailable"))
        );
        assert!(event["error"].as_str().unwrap().contains(cause), "{event}");
    }
}

mod shared {
    use super::*;

    #[test]
    #[ignore = "needs the stand-in bundle"]
    fn only_router_chooses_among_a_bundles_checkpoints() {
        let russian = with(question(), json!({"state": "Посылка пришла пустой."}));
        let cases: [(&[_], _, _); 4] = [
            (&[], json!(["english"]), ["english", "english"]),
            (&["--subfolder", "multilingual"], json!(["multilingual"]), ["multilingual", "multilingual"]),
            (
                &["--router", "--max-loaded", "1"],
                json!(["english", "multilingual"]),
                ["english", "multilingual"],
            ),
            (
                &["--router", "--subfolder", "typed-decisions"],
                json!(["typed-decisions"]),
                ["typed-decisions"; 2],
            ),
        ];
        for (flags, loaded, models) in cases {
            let input = predict(question()) + &predict(russian.clone());
            let lines =
                layad().run(&[&["sidecar", "--preload", "--repo", &standin()], flags].concat(), input).json();
            assert_eq!(lines[0]["loaded"], loaded);
            assert_eq!([&lines[1]["result"]["model"], &lines[2]["result"]["model"]], models);
        }
    }
}
