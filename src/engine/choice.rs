//! Which checkpoint answers a state: `model`, then `task`, a known workflow, `lang`, `lang_guess`,
//! and last the state's own language. Reasons are worded as upstream's wherever it has the rule.

use super::{
    Settings,
    language::{self, Language},
};
use crate::{
    checkpoint::{DEFAULT_REPO, ENGLISH, MULTILINGUAL, Source, TYPED_DECISIONS},
    protocol::{Dialect, Error, ErrorKind, Options, Questions, Routing, State, python_repr},
};

/// The question ids that `typed-decisions` was tuned on.
const WORKFLOWS: [(&str, [&str; 5]); 4] = [
    ("agent_trace_observability", ["action", "needs_review", "outcome", "risk", "urgency"]),
    ("customer_service", ["action", "category", "churn_risk", "needs_human", "urgency"]),
    ("invoice_processing", ["discrepancy_severity", "disposition", "duplicate", "matches_order", "urgency"]),
    ("security_incidents", ["credential_compromise", "disposition", "severity", "true_positive", "urgency"]),
];
/// The most characters of a client's name or language code that a reply repeats.
const QUOTED_CHARS: usize = 256;

pub struct Chooser {
    pub source: Source,
    pub preload: Vec<String>,
    default: String,
    dialect: Dialect,
    /// `typed-decisions`, if it is to answer its workflows unasked.
    workflow_model: Option<String>,
}

/// What a request says about its checkpoint.
pub struct Choice {
    /// `None` if each state's language decides.
    settled: Option<Routing>,
    workflow: Option<&'static str>,
}

impl Chooser {
    pub fn new(source: Source, settings: &Settings) -> Result<Self, Error> {
        let named = |name: &String, setting: &str| {
            source.resolve(name).map(String::from).ok_or_else(|| unknown(&source, name).within(setting))
        };
        let held = |name| source.resolve(name).map(String::from);
        let usual = if settings.dialect == Dialect::Laya { MULTILINGUAL } else { ENGLISH };
        let default = match &settings.default_model {
            Some(name) => named(name, "LAYA_DEFAULT_MODEL")?,
            None => held(usual).unwrap_or_else(|| source.main().into()),
        };
        let mut preload: Vec<String> = match (&settings.preload, source.single()) {
            (Some(names), _) => {
                names.iter().map(|name| named(name, "LAYA_MODELS")).collect::<Result<_, _>>()?
            }
            (None, Some(single)) => vec![single.into()],
            (None, None) => [ENGLISH, MULTILINGUAL].into_iter().filter_map(held).collect(),
        };
        preload.sort();
        preload.dedup();
        let workflow_model = held(TYPED_DECISIONS).filter(|_| settings.auto_task);
        Ok(Self { source, preload, default, dialect: settings.dialect, workflow_model })
    }

    /// How many checkpoints automatic choice can reach.
    pub fn reachable(&self) -> usize {
        let reaches = |name: &&str| {
            [ENGLISH, MULTILINGUAL, &self.default].contains(name)
                || self.workflow_model.as_deref() == Some(name)
        };
        self.source.names().into_iter().filter(reaches).count()
    }

    /// The checkpoint that `model` names, or `None` if it leaves the choice open.
    pub fn resolve(&self, model: &str) -> Result<Option<&str>, Error> {
        if let Some(name) = self.source.resolve(model) {
            return Ok(Some(name));
        }
        let name = model.trim().to_lowercase();
        let version = name.rsplit('/').next().and_then(|last| last.strip_prefix("jev"));
        let is_jev = version.is_some_and(|version| !version.starts_with(char::is_alphabetic));
        // Upstream refuses an unknown name only if it looks like a path.
        let is_ignored =
            self.dialect == Dialect::Laya && !name.starts_with(['.', '~']) && !name.contains(['/', '\\']);
        if is_jev || is_ignored || ["", "auto", DEFAULT_REPO].contains(&name.as_str()) {
            return Ok(None);
        }
        Err(unknown(&self.source, model))
    }

    /// All of the choice that is the same for every state of a request.
    pub fn by_request(&self, questions: &Questions, options: &Options) -> Result<Choice, Error> {
        let explicit =
            |name: &str, reason: String| Choice { settled: Some(self.routing(name, reason)), workflow: None };
        let model = options.model.as_deref().unwrap_or_default();
        if let Some(name) = self.resolve(model).map_err(|error| error.within("model"))? {
            return Ok(explicit(name, format!("explicit model={}", quoted(name))));
        }
        if let Some(task) = options.task.as_deref().filter(|task| !task.trim().is_empty()) {
            let name = self.source.resolve(task).ok_or_else(|| unknown(&self.source, task).within("task"))?;
            return Ok(explicit(name, format!("explicit task={}", quoted(task))));
        }
        let has_ids =
            |ids: &[&str]| ids.len() == questions.len() && ids.iter().all(|&id| questions.contains_key(id));
        let workflow = WORKFLOWS.iter().find(|(_, ids)| has_ids(ids)).map(|(workflow, _)| *workflow);
        let settled = match (self.source.single(), workflow, &self.workflow_model) {
            (Some(single), ..) => Some(self.routing(single, "the only checkpoint of its repo".into())),
            (None, Some(workflow), Some(name)) => Some(
                self.routing(name, format!("question ids match the '{workflow}' typed-decisions workflow")),
            ),
            _ => self.by_hint(options),
        };
        Ok(Choice { settled, workflow })
    }

    /// The checkpoint for one `state` of the request that made `choice`.
    pub fn choose(&self, choice: &Choice, state: &State) -> Routing {
        let routing = choice.settled.clone().unwrap_or_else(|| self.by_detection(state));
        Routing { workflow: choice.workflow, ..routing }
    }

    fn by_hint(&self, options: &Options) -> Option<Routing> {
        if let Some((code, language)) =
            options.lang.as_deref().and_then(|it| Some((it, language::of_code(it)?)))
        {
            return Some(self.for_language(Some(language), format!("explicit lang={}", quoted(code))));
        }
        let language = language::of_code(options.lang_guess.as_deref()?)?;
        let text = if language == Language::English { "English" } else { "non-English" };
        Some(
            self.for_language(
                Some(language),
                format!("lang_guess: the caller identified this as {text} text"),
            ),
        )
    }

    fn by_detection(&self, state: &State) -> Routing {
        if self.dialect == Dialect::Laya {
            let verdict = language::upstream::detect(state, &self.default);
            return Routing {
                detection: verdict.detection,
                ..self.for_language(verdict.language, verdict.reason)
            };
        }
        let verdict = language::detect(state);
        self.for_language(verdict.language, verdict.reason.into())
    }

    fn for_language(&self, language: Option<Language>, reason: String) -> Routing {
        let wanted =
            language.map(|language| if language == Language::English { ENGLISH } else { MULTILINGUAL });
        self.routing(wanted.and_then(|name| self.source.resolve(name)).unwrap_or(&self.default), reason)
    }

    fn routing(&self, name: &str, reason: String) -> Routing {
        Routing { model: name.into(), repo: self.source.repo(name), reason, ..Routing::default() }
    }
}

fn unknown(source: &Source, name: &str) -> Error {
    let message = format!(
        "no checkpoint is called {}; use one of {}, or leave it out",
        quoted(name),
        source.names().join(", ")
    );
    Error::new(ErrorKind::UnknownModel, message)
}

fn quoted(text: &str) -> String {
    python_repr(&text.chars().take(QUOTED_CHARS).collect::<String>())
}
