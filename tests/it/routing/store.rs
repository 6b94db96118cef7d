//! The decision store: what it holds, what it survives, and its versions.

use std::collections::HashSet;

use rusqlite::Connection;

use super::*;

const PRICED: [&str; 2] = ["price = { input = 1, output = 10 }", "price = { input = 5, output = 50 }"];

fn decide(server: &Server) -> String {
    let reply = server.post("/v1/route", &json!({"state": "Rename the zebra variable"}));
    reply.json()["id"].as_str().unwrap().into()
}

#[test]
fn two_processes_share_it_through_a_kill_and_it_holds_no_prompt() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], PRICED);
    let mut servers = [setup.serve(&[]), setup.serve(&[])];
    let ids: HashSet<String> = std::thread::scope(|scope| {
        let threads = servers
            .each_ref()
            .map(|server| scope.spawn(|| (0..40).map(|_| decide(server)).collect::<Vec<_>>()));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    servers[0].wait_for("the records", |_| (setup.log().len() == 80).then_some(()));
    servers[0].post(CHAT, &request("auto", true));
    drop(servers);
    for file in std::fs::read_dir(setup.0.path()).unwrap() {
        assert!(!String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).contains("zebra"));
    }
    assert_eq!(
        setup.log()[..80].iter().map(|line| line["id"].as_str().unwrap().to_owned()).collect::<HashSet<_>>(),
        ids
    );
    let check: String = Connection::open(setup.store())
        .unwrap()
        .pragma_query_value(None, "integrity_check", |row| row.get(0))
        .unwrap();
    assert_eq!(check, "ok");
}

#[test]
fn a_store_that_is_locked_refuses_writes_or_cannot_be_opened_costs_no_request() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["", ""]);
    let works = |server: &Server| {
        assert_eq!(routed(&server.post(CHAT, &request("auto", true))), "200 small routed");
        assert_eq!(
            server.post("/v1/route/outcome", &json!({"decision": decide(server), "ok": true})).status,
            200
        );
    };
    let mut server = setup.serve(&[]);
    let other = Connection::open(setup.store()).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    works(&server);
    other.execute_batch("CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT raise(FAIL, 'disk is full'); END; COMMIT").unwrap();
    works(&server);
    server.wait_for("the loss", |server| {
        (status(server)["dropped_writes"] != 0 && server.log().contains("dropping records")).then_some(())
    });

    let setup = Setup::pair([&mock, &mock], ["", ""]);
    std::fs::create_dir(setup.store()).unwrap();
    let server = setup.serve(&[]);
    works(&server);
    assert!(server.log().contains("decisions will not be recorded"));
}

#[test]
fn the_report_sets_the_cost_beside_the_defaults() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], PRICED);
    let mut server = setup.serve(&[]);
    for (mode, router) in [("on", "auto"), ("on", "auto"), ("shadow", "auto"), ("on", "up")] {
        server.post("/v1/route/mode", &json!({"mode": mode}));
        server.post(CHAT, &request(router, false));
    }
    server.wait_for("the records", |_| (setup.log().len() == 8).then_some(()));
    // Each reply has 1,000 tokens in and 100 out: 0.002 on `small` and 0.01 on `large`.
    let report = &setup.run(&["route", "--report", "--json"]).json()[0];
    let figures = |it: &Value| {
        format!(
            "{} {} {} {:.4} {:.4}",
            it["decisions"],
            it["not_applied"],
            it["estimated"],
            it["cost"].as_f64().unwrap(),
            it["cost_on_default"].as_f64().unwrap()
        )
    };
    assert_eq!(
        [figures(&report["auto"]), figures(&report["up"])],
        ["3 1 0 0.0060 0.0300", "1 0 0 0.0100 0.0100"]
    );
    let text = setup
        .run(&["route", "--report", "--router", "auto"])
        .stdout
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(
        text.contains("small 3 100.0% 0.0060 total 3 0.0060 always the default 0.0300")
            && !text.contains("large"),
        "{text}"
    );
}

/// A store as release 0.1 wrote it, under a configuration that never forgets.
fn version_1() -> Setup {
    let setup = Setup::new(&format!(
        "store.remember = '100000d'\nmodels.small = {{ url = '{}', id = 's', quality.code = 0.3 }}\nmodels.large.price.output = 50\n\
         routers.auto = {{ default = 'large', rules = [{{ select = 'knee' }}] }}",
        Mock::healthy().url
    ));
    Connection::open(setup.store()).unwrap().execute_batch(include_str!("store-v1.sql")).unwrap();
    setup
}

#[test]
fn a_version_1_store_is_read_and_added_to() {
    let setup = version_1();
    assert_eq!(
        setup.log().iter().map(|line| line["type"].as_str().unwrap()).collect::<Vec<_>>(),
        ["decision", "outcome"]
    );
    let report = &setup.run(&["route", "--report", "--json"]).json()[0]["auto"];
    assert_eq!(
        json!([report["models"]["small"]["share"], report["cost"], report["cost_on_default"]]),
        json!([1.0, 0.002, 0.01])
    );

    let mut server = setup.serve(&[]);
    let call = json!({"role": "assistant", "tool_calls": [{"id": "c1"}]});
    let messages =
        json!([{"role": "user", "content": "List the files"}, call, {"role": "tool", "content": "a.rs"}]);
    let reply = server.post(CHAT, &json!({"model": "auto", "messages": messages}));
    assert_eq!((&*routed(&reply), header(&reply, "x-layad-decision")), ("200 small kept", "dec_1"));
    assert_eq!(
        server.post("/v1/route/outcome", &json!({"decision": "dec_1", "ok": true})).json()["model"],
        "small"
    );
    let decision = server.post("/v1/route", &json!({"state": "hi", "kind": "code"})).json();
    assert_eq!(format!("{:.4}", decision["frontier"][0]["quality"].as_f64().unwrap()), "0.5071");
    server.wait_for("the new records", |_| (setup.log().len() == 5).then_some(()));
}

#[test]
fn a_newer_store_is_refused_and_left_as_it_was() {
    let setup = version_1();
    Connection::open(setup.store()).unwrap().pragma_update(None, "user_version", 2).unwrap();
    let before = std::fs::read(setup.store()).unwrap();
    for args in [&["serve", "--port", "0"][..], &["route", "--log"], &["route", "hi"]] {
        let output = setup.run(args);
        let is_clear = ["store.sqlite", "schema version 2", "upgrade layad"]
            .iter()
            .all(|words| output.stderr.contains(words));
        assert!(output.code == Some(1) && is_clear, "{output:?}");
    }
    assert_eq!(std::fs::read(setup.store()).unwrap(), before);
}
