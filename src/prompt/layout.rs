//! How much of a state goes into a row, and which part.

use std::{fmt::Display, ops::Range, sync::Arc};

use super::{
    head::Head,
    tokens::{Reader, Tokens, is_read_whole},
};
use crate::{
    checkpoint::{Config, OptionLayout},
    model::Row,
    protocol::{Dialect, Error, ErrorKind, Options, Overflow, State, Window, limits},
};

// Upstream's windows: the trained length less the head budget and a margin, but no less than this.
const LEAST_WINDOW: usize = 64;
const WINDOW_MARGIN: usize = 8;
/// Under `BothEnds`, the bytes read at either end for each token of the trained length. Half the
/// tokens come from each end, so this allows for 16 bytes a token.
const END_BYTES_PER_TOKEN: usize = 8;

/// The engine's settings that shape rows.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub dialect: Dialect,
    pub overflow: Overflow,
    pub max_token_budget: usize,
    pub tournament_group: Option<usize>,
}

impl Default for Rules {
    fn default() -> Self {
        let max_token_budget = limits::ROW_TOKENS;
        Self { dialect: Dialect::Jev, overflow: Overflow::Error, max_token_budget, tournament_group: None }
    }
}

impl Rules {
    /// Refuses lengths over the budget.
    pub fn check(&self, options: &Options) -> Result<(), Error> {
        let budget = self.max_token_budget;
        for (name, length) in [("max_len", options.max_len), ("head_max_len", options.head_max_len)] {
            if length.is_some_and(|length| !(1..=budget).contains(&length)) {
                return Err(
                    Error::new(ErrorKind::WrongValue, format!("must be from 1 to {budget}")).within(name)
                );
            }
        }
        Ok(())
    }
}

/// The lengths and modes that hold for one request on one checkpoint.
pub struct Layout {
    /// The longest row.
    pub ceiling: usize,
    /// The budget that heads are clipped to.
    pub clip: Option<usize>,
    pub overflow: Overflow,
    pub trained: usize,
    pub parallel: bool,
    pub dialect: Dialect,
    window: usize,
}

/// A state as tokens.
pub struct StateTokens {
    pub ids: Tokens,
    /// An estimate of the tokens in a middle that was left unread.
    pub unread: usize,
    is_array: bool,
    /// Whether reading may have stopped early, at a count that is refused anyway.
    is_partial: bool,
}

/// A row before its tokens are copied together. It is small whatever the row's length.
#[derive(Clone, Debug)]
pub struct Draft {
    pub(super) head: Arc<Head>,
    state: Tokens,
    parts: [Range<usize>; 2],
    /// The row's length.
    pub tokens: usize,
    /// The tokens of the state, or of the window, that the row lacks.
    pub(super) dropped: usize,
}

impl Layout {
    pub fn new(config: &Config, rules: Rules, options: &Options) -> Result<Self, Error> {
        rules.check(options)?;
        let (ceiling, clip, overflow) = match rules.dialect {
            Dialect::Laya => (config.max_len, Some(config.head_max_len), Overflow::Truncate),
            Dialect::Jev => {
                let implied = options.max_len.map(|_| Overflow::Truncate);
                (rules.max_token_budget, None, options.overflow.or(implied).unwrap_or(rules.overflow))
            }
        };
        Ok(Self {
            ceiling: options.max_len.unwrap_or(ceiling).min(config.encoder.max_positions),
            clip: options.head_max_len.or(clip),
            overflow,
            trained: config.max_len,
            parallel: config.option_layout == OptionLayout::Parallel,
            dialect: rules.dialect,
            window: LEAST_WINDOW.max(config.max_len.saturating_sub(config.head_max_len + WINDOW_MARGIN)),
        })
    }

    /// Tokenizes `state`, or enough of it to show that [`Self::least_tokens`] is over `limit`.
    pub async fn read_state(
        &self,
        reader: &mut Reader<'_>,
        state: &State,
        limit: usize,
    ) -> Result<StateTokens, Error> {
        let (text, end_bytes) = (state.text(), self.trained * END_BYTES_PER_TOKEN);
        let tokens = |ids, unread| StateTokens {
            ids,
            unread,
            is_array: state.is_array(),
            is_partial: !is_read_whole(text),
        };
        if self.overflow == Overflow::BothEnds && text.len() > 2 * end_bytes {
            let middle =
                text.floor_char_boundary(end_bytes)..text.floor_char_boundary(text.len() - end_bytes);
            let start = reader.state(&text[..middle.start], usize::MAX).await?;
            let ids = [start, reader.state(&text[middle.end..], usize::MAX).await?].concat();
            let unread = ids.len() * middle.len() / (text.len() - middle.len()).max(1);
            return Ok(tokens(ids.into(), unread.max(1)));
        }
        let enough = match self.overflow {
            Overflow::Error => self.ceiling,
            Overflow::Scan => self.ceiling.max(limit / 2 + self.window),
            Overflow::Truncate if self.ceiling > limit => limit,
            _ => usize::MAX,
        };
        let state = tokens(reader.state(text, enough).await?, 0);
        if self.overflow == Overflow::Error && state.ids.len() > self.ceiling {
            return Err(self.state_too_long(&state, 0));
        }
        Ok(state)
    }

