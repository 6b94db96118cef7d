//! The part of a state that detection reads, which is bounded however large the state is.

use crate::protocol::State;

/// Bytes read in all. A few hundred words settle the language of any text.
const BUDGET: usize = 2048;
/// Strings read from a structured state.
const MOST_STRINGS: usize = 24;

/// A stretch of one string.
pub struct Excerpt<'a> {
    pub text: &'a str,
    /// Whether it starts inside a fenced block of code.
    pub fenced: bool,
}

/// The start and the end of the state, since people write before or after what they paste.
pub fn excerpts(state: &State) -> Vec<Excerpt<'_>> {
    let mut strings = state.strings();
    let is_phrase = |text: &&str| text.bytes().take(64).any(|byte| byte == b' ' || !byte.is_ascii());
    if strings.len() > MOST_STRINGS && strings.iter().any(is_phrase) {
        strings.retain(is_phrase);
    }
    if strings.len() > MOST_STRINGS {
        strings.drain(MOST_STRINGS / 2..strings.len() - MOST_STRINGS / 2);
    }
    let share = share(strings.iter().map(|text| text.len()).collect());
    let mut excerpts = Vec::new();
    for text in strings {
        if text.len() <= share {
            excerpts.push(Excerpt { text, fenced: false });
            continue;
        }
        let head = &text[..text.floor_char_boundary(share / 2)];
        let tail = &text[text.ceil_char_boundary(text.len() - share / 2)..];
        // Half a word would read as a foreign one.
        let head = head.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let tail = tail.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        excerpts.push(Excerpt { text: head, fenced: false });
        excerpts.push(Excerpt { text: tail, fenced: tail.matches("```").count() % 2 == 1 });
    }
    excerpts
}

/// The most that is read of one string, once the shorter ones have left what they do not need.
fn share(mut lengths: Vec<usize>) -> usize {
    lengths.sort_unstable();
    let mut left = BUDGET;
    for (done, &length) in lengths.iter().enumerate() {
        let even = left / (lengths.len() - done);
        if length > even {
            return even;
        }
        left -= length;
    }
    BUDGET
}
