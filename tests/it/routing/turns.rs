//! One decision for each human turn, and conversations that stay where they are.

use super::*;

/// A request, a tool call, its result, the answer, and whatever the person says `next`.
fn script(next: &str) -> [Value; 5] {
    [
        json!({"role": "user", "content": "List the files in src"}),
        json!({"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "ls", "input": {}}]}),
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "a.rs"}]}),
        json!({"role": "assistant", "content": "There is one. Shall I rewrite it?"}),
        json!({"role": "user", "content": next}),
    ]
}

fn say(server: &Server, model: &str, messages: &[Value]) -> Reply {
    server.post(MESSAGES, &json!({"model": model, "messages": messages}))
}

#[test]
fn a_tool_result_keeps_its_model_and_decision_even_after_a_kill() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["", ""]);
    let (mut server, script) = (setup.serve(&[]), script("Now explain what that file does"));
    let first = say(&server, "auto", &script[..1]);
    // An outcome is written after the memory of its model.
    server.wait_for("the outcome", |_| (setup.log().len() == 2).then_some(()));
    drop(server);

    let server = setup.serve(&[]);
    let result = say(&server, "up", &script[..3]);
    assert_eq!(
        (&*routed(&result), header(&result, "x-layad-decision")),
        ("200 small kept", header(&first, "x-layad-decision"))
    );
    let counted = server.post("/v1/messages/count_tokens", &json!({"model": "up", "messages": script}));
    assert_eq!(
        (&*routed(&counted), &*mock.seen()[2].target),
        ("200 small kept", "/v1/messages/count_tokens")
    );
    assert_eq!(status(&server)["last_decision"], Value::Null);

    assert_eq!(routed(&say(&server, "stay", &script)), "200 small kept");
    assert_eq!(routed(&say(&server, "up", &script)), "200 large routed");
}

#[test]
fn an_unknown_conversation_is_decided_afresh_and_keep_means_the_default() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["", ""]);
    let (server, script) = (setup.serve(&[]), script("Now explain what that file does"));
    assert_eq!(routed(&say(&server, "stay", &script)), "200 large kept");
    assert_eq!(routed(&say(&server, "auto", &script[..3])), "200 small routed");
}

#[test]
fn an_approval_stays_with_the_model_that_made_the_plan() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["", ""]);
    let server = setup.serve(&[]);
    say(&server, "up", &script("")[..1]);
    assert_eq!(routed(&say(&server, "auto", &script("Yes, go on"))), "200 large kept");
    assert_eq!(routed(&say(&server, "auto", &script("No, only fix the typo"))), "200 small routed");
}

#[test]
fn signed_reasoning_moves_only_within_its_provider() {
    let (one, other) = (Mock::healthy(), Mock::healthy());
    let mut script = script("Now explain what that file does");
    script[3]["content"] = json!([{"type": "thinking", "thinking": "hm", "signature": "c2ln"}]);
    for (large, expected) in [(&other, "200 small kept"), (&one, "200 large routed")] {
        let setup = Setup::pair([&one, large], ["", ""]);
        let server = setup.serve(&[]);
        say(&server, "auto", &script[..1]);
        assert_eq!(routed(&say(&server, "up", &script)), expected);
        assert_eq!(one.seen().pop().unwrap().json()["messages"], json!(script));
    }
}

#[test]
fn a_previous_response_id_leads_to_the_provider_that_holds_it() {
    let (small, large) = (Mock::healthy(), Mock::healthy());
    for stream in [true, false] {
        let setup = Setup::pair([&small, &large], ["", ""]);
        let server = setup.serve(&[]);
        server.post(RESPONSES, &json!({"model": "auto", "stream": stream, "input": "List the files in src"}));
        for (input, decisions) in [
            (json!([{"type": "function_call_output", "output": "a.rs"}]), 0),
            (json!("Now redesign all of it"), 1),
        ] {
            let reply = server
                .post(RESPONSES, &json!({"model": "up", "previous_response_id": "resp_1", "input": input}));
            assert_eq!(
                (&*routed(&reply), &status(&server)["routers"]["up"]["decisions"]),
                ("200 small kept", &json!(decisions))
            );
        }
    }
}

#[test]
fn conversations_that_open_with_the_same_words_keep_their_own_models() {
    let calling = |id: &'static str| {
        Mock::new(move |request, wire| {
            let ([first, last], block) =
                (mock::events(&request.target), json!({"type": "tool_use", "id": id}));
            wire.events()
                .send(first)
                .send(format!("data: {}\n\n", json!({"content_block": block})))
                .send(last)
                .end();
        })
    };
    let setup = Setup::pair([&calling("c1"), &calling("c2")], ["", ""]);
    let (server, mut script) = (setup.serve(&[]), script(""));
    say(&server, "auto", &script[..1]);
    say(&server, "up", &script[..1]);
    assert_eq!(routed(&say(&server, "stay", &script[..3])), "200 small kept");
    script[1]["content"][0]["id"] = "c2".into();
    assert_eq!(routed(&say(&server, "stay", &script[..3])), "200 large kept");
}

#[test]
fn a_background_call_with_the_opening_words_does_not_take_the_conversation() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["", ""]);
    let (server, script) = (setup.serve(&[]), script("Yes, go on"));
    let as_agent = |model, messages: &[Value]| {
        routed(&server.post(MESSAGES, &json!({"model": model, "tools": [{}], "messages": messages})))
    };
    assert_eq!(as_agent("up", &script[..1]), "200 large routed");
    assert_eq!(routed(&say(&server, "small", &script[..1])), "200 small direct");
    assert_eq!(as_agent("auto", &[0, 3, 4].map(|index| script[index].clone())), "200 large kept");
}