    /// The fewest tokens that any question's rows hold for `state`.
    pub fn least_tokens(&self, state: &StateTokens) -> usize {
        let tokens = state.ids.len();
        match self.overflow {
            // Windows overlap by half, so all but the ends is read twice.
            Overflow::Scan if tokens > self.ceiling => 2 * tokens.saturating_sub(self.window),
            Overflow::Trained | Overflow::BothEnds => tokens.min(self.ceiling).min(self.trained),
            _ => tokens.min(self.ceiling),
        }
    }

    /// The parts in which a question whose longest head is `head` reads `state`. `None` is all of it.
    pub fn windows(
        &self,
        head: &Head,
        state: &StateTokens,
    ) -> Result<impl Iterator<Item = Option<Window>> + use<>, Error> {
        let (room, tokens) = (self.room(head, state)?, state.ids.len());
        let scans = self.overflow == Overflow::Scan && tokens > room;
        let size = self.window.min(room);
        let step = (size / 2).max(1);
        let count = if scans { (tokens - size).div_ceil(step) + 1 } else { 1 };
        Ok((0..count).map(move |index| {
            let token_start = index * step;
            scans.then(|| Window { index, token_start, token_end: tokens.min(token_start + size), count })
        }))
    }

    /// The row of `head` and `state`, or of one `window` of it.
    pub fn draft(
        &self,
        head: Arc<Head>,
        state: &StateTokens,
        window: Option<Window>,
    ) -> Result<Draft, Error> {
        let Range { start, end } = window.map_or(0..state.ids.len(), |it| it.token_start..it.token_end);
        let kept = self.room(&head, state)?.min(end - start);
        let from_end = match self.overflow {
            Overflow::Error if kept < end - start => {
                return Err(self.state_too_long(state, head.ids.len() + 1));
            }
            Overflow::BothEnds => kept / 2,
            _ if state.is_array => kept,
            _ => 0,
        };
        Ok(Draft {
            tokens: self.ceiling.min(head.ids.len() + kept + 1),
            parts: [start..start + kept - from_end, end - from_end..end],
            dropped: end - start - kept + state.unread,
            state: state.ids.clone(),
            head,
        })
    }

    /// How many tokens of state fit beside `head`.
    fn room(&self, head: &Head, state: &StateTokens) -> Result<usize, Error> {
        let taken = head.ids.len() + 1;
        let fits = match self.dialect {
            // Upstream runs a row that has lost anything but a marker.
            Dialect::Laya => head.markers.last().is_some_and(|&marker| (marker as usize) < self.ceiling),
            Dialect::Jev => taken + state.ids.len().min(1) <= self.ceiling,
        };
        let room = self.ceiling.saturating_sub(taken);
        match self.overflow {
            _ if !fits => Err(self.head_too_long(taken)),
            Overflow::Trained | Overflow::BothEnds => {
                Ok(room.min(self.window.max(self.trained.saturating_sub(taken))))
            }
            _ => Ok(room),
        }
    }

    pub fn head_too_long(&self, tokens: impl Display) -> Error {
        let message = format!(
            "the instructions and options take {tokens} tokens, which leaves no room for the state in a \
             row of {}; shorten them, clip them with head_max_len, or raise max_len if it is set",
            self.ceiling
        );
        Error::new(ErrorKind::RowTooLong, message)
    }

    fn state_too_long(&self, state: &StateTokens, head_tokens: usize) -> Error {
        let message = format!(
            "the state has {}{} tokens{}, and a row holds {}; send less, or set x_overflow to \"truncate\" \
             to cut the state or to \"scan\" to read it in windows",
            if state.is_partial { "at least " } else { "" },
            state.ids.len(),
            if head_tokens > 0 { format!(" and the question {head_tokens} more") } else { String::new() },
            self.ceiling
        );
        Error::new(ErrorKind::RowTooLong, message)
    }
}

impl Draft {
    /// The row.
    pub fn build(&self) -> Row {
        let (head, [first, second]) = (&self.head, self.parts.clone());
        let spans_end = head.ids.len() - 1;
        let sep = &head.ids[spans_end..];
        let mut ids = [&head.ids[..], &self.state[first], &self.state[second], sep].concat();
        ids.truncate(self.tokens);
        let spans_end = head.parallel.then_some(spans_end as u32);
        Row { ids, markers: head.markers.clone(), kind: head.kind as u8, spans_end }
    }
}
