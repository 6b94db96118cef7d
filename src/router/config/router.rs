//! A `[routers.NAME]` table, laid over the preset or the imported file that it starts from.

use std::path::PathBuf;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Config, Error, ReadFile, check, class_router, parse_toml, values};
use crate::protocol::Questions;
use crate::router::breaker;
use crate::router::frontier::{Method, Picker};
use crate::router::rules::{Action, Rule, Tag, When};

/// The built-in policies by name. Each is a router's table whose model names are for the user to fill in.
pub const PRESETS: [(&str, &str); 6] = [
    ("tiers", include_str!("../../../models/presets/tiers.toml")),
    ("bands", include_str!("../../../models/presets/bands.toml")),
    ("response", include_str!("../../../models/presets/response.toml")),
    ("review", include_str!("../../../models/presets/review.toml")),
    ("phase", include_str!("../../../models/presets/phase.toml")),
    ("frontier", include_str!("../../../models/presets/frontier.toml")),
];

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(4);

/// Whether a router's decisions are made, and followed.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// They are made and followed.
    #[default]
    On,
    /// They are made, reported and recorded, but the proxy uses the default.
    Shadow,
    /// Nothing is classified.
    Off,
}

/// A policy: questions, and rules that turn their answers into a model.
#[derive(Debug)]
pub struct Router {
    /// The table's name.
    pub name: String,
    /// Its mode at start-up.
    pub mode: Mode,
    /// The model for when no rule holds; absent only where the router need not name one.
    pub default: Option<String>,
    /// What the classifier is asked; absent if no rule depends on an answer.
    pub questions: Option<Questions>,
    /// The same, as they were written, for sending to another server.
    pub written_questions: Map<String, Value>,
    /// The first that holds wins.
    pub rules: Vec<Rule>,
    /// By name.
    pub tags: IndexMap<String, Tag>,
    /// The choice whose answer is the kind of work.
    pub kind: Option<String>,
    /// Earlier turns that the classifier reads.
    pub history: usize,
    /// Whether it also reads the model's reply to the last turn.
    pub reply: bool,
    /// How long the classifier may take.
    pub timeout: Duration,
    /// The checkpoint that answers; automatic if absent.
    pub checkpoint: Option<String>,
    /// Imported chains, which replace those of the models that they start from.
    pub chains: IndexMap<String, Vec<String>>,
}

/// A rule as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RuleTable {
    pub when: When,
    pub model: Option<String>,
    pub keep: bool,
    pub label: Option<String>,
    pub select: Option<Method>,
    #[serde(deserialize_with = "values::optional::amount")]
    pub cost_weight: Option<f64>,
    #[serde(deserialize_with = "values::optional::amount")]
    pub time_weight: Option<f64>,
    #[serde(deserialize_with = "values::optional::fraction")]
    pub min_quality: Option<f64>,
}

/// A router as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Table {
    pub preset: Option<String>,
    pub import: Option<PathBuf>,
    pub models: IndexMap<String, String>,
    pub mode: Option<Mode>,
    pub default: Option<String>,
    pub questions: Map<String, Value>,
    pub rules: Option<Vec<RuleTable>>,
    pub tags: IndexMap<String, Tag>,
    pub kind: Option<String>,
    pub history: Option<usize>,
    pub reply: Option<bool>,
    #[serde(deserialize_with = "values::optional::duration")]
    pub timeout: Option<Duration>,
    pub checkpoint: Option<String>,
    #[serde(skip)]
    pub chains: IndexMap<String, Vec<String>>,
    /// A `class-router.json` may do without a default.
    #[serde(skip)]
    pub is_imported: bool,
}

impl RuleTable {
    fn build(self, at: &str) -> Result<Rule, Error> {
        let weighs = matches!(self.select, Some(Method::Knee | Method::Weighted));
        if self.min_quality.is_some() != (self.select == Some(Method::Floor)) {
            return Err(Error::new(
                format!("{at}.min_quality"),
                r#"`min_quality` and `select = "floor"` go together"#,
            ));
        }
        if !weighs && (self.cost_weight.is_some() || self.time_weight.is_some()) {
            return Err(Error::new(
                at,
                r#"`cost_weight` and `time_weight` need `select = "weighted"` or `"knee"`"#,
            ));
        }
        let action = match (self.model, self.keep, self.select.map(Picker::new)) {
            (Some(model), false, None) => Action::Model(model),
            (None, true, None) => Action::Keep,
            (None, false, Some(usual)) => Action::Select(Picker {
                method: usual.method,
                cost_weight: self.cost_weight.unwrap_or(usual.cost_weight),
                time_weight: self.time_weight.unwrap_or(usual.time_weight),
                min_quality: self.min_quality.unwrap_or(usual.min_quality),
            }),
            _ => return Err(Error::new(at, "give exactly one of `model`, `keep = true` and `select`")),
        };
        Ok(Rule { when: self.when, action, label: self.label })
    }
}

