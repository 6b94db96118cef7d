//! Questions, checked and reduced to the texts that the model reads.

use std::{collections::HashSet, ops::Deref, sync::Arc};

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Value, value::RawValue};

use super::{
    Dialect, Error, ErrorKind,
    field::{Result, check_count, each, wrong_value},
    json::Json,
    limits,
    python::strip,
};

/// The questions of a request by id, in the caller's order. Cloning is cheap.
#[derive(Clone, Debug, PartialEq)]
pub struct Questions(Arc<IndexMap<String, Question>>);

/// One question.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// Its type.
    pub kind: Kind,
    /// What is asked; may be empty.
    pub instructions: String,
    /// A choice's options, a score's levels from the lowest, or a noul's false and true.
    pub options: Vec<Alternative>,
    /// The option that each slot of the row holds, if not the caller's order.
    pub order: Option<Vec<usize>>,
}

/// The type of a question. Its discriminant is the model's type index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Which of several options?
    Choice = 0,
    /// Which level of a scale?
    Score = 1,
    /// Yes or no?
    Noul = 2,
}

/// One possible answer to a question.
#[derive(Clone, Debug, PartialEq)]
pub struct Alternative {
    /// Its key among the probabilities: a label, a level's number, `false` or `true`.
    pub name: String,
    /// What the model reads.
    pub text: String,
    /// A choice's label or a score's level, as it was sent.
    pub sent: Text,
}

/// A JSON value as the model reads it. It serializes as the value that was sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text {
    text: Arc<str>,
    is_string: bool,
}

impl Kind {
    /// Every type, by index.
    pub const ALL: [Self; 3] = [Self::Choice, Self::Score, Self::Noul];

    /// The type's name on the wire.
    pub fn name(self) -> &'static str {
        ["choice", "score", "noul"][self as usize]
    }
}

/// The key, such as `choice:3-5`, under which temperatures and thresholds are kept.
pub fn bucket(kind: Kind, options: usize) -> String {
    let size = match options {
        ..=2 => "2",
        3..=5 => "3-5",
        6..=10 => "6-10",
        _ => "11+",
    };
    format!("{}:{size}", kind.name())
}

impl Text {
    pub(super) fn new(value: &Json) -> Self {
        match value {
            Json::String(text) => Self { text: (&**text).into(), is_string: true },
            other => Self { text: other.to_string().into(), is_string: false },
        }
    }

    /// A string itself, or the JSON text of any other value.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether the value was a string.
    pub fn is_string(&self) -> bool {
        self.is_string
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        // A number past the range of a float has no JSON spelling that every client reads.
        let is_json = !self.is_string && serde_json::from_str::<Value>(&self.text).is_ok();
        match is_json.then(|| serde_json::from_str::<&RawValue>(&self.text)) {
            Some(Ok(value)) => value.serialize(serializer),
            _ => serializer.serialize_str(&self.text),
        }
    }
}

impl Questions {
    /// Checks `value`, which has the form of a request's `questions`.
    pub fn from_value(value: &Value) -> Result<Self> {
        Self::read(&value.into(), Dialect::Jev)
    }

    pub(super) fn read(value: &Json, dialect: Dialect) -> Result<Self> {
        let Json::Object(entries) = value else {
            return Err(Error {
                kind: ErrorKind::Incomplete,
                ..value.mistyped("an object of id to question")
            });
        };
        if !(entries.is_empty() && dialect == Dialect::Laya) {
            check_count(entries.len(), limits::QUESTIONS, "questions")?;
        }
        let read = |(id, question): &(Box<str>, Json)| {
            let question = match strip(id) {
                "" => Err(wrong_value("a question's id must not be blank")),
                _ => Question::read(question, dialect),
            };
            Ok((id.to_string(), question.map_err(|error| error.within(&**id))?))
        };
        Ok(Self(Arc::new(entries.iter().map(read).collect::<Result<_>>()?)))
    }

    /// The bytes of ids, names and levels that a reply repeats.
    pub(super) fn echoed_bytes(&self) -> usize {
        let options = self.values().flat_map(|question| &question.options);
        self.keys().map(String::len).chain(options.map(|option| option.sent.as_str().len())).sum()
    }
}

