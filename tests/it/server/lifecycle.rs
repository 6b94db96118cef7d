//! Starting, being busy, and stopping.

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::{ANSWER, Upload, refused, with_silent_hub};
use crate::support::{Server, layad, question};

#[test]
fn while_loading_it_says_so_and_can_still_be_stopped() {
    let (mut server, _hub) = with_silent_hub(&["--repo", "convaiinnovations/laya"], &[]);
    let health = server.get("/health");
    assert_eq!((health.status, health.json()), (503, json!({"status": "loading"})));
    let reply = server.post(ANSWER, &question());
    assert!(refused(&reply, 529, "overloaded").contains("loading"));
    assert_eq!(reply.headers["retry-after"], "1");
    assert!(server.terminate().success());
}

#[test]
fn a_full_server_refuses_at_once_and_recovers() {
    for (args, status) in [(&[][..], 529), (&["--compat", "laya"], 503)] {
        let mut server =
            Server::start(args, &[("LAYA_MAX_CONCURRENT", "1"), ("LAYA_BODY_READ_TIMEOUT", "3600")]);
        let upload = Upload::admitted(&mut server);
        let reply = server.post(ANSWER, &question());
        assert_eq!((reply.status, reply.headers["retry-after"].as_bytes()), (status, &b"1"[..]));
        assert_eq!(server.get("/health").status, 200);
        assert!(upload.finish().reply().starts_with("HTTP/1.1 200"));
        assert_eq!(server.post(ANSWER, &question()).status, 200);
    }
}

#[test]
fn sigterm_finishes_what_was_admitted_and_takes_no_more() {
    let mut server = Server::start(&[], &[("LAYA_BODY_READ_TIMEOUT", "3600")]);
    let address = server.url.trim_start_matches("http://").to_owned();
    let _idle = TcpStream::connect(&address).unwrap();
    let upload = Upload::admitted(&mut server);
    server.signal();
    server.wait_for("the port to close", |_| TcpStream::connect(&address).err());
    let reply = upload.finish().reply();
    assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("urgent"), "{reply}");
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn a_second_signal_does_not_wait() {
    let mut server = Server::start(&[], &[("LAYA_BODY_READ_TIMEOUT", "3600")]);
    let _upload = Upload::admitted(&mut server);
    server.signal();
    server.wait_for("the notice", |server| server.log().contains("stopping").then_some(()));
    assert_eq!(server.terminate().code(), Some(1));
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let output = layad().run(&["serve", "--repo", "tiny", "--port", &port], "");
    assert_eq!(output.code, Some(1));
    assert!(output.stderr.contains(&port) && output.stderr.contains("--port"), "{output:?}");
}

#[test]
fn a_malformed_variable_stops_startup_with_one_line_that_names_it() {
    let cases = [
        ("LAYA_PORT", "http"),
        ("LAYA_PORT", "70000"),
        ("LAYA_DEVICE", "tpu"),
        ("LAYA_THREADS", "0"),
        ("LAYA_PRELOAD", "maybe"),
        ("LAYA_MODELS", "english,klingon"),
        ("LAYA_MAX_LOADED", "-1"),
        ("LAYA_IDLE_UNLOAD_SECONDS", "NaN"),
        ("LAYA_DEFAULT_MODEL", "klingon"),
        ("LAYA_AUTO_TASK", "2"),
        ("LAYA_EXTRA_MODELS", "[\n1]"),
        ("LAYA_SHA256_DIGESTS", "{"),
        ("LAYA_MAX_CONCURRENT", "0"),
        ("LAYA_BODY_READ_TIMEOUT", "0"),
        ("LAYA_MAX_TOKEN_BUDGET", "lots"),
        ("LAYA_MAX_BATCH_TOKENS", "0"),
        ("LAYA_TOURNAMENT_GROUP", "1"),
        ("LAYA_JEV_STRICT", "strict"),
        ("LAYA_LOG_LEVEL", "loud"),
        ("LAYA_API_KEY", "two\nlines"),
        ("LAYAD_COMPAT", "jev2"),
        ("LAYAD_CPU_ISA", "mmx"),
        ("LAYAD_OVERFLOW", "drop"),
        ("LAYAD_ALLOWED_HOSTS", "*"),
    ];
    for (name, value) in cases {
        let mut layad = layad();
        layad.envs([("LAYA_PORT", "0"), ("LAYA_LOG_LEVEL", "error"), (name, value)]);
        let output = layad.run(&["serve", "--repo", "tiny"], "");
        assert_ne!(output.code, Some(0));
        assert!(output.stderr.contains(name) && output.stderr.lines().count() == 1, "{name}: {output:?}");
    }
}

#[test]
fn blank_variables_are_unset_and_a_flag_beats_its_variable() {
    let env = [
        ("LAYA_PORT", "not this one"),
        ("LAYA_API_KEY", " "),
        ("LAYA_THREADS", ""),
        ("LAYA_DEVICE", "CPU\n"),
        ("LAYA_MODELS", " en, "),
        ("LAYA_JEV_STRICT", "Yes"),
        ("LAYA_AUTO_TASK", "off"),
        ("LAYAD_COMPAT", ""),
        ("LAYA_CPU_AMP", "bf16"),
    ];
    let reply = Server::start(&[], &env).post(ANSWER, &question()).json();
    assert_eq!(reply.as_object().unwrap().keys().collect::<Vec<_>>(), ["model", "answers", "usage"]);
}
