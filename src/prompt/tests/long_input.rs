use serde_json::{Value, json};

use super::{Harness, even, logits_of};
use crate::{
    model::Row,
    prompt::tokens::{Reader, Texts},
    protocol::{Collapsed, Dialect, ErrorKind, Overflow, Reply, Window, limits},
};

/// Text that does not repeat, of a few tokens for each of `words`.
fn prose(words: usize) -> String {
    (0..words).map(|index| format!("line {index}, ")).collect()
}

/// A request with a noul `q` about `state`, and `more` fields.
fn request(state: impl Into<Value>, more: Value) -> Value {
    let mut request = json!({"state": state.into(), "questions": {"q": {"type": "noul"}}});
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

fn ask(harness: &Harness, request: &Value) -> (Reply, Vec<Row>) {
    harness.ask(request, even).unwrap()
}

fn never(_: &Row) -> crate::model::Logits {
    panic!("a row ran before the refusal")
}

#[test]
fn a_state_is_whole_up_to_the_ceiling_and_refused_one_token_past_it() {
    let (harness, state) = (Harness::tiny(Dialect::Jev), prose(200));
    let (reply, rows) = ask(&harness, &request(&*state, json!({})));
    assert_eq!(harness.state_of(&rows[0]), harness.encode(&state));
    assert!(reply.usage.beyond_trained_length && !reply.usage.truncated);

    let within = |max_len: usize| request(&*state, json!({"max_len": max_len, "x_overflow": "error"}));
    assert_eq!(ask(&harness, &within(rows[0].ids.len())).1, rows);
    let error = harness.ask(&within(rows[0].ids.len() - 1), never).unwrap_err();
    assert_eq!((error.status(Dialect::Jev), error.error_type()), (400, "max_tokens_exceeded"));
    for word in
        [&reply.usage.state_tokens.to_string(), &(rows[0].ids.len() - 1).to_string(), "truncate", "scan"]
    {
        assert!(error.message.contains(word), "{error}");
    }
}

#[test]
fn the_request_beats_max_len_which_beats_the_setting() {
    let mut harness = Harness::tiny(Dialect::Jev);
    harness.rules.max_token_budget = 300;
    harness.rules.overflow = Overflow::Scan;
    let usage = |more| harness.ask(&request(prose(100), more), even).map(|(reply, _)| reply.usage);
    assert!(usage(json!({})).unwrap().windows > Some(1));
    assert_eq!(usage(json!({"max_len": 200})).unwrap().input_tokens, 200);
    assert_eq!(usage(json!({"x_overflow": "truncate"})).unwrap().input_tokens, 300);
    assert_eq!(usage(json!({"max_len": 301})).unwrap_err().to_string(), "max_len: must be from 1 to 300");
}

#[test]
fn a_cut_keeps_a_texts_start_and_an_arrays_end_and_is_reported() {
    let (harness, text) = (Harness::tiny(Dialect::Jev), prose(100));
    let (reply, rows) = ask(&harness, &request(&*text, json!({"max_len": 100})));
    let (all, kept) = (harness.encode(&text), harness.state_of(&rows[0]));
    assert!(all.starts_with(kept) && reply.usage.truncated && reply.usage.truncated_questions == ["q"]);
    assert_eq!(
        (reply.usage.state_tokens, reply.usage.state_tokens_dropped),
        (all.len(), all.len() - kept.len())
    );

    let (_, rows) = ask(&harness, &request(json!([text]), json!({"max_len": 100})));
    assert_eq!(rows[0].ids.len(), 100);
    assert!(harness.encode(&format!("[\"{text}\"]")).ends_with(harness.state_of(&rows[0])));
}

#[test]
fn the_trained_length_bounds_a_row_unless_its_head_is_over_budget() {
    let mut harness = Harness::tiny(Dialect::Jev);
    harness.rules.overflow = Overflow::Trained;
    let questions = json!({"short": {"type": "noul"}, "long": {"type": "noul", "instructions": prose(150)}});
    let (reply, rows) = ask(&harness, &request(prose(300), json!({"questions": questions})));
    assert_eq!((rows[0].ids.len(), harness.state_of(&rows[1]).len()), (512, 512 - 192 - 8));
    assert_eq!(reply.usage.truncated_questions, ["short", "long"]);
}

#[test]
fn both_ends_are_kept_however_large_the_middle() {
    let mut harness = Harness::tiny(Dialect::Jev);
    harness.rules.overflow = Overflow::BothEnds;
    for text in [prose(300), prose(5000), "é🙂".repeat(3001)] {
        let (reply, rows) = ask(&harness, &request(&*text, json!({})));
        let (all, kept) = (harness.encode(&text), harness.state_of(&rows[0]));
        let (start, end) = kept.split_at(kept.len().div_ceil(2));
        assert!(all.starts_with(start) && all.ends_with(end));
        assert!(reply.usage.truncated && reply.usage.input_tokens == 512);
        assert!(reply.usage.state_tokens.abs_diff(all.len()) < all.len() / 10);
    }
    assert!(!ask(&harness, &request(prose(10), json!({}))).0.usage.truncated);
}

#[test]
fn a_scan_covers_the_state_and_answers_from_its_most_decided_window() {
    let (harness, text) = (Harness::tiny(Dialect::Jev), prose(200));
    let questions = json!({"yes": {"type": "noul"}, "which": {"type": "choice", "criteria": ["a", "b"]}});
    let request = request(&*text, json!({"questions": questions, "max_len": 600, "x_overflow": "scan"}));
    // Window 1 is the surest of no, and windows 2 and 3 tie for yes.
    let mut seen = [0; 3];
    let model = |row: &Row| {
        seen[row.kind as usize] += 1;
        let yes = [0.5, 0.1, 0.7, 0.7].get(seen[row.kind as usize] - 1).copied().unwrap_or(0.5);
        logits_of(&[1.0 - yes, yes])
    };
    let (reply, rows) = harness.ask(&request, model).unwrap();

    let (all, count) = (harness.encode(&text), rows.len() / 2);
    for (index, row) in rows[..count].iter().enumerate() {
        assert_eq!(harness.state_of(row), &all[index * 156..all.len().min(index * 156 + 312)]);
        assert_eq!(index * 156 + 312 >= all.len(), index + 1 == count);
    }
    assert_eq!(
        reply.answers["yes"].window,
        Some(Window { index: 2, token_start: 312, token_end: 624, count })
    );
    assert_eq!((reply.answers["yes"].value(), reply.answers["which"].choice()), (Some(0.7), Some("a")));
    assert_eq!(reply.answers["which"].window.unwrap().index, 1);
    assert_eq!(
        (reply.usage.windows, reply.usage.state_tokens, reply.usage.truncated),
        (Some(count), all.len(), false)
    );
}

#[test]
fn a_long_question_narrows_its_own_windows_and_no_others() {
    let harness = Harness::tiny(Dialect::Jev);
    let questions = json!({"q": {"type": "noul"}, "long": {"type": "noul", "instructions": prose(20)}});
    let scan = |mut more: Value| {
        (more["max_len"], more["x_overflow"]) = (json!(320), json!("scan"));
        ask(&harness, &request(prose(25), more))
    };
    let ((reply, rows), (_, alone)) = (scan(json!({"questions": questions})), scan(json!({})));
    assert_eq!(rows[..1], alone);
    assert_eq!(reply.answers["q"].window.unwrap().count, 1);
    assert!(rows.len() > 2 && rows[1].ids.len() == 320 && !reply.usage.truncated);
}

#[test]
fn heads_are_whole_unless_clipping_is_asked_for_and_then_it_is_reported() {
    let harness = Harness::tiny(Dialect::Jev);
    let labels = ["one", "two"].map(|end| prose(40) + end);
    let questions = json!({"q": {"type": "choice", "criteria": labels}, "short": {"type": "noul"}});
    let (reply, rows) = ask(&harness, &request("s", json!({"questions": questions})));
    let (first, second) = (rows[0].markers[0] as usize, rows[0].markers[1] as usize);
    assert_eq!(rows[0].ids[first + 1..second], harness.encode(&format!(" {}", labels[0])));
    assert_eq!((reply.usage.clipped_questions, reply.usage.options), (None, None));

    let usage = ask(&harness, &request("s", json!({"questions": questions, "head_max_len": 80}))).0.usage;
    assert_eq!(usage.clipped_questions.unwrap(), ["q"]);
    assert_eq!(usage.options.unwrap()["q"], Collapsed { total: 2, distinct: 1, tokens_per_option: Some(32) });
}

#[test]
fn a_head_that_leaves_no_room_is_refused_in_every_mode() {
    let harness = Harness::tiny(Dialect::Jev);
    let head = ask(&harness, &request("", json!({}))).1[0].ids.len();
    for mode in ["error", "truncate", "scan"] {
        let within = |state: &str| request(state, json!({"max_len": head, "x_overflow": mode}));
        assert_eq!(ask(&harness, &within("")).0.usage.input_tokens, head);
        let error = harness.ask(&within("a"), never).unwrap_err();
        assert_eq!(error.kind, ErrorKind::RowTooLong);
        assert!(error.to_string().starts_with("questions.q: the instructions and options take"), "{error}");
    }
}

#[test]
fn too_many_tokens_in_all_are_refused_before_any_row_runs() {
    let questions =
        |count: usize| (0..count).map(|id| (id.to_string(), json!({"type": "noul"}))).collect::<Value>();
    let harness = Harness::tiny(Dialect::Jev);
    let cases = [
        request(prose(700), json!({"questions": questions(limits::QUESTIONS)})),
        request(prose(700), json!({"questions": questions(1000), "x_overflow": "scan", "max_len": 500})),
    ];
    for request in cases {
        let error = harness.ask(&request, never).unwrap_err();
        assert_eq!((error.kind, error.status(Dialect::Laya)), (ErrorKind::TooManyTokens, 413));
        assert!(error.message.contains("8388608"));
    }
}

#[test]
fn a_huge_text_gets_the_tokens_of_one_call_and_is_read_only_as_far_as_needed() {
    let (harness, text) =
        (Harness::tiny(Dialect::Jev), "Ünï  code,\n\tit's 日本 語 🙂  x [MASK] ".repeat(5000));
    let (mut reader, all) = (Reader::new(&harness.checkpoint.tokenizer, None), harness.encode(&text));
    assert_eq!(*pollster::block_on(reader.state(&text, usize::MAX)).unwrap(), all);
    let start = pollster::block_on(reader.state(&text, 8192)).unwrap();
    assert!(all.starts_with(&start) && (8193..all.len() / 4).contains(&start.len()));
}

#[test]
fn texts_that_are_tokenized_together_get_the_tokens_that_each_would_get_alone() {
    let harness = Harness::tiny(Dialect::Jev);
    let all: Vec<String> = (0..150).chain([4000, 1, 20_000, 0, 2]).map(prose).collect();
    let mut reader = Reader::new(&harness.checkpoint.tokenizer, None);
    let mut texts = Texts::new(all.clone().into());
    for text in &all {
        let tokens = pollster::block_on(reader.question(&mut texts, usize::MAX)).unwrap();
        assert_eq!(*tokens, harness.encode(text));
    }
}
