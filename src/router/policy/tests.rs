use serde_json::{Value, json};

use super::*;
use crate::protocol::{self, Answer, Request};
use crate::router::config::PRESETS;
use crate::{Engine, Settings, checkpoint::Source};

const MODELS: &str = r#"
    [models]
    small = { context = 1300, supports = ["tools"], fallback = ["mid"], quality = { code = 0.3, chat = 0.65 } }
    mid = { price = { output = 1 }, fallback = ["large"], quality = { code = 0.62, chat = 0.8 }, expires = 2027-06-30 }
    dear = { price = { output = 8.3 }, quality = { code = 0.78, chat = 0.8 } }
    large = { price = { output = 66.7 }, quality = { code = 0.9, chat = 0.9 } }
"#;

fn config(router: &str) -> Config {
    Config::from_toml(&format!("{MODELS}\n[routers.auto]\n{router}")).unwrap()
}

fn tiers() -> Config {
    config("preset = 'tiers'\nmodels = { trivial = 'small', standard = 'mid', hard = 'large' }")
}

/// Real answers to the router's questions, with the fields that rules read set by `given`: for each question
/// in order, a noul's probability, `[score, confidence]` or `[choice, confidence]`.
fn answers(router: &Router, given: &Value) -> Answers {
    static ENGINE: std::sync::LazyLock<Engine> =
        std::sync::LazyLock::new(|| Engine::new(Source::tiny(), Settings::default()).unwrap());
    let mut answers =
        ENGINE.ask_blocking(Request::new("x", router.questions.clone().unwrap())).unwrap().answers;
    assert_eq!(answers.len(), given.as_array().unwrap().len());
    for (Answer { decision, .. }, given) in answers.values_mut().zip(given.as_array().unwrap()) {
        let number = |value: &Value| value.as_f64().unwrap();
        match decision {
            protocol::Decision::Noul { noul } => *noul = number(given),
            protocol::Decision::Score { score, confidence, .. } => {
                (*score, *confidence) = (number(&given[0]), number(&given[1]))
            }
            protocol::Decision::Choice { choice, confidence, .. } => {
                (*choice, *confidence) = (given[0].as_str().unwrap().into(), number(&given[1]));
            }
        }
    }
    answers
}

fn decide(config: &Config, reading: Reading, context: Context, open: &[&str], today: Date) -> Decision {
    let (router, is_open) = (&config.routers["auto"], &|name: &str| open.contains(&name));
    Situation { config, context, today, is_open }.decide(router, router.mode, reading, &Tallies::new())
}

const TODAY: Date = Date::constant(2027, 6, 30);

fn answered(config: &Config, given: Value) -> Reading {
    Reading::Answered(answers(&config.routers["auto"], &given))
}

/// Each row is the answers, then `model reason label #tags`, with `-` for no model.
fn check_table(config: &Config, rows: &[(Value, &str)]) {
    for (given, expected) in rows {
        let it = decide(config, answered(config, given.clone()), Context::default(), &[], TODAY);
        let words = [it.model.unwrap_or("-".into()), it.reason.to_string()].into_iter().chain(it.label);
        let words: Vec<_> = words.chain(it.tags.iter().map(|tag| format!("#{tag}"))).collect();
        assert_eq!(words.join(" "), *expected, "{given}");
    }
}

#[test]
fn the_presets_are_the_six_below() {
    assert_eq!(PRESETS.map(|(name, _)| name), ["tiers", "bands", "response", "review", "phase", "frontier"]);
}

#[test]
fn tiers_moves_at_a_confidence_of_one_half() {
    for (tier, routed) in [("trivial", "small routed"), ("standard", "mid routed"), ("hard", "large routed")]
    {
        let rows = [(0.4999, "- low-confidence"), (0.5, routed), (0.5001, routed)];
        check_table(&tiers(), &rows.map(|(confidence, expected)| (json!([[tier, confidence]]), expected)));
    }
}

#[test]
fn bands_moves_only_at_the_ends() {
    let rows = [
        (json!([[0.4999, 0.6]]), "small routed"),
        (json!([[0.5, 0.6]]), "small routed"),
        (json!([[0.5, 0.5999]]), "- low-confidence"),
        (json!([[0.5001, 1]]), "- kept"),
        (json!([[1.4999, 1]]), "- kept"),
        (json!([[1.5, 0.5999]]), "- low-confidence"),
        (json!([[1.5, 0.6]]), "large routed"),
        (json!([[1.5001, 0.6001]]), "large routed"),
    ];
    check_table(&config("preset = 'bands'\nmodels = { cheap = 'small', strong = 'large' }"), &rows);
}

#[test]
fn response_labels_in_order_and_spares_verification_the_premise_tag() {
    let rows = [
        (json!([0.5999, 0.5999, [2.7999, 1]]), "- kept normal"),
        (json!([0.5999, 0.5999, [2.8, 0]]), "- kept normal #false-premise"),
        (json!([0.5999, 0.6, [3, 1]]), "- kept bounded-verification"),
        (json!([0, 0.6001, [0, 1]]), "- kept bounded-verification"),
        (json!([0.6, 1, [0, 1]]), "- kept decomposition"),
        (json!([0.6001, 1, [2.8001, 1]]), "- kept decomposition #false-premise"),
    ];
    check_table(&config("preset = 'response'"), &rows);
}

#[test]
fn review_tags_a_reply_on_either_sign_of_evasion() {
    let rows = [
        (json!([0.5999, 0.3501, [1.4999, 1]]), "- kept"),
        (json!([0.6, 1, [0, 1]]), "- kept #evasive"),
        (json!([0, 0.35, [0, 1]]), "- kept #evasive"),
        (json!([0, 1, [1.5, 0]]), "- kept #unmet"),
        (json!([0.6001, 0.3499, [1.5001, 1]]), "- kept #evasive #unmet"),
    ];
    check_table(&config("preset = 'review'"), &rows);
}