impl Table {
    /// Every mention of a model.
    pub fn model_names(&self) -> impl Iterator<Item = &String> {
        let in_rules = self.rules.iter().flatten().filter_map(|rule| rule.model.as_ref());
        in_rules.chain(&self.default).chain(self.chains.values().flatten())
    }

    /// Puts the user's models in the places that a preset or an import leaves for them. A place that is not
    /// in `given` takes the model that has its name or, in an import, its alias.
    fn fill(&mut self, given: &IndexMap<String, String>, config: &Config, at: &str) -> Result<(), Error> {
        let by_alias = self.is_imported;
        let filled = |place: &mut String| {
            let named = if by_alias { config.model(place) } else { config.models.get(place) };
            *place = match (given.get(place), named) {
                (Some(name), _) => {
                    check::model(config, name, format!("{at}.models.{place}")).map(|()| name.clone())?
                }
                (None, Some(model)) => model.name.clone(),
                (None, None) => {
                    let problem = format!(
                        r#"name the model that stands for `{place}`: models = {{ "{place}" = "NAME" }}"#
                    );
                    return Err(Error::new(format!("{at}.models"), problem));
                }
            };
            Ok(())
        };
        let mut chains: Vec<_> = self.chains.drain(..).collect();
        let in_chains = chains.iter_mut().flat_map(|(first, chain)| chain.iter_mut().chain([first]));
        let in_rules = self.rules.iter_mut().flatten().filter_map(|rule| rule.model.as_mut());
        in_rules.chain(&mut self.default).chain(in_chains).try_for_each(filled)?;
        // Two places may be filled with one model, which then has the candidates of both.
        for (first, chain) in chains {
            self.chains.entry(first).or_default().extend(chain);
        }
        Ok(())
    }

    fn base(&self, at: &str, read: ReadFile) -> Result<(Self, Option<breaker::Settings>), Error> {
        match (&self.preset, &self.import) {
            (Some(_), Some(_)) => Err(Error::new(at, "give `preset` or `import`, not both")),
            (Some(name), None) => {
                let unknown =
                    || Error::unknown(format!("{at}.preset"), "preset", name, PRESETS.map(|(name, _)| name));
                let (_, text) = PRESETS.iter().find(|(preset, _)| preset == name).ok_or_else(unknown)?;
                Ok((parse_toml(text)?, None))
            }
            (None, Some(path)) => {
                let key = format!("{at}.import");
                let text = read(path).map_err(|problem| Error::new(&key, problem))?;
                let imported = class_router::read(&text)
                    .map_err(|error| Error::new(key, format!("{}: {error}", path.display())))?;
                Ok((imported.table, imported.breaker))
            }
            (None, None) if !self.models.is_empty() => {
                Err(Error::new(format!("{at}.models"), "this fills in a `preset` or an `import`; give one"))
            }
            (None, None) => Ok((Self::default(), None)),
        }
    }

    /// The checked router, and the breaker settings of the file that it imports.
    pub fn build(
        self,
        name: &str,
        config: &Config,
        read: ReadFile,
    ) -> Result<(Router, Option<breaker::Settings>), Error> {
        let at = format!("routers.{name}");
        let (mut base, breaker) = self.base(&at, read)?;
        let places: IndexSet<&str> = base.model_names().map(String::as_str).collect();
        if let Some(place) = self.models.keys().find(|place| !places.contains(place.as_str())) {
            return Err(Error::unknown(format!("{at}.models.{place}"), "place for a model", place, places));
        }
        base.rules = base.rules.filter(|_| self.rules.is_none());
        base.default = base.default.filter(|_| self.default.is_none());
        base.fill(&self.models, config, &at)?;
        base.questions.extend(self.questions);
        base.tags.extend(self.tags);
        base.chains.extend(self.chains);

        let is_imported = self.is_imported || base.is_imported;
        let rules = self.rules.or(base.rules).unwrap_or_default().into_iter().enumerate();
        let router = Router {
            name: name.to_owned(),
            mode: self.mode.or(base.mode).unwrap_or_default(),
            default: self.default.or(base.default),
            questions: check::questions(base.questions.clone(), &at, !is_imported)?,
            written_questions: base.questions,
            rules: rules
                .map(|(index, rule)| rule.build(&format!("{at}.rules[{index}]")))
                .collect::<Result<_, _>>()?,
            tags: base.tags,
            kind: self.kind.or(base.kind),
            history: self.history.or(base.history).unwrap_or(0),
            reply: self.reply.or(base.reply).unwrap_or(false),
            timeout: self.timeout.or(base.timeout).unwrap_or(DEFAULT_TIMEOUT),
            checkpoint: self.checkpoint.or(base.checkpoint),
            chains: base.chains,
        };
        let names_models = router.rules.iter().any(|rule| !matches!(rule.action, Action::Keep));
        if router.default.is_none() && (names_models || router.rules.is_empty()) && !is_imported {
            return Err(Error::new(
                format!("{at}.default"),
                "name the model for when no rule holds or the classifier fails",
            ));
        }
        check::router(&router, config, &at)?;
        Ok((router, breaker))
    }
}
