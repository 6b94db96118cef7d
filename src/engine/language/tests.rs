use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    Language::{English, Other},
    Verdict, of_code, upstream,
};

fn detect(state: &Value) -> Verdict {
    super::detect(&state.into())
}

fn records(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The prompts and their labels were written by a language model, and the detector was not tuned on them.
#[test]
fn nineteen_in_twenty_prompts_of_each_kind_reach_the_right_checkpoint() {
    let prompts = records(include_str!("prompts.jsonl"));
    for (label, is_other) in [("english", false), ("other", true)] {
        let states =
            prompts.iter().filter(|prompt| prompt["language"] == label).map(|prompt| &prompt["state"]);
        let wrong: Vec<_> =
            states.clone().filter(|state| (detect(state).language == Some(Other)) != is_other).collect();
        assert_eq!(states.count(), 100);
        assert!(wrong.len() <= 5, "{label}: {wrong:#?}");
    }
}

#[test]
fn the_writers_language_decides() {
    let english_log = "Unable to reach the server because the certificate has expired.\n".repeat(500);
    let cases = [
        (json!("fix flaky test"), Some(English)),
        (json!("i think i broke it"), Some(English)),
        (json!("unblock docs.example.com, shop.example.com today"), Some(English)),
        (json!("Assign to Björn Åkesson"), Some(English)),
        (json!("What does \"je ne sais quoi\" mean?"), Some(English)),
        (json!("compute Δt and σ per sample"), Some(English)),
        (json!("explain this\n```\npara cada valor en la lista\n```"), Some(English)),
        (json!({"cliente": "Álvaro Núñez de la Peña", "problema": "package never arrived"}), Some(English)),
        (json!(english_log), Some(English)),
        (json!("Konto gesperrt"), Some(Other)),
        (json!("l'export ne marche plus"), Some(Other)),
        (json!("mujhe samajh nahi aaya"), Some(Other)),
        (json!("MEU PEDIDO ESTA ATRASADO"), Some(Other)),
        (json!("fix 这个 bug"), Some(Other)),
        (json!("Привет"), Some(Other)),
        (json!({"team": "customer support", "body": ["je n'arrive pas a payer"]}), Some(Other)),
        (json!(format!("por qué falla esto\n{english_log}")), Some(Other)),
        (json!(format!("{english_log}por qué falla esto?")), Some(Other)),
        (json!(""), None),
        (json!("7f3a-09c1 /var/log 42 🙂"), None),
        (json!({"count": 3}), None),
    ];
    for (state, expected) in cases {
        assert_eq!(detect(&state).language, expected, "{:.200}", state.to_string());
    }
}

#[test]
fn a_message_is_found_among_thousands_of_ids() {
    let mut fields: Vec<String> = (0..5000).map(|id| format!("id-{id}")).collect();
    fields[2500] = "necesito cambiar la fecha de entrega".into();
    assert_eq!(detect(&json!(fields)).language, Some(Other));
}

#[test]
fn a_huge_state_is_read_only_in_part_however_many_short_fields_it_has() {
    let among_ids = [vec!["id-7".into(); 23], vec!["some words ".repeat(1000)]].concat();
    for state in
        [json!("é word ".repeat(1 << 20)), json!(vec!["some words ".repeat(100); 5000]), json!(among_ids)]
    {
        let read: usize =
            super::sample::excerpts(&(&state).into()).iter().map(|excerpt| excerpt.text.len()).sum();
        assert!((1000..=2048).contains(&read), "{read} bytes");
    }
}

#[test]
fn language_codes_are_read_in_their_usual_forms() {
    let cases = [
        (&["en", " EN-us ", "en_GB.UTF-8", "eng", "English"][..], Some(English)),
        (&["de", "pt-BR", "zh_CN.UTF-8", "enm"], Some(Other)),
        (&["", " ", "C", "C.UTF-8", "POSIX", "und", "-x"], None),
    ];
    for (codes, expected) in cases {
        codes.iter().for_each(|code| assert_eq!(of_code(code), expected, "{code:?}"));
    }
}

/// The file holds what `Router().route(state)` of `laya` 0.4.15 returns.
#[test]
fn compat_detection_equals_upstreams() {
    for record in records(include_str!("upstream/recorded.jsonl")) {
        let verdict = upstream::detect(&(&record["state"]).into(), "multilingual");
        assert_eq!(verdict.detection, record["detection"], "{}", record["state"]);
        assert_eq!(verdict.language == Some(English), record["model"] == "english", "{}", record["state"]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_judged_alike_alone_and_in_an_object(
        text in "(\\PC|[ \n'’\"`:.(İéa-eA-E-]|```){0,60}",
        repeats in prop::sample::select(vec![1, 80]),
    ) {
        let text = text.repeat(repeats);
        prop_assert_eq!(detect(&json!(text)), detect(&json!({"key": [text]})));
        let script = |state: Value| upstream::detect(&(&state).into(), "english").detection["script"].clone();
        prop_assert_eq!(script(json!(text)), script(json!({"key": [text]})));
    }
}