impl Deref for Questions {
    type Target = IndexMap<String, Question>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Questions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        Self::from_value(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl Question {
    /// Checks `value`, which has the form of one of a request's `questions`.
    pub fn from_value(value: &Value) -> Result<Self> {
        Self::read(&value.into(), Dialect::Jev)
    }

    /// All that the model reads of it, but for the order of its options.
    pub fn wording(&self) -> (&'static str, &str, Vec<&str>) {
        let mut options: Vec<&str> = self.options.iter().map(|option| option.text.as_str()).collect();
        options.sort_unstable();
        (self.kind.name(), &self.instructions, options)
    }

    fn read(value: &Json, dialect: Dialect) -> Result<Self> {
        if !matches!(value, Json::Object(_)) {
            return Err(value.mistyped("an object with type, instructions and criteria"));
        }
        let kind = value.field("type", |name| {
            let named = |kind: &Kind| name.string().is_ok_and(|name| name == kind.name());
            Kind::ALL.into_iter().find(named).ok_or_else(|| wrong_value("must be choice, score or noul"))
        })?;
        let instructions = match value.get("instructions") {
            Some(Json::Array(items)) if items.is_empty() => String::new(),
            Some(Json::Object(entries)) if entries.is_empty() => String::new(),
            other => other.and_then(description).map_or(String::new(), |text| text.as_str().into()),
        };
        let words = value.optional("labels", |labels| noul_words(labels, kind))?;
        let options = value.field("criteria", |criteria| match kind {
            Kind::Choice => choice_options(criteria, dialect),
            Kind::Score => score_levels(criteria),
            Kind::Noul => noul_options(criteria, words.unwrap_or(NOUL_NAMES)),
        })?;
        let order = value.optional("option_order", |order| permutation(order, options.len()))?;
        Ok(Self { kind, instructions, options, order })
    }
}

const NOUL_NAMES: [&str; 2] = ["false", "true"];
const NOUL_DEFAULTS: [&str; 2] = ["no, the statement does not hold", "yes, the statement holds"];

/// Only null and the empty string say nothing; `0` and `false` are descriptions.
fn description(value: &Json) -> Option<Text> {
    Some(Text::new(value)).filter(|text| *value != Json::Null && !text.as_str().is_empty())
}

fn choice_options(criteria: &Json, dialect: Dialect) -> Result<Vec<Alternative>> {
    let option = |label: &Json, described: Option<Text>| {
        let sent = Text::new(label);
        let text = match described {
            Some(described) => format!("{}: {}", label.printed(), described.as_str()),
            None => label.printed(),
        };
        Alternative { name: sent.as_str().into(), text, sent }
    };
    match criteria {
        Json::Object(entries) => {
            check_count(entries.len(), limits::OPTIONS, "options")?;
            Ok(entries
                .iter()
                .map(|(name, it)| option(&Json::String(name.clone()), description(it)))
                .collect())
        }
        Json::Array(labels) => {
            check_count(labels.len(), limits::OPTIONS, "options")?;
            let mut seen = HashSet::new();
            each(labels, |_, label| {
                if matches!(label, Json::Null | Json::Array(_) | Json::Object(_)) {
                    return Err(label.mistyped("the name of an option"));
                }
                let option = option(label, None);
                // To upstream, `1` and `"1"` are two names.
                if !seen.insert((option.name.clone(), dialect == Dialect::Laya && option.sent.is_string)) {
                    return Err(wrong_value("repeats an earlier option; each needs a name of its own"));
                }
                Ok(option)
            })
        }
        other => Err(other.mistyped("an object of option name to description, or an array of names")),
    }
}

fn score_levels(criteria: &Json) -> Result<Vec<Alternative>> {
    let Json::Array(levels) = criteria else {
        return Err(criteria.mistyped("an array of level descriptions, lowest first"));
    };
    check_count(levels.len(), limits::LEVELS, "levels")?;
    each(levels, |index, level| {
        if *level == Json::Null {
            return Err(level.mistyped("the description of a level"));
        }
        let sent = Text::new(level);
        Ok(Alternative { name: index.to_string(), text: format!("level {index}: {}", sent.as_str()), sent })
    })
}

fn noul_options(criteria: &Json, words: [&str; 2]) -> Result<Vec<Alternative>> {
    let entries: &[_] = match criteria {
        Json::Null => &[],
        Json::Object(entries) => entries,
        other => return Err(other.mistyped("an object with the keys true and false, or left out")),
    };
    let mut described = [None, None];
    for (key, value) in entries {
        let side = NOUL_NAMES.iter().position(|name| key.eq_ignore_ascii_case(name));
        let refusal = || wrong_value("a noul has only the criteria true and false").within(&**key);
        described[side.ok_or_else(refusal)?] = description(value);
    }
    let option = |side: usize| Alternative {
        name: NOUL_NAMES[side].into(),
        text: format!(
            "{}: {}",
            words[side],
            described[side].as_ref().map_or(NOUL_DEFAULTS[side], Text::as_str)
        ),
        sent: Text::new(&Json::Bool(side == 1)),
    };
    Ok(vec![option(0), option(1)])
}

fn noul_words(labels: &Json, kind: Kind) -> Result<[&str; 2]> {
    if kind != Kind::Noul {
        return Err(wrong_value("only a noul takes labels"));
    }
    let word = |name| labels.get(name)?.string().ok().map(strip).filter(|word| !word.is_empty());
    match (labels, NOUL_NAMES.map(word)) {
        (Json::Object(entries), [Some(no), Some(yes)]) if entries.len() == 2 && no != yes => Ok([no, yes]),
        _ => Err(wrong_value("must give true and false a different word each, and hold nothing else")),
    }
}

fn permutation(order: &Json, count: usize) -> Result<Vec<usize>> {
    let index = |item: &Json| if let Json::Integer(index) = *item { index.try_into().ok() } else { None };
    let order: Option<Vec<usize>> = match order {
        Json::Array(items) if items.len() == count => items.iter().map(index).collect(),
        _ => None,
    };
    (order.filter(|order| (0..count).all(|option| order.contains(&option))))
        .ok_or_else(|| wrong_value(format!("must list each number from 0 to {} once", count - 1)))
}
