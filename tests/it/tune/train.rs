use std::fs;

use serde_json::{Value, json};

use super::{Desk, TIERS, effort, number, sheet, state, tier};
use crate::support::{layad, with};

/// The words tell the label, so nearly every answer should be right. Chance is a third or a half.
const LEARNT: f64 = 0.9;

fn accuracies(report: &Value) -> Vec<f64> {
    report["questions"].as_array().unwrap().iter().map(|question| number(&question["accuracy"])).collect()
}

#[test]
fn a_checkpoints_own_head_learns_by_descent_and_its_best_epoch_is_kept() {
    let desk = Desk::new();
    let outcome =
        desk.json("tune --repo tiny --data train.csv --out tuned --learning-rate 1e-3 --precision f32");
    assert_eq!((&outcome["training_rows"], &outcome["held_out_rows"]), (&json!(96), &json!(24)));
    assert_eq!(outcome["new_head"], false);
    assert!(accuracies(&outcome["before"])[0] <= 0.6, "{outcome}");
    let best = &outcome["epochs"][number(&outcome["best_epoch"]) as usize];
    assert_eq!(best["accuracy"], outcome["after"]["overall"]["accuracy"]);
    let unseen = accuracies(&desk.json("eval --repo tuned --data test.csv"));
    assert!(unseen[0] >= LEARNT, "{unseen:?} after {}", outcome["epochs"]);
}

#[test]
fn a_bare_encoder_learns_a_choice_a_score_and_a_noul_at_once() {
    let desk = Desk::new();
    desk.add_bare_encoder();
    let size =
        json!({"type": "score", "instructions": "How small?", "criteria": ["large", "medium", "small"]});
    let routine = json!({"type": "noul", "instructions": "Is it routine?"});
    desk.write("questions.json", json!({"effort": effort(), "size": size, "routine": routine}).to_string());
    let labels = |number| format!("{},{},{}", tier(number), 2 - number % 3, number % 3 == 1);
    for (name, numbers) in [("train.csv", 0..120), ("test.csv", 300..360)] {
        desk.write(name, sheet(numbers, labels).replace("label", "effort,size,routine"));
    }
    let outcome = desk.json("tune --repo bare --data train.csv --out tuned --epochs 1");
    assert_eq!((&outcome["new_head"], &outcome["before"]), (&json!(true), &Value::Null));
    assert!(number(&outcome["epochs"][0]["accuracy"]) >= LEARNT, "{}", outcome["epochs"]);

    let report = desk.json("eval --repo tuned --data test.csv --questions tuned/questions.json");
    assert!(accuracies(&report).iter().all(|&accuracy| accuracy >= LEARNT), "{:?}", accuracies(&report));
    assert!(number(&report["overall"]["calibration_error"]) <= 0.08, "{}", report["overall"]);
    assert_eq!(report["warnings"], json!([]));

    let reversed = json!({"type": "choice", "instructions": "How much work?", "criteria": ["hard", "standard", "trivial"]});
    desk.write("reversed.json", json!({"effort": reversed}).to_string());
    assert_eq!(
        accuracies(&desk.json("eval --repo tuned --data test.csv --questions reversed.json")),
        accuracies(&report)[..1]
    );

    desk.write(
        "reworded.json",
        json!({"effort": with(effort(), json!({"instructions": "How hard?"}))}).to_string(),
    );
    let log = desk.refusal("eval --repo tuned --data test.csv --questions reworded.json");
    assert!(
        log.contains("questions.effort") && log.contains("not a question that this checkpoint was tuned on"),
        "{log}"
    );
}

#[test]
fn a_choice_too_wide_for_one_stock_row_is_served_whole_as_it_was_trained() {
    let desk = Desk::new();
    let names = Vec::from_iter(('a'..='u').map(|letter| letter.to_string().repeat(6)));
    let questions = json!({"letter": {"type": "choice", "criteria": names}});
    desk.write("questions.json", questions.to_string());
    let row = |number: usize| {
        format!("{} {number},{}\n", [names[number % 21].as_str(); 4].join(" "), names[number % 21])
    };
    desk.write("train.csv", format!("text,label\n{}", String::from_iter((0..210).map(row))));
    let outcome =
        desk.json("tune --repo tiny --new-head --data train.csv --out tuned --epochs 0 --precision f32");
    assert_eq!(outcome["epochs"][0]["accuracy"], outcome["after"]["overall"]["accuracy"]);
    // So many options, so alike, are past what a random encoder of this size can keep apart.
    assert!(outcome["warnings"].to_string().contains("the encoder mixes up"), "{}", outcome["warnings"]);
    let request = json!({"state": "a", "questions": questions}).to_string();
    let reply = layad().run(&["ask", "--repo", &desk.path("tuned"), "--json"], request).json().remove(0);
    assert!(
        reply["answers"]["letter"]["choice"].is_string()
            && reply["answers"]["letter"]["x_tournament"].is_null()
    );
}

