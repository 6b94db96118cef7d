//! Each route, its headers, and its errors in both dialects.

use reqwest::Method;
use serde_json::{Value, json};

use super::{ANSWER, refused};
use crate::support::{Reply, Server, many, question, with};

#[test]
fn every_answering_route_gives_the_same_answers_with_timing_and_a_fresh_id() {
    let server = Server::start(&[], &[]);
    let batch = with(question(), json!({"state": null, "states": ["Another text.", question()["state"]]}));
    let replies = [
        server.post(ANSWER, &question()),
        server.post("/api/alpha/decisions", &question()),
        server.post("/v1/systemone/batch", &batch),
    ];
    let [single, alias, batch] = replies.each_ref().map(Reply::json);
    assert_eq!(single["answers"].as_object().unwrap().keys().collect::<Vec<_>>(), ["team", "mood", "urgent"]);
    assert_eq!(alias, single);
    assert_eq!(batch["results"][1], single);
    assert_ne!(batch["results"][0]["answers"], single["answers"]);
    for Reply { headers, .. } in &replies {
        let milliseconds = headers["x-inference-time-ms"].to_str().unwrap();
        assert!(milliseconds.parse::<f64>().unwrap() >= 0.0);
        assert_eq!(headers["server-timing"], format!("inference;dur={milliseconds}"));
        assert_eq!(headers["content-type"], "application/json");
    }
    assert_ne!(replies[0].headers["x-typesafe-request-id"], replies[1].headers["x-typesafe-request-id"]);
}

#[test]
fn every_listed_model_answers() {
    let server = Server::start(&[], &[]);
    let listed = server.get("/v1/models").json();
    let names: Vec<_> = listed["models"].as_array().unwrap().iter().map(|model| &model["name"]).collect();
    assert_eq!(names, ["jev-latest", "english"]);
    for name in names {
        assert_eq!(server.post(ANSWER, &with(question(), json!({"model": name}))).json()["model"], "english");
    }
}

#[test]
fn jevs_names_are_automatic_but_a_longer_word_is_unknown() {
    let server = Server::start(&[], &[]);
    let cases =
        [("jev", 200), (" JEV-1.13.0", 200), ("jev2", 200), ("~typesafe/jev-latest", 200), ("jevons", 400)];
    let status = |name| server.post(ANSWER, &with(question(), json!({"model": name}))).status;
    assert_eq!(cases.map(|(name, _)| (name, status(name))), cases);
}

#[test]
fn health_names_what_is_loaded() {
    let server = Server::start(&["--device", "cpu"], &[("LAYA_PRELOAD", "off")]);
    let health = |loaded: Value, revisions: Value, paths: &Value| json!({"status": "ok", "loaded": loaded, "revisions": revisions, "device": "cpu", "paths": paths});
    assert_eq!(server.get("/health").json(), health(json!([]), json!({}), &json!({})));
    server.post(ANSWER, &question());
    let loaded = server.get("/health").json();
    assert!(loaded["paths"]["english"].is_string());
    assert_eq!(loaded, health(json!(["english"]), json!({"english": null}), &loaded["paths"]));
}

#[test]
fn a_wrong_route_or_method_is_refused_in_json() {
    let server = Server::start(&[], &[]);
    assert!(refused(&server.get("/v1/nothing"), 404, "not_found").contains("/v1/nothing"));
    let reply = server.get(ANSWER);
    refused(&reply, 405, "method_not_allowed");
    assert_eq!(reply.headers["allow"], "POST");
}

#[test]
fn each_dialect_has_its_own_statuses_and_error_shape() {
    let (jev, laya) = (Server::start(&[], &[]), Server::start(&["--compat", "laya"], &[]));
    let cases = [
        (json!({"state": null}), 422, 400, "state"),
        (json!({"max_len": "long"}), 422, 422, "max_len"),
        (many(2049, 1), 422, 413, "2048"),
        (json!({"model": "../weights"}), 400, 422, "english"),
    ];
    for (change, jev_status, laya_status, word) in cases {
        let body = with(question(), change);
        let (ours, theirs) = (jev.post(ANSWER, &body), laya.post(ANSWER, &body));
        assert_eq!((ours.status, theirs.status), (jev_status, laya_status), "{word}");
        assert!(ours.text.replace(',', "").contains(word), "{ours:?}");
        assert_eq!(ours.json()["detail"].is_array(), jev_status == 422);
        assert!(theirs.json()["detail"].as_str().unwrap().replace(',', "").contains(word), "{theirs:?}");
    }
    assert!(laya.get("/v1/nothing").json()["detail"].is_string());
    assert_eq!(laya.post(ANSWER, &question()).json()["model"], "laya-rl-agent");
}

#[test]
fn metrics_count_requests_tokens_and_cuts_under_a_bounded_set_of_labels() {
    let server = Server::start(&[], &[]);
    let bodies = [question(), with(many(1, 50), json!({"max_len": 100}))];
    let tokens =
        bodies.map(|body| server.post(ANSWER, &body).json()["usage"]["input_tokens"].as_f64().unwrap());
    server.post(ANSWER, &json!({}));
    Reply::to(server.request(Method::PUT, "/a-name-of-the-clients-choosing"));
    let expected = [
        (r#"layad_requests_total{route="/v1/systemone",status="200"}"#, 2.0),
        (r#"layad_requests_total{route="/v1/systemone",status="422"}"#, 1.0),
        (r#"layad_requests_total{route="other",status="404"}"#, 1.0),
        (r#"layad_request_seconds_count{route="/v1/systemone"}"#, 3.0),
        ("layad_input_tokens_total", tokens.iter().sum()),
        ("layad_states_cut_total", 1.0),
    ];
    assert_eq!(expected.map(|(sample, _)| (sample, server.metric(sample))), expected);
}

#[test]
fn openapi_advertises_the_proxy_prefix() {
    let document = Server::start(&[], &[("LAYA_ROOT_PATH", "/laya")]).get("/openapi.json").json();
    assert_eq!(document["servers"], json!([{"url": "/laya"}]));
    for path in [ANSWER, "/v1/systemone/batch", "/api/alpha/decisions", "/v1/models", "/health", "/metrics"] {
        assert!(document["paths"][path].is_object(), "{path}");
    }
}

#[test]
fn openapi_states_the_limits_that_are_enforced() {
    use layad::protocol::limits::{LEVELS, OPTIONS, QUESTIONS, ROW_TOKENS, STATES};

    let schemas = Server::start(&[], &[]).get("/openapi.json").json()["components"].to_string();
    for phrase in [
        format!(r#""maxItems":{STATES}"#),
        format!(r#""maxItems":{LEVELS}"#),
        format!(r#""maximum":{ROW_TOKENS}"#),
        format!("1 to {QUESTIONS} questions"),
        format!("1 to {OPTIONS} options"),
    ] {
        assert!(schemas.replace(',', "").contains(&phrase), "{phrase}");
    }
}
