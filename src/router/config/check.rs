//! Checks that reach across tables: that names are defined, and that conditions can hold.

use serde_json::{Map, Value};

use super::{Config, Error, Router};
use crate::protocol::{Kind, Question, Questions};
use crate::router::rules::{Action, Condition, When};

const QUESTION_KEYS: [&str; 5] = ["type", "instructions", "criteria", "option_order", "labels"];

/// A name goes into headers and logs as it is.
fn name(name: &str, at: &str) -> Result<(), Error> {
    if name.is_empty() || name.trim() != name || name.chars().any(char::is_control) {
        return Err(Error::new(
            at,
            "a name must not be empty, hold control characters, or begin or end with a space",
        ));
    }
    Ok(())
}

/// That `name`, found at `key`, is a configured model.
pub fn model(config: &Config, name: &str, key: String) -> Result<(), Error> {
    if config.models.contains_key(name) {
        return Ok(());
    }
    Err(Error::unknown(key, "model", name, config.models.keys().map(String::as_str)))
}

/// Every `[models]` table.
pub fn models(config: &Config) -> Result<(), Error> {
    for table in config.models.values() {
        let at = format!("models.{}", table.name);
        name(&table.name, &at)?;
        table.check(&at)?;
        for (index, fallback) in table.fallback.iter().enumerate() {
            model(config, fallback, format!("{at}.fallback[{index}]"))?;
        }
    }
    Ok(())
}

/// The `questions` under `at`. A request may have keys that mean nothing; with `strict`, they are typos.
pub fn questions(questions: Map<String, Value>, at: &str, strict: bool) -> Result<Option<Questions>, Error> {
    for (id, question) in questions.iter().filter(|_| strict) {
        let mut keys = question.as_object().into_iter().flat_map(Map::keys);
        if let Some(key) = keys.find(|key| !QUESTION_KEYS.contains(&key.as_str())) {
            return Err(Error::unknown(format!("{at}.questions.{id}.{key}"), "field", key, QUESTION_KEYS));
        }
    }
    let questions = (!questions.is_empty()).then(|| Questions::from_value(&questions.into())).transpose();
    questions.map_err(|error| Error::new("", format!("{at}.{}", error.within("questions"))))
}

/// The question `id`, which is named at `key`.
fn question<'a>(questions: Option<&'a Questions>, id: &str, key: &str) -> Result<&'a Question, Error> {
    let known = questions.into_iter().flat_map(|questions| questions.keys().map(String::as_str));
    questions
        .and_then(|questions| questions.get(id))
        .ok_or_else(|| Error::unknown(key, "question", id, known))
}

/// The question `id`, which is named at `key` and must be a choice.
pub fn choice<'a>(questions: Option<&'a Questions>, id: &str, key: &str) -> Result<&'a Question, Error> {
    let question = question(questions, id, key)?;
    if question.kind != Kind::Choice {
        return Err(Error::new(
            key,
            format!("`{id}` is a {}, and this needs a choice", question.kind.name()),
        ));
    }
    Ok(question)
}

/// That `name`, found at `key`, is one of the choice's options.
pub fn option(question: &Question, name: &str, key: String) -> Result<(), Error> {
    let names = || question.options.iter().map(|option| option.name.as_str());
    if names().any(|option| option == name) {
        Ok(())
    } else {
        Err(Error::unknown(key, "option", name, names()))
    }
}

fn condition(condition: &Condition, question: &Question, at: &str) -> Result<(), Error> {
    let Condition { is, at_least, at_most, confidence } = condition;
    let valid: &[&str] = match question.kind {
        Kind::Choice => &["is", "confidence"],
        Kind::Score => &["at_least", "at_most", "confidence"],
        Kind::Noul => &["at_least", "at_most"],
    };
    let advice = format!("a condition on a {} takes `{}`", question.kind.name(), valid.join("`, `"));
    let keys = [
        is.as_ref().map(|_| "is"),
        at_least.map(|_| "at_least"),
        at_most.map(|_| "at_most"),
        confidence.map(|_| "confidence"),
    ];
    if let Some(key) = keys.iter().flatten().find(|key| !valid.contains(key)) {
        return Err(Error::new(format!("{at}.{key}"), advice));
    }
    if keys.iter().all(Option::is_none) {
        return Err(Error::new(at, advice));
    }
    let highest = (question.options.len() - 1) as f64;
    for (key, bound) in [("at_least", at_least), ("at_most", at_most)] {
        if bound.is_some_and(|bound| bound > highest) {
            return Err(Error::new(format!("{at}.{key}"), format!("this answer runs from 0 to {highest}")));
        }
    }
    if at_least.zip(*at_most).is_some_and(|(low, high)| low > high) {
        return Err(Error::new(at, "`at_least` is above `at_most`, so this can never hold"));
    }
    is.as_ref().map_or(Ok(()), |name| option(question, name, format!("{at}.is")))
}

fn when(when: &When, router: &Router, at: &str) -> Result<(), Error> {
    when.0.iter().try_for_each(|(id, it)| {
        let at = format!("{at}.{id}");
        condition(it, question(router.questions.as_ref(), id, &at)?, &at)
    })
}

/// A router, once it has been laid over its preset.
pub fn router(router: &Router, config: &Config, at: &str) -> Result<(), Error> {
    name(&router.name, at)?;
    if config.models.contains_key(&router.name) {
        return Err(Error::new(at, "a model has this name too, so a request could mean either; rename one"));
    }
    if let Some(default) = &router.default {
        model(config, default, format!("{at}.default"))?;
    }
    if let Some(id) = &router.kind {
        choice(router.questions.as_ref(), id, &format!("{at}.kind"))?;
    }
    for (index, rule) in router.rules.iter().enumerate() {
        when(&rule.when, router, &format!("{at}.rules[{index}].when"))?;
        if let Action::Model(name) = &rule.action {
            model(config, name, format!("{at}.rules[{index}].model"))?;
        }
    }
    let labels = || router.rules.iter().filter_map(|rule| rule.label.as_deref());
    for (name, tag) in &router.tags {
        for case in &tag.0 {
            when(&case.when, router, &format!("{at}.tags.{name}"))?;
            if let Some(label) =
                case.unless_label.as_deref().filter(|label| !labels().any(|known| known == *label))
            {
                return Err(Error::unknown(
                    format!("{at}.tags.{name}.unless_label"),
                    "label",
                    label,
                    labels(),
                ));
            }
        }
    }
    Ok(())
}
