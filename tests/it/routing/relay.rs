//! What goes through the proxy when nothing fails, and its own refusals.

use std::{io::Read, sync::Mutex, sync::mpsc};

use reqwest::Method;

use super::{mock::*, *};
use crate::support::with;

#[test]
fn replies_come_back_byte_for_byte_in_every_api() {
    let (small, large) = (Mock::healthy(), Mock::healthy());
    let setup = Setup::pair([&small, &large], ["body.effort = 'low'", ""]);
    let server = setup.serve(&[]);
    for path in APIS {
        let streamed = server.post(path, &request("auto", true));
        assert_eq!((routed(&streamed), &streamed.text), ("200 small routed".into(), &events(path).concat()));
        assert_eq!(header(&streamed, "x-layad-decision"), status(&server)["last_decision"]["id"]);

        let whole = server.post(path, &request("auto", false));
        assert_eq!(
            (&*whole.text, header(&whole, "x-request-id"), header(&whole, "set-cookie")),
            (WHOLE, "from-provider", "")
        );
        let sent = small.seen().pop().unwrap();
        assert_eq!(
            (&*sent.target, sent.json()),
            (path, with(request("small-1", false), json!({"effort": "low"})))
        );
    }
    assert!(large.seen().is_empty());
}

#[test]
fn an_event_is_relayed_before_the_next_is_sent() {
    let ([first, last], (go, gate)) = (events(CHAT), mpsc::channel());
    let gate = Mutex::new(gate);
    let mock = Mock::new(move |_, wire| {
        wire.events().send(first);
        gate.lock().unwrap().recv().unwrap();
        wire.send(last.trim_end()).end();
    });
    let setup = Setup::pair([&mock, &mock], ["", ""]);
    let server = setup.serve(&[]);
    let mut reply = server.request(Method::POST, CHAT).json(&request("small", true)).send().unwrap();
    reply.read_exact(&mut vec![0; first.len()]).unwrap();
    go.send(()).unwrap();
    assert_eq!(
        std::io::read_to_string(reply).unwrap(),
        "data: [DONE]",
        "an ending that lacks its blank line is still whole"
    );
}

#[test]
fn names_and_aliases_go_straight_and_are_listed() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["aliases = ['*haiku*']", ""]);
    let server = setup.serve(&[]);
    assert_eq!(routed(&server.post(CHAT, &request("large", false))), "200 large direct");
    assert_eq!(routed(&server.post(MESSAGES, &request("claude-haiku-4", false))), "200 small direct");
    assert_eq!(status(&server)["last_decision"], Value::Null);
    let listed = server.get("/v1/models").json();
    let ids: Vec<_> = listed["data"].as_array().unwrap().iter().map(|model| &model["id"]).collect();
    assert_eq!(
        (json!(ids), &listed["models"][0]["name"]),
        (json!(["auto", "stay", "up", "small", "large"]), &json!("jev-latest"))
    );
}

#[test]
fn refusals_take_the_shape_of_the_api_that_was_called() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["", "[proxy]\nmax_body_mib = 1"]);
    let server = setup.serve(&[]);
    for path in APIS {
        let post = || server.request(Method::POST, path);
        for (sent, status, anthropic_type, words) in [
            (post().json(&request("gpt", false)), 404, "not_found_error", "auto, stay, up, small, large"),
            (post().body("{"), 400, "invalid_request_error", "not JSON"),
            (post().body("[]"), 400, "invalid_request_error", "JSON object"),
            (post().body(r#"{"model": 7}"#), 400, "invalid_request_error", "`model`"),
            (post().body(vec![b' '; (1 << 20) + 1]), 413, "request_too_large", "1 MiB"),
            (
                post().json(&request("auto", false)).header("origin", "https://example.com"),
                403,
                "permission_error",
                "Origin",
            ),
        ] {
            let reply = Reply::to(sent);
            let body = reply.json();
            assert!(
                reply.status == status && body["error"]["message"].as_str().unwrap().contains(words),
                "{reply:?}"
            );
            let expected = if path == MESSAGES {
                json!(["error", anthropic_type])
            } else {
                json!([null, "invalid_request_error"])
            };
            assert_eq!(json!([body["type"], body["error"]["type"]]), expected);
        }
    }
    assert!(mock.seen().is_empty());
}

#[test]
fn a_request_goes_only_where_it_fits_and_is_forwarded_whole() {
    let mock = Mock::healthy();
    let setup = Setup::pair(
        [&mock, &mock],
        ["supports = []\ncontext = 4000", "supports = ['images']\ncontext = 8000"],
    );
    let server = setup.serve(&[]);
    let saying =
        |content: Value| json!({"model": "auto", "messages": [{"role": "user", "content": content}]});
    let image = json!({"type": "image_url", "image_url": {"url": "A".repeat(20 << 20)}});
    assert_eq!(
        routed(&server.post(CHAT, &saying(json!([{"type": "text", "text": "What is it?"}, image])))),
        "200 large routed"
    );
    assert!(mock.seen()[0].body.len() > 20 << 20);

    let huge = saying("word ".repeat(1 << 20).into());
    assert_eq!(
        routed(&server.post(CHAT, &huge)),
        "200 large no-fit",
        "only the provider knows its size for sure"
    );
    assert_eq!(mock.seen()[1].json()["messages"], huge["messages"]);
    assert_eq!(status(&server)["last_decision"]["truncated"], true);

    let refused = server.post(CHAT, &with(request("auto", false), json!({"tools": [{"type": "function"}]})));
    assert!(refused.status == 400 && refused.text.contains("`large` does not support tools"), "{refused:?}");
}

#[test]
fn there_is_no_translation_between_apis() {
    let mock = Mock::healthy();
    let setup = Setup::new(&format!(
        "models.gpt = {{ url = '{0}', id = 'g' }}\nmodels.claude = {{ url = '{0}', id = 'c', api = ['messages'] }}\n\
         routers.auto = {{ default = 'claude', rules = [{{ model = 'gpt' }}] }}",
        mock.url
    ));
    let server = setup.serve(&[]);
    assert_eq!(routed(&server.post(CHAT, &request("auto", false))), "200 gpt routed");
    assert_eq!(routed(&server.post(MESSAGES, &request("auto", false))), "200 claude no-fit");
    assert_eq!(
        [("auto", RESPONSES), ("gpt", MESSAGES)]
            .map(|(name, path)| server.post(path, &request(name, false)).status),
        [400; 2]
    );
}

#[test]
fn shadow_mode_decides_but_uses_the_default_and_off_does_not_classify() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["", ""]);
    let server = setup.serve(&[]);
    for (mode, expected, shadow, answers) in [
        ("shadow", "200 large routed", "small", 1),
        ("off", "200 large disabled", "", 0),
        ("on", "200 small routed", "", 1),
    ] {
        assert_eq!(
            server.post("/v1/route/mode", &json!({"router": "auto", "mode": mode})).json()["routers"]["auto"]
                ["mode"],
            mode
        );
        let reply = server.post(CHAT, &request("auto", false));
        assert_eq!((&*routed(&reply), header(&reply, "x-layad-shadow")), (expected, shadow));
        let decision = &status(&server)["last_decision"];
        assert_eq!(
            (&decision["apply"], decision["answers"].as_object().unwrap().len()),
            (&json!(mode == "on"), answers)
        );
    }
}
