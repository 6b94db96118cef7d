//! Tells English from every other language, which is all that the choice of checkpoint needs.
//!
//! The language of a state is the one that its writer used: names, identifiers, code and logs do not change it.
//! `whichlang` judges each phrase by its spelling. That misleads on a few words, so each word has a say as well.

mod class;
mod lexicon;
mod phrases;
mod sample;
pub mod upstream;

use phrases::{Phrase, Word};
use whichlang::Lang;

use crate::protocol::State;

/// The log odds of another language before any word is read.
const PRIOR: f32 = -2.1;
/// What `whichlang`'s opinion of a phrase adds or takes away.
const SPELLING: f32 = 1.0;
/// The odds at which a phrase is foreign beyond doubt.
const CERTAIN: f32 = 4.5;
/// Foreign phrases decide when they hold one word in this many.
const FOREIGN_SHARE: usize = 5;

/// Whether the English checkpoint can read a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// It can.
    English,
    /// It cannot.
    Other,
}

/// What detection found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// `None` for text of no telling language, which goes to the default checkpoint.
    pub language: Option<Language>,
    /// Why, in words that hold nothing of the text.
    pub reason: &'static str,
}

/// The language that a code such as `en`, `pt-BR` or `en_US.UTF-8` names; `None` for one that names none.
pub fn of_code(code: &str) -> Option<Language> {
    match code.trim().to_lowercase().split(['.', '_', '-']).next()? {
        "" | "c" | "posix" | "und" | "zxx" | "mul" => None,
        "en" | "eng" | "english" => Some(Language::English),
        _ => Some(Language::Other),
    }
}

/// The language of a state's strings. Only about 2 kB of them are read.
pub fn detect(state: &State) -> Verdict {
    let mut phrases = Vec::new();
    let excerpts = sample::excerpts(state);
    for excerpt in &excerpts {
        phrases::split(excerpt, &mut phrases);
    }
    // A word that stands alone among others is a label, an id or a name.
    let is_said = |phrase: &&Phrase| {
        phrase.len() > 1 || phrase.iter().any(|word| !word.capitalised && !word.text.is_ascii())
    };
    let said =
        phrases.iter().filter(is_said).map(|phrase| phrase.iter().filter(|word| !word.aside).collect());
    let mut scores: Vec<Score> = said.filter_map(Score::new).collect();
    // With no sign of English to protect, the rest has a say too: German nouns look like names.
    if scores.iter().all(|score| !score.has_english && score.odds > 0.0) {
        scores = phrases.iter().filter_map(|phrase| Score::new(phrase.iter().collect())).collect();
    }

    let words: usize = scores.iter().map(|score| score.words).sum();
    let foreign_words: usize =
        scores.iter().filter(|score| score.odds >= CERTAIN).map(|score| score.words).sum();
    // Around a long paste, the writer's own words come first, or last as a question.
    let ends_in_question =
        excerpts.last().is_some_and(|last| last.text.trim_end().ends_with(['?', '？', '؟']));
    let own_words = [scores.first(), scores.last().filter(|_| ends_in_question)];
    let (language, reason) = if PRIOR + scores.iter().map(|score| score.odds).sum::<f32>() > 0.0 {
        (Some(Language::Other), "the text is not English")
    } else if own_words.into_iter().flatten().any(|score| score.odds >= CERTAIN)
        || foreign_words * FOREIGN_SHARE > words
    {
        (Some(Language::Other), "part of the text is not English")
    } else if scores.iter().any(|score| score.has_english) {
        (Some(Language::English), "the text is English")
    } else {
        (None, "the text has no telling language")
    };
    Verdict { language, reason }
}

/// The evidence of one phrase.
struct Score {
    /// Log odds for a language other than English.
    odds: f32,
    words: usize,
    has_english: bool,
}

impl Score {
    fn new(words: Vec<&Word>) -> Option<Self> {
        let text = words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
        let spelling = if whichlang::detect_language(&text) == Lang::Eng { -SPELLING } else { SPELLING };
        let mut score = Self { odds: spelling, words: 0, has_english: false };
        for word in words {
            let odds = lexicon::odds(&word.text);
            // A capital at the start of a sentence may still belong to a name.
            score.odds += if word.capitalised { odds.min(3.0) } else { odds };
            // Text without spaces counts as the words that its odds stand for.
            score.words += (odds / CERTAIN).max(1.0) as usize;
            score.has_english |= odds < -1.0;
        }
        (score.words > 0).then_some(score)
    }
}

#[cfg(test)]
mod tests;