#[test]
fn phase_suggests_at_seven_tenths_and_is_not_applied() {
    let config = config("preset = 'phase'\nmodels = { build = 'mid', design = 'large', general = 'small' }");
    for (phase, routed) in [
        ("build", "mid routed build"),
        ("design", "large routed design"),
        ("general", "small routed general"),
    ] {
        let rows = [(0.6999, "- low-confidence"), (0.7, routed), (0.7001, routed)];
        check_table(&config, &rows.map(|(sure, expected)| (json!([[phase, sure], ["moving", 1]]), expected)));
    }
    for (progress, tagged) in
        [("stalled", "- low-confidence #stalled"), ("misframed", "- low-confidence #badly-framed")]
    {
        let rows = [(0.6999, "- low-confidence"), (0.7, tagged)];
        check_table(
            &config,
            &rows.map(|(sure, expected)| (json!([["build", 0], [progress, sure]]), expected)),
        );
    }
    let decision = decide(
        &config,
        answered(&config, json!([["build", 1], ["moving", 1]])),
        Context::default(),
        &[],
        TODAY,
    );
    assert_eq!((decision.apply, config.routers["auto"].history), (false, 8));
}

#[test]
fn frontier_picks_by_difficulty_for_the_kind_of_work() {
    let rows = [
        (json!([["chat", 1], [0.5, 0], [0, 1]]), "small routed easy"),
        (json!([["code", 1], [0.4999, 0], [0, 1]]), "mid routed easy"),
        (json!([["chat", 1], [0.5001, 0], [1.4999, 1]]), "mid routed"),
        (json!([["code", 1], [1.4999, 0], [0, 1]]), "dear routed"),
        (json!([["code", 1], [1.5, 0], [0, 1]]), "large routed hard"),
        (json!([["code", 1], [1.5001, 0], [1.5, 0]]), "large routed hard #risky"),
    ];
    check_table(&config("preset = 'frontier'\ndefault = 'large'"), &rows);
}

/// `model reason chain`.
fn placed(decision: Decision) -> String {
    format!("{} {} {}", decision.model.unwrap_or("-".into()), decision.reason, decision.chain.join(","))
}

#[test]
fn the_model_is_the_first_of_its_chain_that_fits_and_is_not_open() {
    let (config, tomorrow) = (tiers(), TODAY.tomorrow().unwrap());
    let (any, images) = (Needs::default(), Needs { images: true, ..Needs::default() });
    for (needs, open, today, expected) in [
        (Needs { tokens: 1000, tools: true, ..any }, &[][..], TODAY, "small routed small,mid"),
        (Needs { tokens: 1001, ..any }, &[], TODAY, "mid routed mid"),
        (images, &[], TODAY, "mid routed mid"),
        (any, &["small"], TODAY, "mid routed mid"),
        (any, &["small", "mid"], TODAY, "- all-circuits-open "),
        (any, &[], tomorrow, "small routed small"),
        (images, &[], tomorrow, "- no-fit "),
    ] {
        let context = Context { needs, ..Context::default() };
        assert_eq!(
            placed(decide(&config, answered(&config, json!([["trivial", 1]])), context, open, today)),
            expected
        );
    }
}

#[test]
fn staying_gives_no_model_unless_the_current_one_cannot_serve() {
    let config = tiers();
    let on = |current| Context { current, ..Context::default() };
    let (mid, unknown) = (on(Current::Known(&config.models["mid"])), on(Current::Unknown));
    let trivial = |confidence: f64| answered(&config, json!([["trivial", confidence]]));
    for (reading, context, open, expected) in [
        (trivial(0.1), mid, &[][..], "- low-confidence mid,large"),
        (trivial(0.1), mid, &["mid"], "large low-confidence large"),
        (trivial(1.0), Context { is_approval: true, ..mid }, &[], "- kept mid,large"),
        (trivial(1.0), Context { is_approval: true, ..unknown }, &[], "small routed small,mid"),
        (
            trivial(1.0),
            Context { is_pinned: true, ..on(Current::Known(&config.models["large"])) },
            &[],
            "- kept large",
        ),
        (Reading::Failed, mid, &[], "- classifier-failed mid,large"),
        (Reading::Failed, on(Current::Foreign), &[], "- classifier-failed "),
        (Reading::Failed, unknown, &[], "mid classifier-failed mid,large"),
        (Reading::Answered(Answers::new()), unknown, &[], "mid classifier-failed mid,large"),
        (Reading::NoText, mid, &[], "- kept mid,large"),
        (Reading::Disabled, mid, &[], "- disabled "),
    ] {
        assert_eq!(placed(decide(&config, reading, context, open, TODAY)), expected);
    }
}

#[test]
fn with_no_rule_the_default_is_used_and_selection_passes_over_open_circuits() {
    let decide = |router, open| {
        placed(decide(&config(router), Reading::Answered(Answers::new()), Context::default(), open, TODAY))
    };
    assert_eq!(decide("default = 'dear'", &[]), "dear default dear");
    let floor = "default = 'dear'\nrules = [{ select = 'floor', min_quality = 0.7 }]";
    assert_eq!(decide(floor, &[]), "mid routed mid,large,dear,small");
    assert_eq!(decide(floor, &["mid"]), "dear routed dear,large,small");
    assert_eq!(decide(floor, &["small", "mid", "dear", "large"]), "- all-circuits-open ");
}
