//! Labelled rows, from upstream's JSON Lines or from JSON Lines or CSV of states and labels.
//!
//! No row is skipped: one that cannot be used stops the reading, and is named by its line.

mod label;
mod records;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use self::records::{LABEL, Record, STATE};
use super::{Error, Result};
use crate::protocol::{Question, State};

/// Labelled states.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dataset {
    /// Every distinct question that has a label, in the order of first use.
    pub questions: Vec<Asked>,
    /// The rows, in the file's order.
    pub examples: Vec<Example>,
}

/// A question of a [`Dataset`].
#[derive(Clone, Debug, PartialEq)]
pub struct Asked {
    /// Its id, which other questions may share if each row brings its own.
    pub id: String,
    /// As it was written.
    pub json: Value,
    /// As the model reads it.
    pub question: Question,
}

/// One state and the right answers about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    /// Where it starts in its file, counting from 1.
    pub line: usize,
    /// A text, or any other JSON value but null.
    pub state: Value,
    /// At least one.
    pub labels: Vec<Label>,
}

/// The right answer to one question.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    /// An index into [`Dataset::questions`].
    pub question: usize,
    /// A weight for each option; they sum to 1.
    pub target: Vec<f64>,
}

/// The questions for rows that bring none of their own.
#[derive(Clone, Debug, Default)]
pub struct Given {
    /// By id, in the form of a request's `questions`.
    pub questions: Map<String, Value>,
    /// The one that a row's `label` answers, if there are several.
    pub primary: Option<String>,
}

impl Dataset {
    /// Reads the text of a JSON Lines, JSON or CSV file.
    pub fn parse(text: &str, given: &Given) -> Result<Self> {
        let mut reader = Reader { data: Self::default(), known: HashMap::new(), given };
        records::each(text, given, |record| reader.add(record))?;
        if reader.data.examples.is_empty() {
            return Err(Error::Data("it has no rows".into()));
        }
        Ok(reader.data)
    }

    /// The same questions, with only the examples that `keep` accepts.
    pub fn filter(&self, mut keep: impl FnMut(&Example) -> bool) -> Self {
        let examples = self.examples.iter().filter(|example| keep(example)).cloned().collect();
        Self { questions: self.questions.clone(), examples }
    }

    /// Every label, with its example.
    pub fn labels(&self) -> impl Iterator<Item = (&Example, &Label)> {
        self.examples.iter().flat_map(|example| example.labels.iter().map(move |label| (example, label)))
    }

    /// The questions that `example` has labels for, in the form of a request's `questions`.
    pub fn questions_of(&self, example: &Example) -> Value {
        let asked = example.labels.iter().map(|label| &self.questions[label.question]);
        asked.map(|asked| (asked.id.clone(), asked.json.clone())).collect()
    }
}

impl Example {
    /// The state as the model reads it.
    pub fn state(&self) -> State {
        (&self.state).into()
    }
}

struct Reader<'a> {
    data: Dataset,
    /// The index of each question, by its id and JSON text.
    known: HashMap<(String, String), usize>,
    given: &'a Given,
}

impl Reader<'_> {
    fn add(&mut self, record: Record) -> Result<(), String> {
        let state = record.field(&STATE)?.ok_or("it has no `state` or `text`")?.clone();
        let questions = match record.field(&["questions"])? {
            Some(own) => own.as_object().ok_or("`questions` must be an object of id to question")?,
            None => &self.given.questions,
        };
        if questions.is_empty() {
            return Err("it has no `questions`; name a file of them with --questions".into());
        }
        let mut labels = Vec::new();
        for (id, (form, value)) in self.written_labels(&record, questions)? {
            let json = questions.get(id).ok_or_else(|| {
                format!("it labels {id:?}, which is not one of the questions ({})", list(questions.keys()))
            })?;
            let question = self.intern(id, json)?;
            let target = label::target(&self.data.questions[question].question, form, value);
            labels.push(Label { question, target: target.map_err(|reason| format!("{id}: {reason}"))? });
        }
        if labels.is_empty() {
            return Err("it has no label; fill in `label` or `expected`, or remove the row".into());
        }
        self.data.examples.push(Example { line: record.line, state, labels });
        Ok(())
    }

    /// The labels of `record` by question id. As upstream has it, `gold` wins over `expected`.
    fn written_labels<'a>(
        &self,
        record: &'a Record,
        questions: &'a Map<String, Value>,
    ) -> Result<IndexMap<&'a str, (label::Form, &'a Value)>, String> {
        let mut written = IndexMap::new();
        for (name, form) in [("expected", label::Form::Expected), ("gold", label::Form::Gold)] {
            let Some(by_id) = record.field(&[name])? else { continue };
            let by_id =
                by_id.as_object().ok_or(format!("`{name}` must be an object keyed by question id"))?;
            let present = by_id.iter().filter(|(_, value)| !value.is_null());
            written.extend(present.map(|(id, value)| (id.as_str(), (form, value))));
        }
        if !written.is_empty() {
            return Ok(written);
        }
        for id in questions.keys().filter(|id| !STATE.contains(&id.as_str())) {
            written.extend(record.field(&[id])?.map(|value| (id.as_str(), (label::Form::Plain, value))));
        }
        if let Some(value) = record.field(&[LABEL])?.filter(|_| !questions.contains_key(LABEL)) {
            let is_meant = |id: &&String| questions.len() == 1 || self.given.primary.as_ref() == Some(id);
            let id = questions.keys().find(is_meant).ok_or_else(|| {
                format!("`label` could answer any of {}; name one with --question", list(questions.keys()))
            })?;
            if written.insert(id, (label::Form::Plain, value)).is_some_and(|(_, other)| other != value) {
                return Err(format!("`label` and `{id}` answer the same question differently"));
            }
        }
        Ok(written)
    }

    fn intern(&mut self, id: &str, json: &Value) -> Result<usize, String> {
        let key = (id.to_owned(), json.to_string());
        if let Some(&index) = self.known.get(&key) {
            return Ok(index);
        }
        let question = Question::from_value(json).map_err(|error| format!("question {id}: {error}"))?;
        self.data.questions.push(Asked { id: id.into(), json: json.clone(), question });
        self.known.insert(key, self.known.len());
        Ok(self.known.len() - 1)
    }
}

fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| name.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
}
