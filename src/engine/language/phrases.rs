//! Splits text into phrases of words, and tells what a person wrote from what they named, quoted or pasted.

use super::{
    lexicon::{foreign_script, odds},
    sample::Excerpt,
};

/// A quotation of up to this many words is mentioned rather than said.
const MENTION_WORDS: usize = 5;

/// A word in lower case.
pub struct Word {
    pub text: String,
    /// Part of a name, a short quotation or code, which says little about the writer's language.
    pub aside: bool,
    pub capitalised: bool,
}

/// A line, or a part of one that may be in a language of its own.
pub type Phrase = Vec<Word>;

/// Appends the phrases of `excerpt`. Identifiers, paths, addresses and numbers are left out altogether.
pub fn split(excerpt: &Excerpt, phrases: &mut Vec<Phrase>) {
    let mut fenced = excerpt.fenced;
    let mut code = false;
    for line in excerpt.text.lines() {
        code = is_code(line) || (code && line.starts_with([' ', '\t']));
        for (index, part) in line.split("```").enumerate() {
            fenced ^= index > 0;
            for (quoted, text) in quotations(part) {
                for clause in text.split(": ") {
                    let mut phrase = words(clause);
                    if fenced || code || (quoted && phrase.len() <= MENTION_WORDS) {
                        phrase.iter_mut().for_each(|word| word.aside = true);
                    }
                    phrases.extend((!phrase.is_empty()).then_some(phrase));
                }
            }
        }
    }
}

/// The parts of a line, each with whether it is between quotation marks or backticks.
fn quotations(line: &str) -> impl Iterator<Item = (bool, &str)> {
    let marks = ['"', '“', '”', '„', '«', '»', '`'];
    let last = line.matches(marks).count();
    line.split(marks).enumerate().map(move |(index, part)| (index % 2 == 1 && index < last, part))
}

/// Whether a line is source code or an entry of a log.
fn is_code(line: &str) -> bool {
    let has_syntax = |token: &&str| {
        token.contains(['=', '{', '}', '[', ']', '<', '>']) || token.trim_start_matches('(').contains('(')
    };
    let is_level = |token: &str| {
        matches!(
            token.trim_matches(['[', ']', ':']),
            "ERROR" | "WARN" | "WARNING" | "INFO" | "DEBUG" | "FATAL"
        )
    };
    let tokens: Vec<&str> = line.split_whitespace().collect();
    let syntax = tokens.iter().copied().filter(has_syntax).count();
    let after_time = tokens.iter().find(|token| !token.contains(|c: char| c.is_ascii_digit()));
    // Text without spaces between words is one token, whatever it holds.
    let is_spaced = !line.chars().any(|c| c.is_alphabetic() && c >= '\u{e00}' && foreign_script(c).is_some());
    (syntax > 0 && is_spaced && (3 * syntax > tokens.len() || line.starts_with([' ', '\t'])))
        || (line.trim_end().ends_with([';', '{', '}']) && is_spaced)
        || line.trim_start().starts_with("//")
        || after_time.is_some_and(|token| is_level(token))
}

fn words(text: &str) -> Phrase {
    let shouted = !text.chars().any(char::is_lowercase) && !text.chars().any(|c| foreign_script(c).is_some());
    let mut phrase = Phrase::new();
    let mut opens_sentence = true;
    for token in text.split_whitespace() {
        let start = phrase.len();
        for run in script_runs(token) {
            let run = run.trim_matches(|c: char| !c.is_alphanumeric() && !"_/\\@$-".contains(c));
            if is_identifier(run, shouted) {
                continue;
            }
            let run = run.replace('’', "'");
            let parts = run.split(['-', ',']).flat_map(at_apostrophe);
            for part in parts.filter(|part| part.chars().any(char::is_alphabetic)) {
                let capitalised = !shouted && part.starts_with(char::is_uppercase) && part != "I";
                let aside = capitalised && !(opens_sentence && phrase.len() == start);
                phrase.push(Word { text: part.replace('İ', "i").to_lowercase(), aside, capitalised });
            }
        }
        opens_sentence = token.ends_with(['.', '!', '?']) || (opens_sentence && phrase.len() == start);
    }
    mark_names(&mut phrase);
    phrase
}

/// "l'" and "erreur" for an elision, and "doesn" alone for a contraction or a possessive.
fn at_apostrophe(word: &str) -> [&str; 2] {
    match word.split_once('\'') {
        Some((head, tail))
            if tail.len() > 1 && !matches!(tail, "ll" | "re" | "ve") && !head.eq_ignore_ascii_case("o") =>
        {
            [&word[..=head.len()], tail]
        }
        Some((head, _)) => [head, ""],
        None => [word, ""],
    }
}

/// Splits a token where it changes between Latin letters and those of another script.
fn script_runs(token: &str) -> impl Iterator<Item = &str> {
    let mut rest = token;
    std::iter::from_fn(move || {
        let is_foreign = |c: char| foreign_script(c).is_some();
        let foreign = is_foreign(rest.chars().next()?);
        let run;
        (run, rest) = rest.split_at(rest.find(|c| is_foreign(c) != foreign).unwrap_or(rest.len()));
        Some(run)
    })
}

/// Whether a token in Latin script is anything but a plain word: a path, a flag, `camelCase`, an acronym.
fn is_identifier(token: &str, shouted: bool) -> bool {
    let is_accent = |c: char| ('\u{300}'..='\u{36f}').contains(&c);
    let is_plain = |c: char| c.is_alphabetic() || is_accent(c) || matches!(c, '-' | ',' | '\'' | '’');
    let has_inner_capital =
        token.split(['-', '\'', '’']).any(|part| part.chars().skip(1).any(char::is_uppercase));
    !token.starts_with(|c| foreign_script(c).is_some())
        && (token.starts_with('-') || !token.chars().all(is_plain) || (has_inner_capital && !shouted))
}

/// Extends names over their first word, where that opens a sentence, and over particles as in "van der".
fn mark_names(phrase: &mut [Word]) {
    const PARTICLE_LETTERS: usize = 3;
    for start in 0..phrase.len() {
        if !phrase[start].capitalised {
            continue;
        }
        let is_particle = |word: &&Word| !word.capitalised && word.text.len() <= PARTICLE_LETTERS;
        let end = start + 1 + phrase[start + 1..].iter().take(2).take_while(is_particle).count();
        if phrase.get(end).is_some_and(|word| word.capitalised && word.aside) {
            phrase[start..end].iter_mut().for_each(|word| word.aside |= odds(&word.text) > 0.0);
        }
    }
}
