use serde_json::{Value, json};

use super::*;

fn read(body: Value) -> Conversation {
    Conversation::read(&Object::of(&body.to_string()))
}

/// In each API: a request, a tool call, its result, the answer, and a second request.
fn scripts() -> [(&'static str, [Value; 5]); 3] {
    let (first, second) = ("List the files in src", "Now explain the largest one");
    let reminder = json!({"type": "text", "text": "<system-reminder>Be careful.</system-reminder>"});
    let answer = json!({"role": "assistant", "content": "There are two."});
    let chat = [
        json!({"role": "user", "content": first}),
        json!({"role": "assistant", "content": null, "tool_calls": [{"id": "c1", "type": "function"}]}),
        json!({"role": "tool", "tool_call_id": "c1", "content": "a.rs b.rs"}),
        answer.clone(),
        json!({"role": "user", "content": [{"type": "text", "text": second}]}),
    ];
    let messages = [
        json!({"role": "user", "content": [reminder, {"type": "text", "text": first}]}),
        json!({"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "input": {}}]}),
        json!({"role": "user", "content": [{"type": "tool_result", "content": "a.rs b.rs"}, reminder]}),
        answer.clone(),
        json!({"role": "user", "content": second}),
    ];
    let responses = [
        json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": first}]}),
        json!({"type": "function_call", "call_id": "c1", "arguments": "{}"}),
        json!({"type": "function_call_output", "call_id": "c1", "output": "a.rs b.rs"}),
        answer,
        json!({"role": "user", "content": second}),
    ];
    [("messages", chat), ("messages", messages), ("input", responses)]
}

#[test]
fn each_request_finds_the_one_before_and_knows_whose_turn_it_is() {
    for (field, script) in scripts() {
        let [opening, result, next] = [1, 3, 5].map(|count| read(json!({field: script[..count]})));
        let (called, with_tools) =
            (call_key(&opening.key, "c1"), read(json!({field: script[..1], "tools": [{}]})).key);
        assert_eq!((&opening.earlier[..], opening.earlier_this_turn), (&[][..], 0));
        assert_eq!(
            (&result.earlier[..], result.earlier_this_turn),
            (&[called, opening.key, with_tools][..], 3)
        );
        assert_eq!(
            (&next.earlier[..], next.earlier_this_turn),
            (&[result.key, called, opening.key, with_tools][..], 0)
        );
        assert_ne!(result.key, opening.key);
        assert_eq!(result.text(0, false).unwrap(), "List the files in src");
        assert_eq!(next.text(0, false).unwrap(), "Now explain the largest one");
        assert_eq!(
            next.text(8, false).unwrap(),
            "User: List the files in src\n\nAssistant: There are two.\n\nUser: Now explain the largest one"
        );
        let answered = read(json!({field: script[..4]}));
        assert_eq!(
            answered.text(0, true).unwrap(),
            "User: List the files in src\n\nAssistant: There are two."
        );
    }
}

#[test]
fn keys_ignore_what_clients_edit_and_part_sessions() {
    let plain = read(
        json!({"messages": [{"role": "system", "content": "Monday"}, {"role": "user", "content": "hi"}]}),
    );
    let marked = json!([{"role": "user", "content": [{"type": "text", "text": "hi", "cache_control": {}}]}]);
    assert_eq!(plain.key, read(json!({"system": "Tuesday", "messages": marked})).key);
    assert_ne!(plain.key, read(json!({"metadata": {"user_id": "s2"}, "messages": marked})).key);
}

#[test]
fn a_stored_response_pins_and_only_new_words_start_a_turn() {
    let result = read(json!({"previous_response_id": "r1", "input": [{"type": "function_call_output"}]}));
    assert_eq!(
        (result.pinned, &result.earlier[..], result.earlier_this_turn),
        (true, &[id_key("r1")][..], 1)
    );
    assert_eq!(result.text(0, false), None);
    assert_eq!(read(json!({"previous_response_id": "r1", "input": "And then?"})).earlier_this_turn, 0);
    let thread = read(json!({"conversation": {"id": "t1"}, "input": "And then?"}));
    assert_eq!(thread.earlier, [thread.key]);
}

#[test]
fn only_signed_reasoning_and_stored_items_pin() {
    for (item, pinned) in [
        (json!({"role": "assistant", "content": [{"type": "thinking", "signature": "abc"}]}), true),
        (json!({"role": "assistant", "content": [{"type": "redacted_thinking", "data": "abc"}]}), true),
        (json!({"type": "reasoning", "encrypted_content": "abc"}), true),
        (
            json!({"role": "assistant", "reasoning_details": [{"type": "reasoning.encrypted", "data": "abc"}]}),
            true,
        ),
        (
            json!({"role": "assistant", "tool_calls": [{"extra_content": {"google": {"thought_signature": "abc"}}}]}),
            true,
        ),
        (json!({"role": "assistant", "content": [{"type": "thinking", "signature": ""}]}), false),
        (json!({"type": "reasoning", "encrypted_content": null}), false),
        (json!({"type": "reasoning", "id": "rs_1", "summary": []}), true),
        (json!({"type": "item_reference", "id": "msg_1"}), true),
        (json!({"type": "message", "role": "assistant", "id": "msg_1", "content": "Done."}), false),
        (
            json!({"role": "assistant", "content": [{"type": "tool_use", "input": {"signature": "abc"}}]}),
            false,
        ),
    ] {
        assert_eq!(read(json!({"messages": [item]})).pinned, pinned, "{item}");
    }
}

#[test]
fn an_image_is_a_need_and_its_bytes_are_not_tokens() {
    let image = json!({"type": "image", "source": {"data": "A".repeat(1_000_000)}});
    let content = json!([{"type": "tool_result", "content": [image]}]);
    let needs = read(json!({"tools": [{}], "messages": [{"role": "user", "content": content}]})).needs;
    assert!(needs.images && needs.tools && (1500..1600).contains(&needs.tokens), "{needs:?}");
    let needs = read(json!({"tools": [], "messages": [{"role": "user", "content": "x".repeat(4000)}]})).needs;
    assert!(!needs.images && !needs.tools && (1000..1020).contains(&needs.tokens), "{needs:?}");
}

#[test]
fn an_approval_is_read_with_what_it_approves() {
    let said = [
        "Hello there, how are you?",
        "Well.",
        "Redesign the store",
        "Plan.",
        "ok",
        "Step one done.",
        "Yes, go on",
    ];
    let roles = ["user", "assistant"].iter().cycle();
    let messages: Vec<_> =
        said.iter().zip(roles).map(|(text, role)| json!({"role": role, "content": text})).collect();
    let conversation = read(json!({"messages": messages}));
    assert!(conversation.is_approval());
    let text = conversation.text(0, false).unwrap();
    assert!(text.starts_with("User: Redesign the store") && text.ends_with("User: Yes, go on"), "{text}");
}

#[test]
fn odd_json_is_read_as_far_as_it_goes() {
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    let body = format!(r#"{{"messages": [{{"role": "user", "x": {deep}, "content": "cut \ud83d here"}}]}}"#);
    let text = Conversation::read(&Object::of(&body)).text(0, false).unwrap();
    assert!(text.starts_with("cut \u{fffd}") && text.ends_with(" here"), "{text}");
    for messages in [json!(7), json!([1]), json!([{"role": "user", "content": {"a": 1}}])] {
        assert_eq!(read(json!({"messages": messages})).text(0, false), None);
    }
}
