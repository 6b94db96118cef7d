//! Keeps a pass within the memory that a GPU has at that moment, which it may share with others.

use super::{Error, Result};
use crate::model::{Forward, Logits, Row};

/// A pass has room for one pick in this many tokens; ordinary rows have one in 25 or more.
pub(super) const TOKENS_PER_PICK: usize = 4;

/// Runs a batch in halves when it is too long or the device runs out of memory, down to single rows.
pub(super) struct Splitting {
    pub model: Box<dyn Forward>,
    /// The most tokens in a pass of several rows, which bounds the buffers that the model takes.
    pub batch_tokens: usize,
}

impl Splitting {
    fn run<T>(
        &mut self,
        rows: &[Row],
        pass: fn(&mut dyn Forward, &[Row]) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let tokens: usize = rows.iter().map(|row| row.ids.len()).sum();
        let picks: usize = rows.iter().map(|row| 1 + row.markers.len()).sum();
        if rows.len() <= 1 || tokens.max(picks * TOKENS_PER_PICK) <= self.batch_tokens {
            match pass(&mut *self.model, rows) {
                Err(error) if error.is_out_of_memory() && rows.len() <= 1 => {
                    return Err(Error::OutOfMemory(format!(
                        "the GPU has too little free memory for a row of {tokens} tokens; \
                         send less text, free some of its memory or load fewer checkpoints"
                    )));
                }
                Err(error) if error.is_out_of_memory() => {
                    tracing::warn!("the GPU ran out of memory on {tokens} tokens; running them in halves");
                }
                outcome => return outcome,
            }
        }
        let (first, second) = rows.split_at(rows.len() / 2);
        let mut results = self.run(first, pass)?;
        results.extend(self.run(second, pass)?);
        Ok(results)
    }
}

impl Forward for Splitting {
    fn forward(&mut self, rows: &[Row]) -> Result<Vec<Logits>> {
        self.run(rows, |model, rows| model.forward(rows))
    }

    fn encode(&mut self, rows: &[Row]) -> Result<Vec<f32>> {
        self.run(rows, |model, rows| model.encode(rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails with `cause` past `room` tokens. A row's logits are its length and its pass's.
    struct Cramped {
        room: usize,
        cause: &'static str,
    }

    impl Forward for Cramped {
        fn forward(&mut self, rows: &[Row]) -> Result<Vec<Logits>> {
            let tokens: usize = rows.iter().map(|row| row.ids.len()).sum();
            if tokens > self.room {
                return Err(candle_core::Error::Msg(self.cause.into()).into());
            }
            let logits =
                |row: &Row| Logits { options: vec![row.ids.len() as f32, tokens as f32], act: vec![] };
            Ok(rows.iter().map(logits).collect())
        }
    }

    fn run(model: &mut Splitting, lengths: &[usize]) -> Result<Vec<Vec<f32>>> {
        let row = |&length| Row { ids: vec![0; length], markers: vec![0], kind: 0, spans_end: None };
        let logits = model.forward(&lengths.iter().map(row).collect::<Vec<_>>())?;
        Ok(logits.into_iter().map(|logits| logits.options).collect())
    }

    #[test]
    fn a_batch_that_does_not_fit_is_answered_in_parts_and_a_row_that_does_not_is_an_error() {
        let causes = [
            "DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")",
            "CublasError(CUBLAS_STATUS_ALLOC_FAILED)",
            "Failed to create metal resource: Buffer",
            "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
        ];
        for cause in causes {
            let mut model = Splitting { model: Box::new(Cramped { room: 10, cause }), batch_tokens: 100 };
            let error = run(&mut model, &[2, 11]).unwrap_err();
            assert!(
                matches!(&error, Error::OutOfMemory(text) if text.contains("a row of 11 tokens")),
                "{error}"
            );
            assert_eq!(
                run(&mut model, &[1, 2, 9, 4]).unwrap(),
                [[1.0, 3.0], [2.0, 3.0], [9.0, 9.0], [4.0, 4.0]]
            );
        }
    }

    #[test]
    fn only_a_single_row_exceeds_the_batch_size_and_other_failures_are_not_retried() {
        let mut model = Splitting { model: Box::new(Cramped { room: 100, cause: "lost" }), batch_tokens: 50 };
        assert_eq!(run(&mut model, &[90, 20, 30]).unwrap(), [[90.0, 90.0], [20.0, 50.0], [30.0, 50.0]]);
        // Few tokens, but more picks than a pass of 50 has room for.
        assert_eq!(run(&mut model, &[2; 8]).unwrap(), [[2.0, 8.0]; 8]);
        model.batch_tokens = 1000;
        assert_eq!(run(&mut model, &[90, 20]).unwrap_err().to_string(), "lost");
    }
}
