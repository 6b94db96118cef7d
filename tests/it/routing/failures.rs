//! Providers that fail, and clients that leave.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::mpsc,
};

use reqwest::Method;

use super::{mock::*, *};
use crate::support::with;

const OVERLOADED: &str =
    "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n";

/// Fails as the request's `fault` says.
fn faulty(request: &Seen, wire: &mut Wire) {
    let [first, last] = events(&request.target);
    match request.json()["fault"].as_str().unwrap_or_default() {
        "closes at once" => {}
        "stalls at once" => wire.stall(),
        "stalls after its headers" => wire.events().stall(),
        "cuts a whole reply" => _ = wire.head(200, "content-type: application/json\r\n").send("{"),
        "ends an empty stream" => wire.events().send(": working\n\n").end(),
        "cuts its first event" => _ = wire.events().send("data: {"),
        "opens with an error" => wire.events().send(OVERLOADED).end(),
        "hides an error in a 200" => wire.json(200, "", r#"{"error": {"code": 502}}"#),
        "sends only padding" => wire.json(200, "", "\n \n"),
        "ends a reply in the middle" => wire.json(200, "", r#"{"choices": [{"#),
        "only keeps alive" => wire.events().send(": working\n\n").stall(),
        "cuts a later event" => _ = wire.events().send(first).send(&last[..9]),
        "ends early" => wire.events().send(first).end(),
        "stalls later" => wire.events().send(first).stall(),
        "errs later" => wire.events().send(first).send(OVERLOADED).end(),
        "resets after its ending" => _ = wire.events().send(first).send(last),
        "" => answer(request, wire),
        status => wire.json(
            status.parse().unwrap(),
            "retry-after: 7\r\nlocation: /v1/elsewhere\r\n",
            r#"{"error": "as sent"}"#,
        ),
    }
}

fn failing(model: &str, fault: &str) -> Value {
    with(request(model, true), json!({"fault": fault}))
}

#[test]
fn any_failure_before_the_first_byte_goes_to_the_fallback_and_counts_once() {
    let (small, large) = (Mock::new(faulty), Mock::healthy());
    let setup = Setup::pair([&small, &large], ["timeouts.first_byte = '150ms'", ""]);
    let server = setup.serve(&[]);
    let broken = ["closes at once", "stalls at once", "stalls after its headers", "cuts a whole reply"];
    let empty =
        ["ends an empty stream", "cuts its first event", "opens with an error", "hides an error in a 200"];
    let hollow = ["sends only padding", "ends a reply in the middle", "only keeps alive"];
    for path in APIS {
        for fault in broken
            .into_iter()
            .chain(empty)
            .chain(hollow)
            .chain(["307", "401", "403", "408", "429", "500", "529"])
        {
            let reply = server.post(path, &failing("auto", fault));
            assert_eq!(
                (&*routed(&reply), &reply.text),
                ("200 large routed", &events(path).concat()),
                "{fault}"
            );
            assert_eq!(failures(&server, "small"), 1, "{fault}");
            reset(&server);
        }
    }
    assert!(small.seen().iter().all(|seen| APIS.contains(&&*seen.target)), "a redirect was followed");
}

#[test]
fn a_refusal_of_the_request_is_passed_on_and_is_no_failure() {
    let (small, large) = (Mock::new(faulty), Mock::healthy());
    let setup = Setup::pair([&small, &large], ["", ""]);
    let server = setup.serve(&[]);
    for status in ["400", "404", "413", "422"] {
        let reply = server.post(CHAT, &failing("auto", status));
        assert_eq!(
            (routed(&reply), &*reply.text),
            (format!("{status} small routed"), r#"{"error": "as sent"}"#)
        );
    }
    assert_eq!((failures(&server, "small"), large.seen().len()), (0, 0));
}

#[test]
fn a_stream_that_breaks_gains_one_error_event_and_never_fails_over() {
    let (small, large) = (Mock::new(faulty), Mock::healthy());
    let setup = Setup::pair([&small, &large], ["", ""]);
    let server = setup.serve(&[]);
    for path in APIS {
        let [first, last] = events(path);
        for fault in ["cuts a later event", "ends early", "errs later"] {
            let reply = server.post(path, &failing("auto", fault));
            let added = reply.text.strip_prefix(first).unwrap();
            let (name, data) = added.strip_suffix("\n\n").unwrap().split_once("data: ").unwrap();
            let event: Value = serde_json::from_str(data).unwrap();
            match (fault, path) {
                ("errs later", _) => assert_eq!(added, OVERLOADED),
                (_, CHAT) => assert_eq!(json!([name, event["error"]["type"]]), json!(["", "server_error"])),
                (_, MESSAGES) => {
                    assert_eq!(json!([name, event["error"]["type"]]), json!(["event: error\n", "api_error"]))
                }
                _ => assert_eq!(
                    json!([name, event["type"], event["sequence_number"]]),
                    json!(["event: error\n", "error", 1])
                ),
            }
            assert_eq!(failures(&server, "small"), 1, "{fault}");
            assert_eq!(
                server.post(path, &failing("auto", "resets after its ending")).text,
                [first, last].concat()
            );
            assert_eq!(failures(&server, "small"), 0);
        }
    }
    assert!(large.seen().is_empty());
}

#[test]
fn a_stall_in_a_stream_ends_it_and_a_slow_live_one_is_not_cut() {
    let [first, last] = events(CHAT);
    let slow = Mock::new(move |_, wire| {
        wire.events().send(first);
        std::thread::sleep(std::time::Duration::from_millis(2200));
        wire.send(last).end();
    });
    let setup =
        Setup::pair([&Mock::new(faulty), &slow], ["timeouts.gap = '300ms'", "timeouts.first_byte = '2s'"]);
    let server = setup.serve(&[]);
    let stalled = server.post(CHAT, &failing("auto", "stalls later"));
    assert!(stalled.text.strip_prefix(first).unwrap().contains("timeouts.gap"), "{stalled:?}");
    assert_eq!(failures(&server, "small"), 1);
    assert_eq!(server.post(CHAT, &request("large", true)).text, [first, last].concat());
}

#[test]
fn with_no_model_left_the_client_gets_the_providers_error_or_a_5xx_and_then_a_503() {
    let (small, large) = (Mock::new(faulty), Mock::down());
    let setup = Setup::pair([&small, &large], ["", ""]);
    let server = setup.serve(&[]);
    let limited = server.post(CHAT, &failing("auto", "429"));
    assert_eq!((&*routed(&limited), header(&limited, "retry-after")), ("429 small routed", "7"));
    assert_eq!(routed(&server.post(CHAT, &request("large", true))), "502 large direct");
    assert_eq!(small.seen().len(), 1, "`large` has no fallback");
    assert_eq!([0; 2].map(|_| server.post(CHAT, &failing("auto", "closes at once")).status), [502; 2]);

    let rested = server.post(MESSAGES, &request("auto", true));
    assert_eq!((&*routed(&rested), small.seen().len()), ("503  all-circuits-open", 3));
    assert!((1..=120).contains(&header(&rested, "retry-after").parse().unwrap()));
    assert_eq!(rested.json()["error"]["type"], "overloaded_error");
    reset(&server);
    assert_eq!(routed(&server.post(CHAT, &request("auto", true))), "200 small routed");
}

#[test]
fn no_turn_is_lost_to_a_model_that_is_down() {
    let (small, large) = (Mock::down(), Mock::healthy());
    let setup = Setup::pair([&small, &large], ["", ""]);
    let server = setup.serve(&[]);
    std::thread::scope(|scope| {
        for path in APIS.repeat(8) {
            let server = &server;
            scope.spawn(move || {
                assert_eq!(server.post(path, &request("auto", true)).text, events(path).concat())
            });
        }
    });
    assert_eq!(status(&server)["circuits"]["small"]["state"], "open");
}

#[test]
fn a_model_that_recovers_is_tried_again_after_its_cooldown() {
    let (small, large) = (Mock::new(faulty), Mock::healthy());
    let setup = Setup::pair([&small, &large], ["", "[breaker]\nfailures = 1\ncooldown = '50ms'"]);
    let mut server = setup.serve(&[]);
    assert_eq!(routed(&server.post(CHAT, &failing("auto", "500"))), "200 large routed");
    let state = |server: &Server| status(server)["circuits"]["small"]["state"].clone();
    server.wait_for("the cooldown", |server| (state(server) == "half-open").then_some(()));
    assert_eq!(routed(&server.post(CHAT, &request("auto", true))), "200 small routed");
    assert_eq!(state(&server), "closed");
}

#[test]
fn a_client_that_hangs_up_stops_the_provider_and_is_no_failure() {
    let (closed, wait_for_close) = mpsc::channel();
    let small = Mock::new(move |request, wire| {
        faulty(request, wire);
        closed.send(()).unwrap();
    });
    let large = Mock::healthy();
    let setup = Setup::pair([&small, &large], ["", ""]);
    let mut server = setup.serve(&[]);
    let patience = std::time::Duration::from_secs(60);

    let mut reply = server.request(Method::POST, CHAT).json(&failing("auto", "stalls later")).send().unwrap();
    reply.read_exact(&mut [0; 5]).unwrap();
    drop(reply);
    wait_for_close.recv_timeout(patience).unwrap();

    let (mut socket, body) = (
        TcpStream::connect(&server.url["http://".len()..]).unwrap(),
        failing("auto", "stalls at once").to_string(),
    );
    write!(socket, "POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        .unwrap();
    server.wait_for("the second request", |_| (small.seen().len() == 2).then_some(()));
    drop(socket);
    wait_for_close.recv_timeout(patience).unwrap();
    assert_eq!((failures(&server, "small"), large.seen().len()), (0, 0));
}

#[test]
fn a_turn_that_no_model_served_costs_nothing_in_the_report() {
    let mock = Mock::new(faulty);
    let setup = Setup::pair([&mock, &mock], ["", "price = { input = 3, output = 15 }"]);
    let mut server = setup.serve(&[]);
    assert_eq!([0; 4].map(|_| server.post(CHAT, &failing("up", "429")).status), [429, 429, 429, 503]);
    server.wait_for("four decisions and three outcomes", |_| (setup.log().len() == 7).then_some(()));
    let report = &setup.run(&["route", "--report", "--json"]).json()[0]["up"];
    assert_eq!(json!([report["decisions"], report["cost"], report["cost_on_default"]]), json!([4, 0.0, 0.0]));
}

#[test]
fn a_reply_that_is_compressed_unasked_is_relayed_unread() {
    let mock = Mock::new(|_, wire| wire.json(200, "content-encoding: compress\r\n", "packed"));
    let setup = Setup::pair([&mock, &mock], ["", ""]);
    let reply = setup.serve(&[]).post(CHAT, &request("auto", false));
    assert_eq!((&*routed(&reply), &*reply.text), ("200 small routed", "packed"));
}
