//! What the classifier is given, and what happens when it fails or is slow.

use std::sync::mpsc;

use axum::http;
use futures_util::future::BoxFuture;
use layad::{
    protocol::{self, Request},
    proxy::{Endpoint, Proxy},
    router::{Classifier, Config, Routing, store::Store},
};

use super::*;

/// Passes on each text that it is given, and never answers.
struct Stuck(mpsc::Sender<String>);

impl Classifier for Stuck {
    fn classify(&self, request: Request) -> BoxFuture<'_, Result<protocol::Reply, protocol::Error>> {
        self.0.send(request.state.text().into()).unwrap();
        Box::pin(std::future::pending())
    }
}

fn config(mock: &Mock, router: &str) -> String {
    format!(
        "models.small = {{ url = '{0}', id = 's' }}\nmodels.large = {{ url = '{0}', id = 'l' }}\n\
         [routers.auto]\ndefault = 'large'\nrules = [{{ model = 'small' }}]\nquestions.q.type = 'noul'\n{router}",
        mock.url
    )
}

#[tokio::test]
async fn a_classifier_that_never_answers_read_only_the_persons_words_and_costs_no_turn() {
    let (mock, (sender, texts)) = (Mock::healthy(), mpsc::channel());
    let config = Config::from_toml(&config(&mock, "timeout = '5ms'")).unwrap();
    let store = Store::without_file(&config.store);
    let proxy = Proxy::new(Routing::new(config, Stuck(sender), store), None, &|_| None).unwrap();
    let script = [
        json!({"role": "system", "content": "You are a careful agent."}),
        json!({"role": "user", "content": "Say hello to me, please"}),
        json!({"role": "assistant", "content": "Hello."}),
        json!({"role": "user", "content": "<system-reminder>Plan first.</system-reminder>Fix the typo in main"}),
    ];
    let (head, ()) = http::Request::new(()).into_parts();
    for (model, count, expected) in [
        ("auto", 4, ["large", "classifier-failed"]),
        ("small", 2, ["small", "direct"]),
        ("auto", 4, ["small", "classifier-failed"]),
    ] {
        let body = json!({"model": model, "messages": script[..count]}).to_string();
        let reply = proxy.forward(Endpoint::Chat, &head, body.into()).await;
        assert_eq!(reply.status(), 200);
        assert_eq!(["x-layad-model", "x-layad-reason"].map(|name| &reply.headers()[name]), expected);
    }
    assert_eq!(texts.try_iter().collect::<Vec<_>>(), ["Fix the typo in main"; 2]);
}

#[test]
fn a_classifier_that_fails_costs_no_turn_and_no_circuit() {
    let mock = Mock::healthy();
    let setup =
        Setup::new(&config(&mock, &format!("questions.q.instructions = '{}'", "too long ".repeat(9000))));
    let server = setup.serve(&[]);
    for _ in 0..4 {
        assert_eq!(routed(&server.post(CHAT, &request("auto", true))), "200 large classifier-failed");
    }
    let decision = server.post("/v1/route", &json!({"state": "hi", "current_model": "small"})).json();
    assert_eq!(json!([decision["model"], decision["reason"]]), json!([null, "classifier-failed"]));
    assert_eq!([failures(&server, "small"), failures(&server, "large")], [0, 0]);
    assert_eq!(setup.run(&["route", "hi"]).code, Some(1), "a person who asks is told");
}
