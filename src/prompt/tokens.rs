//! Tokenizes texts of any size in short steps, and stops as soon as there are too many tokens.

use std::{collections::VecDeque, future::poll_fn, sync::Arc, task::Poll};

use quick_cache::{Weighter, sync::Cache};
use rayon::prelude::*;

use crate::{checkpoint::Tokenizer, protocol::Error};

/// A text up to this size is tokenized in one call. No state that upstream accepts is larger.
const WHOLE_BYTES: usize = 200_000;
/// A larger one goes in pieces of at most this size, which bounds the tokenizer's time and memory.
const PIECE_BYTES: usize = 32 << 10;
/// The work between two pauses, as bytes of text: some milliseconds.
const STEP_BYTES: usize = 16 << 10;
/// What a call to the tokenizer costs beside its text, as bytes of text.
pub const CALL_BYTES: usize = 16;
const MEMO_BYTES: u64 = 4 << 20;
const MEMO_TEXT_BYTES: usize = 8 << 10;

/// Token ids, shared by the rows that hold them.
pub type Tokens = Arc<[u32]>;

/// Makes long work pause now and then, so that other requests get a turn and a dropped one stops.
#[derive(Default)]
pub struct Pace {
    spent: usize,
}

impl Pace {
    /// Counts work that took about as long as tokenizing this many `bytes`.
    pub async fn spend(&mut self, bytes: usize) {
        self.spent += bytes;
        poll_fn(|context| {
            if self.spent < STEP_BYTES {
                return Poll::Ready(());
            }
            self.spent = 0;
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }
}

/// The tokens of recent short texts. Clients send the same questions with every request.
pub struct Memo {
    texts: Cache<String, Tokens, BySize>,
    keeps_states: bool,
}

#[derive(Clone)]
struct BySize;

impl Weighter<String, Tokens> for BySize {
    fn weight(&self, text: &String, tokens: &Tokens) -> u64 {
        (size_of::<(String, Tokens)>() + text.len() + size_of_val(&**tokens)) as u64
    }
}

impl Memo {
    pub fn new(keeps_states: bool) -> Self {
        Self { texts: Cache::with_weighter(4096, MEMO_BYTES, BySize), keeps_states }
    }
}

/// The texts of a request's questions, in order. Short ones are tokenized ahead, several at once.
pub struct Texts {
    unread: VecDeque<String>,
    ready: VecDeque<Tokens>,
}

impl Texts {
    pub fn new(unread: VecDeque<String>) -> Self {
        Self { unread, ready: VecDeque::new() }
    }

    /// Takes as many of the next texts as make one piece. The very next may be too long for that.
    fn take_short(&mut self) -> Vec<String> {
        let mut bytes = 0;
        let fitting = self.unread.iter().take_while(|text| {
            bytes += text.len() + CALL_BYTES;
            bytes <= PIECE_BYTES
        });
        let count = fitting.count();
        self.unread.drain(..count).collect()
    }
}

/// Tokenizes the texts of one request.
pub struct Reader<'a> {
    tokenizer: &'a Tokenizer,
    memo: Option<&'a Memo>,
    pub pace: Pace,
}

impl<'a> Reader<'a> {
    pub fn new(tokenizer: &'a Tokenizer, memo: Option<&'a Memo>) -> Self {
        Self { tokenizer, memo, pace: Pace::default() }
    }

    /// The tokens of the next of `texts`: all of them, or more than `enough` from its start.
    pub async fn question(&mut self, texts: &mut Texts, enough: usize) -> Result<Tokens, Error> {
        if texts.ready.is_empty() {
            let short = texts.take_short();
            texts.ready = self.step(&short, self.memo).await?.into();
        }
        if let Some(tokens) = texts.ready.pop_front() {
            return Ok(tokens);
        }
        let long = texts.unread.pop_front().expect("no more texts are asked for than were given");
        self.read(&long, enough, None).await
    }

    /// The tokens of a state: all of them, or more than `enough` from its start.
    pub async fn state(&mut self, text: &str, enough: usize) -> Result<Tokens, Error> {
        self.read(text, enough, self.memo.filter(|memo| memo.keeps_states)).await
    }

    async fn read(&mut self, text: &str, enough: usize, memo: Option<&Memo>) -> Result<Tokens, Error> {
        if is_read_whole(text) {
            return Ok(self.step(&[text], memo).await?.remove(0));
        }
        let (mut ids, mut rest) = (Vec::<u32>::new(), text);
        while !rest.is_empty() && ids.len() <= enough {
            // A byte seldom gives more than one token, so none of these pieces is read in vain.
            let count = ((enough - ids.len()) / PIECE_BYTES + 1).min(rayon::current_num_threads());
            let mut pieces = Vec::new();
            while pieces.len() < count && !rest.is_empty() {
                let (piece, after) = rest.split_at(seam(rest));
                pieces.push(piece);
                rest = after;
            }
            ids.extend(self.step(&pieces, None).await?.concat());
        }
        Ok(ids.into())
    }

    /// All the tokens of each of `texts`, from several threads if there is work enough.
    async fn step<T: AsRef<str> + Sync>(
        &mut self,
        texts: &[T],
        memo: Option<&Memo>,
    ) -> Result<Vec<Tokens>, Error> {
        let bytes: usize = texts.iter().map(|text| text.as_ref().len() + CALL_BYTES).sum();
        let tokens: Result<Vec<Tokens>, Error> = if bytes > STEP_BYTES {
            texts.par_iter().map(|text| self.encode(text.as_ref(), memo)).collect()
        } else {
            texts.iter().map(|text| self.encode(text.as_ref(), memo)).collect()
        };
        self.pace.spend(bytes).await;
        tokens
    }

    fn encode(&self, text: &str, memo: Option<&Memo>) -> Result<Tokens, Error> {
        let memo = memo.filter(|_| text.len() <= MEMO_TEXT_BYTES);
        if let Some(tokens) = memo.and_then(|memo| memo.texts.get(text)) {
            return Ok(tokens);
        }
        let tokens = Tokens::from(self.tokenizer.encode(text).map_err(Error::internal)?);
        if let Some(memo) = memo {
            memo.texts.insert(text.into(), tokens.clone());
        }
        Ok(tokens)
    }
}

/// Whether all the tokens of `text` are returned, however few are enough.
pub fn is_read_whole(text: &str) -> bool {
    text.len() <= WHOLE_BYTES
}

/// Where the next piece of `text` ends: before a lone space, where a word starts a new token anyway.
/// In a run of 16 KiB with no such space, the tokens at the seam may differ from those of one call.
fn seam(text: &str) -> usize {
    if text.len() <= PIECE_BYTES {
        return text.len();
    }
    let (from, to) = (text.floor_char_boundary(PIECE_BYTES / 2), text.floor_char_boundary(PIECE_BYTES));
    let is_lone = |&space: &usize| {
        !text[..space].ends_with(char::is_whitespace) && !text[space + 1..].starts_with(char::is_whitespace)
    };
    text[from..to].rmatch_indices(' ').map(|(index, _)| from + index).find(is_lone).unwrap_or(to)
}
