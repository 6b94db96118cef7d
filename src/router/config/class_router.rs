//! Reads the `class-router.json` of `@ejstembler/pi-classifier-router` as a router's table.
//!
//! As in that extension, `modelMapping` and `fallbackChains` merge by key over the defaults, `questions`
//! replaces them whole, and an unknown key is only a warning.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::router::{RuleTable, Table};
use super::{Error, Mode, PRESETS, check, parse_toml, values};
use crate::router::breaker;
use crate::router::rules::{Condition, When};

const DEFAULT_QUESTION: &str = "task_complexity";
/// Each default category, with its model and that model's fallback.
const DEFAULT_TIERS: [(&str, &str, &str); 3] =
    [("trivial", "@smol", "@default"), ("standard", "@default", "@slow"), ("hard", "@slow", "@default")];
/// Keys that set up the extension itself.
const EXTENSION_KEYS: [&str; 5] = ["backend", "jev", "laya", "notify", "applyTo"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a JSON object")]
struct File {
    enabled: Option<bool>,
    dry_run: Option<bool>,
    routing: Routing,
    circuit_breaker: Option<CircuitBreaker>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a JSON object")]
struct Routing {
    questions: Option<Map<String, Value>>,
    primary_question: String,
    model_mapping: IndexMap<String, String>,
    fallback_chains: IndexMap<String, Vec<String>>,
    #[serde(deserialize_with = "values::fraction")]
    confidence_threshold: f64,
    default_category: Option<String>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl Default for Routing {
    fn default() -> Self {
        Self {
            questions: None,
            primary_question: DEFAULT_QUESTION.into(),
            model_mapping: IndexMap::new(),
            fallback_chains: IndexMap::new(),
            confidence_threshold: 0.5,
            default_category: Some("standard".into()),
            other: Map::new(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a JSON object")]
struct CircuitBreaker {
    #[serde(deserialize_with = "values::optional::positive")]
    failure_threshold: Option<u32>,
    cooldown_ms: Option<u64>,
    #[serde(deserialize_with = "values::optional::positive")]
    half_open_max_trials: Option<u32>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// What the file says.
pub struct Imported {
    pub table: Table,
    pub breaker: Option<breaker::Settings>,
}

fn warn_of(prefix: &str, other: &Map<String, Value>) {
    for key in other.keys().filter(|key| !key.starts_with('$') && !EXTENSION_KEYS.contains(&key.as_str())) {
        tracing::warn!("ignoring the unknown key `{prefix}{key}` of the class-router file");
    }
}

/// The question of the `tiers` preset, under the extension's id.
fn default_questions() -> Result<Map<String, Value>, Error> {
    let tiers: Table = parse_toml(PRESETS[0].1)?;
    Ok(tiers.questions.into_values().map(|question| (DEFAULT_QUESTION.to_owned(), question)).collect())
}

pub fn read(text: &str) -> Result<Imported, Error> {
    let json: Value =
        serde_json::from_str(text).map_err(|error| Error::new("", format!("not JSON: {error}")))?;
    let file: File =
        serde_path_to_error::deserialize(json).map_err(|error| Error::at(error.path(), error.inner()))?;
    warn_of("", &file.other);
    let mode = match (file.enabled, file.dry_run) {
        (Some(false), _) => Mode::Off,
        (_, Some(true)) => Mode::Shadow,
        _ => Mode::On,
    };
    let breaker = file.circuit_breaker.map(|given| {
        warn_of("circuitBreaker.", &given.other);
        let usual = breaker::Settings::default();
        breaker::Settings {
            failures: given.failure_threshold.unwrap_or(usual.failures),
            cooldown: given.cooldown_ms.map_or(usual.cooldown, Duration::from_millis),
            trials: given.half_open_max_trials.unwrap_or(usual.trials),
        }
    });
    Ok(Imported { table: Table { mode: Some(mode), ..file.routing.into_table()? }, breaker })
}

impl Routing {
    fn into_table(mut self) -> Result<Table, Error> {
        warn_of("routing.", &self.other);
        let questions = self.questions.map_or_else(default_questions, Ok)?;
        let checked = check::questions(questions.clone(), "routing", false)?;
        let primary = check::choice(checked.as_ref(), &self.primary_question, "routing.primaryQuestion")?;
        for category in self.model_mapping.keys() {
            check::option(primary, category, format!("routing.modelMapping.{category}"))?;
        }
        if let Some((model, _)) = self.fallback_chains.iter().find(|(_, chain)| chain.is_empty()) {
            return Err(Error::new(format!("routing.fallbackChains.{model}"), "list at least one model"));
        }
        for (category, model, fallback) in DEFAULT_TIERS {
            self.model_mapping.entry(category.into()).or_insert(model.into());
            self.fallback_chains.entry(model.into()).or_insert(vec![model.into(), fallback.into()]);
        }

        let mapping = &self.model_mapping;
        let default = self.default_category.map(|category| {
            let known = mapping.keys().map(String::as_str);
            mapping
                .get(&category)
                .ok_or_else(|| Error::unknown("routing.defaultCategory", "category", &category, known))
        });
        let default = default.transpose()?;
        let rule = |category: &String| {
            let model = mapping.get(category).or(default).cloned();
            let condition = Condition {
                is: Some(category.clone()),
                confidence: Some(self.confidence_threshold),
                ..Condition::default()
            };
            let when = When([(self.primary_question.clone(), condition)].into());
            RuleTable {
                when,
                keep: model.is_none(),
                model,
                label: Some(category.clone()),
                ..RuleTable::default()
            }
        };
        let rules = primary.options.iter().map(|option| rule(&option.name));
        let rules = rules.chain([RuleTable { keep: true, ..RuleTable::default() }]).collect();
        let mut table = Table {
            default: default.cloned(),
            questions,
            rules: Some(rules),
            is_imported: true,
            ..Table::default()
        };
        // A chain that no category leads to, such as a default that the file has mapped away, names no models.
        self.fallback_chains.retain(|first, _| table.model_names().any(|name| name == first));
        table.chains = self.fallback_chains;
        Ok(table)
    }
}
