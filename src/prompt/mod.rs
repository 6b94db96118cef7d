//! Turns questions and states into token rows, and the rows' logits into answers.
//!
//! A row is `CLS instructions SEP MASK option MASK option ... SEP state SEP`. Everything before the
//! state is its *head*. Nothing here runs the model or waits on anything but its caller.

mod bracket;
mod decode;
mod head;
mod layout;
mod plan;
mod tally;
mod temperatures;
#[cfg(test)]
pub(crate) mod tests;
mod tokens;

pub(crate) use decode::entropy_confidence;
pub(crate) use layout::{Draft, Rules};
pub(crate) use plan::Plan;
pub use temperatures::Temperatures;
pub(crate) use tokens::{CALL_BYTES, Memo, Pace};

use crate::{
    checkpoint::{Checkpoint, Config, Tokenizer},
    model::Row,
    protocol::{Dialect, Error, Options, Overflow, Question, State},
};
use head::{Head, Pieces};
use layout::Layout;
use tokens::Reader;

/// What building rows and decoding them need of a checkpoint.
#[derive(Clone, Copy)]
pub(crate) struct Prompter<'a> {
    pub config: &'a Config,
    pub tokenizer: &'a Tokenizer,
    pub temperatures: &'a Temperatures,
    pub memo: Option<&'a Memo>,
}

/// The row that upstream builds: head and state are clipped to the lengths used in training.
pub fn row(checkpoint: &Checkpoint, state: &State, question: &Question) -> Result<Row, Error> {
    single_row(checkpoint, state, question, Rules { dialect: Dialect::Laya, ..Rules::default() })
}

/// The row that the default dialect builds, with all the options in it. A state that does not fit
/// is cut as `overflow` says, and refused if that is `Error` or `Scan`.
pub fn whole_row(
    checkpoint: &Checkpoint,
    state: &State,
    question: &Question,
    overflow: Overflow,
) -> Result<Row, Error> {
    let overflow = if overflow == Overflow::Scan { Overflow::Error } else { overflow };
    single_row(checkpoint, state, question, Rules { overflow, ..Rules::default() })
}

fn single_row(
    checkpoint: &Checkpoint,
    state: &State,
    question: &Question,
    rules: Rules,
) -> Result<Row, Error> {
    let layout = Layout::new(&checkpoint.config, rules, &Options::default())?;
    let mut reader = Reader::new(&checkpoint.tokenizer, None);
    pollster::block_on(async {
        let pieces = Pieces::read(&mut reader, &mut Pieces::texts([question]), question, &layout, 1).await?;
        let state = layout.read_state(&mut reader, state, usize::MAX).await?;
        let slots = question.order.clone().unwrap_or_else(|| (0..question.options.len()).collect());
        let head = Head::new(&checkpoint.tokenizer, &pieces, &slots, &layout);
        Ok(layout.draft(head.into(), &state, None)?.build())
    })
}
