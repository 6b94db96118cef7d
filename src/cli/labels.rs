//! The flags and files that `eval`, `calibrate` and `tune` share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::{config, input};
use crate::{
    protocol::Questions,
    router::config::DEFAULT_ROUTER,
    tune::{Dataset, Given},
};

/// The keys by which a `class-router.json` is told from a file of questions.
const CLASS_ROUTER_KEYS: [&str; 8] =
    ["routing", "backend", "enabled", "dryRun", "circuitBreaker", "laya", "jev", "applyTo"];

/// Labelled rows and their questions.
#[derive(clap::Args)]
#[command(next_help_heading = "Labels")]
pub struct LabelArgs {
    /// JSON Lines or CSV of `state` (or `text`) and `label`, or upstream's JSON Lines; `-` is standard input
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// A JSON object of questions, a layad.toml or a class-router.json, for rows that bring none
    #[arg(long, value_name = "FILE")]
    questions: Option<PathBuf>,
    /// The router whose questions are meant, if the configuration has several
    #[arg(long, value_name = "NAME", requires = "questions")]
    router: Option<String>,
    /// The question that `label` answers, if there are several
    #[arg(long, value_name = "ID")]
    question: Option<String>,
    /// The accuracy to find a confidence threshold for
    #[arg(long, value_name = "SHARE", default_value = "0.95", value_parser = share)]
    pub accuracy: f64,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share =
        text.strip_suffix('%').map_or(text.parse(), |percent| percent.parse().map(|it: f64| it / 100.0));
    share.ok().filter(|share| *share > 0.0 && *share <= 1.0).ok_or("expected a share such as 0.95 or 95%")
}

/// A warning about the `unlabelled` questions, if there are any: a column's name may be misspelt.
pub fn left_out(unlabelled: &[String], effect: &str) -> Option<String> {
    (!unlabelled.is_empty()).then(|| format!("no row has a label for {}, so {effect}", unlabelled.join(", ")))
}

impl LabelArgs {
    /// The rows, and the ids of the given questions that no row has a label for.
    pub fn read(&self) -> Result<(Dataset, Vec<String>)> {
        let mut given = self.questions.as_deref().map_or(Ok(Given::default()), |path| self.given(path))?;
        if let Some(id) = &self.question {
            let ids = Vec::from_iter(given.questions.keys().cloned()).join(", ");
            ensure!(
                ids.is_empty() || given.questions.contains_key(id),
                "--question {id} is not one of {ids}"
            );
            given.primary = Some(id.clone());
        }
        let data =
            Dataset::parse(&input::read(&self.data)?, &given).with_context(|| input::name(&self.data))?;
        let unlabelled =
            given.questions.keys().filter(|id| data.questions.iter().all(|asked| asked.id != **id));
        let unlabelled = unlabelled.cloned().collect();
        Ok((data, unlabelled))
    }

    /// Whether the questions are those of a router in a layad.toml.
    pub fn is_of_toml(&self) -> bool {
        let extension = self.questions.as_deref().and_then(Path::extension);
        extension.is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    }

    fn given(&self, path: &Path) -> Result<Given> {
        if self.is_of_toml() {
            return self.of_router(path);
        }
        let mut questions: Map<String, Value> = serde_json::from_str(&input::read(path)?)
            .with_context(|| format!("{} is not a JSON object", input::name(path)))?;
        let is_setting = |key: &str| questions.get(key).is_some_and(|value| value.get("type").is_none());
        if questions.is_empty() || CLASS_ROUTER_KEYS.into_iter().any(is_setting) {
            return self.of_router(path);
        }
        // A whole request will do as well.
        if let (true, Some(Value::Object(inner))) = (is_setting("questions"), questions.get("questions")) {
            questions = inner.clone();
        }
        Questions::from_value(&questions.clone().into()).with_context(|| input::name(path))?;
        Ok(Given { questions, primary: None })
    }

    fn of_router(&self, path: &Path) -> Result<Given> {
        let routers = config::load(path)?.routers;
        let only = routers.keys().next().filter(|_| routers.len() == 1).map(String::as_str);
        let name = self.router.as_deref().or(only).unwrap_or(DEFAULT_ROUTER);
        let Some(router) = routers.get(name) else {
            bail!(
                "{} has no router {name}; name one with --router: [{}]",
                input::name(path),
                Vec::from_iter(routers.keys().cloned()).join(", ")
            );
        };
        ensure!(!router.written_questions.is_empty(), "the router {name} asks no questions");
        // If the rules turn on one question alone, that is the one that people label.
        let mut deciding = router.rules.iter().flat_map(|rule| rule.when.0.keys());
        let primary = deciding.next().filter(|first| deciding.all(|id| id == *first)).cloned();
        Ok(Given { questions: router.written_questions.clone(), primary })
    }

    /// Refuses, before any long work, an `output` that has no folder to go in or is one of the inputs.
    pub fn check_output(&self, output: &Path) -> Result<()> {
        let place = std::path::absolute(output)?;
        let is_writable = place.parent().is_some_and(Path::is_dir) && !place.is_dir();
        ensure!(is_writable, "cannot write {}: name a file in a folder that exists", output.display());
        let mut inputs = self.questions.iter().chain([&self.data]).flat_map(|path| path.canonicalize());
        let is_input = place.canonicalize().is_ok_and(|place| inputs.any(|input| input == place));
        ensure!(!is_input, "{} is an input, and would be lost; name another file", output.display());
        Ok(())
    }
}
