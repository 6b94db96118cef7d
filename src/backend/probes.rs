//! Built-in requests, as rows for the checkpoint in hand.

use super::{Error, Result};
use crate::{
    checkpoint::Checkpoint,
    model::Row,
    prompt::{self, Temperatures},
    protocol::{Dialect, Request},
};

/// Prose, code, JSON, logs and six languages, for int8's channel statistics.
const INT8_SAMPLE: &str = include_str!("../../models/probes/int8-sample.jsonl");
/// As varied, and sharing no text with the sample: about 1,100 tokens and 62 probabilities.
const SELF_CHECK: &str = include_str!("../../models/probes/self-check.jsonl");

/// Rows, and the temperature at which each one's logits become probabilities.
#[derive(Clone, Debug, Default)]
pub struct Probes {
    /// One for each question.
    pub rows: Vec<Row>,
    /// One for each row.
    pub temperatures: Vec<f32>,
}

impl Probes {
    /// What int8 is fitted to.
    pub fn int8_sample(checkpoint: &Checkpoint) -> Result<Self> {
        Self::parse(checkpoint, INT8_SAMPLE)
    }

    /// What a path is judged on.
    pub fn self_check(checkpoint: &Checkpoint) -> Result<Self> {
        Self::parse(checkpoint, SELF_CHECK)
    }

    /// The rows of System-One requests, given as JSON Lines.
    pub fn parse(checkpoint: &Checkpoint, requests: &str) -> Result<Self> {
        let fault = |error: crate::protocol::Error| Error::Row(error.to_string());
        let (mut probes, temperatures) = (Self::default(), Temperatures::new(&checkpoint.config));
        // A head that knows only some questions is never asked any other.
        let mut known = checkpoint.config.known_questions.iter().cycle();
        for line in requests.lines() {
            let request = Request::parse(line.as_bytes(), Dialect::default()).map_err(fault)?;
            for question in request.questions.values().map(|question| known.next().unwrap_or(question)) {
                probes.rows.push(prompt::row(checkpoint, &request.state, question).map_err(fault)?);
                probes.temperatures.push(temperatures.get(question.kind, question.options.len()));
            }
        }
        Ok(probes)
    }

    /// Every option's probability, from passes of at most `batch_tokens` or one row.
    pub fn probabilities(
        &self,
        model: &mut dyn crate::model::Forward,
        batch_tokens: usize,
    ) -> Result<Vec<f32>> {
        let (mut logits, mut rest) = (Vec::new(), &self.rows[..]);
        while !rest.is_empty() {
            let mut tokens = 0;
            let fit = rest.iter().take_while(|row| {
                tokens += row.ids.len();
                tokens <= batch_tokens
            });
            let (rows, later) = rest.split_at(fit.count().max(1));
            logits.extend(model.forward(rows)?);
            rest = later;
        }
        let rows = logits.iter().zip(&self.temperatures);
        Ok(rows
            .flat_map(|(logits, &temperature)| crate::model::softmax(&logits.options, temperature))
            .collect())
    }
}
