use serde_json::{Value, json};

use super::{Harness, even, logits_of};
use crate::{
    model::Row,
    protocol::{Dialect, ErrorKind, Reply},
};

fn choice(options: usize) -> Value {
    let names: Vec<_> = (0..options).map(|index| format!("o{index}")).collect();
    json!({"state": "s", "questions": {"q": {"type": "choice", "criteria": names}}})
}

/// Asks a model that weighs option `i` as `weight(i)`, and returns the options of each row too.
fn play(harness: &Harness, request: &Value, weight: impl Fn(usize) -> f32) -> (Reply, Vec<Vec<usize>>) {
    let texts: Vec<_> = (0..255).map(|index| harness.encode(&format!(" o{index}"))).collect();
    let tokenizer = &harness.checkpoint.tokenizer;
    let options = |row: &Row| -> Vec<usize> {
        let spans =
            row.ids.split(|&id| id == tokenizer.sep).nth(1).unwrap().split(|&id| id == tokenizer.mask);
        spans.skip(1).map(|span| texts.iter().position(|text| text == span).unwrap()).collect()
    };
    let model = |row: &Row| logits_of(&options(row).into_iter().map(&weight).collect::<Vec<_>>());
    let (reply, rows) = harness.ask(request, model).unwrap();
    assert_eq!(reply.usage.input_tokens, rows.iter().map(|row| row.ids.len()).sum::<usize>());
    (reply, rows.iter().map(options).collect())
}

#[test]
fn more_than_twenty_options_meet_in_even_groups_and_a_final() {
    let harness = Harness::tiny(Dialect::Jev);
    let (reply, rows) = play(&harness, &choice(20), |_| 1.0);
    assert_eq!((rows.len(), &reply.answers["q"].tournament), (1, &None));

    let mut request = choice(35);
    request["questions"]["q"]["option_order"] = (0..35).rev().collect();
    let (reply, rows) = play(&harness, &request, |option| if option == 12 { 2.0 } else { 1.0 });
    assert_eq!(rows, [(0..11).collect(), (11..23).collect(), (23..35).collect(), vec![0, 12, 23]]);
    assert_eq!(reply.answers["q"].choice(), Some("o12"));
    let report = json!({"finalists": ["o0", "o12", "o23"], "rounds": 1, "option_order_dropped": true});
    assert_eq!(json!(reply.answers["q"].tournament), report);
}

#[test]
fn a_consistent_model_gets_its_whole_distribution_back() {
    let weight = |option: usize| 1.0 + (option * 37 % 101) as f32;
    for (options, group, rounds) in [(255, None, 1), (30, Some(3), 3), (3, Some(2), 1)] {
        let mut harness = Harness::tiny(Dialect::Jev);
        harness.rules.tournament_group = group;
        let answer = &play(&harness, &choice(options), weight).0.answers["q"];
        assert_eq!(answer.tournament.as_ref().unwrap().rounds, rounds);
        let total: f32 = (0..options).map(weight).sum();
        for (option, probability) in answer.probabilities().unwrap().values().enumerate() {
            assert!((probability - f64::from(weight(option) / total)).abs() <= 0.000_051);
        }
    }
}

#[test]
fn upstream_plays_only_when_told_and_gives_losers_nothing() {
    let mut harness = Harness::tiny(Dialect::Laya);
    assert_eq!(play(&harness, &choice(25), |_| 1.0).1.len(), 1);

    harness.rules.tournament_group = Some(2);
    let answer = &play(&harness, &choice(4), |option| [1.0, 2.0, 1.0, 2.0][option]).0.answers["q"];
    assert_eq!(json!(answer.probabilities()), json!({"o0": 0.0, "o1": 0.5, "o2": 0.0, "o3": 0.5}));
    assert_eq!(answer.entropy_confidence, Some(0.0));

    let mut ordered = choice(4);
    ordered["questions"]["q"]["option_order"] = json!([3, 2, 1, 0]);
    assert_eq!(play(&harness, &ordered, |_| 1.0).1, [[3, 2, 1, 0]]);
}

#[test]
fn a_final_that_might_not_fit_is_refused_before_the_first_round() {
    let mut request = choice(32);
    for option in [1, 17] {
        request["questions"]["q"]["criteria"][option] = format!("{option}{}", " far".repeat(300)).into();
    }
    let harness = Harness::tiny(Dialect::Jev);
    let longest = harness.ask(&request, even).unwrap().1.iter().map(|row| row.ids.len()).max();
    request["max_len"] = json!(longest);
    assert_eq!(harness.ask(&request, |_| panic!("a row ran")).unwrap_err().kind, ErrorKind::RowTooLong);
}
