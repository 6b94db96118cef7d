use serde_json::{Value, json};

use super::{Desk, TIERS, TINY, effort, number, sheet, state, tier};
use crate::support::Server;

/// The tiny checkpoint's own temperature for a choice of three.
const OWN_TEMPERATURE: f64 = 1.25;
/// Probabilities are rounded to four decimals.
const ROUNDING: f64 = 1e-3;

fn ask(server: &Server, model: &str, number: usize) -> Value {
    let request = json!({"model": model, "state": state(number), "questions": {"effort": effort()}});
    server.post("/v1/systemone", &request).json()["answers"]["effort"].take()
}

/// The probabilities of `answer`, had its temperature been `factor` times as high.
fn warmed(answer: &Value, factor: f64) -> [f64; 3] {
    let weights = TIERS.map(|tier| number(&answer["probabilities"][tier]).powf(factor.recip()));
    weights.map(|weight| weight / weights.iter().sum::<f64>())
}

#[test]
fn the_temperature_that_made_the_labels_is_found_and_served() {
    let (desk, plain) = (Desk::new(), Server::start(&[], &[]));
    let gold = |number| {
        let shares = warmed(&ask(&plain, "english", number), 0.8 / OWN_TEMPERATURE);
        let probabilities = Value::from_iter(TIERS.into_iter().zip(shares));
        format!("{}\n", json!({"state": state(number), "gold": {"effort": {"probabilities": probabilities}}}))
    };
    desk.write("gold.jsonl", String::from_iter((0..40).map(gold)));
    let result = desk.json("calibrate --repo tiny --data gold.jsonl --out fitted.json");
    assert!(
        number(&result["after"]["overall"]["brier"]) < number(&result["before"]["overall"]["brier"]) / 100.0
    );

    let file: Value = serde_json::from_slice(&desk.read("fitted.json")).unwrap();
    assert!((number(&file["temperature"][0]) - 0.8).abs() <= 0.01, "{file}");
    // What the data says nothing about stays as it was.
    assert_eq!(
        (&file["temperature"][2], &file["temperature_by_options"]),
        (&json!(1.75), &json!({"score:3-5": 1.125}))
    );

    let calibrated = Server::start(&["--calibration", &desk.path("fitted.json")], &[]);
    let (found, wanted) =
        (ask(&calibrated, "english", 99), warmed(&ask(&plain, "english", 99), 0.8 / OWN_TEMPERATURE));
    for (tier, wanted) in TIERS.into_iter().zip(wanted) {
        assert!(
            (number(&found["probabilities"][tier]) - wanted).abs() <= ROUNDING,
            "{found} against {wanted}"
        );
    }
    assert!(!calibrated.log().contains("fitted for"), "{}", calibrated.log());
}

#[test]
fn a_file_reaches_only_its_own_checkpoint_and_its_bins_apply() {
    let desk = Desk::new();
    let bins = json!({"choice:3-5": {"bins": 4, "values": [0.1, 0.2, 0.2, 0.2]}});
    let file = json!({"temperature": [5, 5, 5], "binning_map": bins, "model_id_or_path": TINY});
    desk.write("binned.json", file.to_string());
    let extra = json!({"mine": TINY}).to_string();
    let server =
        Server::start(&["--calibration", &desk.path("binned.json")], &[("LAYA_EXTRA_MODELS", &extra)]);
    assert_eq!(ask(&server, "mine", 0)["x_answer_confidence"], 0.2);
    assert!(number(&ask(&server, "english", 0)["x_answer_confidence"]) >= 0.33);

    let log = desk.run("eval --repo tiny --data test.csv --calibration binned.json").stderr;
    assert!(log.contains("a calibration that was fitted for"), "{log}");
}

#[test]
fn a_bad_file_or_too_few_labels_are_refused() {
    let desk = Desk::new();
    let short = json!({"temperature": [1, 1, 1], "binning_map": {"noul:2": {"bins": 2, "values": [0.5]}}});
    for (file, wanted) in [(json!({"temperature": [1, 1]}), "temperature"), (short, "binning_map.noul:2")] {
        desk.write("bad.json", file.to_string());
        let log = desk.refusal("eval --repo tiny --data test.csv --calibration bad.json");
        assert!(log.contains(&format!("bad.json is not a calibration file: {wanted}")), "{log}");
    }
    desk.write("few.csv", sheet(0..9, tier));
    assert!(desk.refusal("calibrate --repo tiny --data few.csv --out few.json").contains("too few"));
    assert!(!std::fs::exists(desk.path("few.json")).unwrap());
}