#[test]
fn the_seed_settles_the_weights_and_nothing_is_written_over() {
    let desk = Desk::new();
    let tune = |out: &str, seed: u8| {
        format!("tune --repo tiny --new-head --data train.csv --epochs 1 --out {out} --seed {seed}")
    };
    let weights = [("a", 0), ("b", 0), ("c", 1)].map(|(out, seed)| {
        desk.json(&tune(out, seed));
        desk.read(&format!("{out}/model.safetensors"))
    });
    assert!(weights[0] == weights[1] && weights[0] != weights[2]);
    for taken in ["a", "train.csv", "."] {
        assert!(desk.refusal(&tune(taken, 1)).contains("already exists"));
    }
    assert!(desk.read("a/model.safetensors") == weights[0]);
    let mut left: Vec<_> =
        fs::read_dir(desk.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["a", "b", "c", "questions.json", "test.csv", "train.csv"]);
}

#[test]
fn labels_that_follow_from_nothing_stop_early_and_are_called_no_better() {
    let desk = Desk::new();
    desk.write("noise.csv", sheet(0..100, |number| TIERS[usize::from(number % 10 == 0)].into()));
    let output = desk.run("tune --repo tiny --new-head --data noise.csv --out tuned --epochs 50");
    assert!(
        output.stdout.contains("effort, before") && output.stdout.contains("effort, after"),
        "{output:#?}"
    );
    for warning in ["no better than", "the data is too few: 2 labels", "effort hard has 0"] {
        assert!(output.stderr.contains(warning), "{warning}: {}", output.stderr);
    }
    assert!(output.stderr.contains("epoch 3:") && !output.stderr.contains("epoch 50:"), "{}", output.stderr);
}

#[test]
fn what_cannot_be_tuned_is_refused_and_leaves_nothing() {
    let desk = Desk::new();
    desk.add_bare_encoder();
    desk.write("few.csv", sheet(0..19, tier));
    desk.write("wide.json", json!({"q": {"type": "choice", "criteria": Vec::from_iter(0..22)}}).to_string());
    desk.write("wide.csv", sheet(0..30, |number| (number % 22).to_string()));
    fs::create_dir(desk.path("bert")).unwrap();
    desk.write("bert/config.json", r#"{"model_type": "bert"}"#);
    for (flags, wanted) in [
        ("--repo bare --data few.csv", "19 different states are too few"),
        ("--repo bare --data wide.csv --questions wide.json", "22 options in all"),
        ("--repo bare --data train.csv --encoder-layers 4", "the encoder has 3 layers"),
        ("--repo tiny --data train.csv --encoder-layers 2", "only a new head"),
        ("--repo bert --data train.csv", "neither a Laya checkpoint nor a ModernBERT"),
    ] {
        let log = desk.refusal(&format!("tune --out tuned {flags}"));
        assert!(log.contains(wanted) && !fs::exists(desk.path("tuned")).unwrap(), "{log}");
    }
}

#[test]
fn rows_that_were_trained_on_are_not_taken_for_unseen_ones() {
    let desk = Desk::new();
    desk.json("tune --repo tiny --new-head --data train.csv --out tuned --epochs 0");
    let warnings = desk.json("eval --repo tuned --data train.csv")["warnings"].to_string();
    assert!(warnings.contains("trained on 96 of these 120 rows"), "{warnings}");
    assert_eq!(
        desk.json("calibrate --repo tuned --data train.csv --out again.json")["after"]["overall"]["count"],
        24
    );
    assert!(!String::from_utf8(desk.read("tuned/train_report.json")).unwrap().contains(&state(0)));
}
