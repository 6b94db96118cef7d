//! How strongly one word speaks for a language other than English.

use std::sync::LazyLock;

use unicode_script::{Script, UnicodeScript};

use super::class::Class;

static LEXICON: LazyLock<fst::Map<&[u8]>> = LazyLock::new(|| {
    fst::Map::new(&include_bytes!(concat!(env!("OUT_DIR"), "/lexicon.fst"))[..])
        .expect("the build wrote a lexicon")
});

fn class(word: &str) -> Option<Class> {
    LEXICON.get(word).map(|number| Class::ALL[number as usize])
}

/// The script of a letter, unless it is Latin or common to many.
pub fn foreign_script(letter: char) -> Option<Script> {
    let script = if letter.is_ascii() { Script::Latin } else { letter.script() };
    (!matches!(script, Script::Latin | Script::Common | Script::Inherited)).then_some(script)
}

/// The log odds that `word`, in lower case, adds for another language; negative for an English word.
///
/// The numbers are rounded from a logistic regression on short program messages and their translations into 20
/// languages, and on short prompts.
pub fn odds(word: &str) -> f32 {
    let letters = word.chars().count();
    if let Some(script) = word.chars().find_map(foreign_script) {
        return match script {
            // A symbol in a formula.
            Script::Greek if letters == 1 => 0.0,
            // These have no spaces, or pack a syllable into a letter.
            Script::Han | Script::Hiragana | Script::Katakana | Script::Hangul => 3.0 * letters as f32,
            _ => (letters as f32).max(5.0),
        };
    }
    let known = if word.ends_with('\'') { Some(Class::ForeignFunction) } else { class(word) };
    let base = match known {
        Some(Class::English) => -1.1,
        Some(Class::Shared) => 0.0,
        Some(Class::Borrowed) => 1.5,
        Some(Class::Technical) => -0.2,
        Some(Class::Foreign) => 3.0,
        Some(Class::ForeignFunction) => 3.5,
        None if is_compound(word) => 0.7,
        // Abbreviations, and the names of tools, often have no vowel.
        None if word.is_ascii() && !word.contains(['a', 'e', 'i', 'o', 'u']) => 0.5,
        None => 2.2,
    };
    // Few English words have an accent or end in one of these vowels.
    let looks_foreign = !word.is_ascii() || word.ends_with(['a', 'i', 'o', 'u']);
    if known.is_none() && looks_foreign { base + 1.1 } else { base }
}

/// Whether `word` is a known English or technical word with an ending, or with another such word.
fn is_compound(word: &str) -> bool {
    const LONGEST: usize = 24;
    let is_part =
        |part: &str| part.len() >= 3 && matches!(class(part), Some(Class::English | Class::Technical));
    let is_ending = |part: &str| matches!(part, "s" | "d" | "ed" | "er" | "ing" | "ly");
    word.is_ascii()
        && word.len() <= LONGEST
        && (1..word.len())
            .map(|at| word.split_at(at))
            .any(|(head, tail)| is_part(head) && (is_ending(tail) || is_part(tail)))
}
