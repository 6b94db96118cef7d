use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::router::rules::Action;

const GOOD: &str = r#"
[models.small]
url = "http://127.0.0.1:11434/v1"
id = "qwen3:8b"
fallback = ["large"]
aliases = ["*haiku*"]
expires = "2027-03-01"

[models.large]
api_key_env = "EXAMPLE_KEY"
price = { input = 3, output = 15.0 }
quality = { code = 0.9 }
timeouts = { gap = "1m 30s" }

[routers.auto]
default = "large"
rules = [
  { when = { effort = { is = "trivial", confidence = 0.5 } }, model = "small" },
  { when = { plan = { at_least = 0.6 } }, keep = true },
]
tags = { careful = { risk = { at_least = 1.5 } } }

[routers.auto.questions]
effort = { type = "choice", criteria = { trivial = "one line", standard = "a file", hard = "design" } }
risk = { type = "score", instructions = "How costly?", criteria = ["low", "some", "high"] }
plan = { type = "noul" }

[routers.tiered]
preset = "tiers"
models = { trivial = "small", standard = "large", hard = "large" }

[breaker]
failures = 2
cooldown = "2m"
"#;

#[test]
fn values_are_read_and_options_keep_their_order() {
    let config = Config::from_toml(GOOD).unwrap();
    let options = &config.routers["auto"].questions.as_ref().unwrap()["effort"].options;
    assert_eq!(
        options.iter().map(|option| &*option.name).collect::<Vec<_>>(),
        ["trivial", "standard", "hard"]
    );
    assert_eq!(
        config.breaker,
        breaker::Settings { failures: 2, cooldown: Duration::from_secs(120), trials: 1 }
    );
    assert_eq!(config.models["large"].timeouts.gap, Duration::from_secs(90));
    assert_eq!(config.models["small"].expires, Some(jiff::civil::date(2027, 3, 1)));
    assert_eq!(config.routers["tiered"].default.as_deref(), Some("large"));
    assert_eq!(config.model("claude-haiku-4").unwrap().name, "small");
    assert!(config.model("claude-opus-4").is_none());
}

