//! `layad bench`. These check what it counts, never how fast anything is.

use std::collections::HashSet;

use crate::support::{Server, layad};

#[test]
fn in_process_it_gives_a_line_for_each_shape_and_concurrency() {
    let flags = ["bench", "--repo", "tiny", "--seconds", "0", "--concurrency", "1,3"];
    let lines = layad().run(&[&flags[..], &["--json"]].concat(), "").json();
    let found: Vec<_> = lines
        .iter()
        .map(|line| format!("{} {}", line["shape"].as_str().unwrap(), line["requests"]))
        .collect();
    assert_eq!(found, ["route 1", "route 3", "signals 1", "signals 3", "full 1", "full 3"]);

    let text = layad().run(&[&flags[..], &["--shape", "route", "--device", "cpu"]].concat(), "").stdout;
    assert!(text.starts_with("english on cpu (") && text.lines().count() == 5, "{text}");
}

#[test]
fn against_a_server_it_sends_a_key_only_when_told_to_and_stops_at_a_refusal() {
    let server = Server::start(&[], &[("LAYA_API_KEY", "secret")]);
    let flags = [
        "bench",
        "--json",
        "--url",
        &server.url,
        "--shape",
        "signals",
        "--concurrency",
        "2",
        "--seconds",
        "0",
    ];
    let run = |more: &[&str]| {
        let mut bench = layad();
        bench.env("LAYA_API_KEY", "secret");
        bench.run(&[&flags[..], more].concat(), "")
    };
    let refused = run(&[]);
    assert!(
        refused.code == Some(1) && refused.stdout.is_empty() && refused.stderr.contains("401"),
        "{refused:#?}"
    );
    assert_eq!(run(&["--key-env", "LAYA_API_KEY"]).json()[0]["requests"], 2);
}

#[test]
fn no_two_requests_share_a_state() {
    let requests = layad().run(&["bench", "--shape", "route", "--print", "2000"], "").json();
    let states: HashSet<_> = requests.iter().map(|request| request["state"].as_str().unwrap()).collect();
    assert_eq!(states.len(), 2000);
}
