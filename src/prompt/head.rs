//! The part of a row that holds its question.

use std::collections::{HashSet, VecDeque};

use super::{
    layout::Layout,
    tokens::{Reader, Texts, Tokens},
};
use crate::{
    checkpoint::Tokenizer,
    protocol::{Collapsed, Error, Kind, Question},
};

// Upstream's clipping.
const OPTION_TOKENS: usize = 48;
const INSTRUCTIONS_RESERVE: usize = 16;
const LEAST_SPAN: usize = 4;
const LEAST_INSTRUCTIONS: usize = 8;

/// The texts of a question, each tokenized on its own.
pub struct Pieces {
    kind: Kind,
    instructions: Tokens,
    pub options: Vec<Tokens>,
}

/// `CLS instructions SEP`, a span of MASK and text for each option, and `SEP`.
#[derive(Debug)]
pub struct Head {
    pub ids: Vec<u32>,
    pub markers: Vec<u32>,
    pub kind: Kind,
    pub parallel: bool,
    /// Whether clipping took any text.
    pub clipped: bool,
    pub collapsed: Option<Collapsed>,
}

impl Pieces {
    /// What [`Self::read`] takes for each of `questions` in turn.
    pub fn texts<'a>(questions: impl IntoIterator<Item = &'a Question>) -> Texts {
        let mut texts = VecDeque::new();
        for question in questions {
            texts.push_back(format!("{} question: {}", question.kind.name(), question.instructions));
            texts.extend(question.options.iter().map(|option| format!(" {}", option.text)));
        }
        Texts::new(texts)
    }

    /// Tokenizes `question`, which is next in `texts`. Its options will be spread over this many `rows`.
    pub async fn read(
        reader: &mut Reader<'_>,
        texts: &mut Texts,
        question: &Question,
        layout: &Layout,
        rows: usize,
    ) -> Result<Self, Error> {
        let enough = layout.clip.map_or(layout.ceiling, |budget| budget.max(OPTION_TOKENS));
        let instructions = reader.question(texts, enough).await?;
        let (mut options, mut tokens) = (Vec::new(), instructions.len() * rows);
        for _ in &question.options {
            let text = reader.question(texts, enough).await?;
            tokens += text.len();
            if layout.clip.is_none() && tokens > layout.ceiling * rows {
                return Err(layout.head_too_long(format_args!("at least {}", tokens / rows)));
            }
            options.push(text);
        }
        Ok(Self { kind: question.kind, instructions, options })
    }
}

impl Head {
    /// The head that holds the options `slots`, in that order.
    pub fn new(tokenizer: &Tokenizer, pieces: &Pieces, slots: &[usize], layout: &Layout) -> Self {
        let mut instructions = &*pieces.instructions;
        let mut options: Vec<&[u32]> = slots.iter().map(|&option| &*pieces.options[option]).collect();
        let whole = instructions.len() + spans_length(&options);
        let collapsed = layout.clip.and_then(|budget| clip(&mut instructions, &mut options, budget));
        let clipped = instructions.len() + spans_length(&options) < whole;

        let mut ids = [&[tokenizer.cls], instructions, &[tokenizer.sep]].concat();
        let mut markers = Vec::new();
        for option in options {
            markers.push(ids.len() as u32);
            ids.push(tokenizer.mask);
            ids.extend(option);
        }
        ids.push(tokenizer.sep);
        Self { ids, markers, kind: pieces.kind, parallel: layout.parallel, clipped, collapsed }
    }
}

fn spans_length(options: &[&[u32]]) -> usize {
    options.iter().map(|option| 1 + option.len()).sum()
}

/// Squeezes a head into about `budget` tokens as upstream does, and says if options became identical.
fn clip(instructions: &mut &[u32], options: &mut [&[u32]], budget: usize) -> Option<Collapsed> {
    let cut = |tokens: &mut &[u32], length: usize| *tokens = &tokens[..length.min(tokens.len())];
    options.iter_mut().for_each(|option| cut(option, OPTION_TOKENS));
    let tokens_per_option = (spans_length(options) + INSTRUCTIONS_RESERVE > budget)
        .then(|| LEAST_SPAN.max(budget.saturating_sub(INSTRUCTIONS_RESERVE) / options.len()));
    if let Some(span) = tokens_per_option {
        options.iter_mut().for_each(|option| cut(option, span - 1));
    }
    cut(instructions, LEAST_INSTRUCTIONS.max(budget.saturating_sub(spans_length(options))));
    let (total, distinct) = (options.len(), options.iter().collect::<HashSet<_>>().len());
    (distinct < total).then_some(Collapsed { total, distinct, tokens_per_option })
}