#[test]
fn a_mistake_is_named_with_its_key_and_what_would_be_valid() {
    for (good, bad, key, valid) in [
        ("[breaker]", "[braker]", "braker", "`breaker`"),
        ("fallback =", "fallbak =", "models.small.fallbak", "`fallback`"),
        (r#"["large"]"#, r#"["larg"]"#, "models.small.fallback[0]", "`small`, `large`"),
        ("id = \"qwen3:8b\"", "", "models.small.id", "needs an `id`"),
        ("http://127", "127", "models.small.url", "http or https"),
        ("http://127", "http://me:sk-secret@127", "models.small.url", "api_key_env"),
        ("2027-03-01", "1/3/2027", "models.small.expires", "2027-12-31"),
        ("EXAMPLE_KEY", "sk-secret", "models.large.api_key_env", "not the key itself"),
        ("api_key_env = \"EXAMPLE_KEY", "api_key = \"sk-secret", "models.large.api_key", "`api_key_env`"),
        ("input = 3", "input = -3", "models.large.price.input", "0 or more"),
        ("code = 0.9", "code = 90", "models.large.quality.code", "0 to 1"),
        ("\"1m 30s\"", "90", "models.large.timeouts.gap", "\"120s\""),
        ("default = \"large\"", "", "routers.auto.default", "name the model"),
        ("default = \"large\"", "default = \"Large\"", "routers.auto.default", "`large`"),
        ("default = \"large\"", "default = \"large\"\nmode = \"dry\"", "routers.auto.mode", "`shadow`"),
        (
            "default = \"large\"",
            "default = \"large\"\nkind = \"risk\"",
            "routers.auto.kind",
            "needs a choice",
        ),
        ("{ effort = { is", "{ efort = { is", "routers.auto.rules[0].when.efort", "`effort`"),
        ("is = \"trivial\"", "is = \"easy\"", "routers.auto.rules[0].when.effort.is", "`trivial`"),
        ("is = \"trivial\"", "at_most = 1", "routers.auto.rules[0].when.effort.at_most", "`is`"),
        ("confidence = 0.5", "confidence = 50", "routers.auto.rules[0].when.effort.confidence", "0 to 1"),
        ("confidence = 0.5", "confidence = nan", "routers.auto.rules[0].when.effort.confidence", "0 to 1"),
        ("model = \"small\"", "model = \"smol\"", "routers.auto.rules[0].model", "`small`"),
        ("at_least = 0.6", "confidence = 0.6", "routers.auto.rules[1].when.plan.confidence", "`at_least`"),
        ("keep = true", "keep = true, model = \"small\"", "routers.auto.rules[1]", "exactly one"),
        ("keep = true", "select = \"floor\"", "routers.auto.rules[1].min_quality", "go together"),
        ("at_least = 1.5", "at_least = 2.5", "routers.auto.tags.careful.risk.at_least", "0 to 2"),
        ("at_least = 1.5", "atleast = 1.5", "routers.auto.tags.careful.risk.atleast", "`at_least`"),
        ("instructions =", "instruction =", "routers.auto.questions.risk.instruction", "`instructions`"),
        ("\"noul\"", "\"bool\"", "routers.auto.questions.plan.type", "noul"),
        ("\"tiers\"", "\"tier\"", "routers.tiered.preset", "`tiers`"),
        (", hard = \"large\"", "", "routers.tiered.models", "`hard`"),
        ("hard = \"large\"", "hrad = \"large\"", "routers.tiered.models.hrad", "`hard`"),
        ("hard = \"large\"", "hard = \"huge\"", "routers.tiered.models.hard", "`large`"),
        ("preset = \"tiers\"", "", "routers.tiered.models", "`preset`"),
        ("routers.tiered", "routers.small", "routers.small", "rename"),
        ("failures = 2", "failures = 0", "breaker.failures", "from 1"),
        ("\"EXAMPLE_KEY\"", "sk-secret", "not TOML", "line 10"),
    ] {
        let message = Config::from_toml(&GOOD.replacen(good, bad, 1)).expect_err(bad).to_string();
        let is_right = message.starts_with(&format!("{key}: ")) && message.contains(valid);
        assert!(is_right && !message.contains("sk-secret"), "{bad}: {message}");
    }
}

fn load(name: &str, toml: &str, json: &Value) -> Result<Config, Error> {
    let read = |path: &Path| match path.to_str().unwrap() {
        "folder/layad.toml" => Ok(toml.to_owned()),
        "folder/class-router.json" => Ok(json.to_string()),
        other => Err(format!("there is no {other}")),
    };
    Config::load(&Path::new("folder").join(name), &read)
}

/// Each rule as `conditions -> chain`.
fn rules(config: &Config) -> Vec<String> {
    let router = &config.routers["auto"];
    let target = |action: &Action| match action {
        Action::Model(name) => router.chains.get(name).map_or(name.clone(), |chain| chain.join(" ")),
        _ => "keep".into(),
    };
    router.rules.iter().map(|rule| format!("{} -> {}", rule.when, target(&rule.action))).collect()
}

#[test]
fn an_empty_class_router_file_has_the_extensions_defaults() {
    let config =
        load("class-router.json", "", &json!({"$comment": "", "backend": "laya", "laya": {"router": true}}))
            .unwrap();
    let expected = [
        "task_complexity is trivial, with confidence 0.5 or more -> @smol @default",
        "task_complexity is standard, with confidence 0.5 or more -> @default @slow",
        "task_complexity is hard, with confidence 0.5 or more -> @slow @default",
        "always -> keep",
    ];
    assert_eq!(rules(&config), expected);
    assert_eq!(
        (config.routers["auto"].default.as_deref(), config.breaker),
        (Some("@default"), breaker::Settings::default())
    );
}

#[test]
fn a_class_router_files_maps_merge_and_its_questions_replace() {
    let mut file = json!({"dryRun": true, "circuitBreaker": {"cooldownMs": 1500}, "routing": {
        "questions": {"size": {"type": "choice", "criteria": {"hard": "", "tiny": "", "odd": ""}, "$comment": ""}},
        "primaryQuestion": "size", "confidenceThreshold": 0.7,
        "modelMapping": {"tiny": "a/b"}, "fallbackChains": {"@slow": ["x", "@slow"]},
    }});
    let config = load("class-router.json", "", &file).unwrap();
    let chains = |config: &Config| {
        rules(config).iter().map(|rule| rule.split(" -> ").last().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(chains(&config), ["x @slow", "a/b", "@default @slow", "keep"]);
    let router = &config.routers["auto"];
    assert_eq!((router.mode, router.questions.as_ref().unwrap().len()), (Mode::Shadow, 1));
    assert_eq!((config.breaker.cooldown, config.breaker.failures), (Duration::from_millis(1500), 3));

    (file["routing"]["defaultCategory"], file["enabled"]) = (Value::Null, json!(false));
    let config = load("class-router.json", "", &file).unwrap();
    assert_eq!(chains(&config), ["x @slow", "a/b", "keep", "keep"]);
    assert_eq!(config.routers["auto"].mode, Mode::Off);
}

#[test]
fn a_mistake_in_a_class_router_file_is_named_in_its_own_words() {
    for (routing, key) in [
        (json!({"confidenceThreshold": "high"}), "routing.confidenceThreshold: "),
        (json!({"primaryQuestion": "other"}), "routing.primaryQuestion: "),
        (json!({"modelMapping": {"hrad": "x"}}), "routing.modelMapping.hrad: "),
        (json!({"defaultCategory": "none"}), "routing.defaultCategory: "),
        (
            json!({"questions": {"task_complexity": {"type": "choice"}}}),
            "routing.questions.task_complexity.criteria: ",
        ),
    ] {
        let message = load("class-router.json", "", &json!({"routing": routing})).unwrap_err().to_string();
        assert!(message.starts_with(key), "{message}");
    }
}

#[test]
fn an_import_takes_this_files_models_by_name_alias_or_place() {
    let toml = "[models]\n'@smol' = {}\nmid.aliases = ['@def*']\nbig = {}\n[routers.auto]\nimport = 'class-router.json'\n";
    let file = json!({"circuitBreaker": {"failureThreshold": 7}});
    let message = load("layad.toml", toml, &file).unwrap_err().to_string();
    assert!(message.starts_with("routers.auto.models: ") && message.contains("@slow"), "{message}");
    let config = load("layad.toml", &format!("{toml}models = {{ '@slow' = 'big' }}"), &file).unwrap();
    assert!(rules(&config)[0].ends_with("-> @smol mid") && rules(&config)[2].ends_with("-> big mid"));
    assert_eq!(config.breaker.failures, 7);
}
