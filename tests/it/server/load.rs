//! Many clients, huge requests, and clients that leave.

use serde_json::{Value, json};

use super::{ANSWER, Upload, refused, with_silent_hub};
use crate::support::{Server, many, mixed, question, with};

#[test]
fn each_of_many_clients_gets_the_answer_that_it_would_get_alone() {
    let requests: Vec<Value> = (0..1000).map(mixed).collect();
    let server = Server::start(&["--cache-size", "0"], &[]);
    let ask = |request| {
        let reply = server.post(ANSWER, request);
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.text
    };
    let together: Vec<String> = std::thread::scope(|scope| {
        let client = |share| scope.spawn(move || <[Value]>::iter(share).map(ask).collect::<Vec<_>>());
        let clients: Vec<_> = requests.chunks(5).map(client).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    assert!(server.metric("layad_forward_passes_total") < server.metric("layad_forward_rows_total"));
    for (request, together) in requests.iter().zip(together) {
        assert_eq!(together, ask(request), "{request}");
    }
}

#[test]
fn a_short_request_passes_a_huge_one_whose_work_stops_when_its_client_leaves() {
    let mut server = Server::start(&[], &[]);
    let rows = |server: &Server| server.metric("layad_forward_rows_total");
    let huge = Upload::begin(&server, &many(2048, 200)).finish();
    server.wait_for("the first rows", |server| (rows(server) > 0.0).then_some(()));
    assert_eq!(server.post(ANSWER, &question()).status, 200);
    assert_eq!(server.metric("layad_requests_in_flight"), 1.0);

    drop(huge);
    let is_idle = |server: &Server| {
        server.metric("layad_requests_in_flight") + server.metric("layad_queued_rows") == 0.0
    };
    server.wait_for("an empty queue", |server| is_idle(server).then_some(()));
    assert!(rows(&server) < 2048.0);
}

#[test]
fn small_bodies_of_very_many_options_cannot_fill_the_memory() {
    let extra = ("LAYA_EXTRA_MODELS", r#"{"stuck": "example/stuck"}"#);
    let (mut server, hub) = with_silent_hub(&[], &[extra]);
    server.wait_until_ready();
    let choice = json!({"type": "choice", "criteria": (0..255).map(|i| i.to_string()).collect::<Value>()});
    let questions: Value = (0..2048).map(|i| (format!("q{i}"), choice.clone())).collect();
    let largest = json!({"state": "Late.", "questions": questions});
    // It stays in progress, however fast the machine, because its checkpoint never arrives.
    let _held = Upload::begin(&server, &with(largest.clone(), json!({"model": "stuck"}))).finish();
    let _download = server.wait_for("the download", |_| hub.accept().ok());
    assert!(refused(&server.post(ANSWER, &largest), 529, "overloaded").contains("128 MiB"));
    assert_eq!(server.post(ANSWER, &question()).status, 200);
}

#[test]
fn identical_requests_cost_one_set_of_rows() {
    let server = Server::start(&[], &[]);
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| assert_eq!(server.post(ANSWER, &question()).status, 200));
        }
    });
    assert_eq!(server.metric("layad_forward_rows_total"), 3.0);
}

#[test]
fn each_limit_is_refused_with_its_number_and_no_forward_pass() {
    let server = Server::start(&[], &[]);
    for limit in crate::support::past_limits() {
        let reply = limit.send(&server);
        assert_eq!(reply.status, limit.status, "{}: {reply:?}", limit.name);
        assert!(reply.text.replace(',', "").contains(limit.number), "{}: {reply:?}", limit.name);
    }
    assert_eq!(server.metric("layad_forward_passes_total"), 0.0);
    assert_eq!(server.post(ANSWER, &with(many(2048, 1), json!({"max_len": 8192}))).status, 200);
}
