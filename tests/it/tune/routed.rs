//! The whole way from labels to a routed request.

use serde_json::{Value, json};

use super::{Desk, TIERS, effort, scripted, state};
use crate::support::{Server, layad};

/// States that no training row has, one of each tier.
const UNSEEN: std::ops::Range<usize> = 300..303;

#[test]
fn a_router_names_the_checkpoint_that_was_tuned_on_its_questions() {
    let desk = Desk::new();
    desk.add_bare_encoder();
    let (url, requests) = scripted(vec![("200 OK", json!({"choices": []})); TIERS.len()]);
    let models =
        TIERS.map(|tier| format!("[models.{tier}]\nurl = \"{url}/v1\"\nid = \"for-{tier}\"\n")).concat();
    let router = "[routers.auto]\npreset = \"tiers\"\ncheckpoint = \"mine\"\ntimeout = \"100s\"\n";
    desk.write("layad.toml", models + router);
    desk.json("tune --repo bare --data train.csv --questions layad.toml --out tuned --epochs 1");

    let extra = json!({"mine": desk.path("tuned")}).to_string();
    let server = Server::start(&["--config", &desk.path("layad.toml")], &[("LAYA_EXTRA_MODELS", &extra)]);
    for number in UNSEEN {
        let request = json!({"model": "auto", "messages": [{"role": "user", "content": state(number)}]});
        let reply = server.post("/v1/chat/completions", &request);
        assert_eq!(
            (reply.status, reply.headers["x-layad-reason"].to_str().unwrap()),
            (200, "routed"),
            "{reply:#?}"
        );
    }
    let sent = Vec::from_iter(requests.join().unwrap().iter().map(|body| body["model"].clone()));
    assert_eq!(sent, ["for-trivial", "for-standard", "for-hard"]);
    let stock = server.post("/v1/systemone", &json!({"state": "hello", "questions": {"effort": effort()}}));
    assert_eq!(stock.json()["model"], "english");
}

#[test]
fn a_checkpoint_tuned_on_a_class_router_file_serves_alone_and_in_the_sidecar() {
    let desk = Desk::new();
    let routing =
        json!({"questions": {"effort": effort(), "risky": {"type": "noul"}}, "primaryQuestion": "effort"});
    desk.write("class-router.json", json!({"backend": "laya", "routing": routing}).to_string());
    let outcome = desk.json(
        "tune --repo tiny --new-head --data train.csv --questions class-router.json --out tuned --epochs 1",
    );
    assert!(
        outcome["warnings"].to_string().contains("no row has a label for risky"),
        "{}",
        outcome["warnings"]
    );

    let tuned = desk.path("tuned");
    let request =
        |id| json!({"id": id, "op": "predict", "state": state(id), "questions": {"effort": effort()}});
    let choice = |reply: &Value| reply["answers"]["effort"]["choice"].clone();
    let server = Server::start(&["--repo", &tuned], &[]);
    assert_eq!(
        Vec::from_iter(UNSEEN.map(|id| choice(&server.post("/v1/systemone", &request(id)).json()))),
        TIERS
    );

    let lines = String::from_iter(UNSEEN.map(|id| format!("{}\n", request(id))));
    let replies = layad().run(&["laya_worker.py", "--repo", &tuned, "--router", "--preload"], lines).json();
    assert_eq!(Vec::from_iter(replies[1..].iter().map(|reply| choice(&reply["result"]))), TIERS);
}
