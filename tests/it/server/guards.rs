//! The key, and what stands in for it when there is none.

use reqwest::Method;
use serde_json::json;

use super::{ANSWER, Upload, refused};
use crate::support::{Reply, Server, question};

const KEY: &str = "correct-horse";

fn get(server: &Server, path: &str, headers: &[(&str, &str)]) -> Reply {
    let request = server.request(Method::GET, path);
    Reply::to(headers.iter().fold(request, |request, &(name, value)| request.header(name, value.as_bytes())))
}

#[test]
fn a_key_is_needed_everywhere_but_on_health() {
    let server = Server::start(&[], &[("LAYA_API_KEY", KEY)]);
    for path in [ANSWER, "/v1/models", "/metrics", "/openapi.json", "/nothing", "/health/"] {
        refused(&server.get(path), 401, "authentication_error");
    }
    let cases: [(&[_], _); 8] = [
        (&[("authorization", "Bearer correct-horse")], 200),
        (&[("authorization", "bearer  correct-horse")], 200),
        (&[("x-api-key", KEY), ("authorization", "Bearer a-provider's")], 200),
        (&[("authorization", "Bearer correct-hors")], 401),
        (&[("authorization", "Bearer correct-horses")], 401),
        (&[("authorization", "Bearer sécret")], 401),
        (&[("authorization", KEY)], 401),
        (&[("x-api-key", "")], 401),
    ];
    assert_eq!(cases.map(|(headers, _)| (headers, get(&server, "/v1/models", headers).status)), cases);
    assert_eq!(server.get("/health").json(), json!({"status": "ok"}));
    assert_eq!(get(&server, "/health", &[("x-api-key", KEY)]).json()["loaded"], json!(["english"]));
}

#[test]
fn a_stranger_is_refused_before_its_body_arrives() {
    let server = Server::start(&[], &[("LAYA_API_KEY", KEY), ("LAYA_BODY_READ_TIMEOUT", "3600")]);
    assert!(Upload::begin(&server, &question()).reply().starts_with("HTTP/1.1 401"));
}

#[test]
fn the_log_holds_neither_keys_nor_prompts() {
    let mut server = Server::start(&["--log-level", "trace"], &[("LAYA_API_KEY", KEY)]);
    let reply = Reply::to(server.request(Method::POST, ANSWER).bearer_auth(KEY).json(&question()));
    server.terminate();
    let log = server.log();
    assert!(log.contains(reply.headers["x-typesafe-request-id"].to_str().unwrap()), "{log}");
    assert!(!log.contains(KEY) && !log.contains("every night"), "{log}");
}

#[test]
fn without_a_key_other_sites_pages_are_refused() {
    let server = Server::start(&["--allowed-host", "Laya.Example"], &[]);
    let cases: [(&[_], _); 14] = [
        (&[("origin", server.url.as_str())], 200),
        (&[("host", "localhost:8000"), ("origin", "http://localhost:8000")], 200),
        (&[("host", "[::1]:8000")], 200),
        (&[("host", "laya.example:443")], 200),
        (&[("origin", "https://laya.example")], 200),
        (&[("authorization", "Bearer ignored")], 200),
        (&[("origin", "https://other.example")], 403),
        (&[("origin", "null")], 403),
        (&[("host", "localhost:8000"), ("origin", "http://localhost:3000")], 403),
        (&[("host", "other.example"), ("origin", "http://other.example")], 403),
        (&[("host", "localhost.other.example")], 403),
        (&[("host", "127.0.0.1.other.example")], 403),
        (&[("host", "notlocalhost")], 403),
        (&[("host", "")], 403),
    ];
    for path in ["/health", "/v1/models"] {
        assert_eq!(cases.map(|(headers, _)| (headers, get(&server, path, headers).status)), cases);
    }
    let message = refused(&get(&server, "/nothing", &[("host", "other.example")]), 403, "permission_error");
    assert!(message.contains("--allowed-host"));
}

#[test]
fn a_server_on_every_address_answers_to_any_name_but_not_to_any_page() {
    let server = Server::start(&["--host", "0.0.0.0"], &[]);
    assert!(server.log().contains("LAYA_API_KEY"), "no warning in {}", server.log());
    assert_eq!(get(&server, "/health", &[("host", "layad:8000")]).status, 200);
    assert_eq!(get(&server, "/health", &[("origin", "https://other.example")]).status, 403);
}
