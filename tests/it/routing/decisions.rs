//! `POST /v1/route` and its outcomes.

use super::*;
use crate::support::{question, with};

const ROUTE: &str = "/v1/route";
const OUTCOME: &str = "/v1/route/outcome";

#[test]
fn a_decision_follows_the_answers_that_system_one_gives() {
    let setup = Setup::new(
        "[models]\na = {}\nb = {}\n[routers.auto]\ndefault = 'a'\ntimeout = '2m'\ntags.any.team.confidence = 0\n\
         questions.team = { type = 'choice', instructions = 'Who takes it?', criteria = { ops = 'outages', billing = '' } }\n\
         rules = [{ when.team.is = 'billing', model = 'a', label = 'billing' }, { when.team.is = 'ops', model = 'b', label = 'ops' }]",
    );
    let server = setup.serve(&[]);
    let team = json!({"type": "choice", "instructions": "Who takes it?", "criteria": {"ops": "outages", "billing": ""}});
    for state in [question()["state"].clone(), json!({"ticket": 7, "text": "Refund me"})] {
        let answers = &server
            .post("/v1/systemone", &json!({"state": state, "questions": {"team": team}}))
            .json()["answers"];
        let decision = server.post(ROUTE, &json!({"state": state})).json();
        let choice = &answers["team"]["choice"];
        let model = if choice == "ops" { "b" } else { "a" };
        let expected = json!({"router": "auto", "model": model, "chain": [model], "label": choice, "tags": ["any"],
            "apply": true, "reason": "routed", "answers": answers, "truncated": false});
        assert_eq!(decision, with(decision.clone(), expected));
    }
    let by_text = server.post(ROUTE, &json!({"state": "Refund my last order"})).json();
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Refund my last order"}]);
    assert_eq!(server.post(ROUTE, &json!({"messages": messages})).json()["answers"], by_text["answers"]);
}

#[test]
fn outcomes_open_a_circuit_and_a_reset_closes_it() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["supports = ['tools']", ""]);
    let server = setup.serve(&[]);
    let decide = |more: Value| server.post(ROUTE, &with(json!({"state": "hi"}), more)).json();
    for needs in [json!({"images": true}), json!(["images"])] {
        assert_eq!(decide(json!({"needs": needs}))["chain"], json!(["large"]));
    }
    for state in ["closed", "closed", "open"] {
        let recorded =
            server.post(OUTCOME, &json!({"decision": decide(json!({}))["id"], "ok": false})).json();
        assert_eq!(json!([recorded["model"], recorded["circuit"]["state"]]), json!(["small", state]));
    }
    assert_eq!(decide(json!({}))["model"], "large");
    (0..3).for_each(|_| _ = server.post(OUTCOME, &json!({"model": "large", "ok": false})));
    assert_eq!(decide(json!({}))["reason"], "all-circuits-open");
    reset(&server);
    assert_eq!(decide(json!({}))["chain"], json!(["small", "large"]));
    assert_eq!(status(&server)["routers"]["auto"]["reasons"], json!({"routed": 7, "all-circuits-open": 1}));
}

#[test]
fn selection_learns_from_outcomes_that_another_process_recorded() {
    let setup = Setup::new(
        "models.cheap = { price.output = 1, quality.code = 0.3 }\nmodels.dear = { price.output = 9, quality.code = 0.9 }\n\
         routers.auto = { default = 'dear', rules = [{ select = 'floor', min_quality = 0.5 }] }",
    );
    let (one, other) = (setup.serve(&[]), setup.serve(&[]));
    let decide = |server: &Server| server.post(ROUTE, &json!({"state": "hi", "kind": "code"})).json();
    let before = decide(&one);
    assert_eq!(before["model"], "dear");
    for passed in [true, true, false, true, true] {
        assert_eq!(
            one.post(OUTCOME, &json!({"model": "cheap", "kind": "code", "ok": true, "passed": passed}))
                .status,
            200
        );
    }
    let mut other = other;
    let after = other.wait_for("the outcomes", |server| {
        Some(decide(server)).filter(|it| it["model"] == "cheap" && setup.log().len() >= 7)
    });
    assert_eq!(format!("{:.4}", after["frontier"][0]["quality"].as_f64().unwrap()), "0.5071");
    assert_eq!(other.post(OUTCOME, &json!({"decision": before["id"], "ok": true})).json()["model"], "dear");
    let explained = setup.run(&["route", "hi", "--kind", "code", "--explain"]).stdout;
    assert!(
        explained.starts_with("cheap\n") && explained.contains("frontier cheap: quality 0.5071, cost 0.0060"),
        "{explained}"
    );
}

#[test]
fn a_wrong_request_is_refused_with_its_field() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["", ""]);
    let server = setup.serve(&[]);
    for (path, body, status, words) in [
        (ROUTE, json!({}), 422, "exactly one of"),
        (ROUTE, json!("hi"), 422, "JSON object"),
        (ROUTE, json!({"messages": ["hi"]}), 422, r#"["body","messages"]"#),
        (ROUTE, json!({"state": "hi", "router": "x"}), 400, "auto, stay, up"),
        (ROUTE, json!({"state": "hi", "needs": {"tools": 1}}), 422, r#"["body","needs","tools"]"#),
        (ROUTE, json!({"state": "hi", "kind": "x".repeat(65)}), 422, r#"["body","kind"]"#),
        (OUTCOME, json!({"ok": true}), 422, "`model` or `decision`"),
        (OUTCOME, json!({"model": "small"}), 422, "`ok`"),
        (OUTCOME, json!({"model": "x", "ok": true}), 400, "small, large"),
        (OUTCOME, json!({"decision": "x", "ok": true}), 422, r#"["body","decision"]"#),
        (OUTCOME, json!({"model": "small", "ok": true, "cost": -1}), 422, r#"["body","cost"]"#),
        ("/v1/route/mode", json!({"mode": "dry"}), 422, "`shadow`"),
    ] {
        let reply = server.post(path, &body);
        assert!(reply.status == status && reply.text.contains(words), "{body}: {reply:?}");
    }
    let bare = Server::start(&[], &[]);
    for (path, body) in [(ROUTE, json!({"state": "hi"})), (CHAT, request("auto", false))] {
        assert!(bare.post(path, &body).text.contains("layad init"));
    }
}
