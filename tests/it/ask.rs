//! `layad ask`.

use serde_json::{Value, json};

use crate::support::{Server, layad, mixed, question, with};

const ASK: [&str; 3] = ["ask", "--repo", "tiny"];

fn served(requests: &[Value]) -> Vec<Value> {
    let server = Server::start(&[], &[]);
    let path =
        |request: &Value| if request["states"].is_array() { "/v1/systemone/batch" } else { "/v1/systemone" };
    requests.iter().map(|request| server.post(path(request), request).json()).collect()
}

#[test]
fn flags_ask_what_a_request_would() {
    let request = question();
    let (state, expected) = (request["state"].as_str().unwrap(), &served(&[question()])[0]["answers"]);
    let cases: [(_, &[_]); 3] = [
        ("urgent", &["-q", "Is it urgent?"]),
        ("team", &["-q", "Who takes it?", "--option", "billing", "--option", "ops=outages"]),
        ("mood", &["-q", "How upset?", "--level", "calm", "--level", "annoyed", "--level", "furious"]),
    ];
    for (id, flags) in cases {
        let given = layad().run(&[&ASK, flags, &["--json", "--state", state]].concat(), "");
        let piped = layad().run(&[&ASK, flags, &["--json"]].concat(), format!("\u{feff}{state}\r\n"));
        assert_eq!(given.json()[0]["answers"]["answer"], expected[id]);
        assert_eq!(piped.json(), given.json());
    }
    let text = layad().run(&[&ASK, cases[1].1, &["--state", state]].concat(), "").stdout;
    let odds = |name: &str| expected["team"]["probabilities"][name].as_f64().unwrap();
    let choice = expected["team"]["choice"].as_str().unwrap();
    assert_eq!(text, format!("{choice}\n  {:.4}  billing\n  {:.4}  ops\n", odds("billing"), odds("ops")));
}

#[test]
fn requests_are_read_as_people_save_them() {
    let requests = [
        with(question(), json!({"state": "Café ☕"})),
        mixed(1),
        with(mixed(2), json!({"state": null, "states": [1, 2]})),
    ];
    let lines = requests.each_ref().map(Value::to_string);
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let files = [
        lines.join("\n").into_bytes(),
        format!("\u{feff}\r\n{}\r\n\r\n", lines.join("\r\n \r\n")).into_bytes(),
        utf16(format!("\u{feff}{}\r\n", lines.join("\r\n"))),
        requests.each_ref().map(|request| format!("{request:#}\n")).concat().into_bytes(),
        format!("{:#}", json!(requests)).into_bytes(),
    ];
    let expected = served(&requests);
    for bytes in files {
        assert_eq!(layad().run(&ASK, &bytes).json(), expected);
        let mut layad = layad();
        std::fs::write(layad.home.path().join("my requests.json"), bytes).unwrap();
        assert_eq!(layad.run(&[&ASK[..], &["my requests.json"]].concat(), "").json(), expected);
    }
}

#[test]
fn a_refused_request_keeps_its_place_and_the_rest_are_answered() {
    let requests = [mixed(1), with(question(), json!({"max_len": 0})), mixed(2)];
    let output = layad().run(&ASK, requests.each_ref().map(Value::to_string).join("\n\n"));
    let replies: Vec<Value> = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((output.code, replies), (Some(1), served(&requests)));
    assert!(output.stderr.contains("standard input, line 3: max_len"), "{output:?}");
}

#[test]
fn input_that_cannot_be_used_gets_its_cause_and_no_output() {
    let broken = format!("{}\n{{\"state\": oops}}", question());
    let cases: [(&[_], &[u8], _); 9] = [
        (&[], b"", "no request"),
        (&[], b"Just a ticket.", "--question"),
        (&[], broken.as_bytes(), "line 2"),
        (&[], b"{\"state\": \"caf\xe9\"}", "UTF-8"),
        (&["absent.json"], b"", "absent.json"),
        (&["The site is down", "-q", "Is it?"], b"", "--state"),
        (&["-q", "Is it?"], b"\n", "empty"),
        (&["-q", "Which?", "-o", "a", "-o", "a=again"], b"text", "twice"),
        (&["-q", "Is it?", "--model", "klingon"], b"text", "english"),
    ];
    for (flags, input, cause) in cases {
        let output = layad().run(&[&ASK, flags].concat(), input);
        assert!(
            output.code == Some(1) && output.stdout.is_empty() && output.stderr.contains(cause),
            "{output:?}"
        );
    }
}
