//! The probabilities that an engine or a server gives for every label of a data set.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::Value;

use super::{Asked, Dataset, Error, Example, Progress, Result};
use crate::{
    engine::Engine,
    protocol::{ErrorKind, Kind, Options, Questions, Request},
};

/// Requests in flight: enough to fill an engine's batches, and few enough for a hosted service.
const WORKERS: usize = 4;
/// How far from 1 rounded probabilities may sum.
const SUM_TOLERANCE: f64 = 0.05;

/// What was answered about a [`Dataset`].
#[derive(Clone, Debug, Default)]
pub struct Answers {
    /// For each of [`Dataset::labels`], a probability for each option.
    pub probabilities: Vec<Vec<f64>>,
    /// The models that answered.
    pub models: BTreeSet<String>,
    /// How many states were cut to fit.
    pub truncated: usize,
}

impl Answers {
    /// Asks `engine` about every example, with the same `options`.
    pub fn from_engine(
        engine: &Engine,
        options: &Options,
        data: &Dataset,
        progress: &dyn Progress,
    ) -> Result<Self> {
        Self::collect(data, progress, |example| {
            let questions = Questions::from_value(&data.questions_of(example))?;
            let request = Request { state: example.state(), questions, options: options.clone() };
            let reply = engine.ask_blocking(request).map_err(|error| match error.kind {
                ErrorKind::Unavailable | ErrorKind::UnknownModel => error.into(),
                _ => Error::Row { line: example.line, reason: error.to_string() },
            })?;
            Ok(serde_json::to_value(reply).expect("a reply is JSON"))
        })
    }

    /// Gathers the System-One reply that `ask` gets for each example. The first failure ends it.
    pub(super) fn collect(
        data: &Dataset,
        progress: &dyn Progress,
        ask: impl Fn(&Example) -> Result<Value> + Sync,
    ) -> Result<Self> {
        progress.begin("answering", data.examples.len());
        let next = AtomicUsize::new(0);
        let work = || {
            let mut done = Vec::new();
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(example) = data.examples.get(index) else { return done };
                let answers = ask(example).and_then(|reply| Self::read(data, example, &reply));
                if answers.is_err() {
                    next.store(data.examples.len(), Ordering::Relaxed);
                }
                done.push((index, answers));
                progress.advance(1);
            }
        };
        let mut done: Vec<_> = std::thread::scope(|scope| {
            let workers = [(); WORKERS].map(|()| scope.spawn(work));
            workers.into_iter().flat_map(|worker| worker.join().expect("a worker does not panic")).collect()
        });
        done.sort_by_key(|(index, _)| *index);
        done.into_iter().try_fold(Self::default(), |mut all, (_, one)| {
            let one = one?;
            all.probabilities.extend(one.probabilities);
            all.models.extend(one.models);
            all.truncated += one.truncated;
            Ok(all)
        })
    }

    fn read(data: &Dataset, example: &Example, reply: &Value) -> Result<Self> {
        let answer = |asked: &Asked| {
            probabilities(asked, &reply["answers"][&asked.id]).ok_or_else(|| Error::Row {
                line: example.line,
                reason: format!("the reply has no valid probabilities for {}", asked.id),
            })
        };
        let asked = example.labels.iter().map(|label| &data.questions[label.question]);
        Ok(Self {
            probabilities: asked.map(answer).collect::<Result<_>>()?,
            models: reply["model"].as_str().map(Into::into).into_iter().collect(),
            truncated: usize::from(reply["usage"]["truncated"] == true),
        })
    }
}

fn probabilities(asked: &Asked, answer: &Value) -> Option<Vec<f64>> {
    let share = |value: &Value| value.as_f64().filter(|share| (0.0..=1.0).contains(share));
    if asked.question.kind == Kind::Noul {
        return share(&answer["noul"]).map(|yes| vec![1.0 - yes, yes]);
    }
    let by_option = asked.question.options.iter().map(|option| share(&answer["probabilities"][&option.name]));
    by_option.collect::<Option<Vec<_>>>().filter(|all| (all.iter().sum::<f64>() - 1.0).abs() <= SUM_TOLERANCE)
}
