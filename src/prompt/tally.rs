//! Gathers what the rows of one question read and answered, across windows and rounds.

use indexmap::IndexMap;

use super::{
    Draft,
    layout::{Layout, StateTokens},
};
use crate::protocol::{Answer, Collapsed, Decision, Dialect, Overflow, Usage, Window};

/// The account of one question about one state.
#[derive(Clone, Default)]
pub struct Tally {
    tokens: usize,
    dropped: usize,
    beyond_trained_length: bool,
    clipped: bool,
    collapsed: Option<Collapsed>,
    answer: Option<Box<Answer>>,
}

impl Tally {
    /// Counts a row that is about to be read.
    pub fn count(&mut self, draft: &Draft, is_final: bool, layout: &Layout) {
        self.tokens += draft.tokens;
        // Of a tournament's earlier rounds, upstream reports only the tokens.
        if is_final || layout.dialect == Dialect::Jev {
            self.dropped = self.dropped.max(draft.dropped);
            self.beyond_trained_length |= draft.tokens > layout.trained;
            self.clipped |= draft.head.clipped;
            self.collapsed = draft.head.collapsed.or(self.collapsed);
        }
    }

    /// Keeps the `answer` of a window if it beats those of the windows before it.
    pub fn offer(&mut self, answer: Answer) {
        let strength = |answer: &Answer| match answer.decision {
            Decision::Noul { noul } => noul,
            _ => answer.answer_confidence,
        };
        if self.answer.as_ref().is_none_or(|best| strength(&answer) > strength(best)) {
            self.answer = Some(Box::new(answer));
        }
    }
}

/// The answers about `state` and their usage, from each question's id and finished tally.
pub fn summarize<'a>(
    tallies: impl Iterator<Item = (&'a str, Tally)>,
    state: &StateTokens,
    layout: &Layout,
) -> (IndexMap<String, Answer>, Usage) {
    let mut usage = Usage {
        state_tokens: state.ids.len() + state.unread,
        clipped_questions: layout.clip.map(|_| Vec::new()),
        ..Usage::default()
    };
    let mut answers = IndexMap::new();
    for (id, tally) in tallies {
        usage.input_tokens += tally.tokens;
        usage.beyond_trained_length |= tally.beyond_trained_length;
        if tally.dropped > 0 {
            usage.state_tokens_dropped = usage.state_tokens_dropped.max(tally.dropped);
            usage.truncated = true;
            usage.truncated_questions.push(id.into());
        }
        if tally.clipped {
            usage.clipped_questions.get_or_insert_default().push(id.into());
        }
        if let Some(collapsed) = tally.collapsed {
            usage.options.get_or_insert_default().insert(id.into(), collapsed);
        }
        answers.insert(id.into(), *tally.answer.expect("every question has been answered"));
    }
    let windows = answers.values().filter_map(|answer| Some(answer.window?.count)).max();
    if windows.is_some() {
        // A question short enough to fit beside the whole state read it as one window.
        let whole = Window { index: 0, token_start: 0, token_end: state.ids.len(), count: 1 };
        answers.values_mut().for_each(|answer| answer.window = answer.window.or(Some(whole)));
    }
    usage.windows = windows.or((layout.overflow == Overflow::Scan).then_some(1));
    (answers, usage)
}
