//! The scripts of a text's letters, under upstream's names.

use indexmap::IndexMap;
use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};
use unicode_script::UnicodeScript;

use crate::protocol::round;

pub const LATIN: &str = "latin";
const OTHER: &str = "other";
const NAMED: [&str; 24] = [
    "arabic",
    "armenian",
    "bengali",
    "cyrillic",
    "devanagari",
    "ethiopic",
    "georgian",
    "greek",
    "gujarati",
    "gurmukhi",
    "han",
    "hangul",
    "hebrew",
    "kannada",
    "khmer",
    "lao",
    LATIN,
    "malayalam",
    "myanmar",
    "oriya",
    "sinhala",
    "tamil",
    "telugu",
    "thai",
];

/// Whether Python calls `c` a letter. Rust's `is_alphabetic` also takes vowel signs.
pub fn is_letter(c: char) -> bool {
    c.is_ascii_alphabetic() || (!c.is_ascii() && c.general_category_group() == GeneralCategoryGroup::Letter)
}

fn script_name(letter: char) -> &'static str {
    if letter < '\u{2b0}' {
        return LATIN;
    }
    let name = |script: unicode_script::Script| match script.full_name() {
        "Hiragana" | "Katakana" => Some("kana"),
        "Tibetan" => Some("tibetan"),
        full => NAMED.into_iter().find(|name| name.eq_ignore_ascii_case(full)),
    };
    // The extensions give a home to letters that several scripts share, such as the Japanese long-vowel mark.
    name(letter.script()).or_else(|| letter.script_extension().iter().find_map(name)).unwrap_or(OTHER)
}

/// Whether `text` has a word in another script that is neither a lone symbol nor a capitalised name.
pub fn has_foreign_word(text: &str) -> bool {
    let is_mark = |c: char| !c.is_ascii() && c.general_category_group() == GeneralCategoryGroup::Mark;
    text.split(|c| !is_mark(c) && (!is_letter(c) || matches!(script_name(c), LATIN | OTHER)))
        .any(|run| run.chars().nth(1).is_some() && !run.starts_with(char::is_uppercase))
}

/// How many letters a text has in each script.
pub struct Letters {
    pub total: usize,
    latin: usize,
    /// In the order of their first appearance, which settles ties.
    others: IndexMap<&'static str, usize>,
}

impl Letters {
    pub fn count(text: &str) -> Self {
        let mut letters = Self { total: 0, latin: 0, others: IndexMap::new() };
        for name in text.chars().filter(|c| is_letter(*c)).map(script_name) {
            letters.total += 1;
            *if name == LATIN { &mut letters.latin } else { letters.others.entry(name).or_default() } += 1;
        }
        letters
    }

    pub fn profile(&self) -> IndexMap<&'static str, f64> {
        let counts = [(&LATIN, &self.latin)].into_iter().chain(&self.others).filter(|(_, count)| **count > 0);
        counts.map(|(name, count)| (*name, *count as f64 / self.total as f64)).collect()
    }

    pub fn non_latin_fraction(&self) -> f64 {
        if self.total == 0 { 0.0 } else { round(1.0 - self.latin as f64 / self.total as f64) }
    }

    /// The script that carries `text`. Another script needs only a fifth of the letters, or ten that make a tenth.
    pub fn script(&self, text: &str) -> &'static str {
        let fraction = self.non_latin_fraction();
        let carries = fraction >= 0.2 || (fraction >= 0.1 && self.total - self.latin >= 10);
        match self.others.iter().rev().max_by_key(|(_, count)| **count) {
            Some((name, count)) if *count >= self.latin || (carries && has_foreign_word(text)) => name,
            _ if self.total == 0 => "unknown",
            _ => LATIN,
        }
    }
}
