//! The choice of checkpoint under `--compat laya`, with the `detection` that upstream's replies carry.
//!
//! It follows upstream's rules, by which text under four words tells no language. The function words of other
//! languages are NLTK's rather than upstream's, so the two can differ on text that mixes languages.

mod latin;
mod scripts;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::Language;
use crate::protocol::{State, round};
use latin::Latin;
use scripts::{LATIN, Letters};

/// The characters that upstream reads of a state as a whole, and of one line.
const WINDOW: usize = 4000;
/// The lines of a structured state that are read one by one. Upstream reads them all.
const MOST_LINES: usize = 256;

/// What upstream's detection finds.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// `None` for text of no telling language, which goes to the default checkpoint.
    pub language: Option<Language>,
    /// The reply's `routing.reason`.
    pub reason: String,
    /// The reply's `routing.detection`.
    pub detection: Value,
}

#[derive(Serialize)]
struct Detection<'a> {
    script: &'static str,
    script_profile: IndexMap<&'static str, f64>,
    language: Option<&'static str>,
    is_english: bool,
    language_undecided: bool,
    diacritic_rate: f64,
    non_latin_fraction: f64,
    mixed_segment: Option<&'a str>,
}

/// Judges `state` as upstream does. `default` is the name of the default checkpoint, for the reason.
pub fn detect(state: &State, default: &str) -> Verdict {
    let strings = state.strings();
    let spaced =
        strings.iter().enumerate().flat_map(|(index, text)| [if index > 0 { " " } else { "" }, text]);
    let mut found = Detection::of(&spaced.flat_map(str::chars).take(WINDOW).collect::<String>());

    let lines = || strings.iter().flat_map(|text| text.split('\n'));
    if found.script == LATIN && found.is_english && lines().nth(1).is_some() {
        let mut room = WINDOW;
        let mut early = lines().map_while(|line| {
            let line = (room > 0).then(|| start(line, room))?;
            room -= line.chars().count();
            Some(line)
        });
        if let Some((line, language)) = early.find_map(|line| Some((line, latin::foreign_prose(line)?))) {
            found.overrule(Some(language));
            found.mixed_segment = Some(line.trim());
        }
    }
    if found.is_english && !state.is_string() {
        let candidates =
            lines().filter(|line| line.len() >= 7).take(MOST_LINES).map(|line| start(line, WINDOW));
        let foreign = candidates.filter_map(|line| Some((Letters::count(line).total, foreign_line(line)?)));
        if let Some((_, language)) = foreign.min_by_key(|(letters, _)| std::cmp::Reverse(*letters)) {
            found.overrule(language);
        }
    }

    let (language, reason) = match found {
        Detection { script: "unknown", .. } | Detection { is_english: true, language: None, .. } => {
            (None, format!("nothing tells the language, so the default checkpoint answers ({default})"))
        }
        Detection { script: LATIN, is_english: true, .. } => {
            (Some(Language::English), "English Latin text".into())
        }
        Detection { script: LATIN, language, .. } => (
            Some(Language::Other),
            format!("the text is not English ({})", language.unwrap_or("unidentified")),
        ),
        Detection { script, .. } => {
            (Some(Language::Other), format!("the text is in another script ({script})"))
        }
    };
    Verdict { language, reason, detection: serde_json::to_value(found).expect("a detection is plain JSON") }
}

impl Detection<'_> {
    fn of(text: &str) -> Self {
        let letters = Letters::count(text);
        let script = letters.script(text);
        let latin = (script == LATIN).then(|| Latin::read(text));
        let language = latin.as_ref().and_then(|latin| latin.language);
        let is_english = |latin: &Latin| language.map_or(!latin.is_accented(), |code| code == "en");
        Self {
            script,
            script_profile: letters.profile(),
            language,
            is_english: latin.as_ref().map_or(letters.total == 0, is_english),
            language_undecided: language.is_none(),
            diacritic_rate: latin.map_or(0.0, |latin| round(latin.diacritic_rate)),
            non_latin_fraction: letters.non_latin_fraction(),
            mixed_segment: None,
        }
    }

    fn overrule(&mut self, language: Option<&'static str>) {
        (self.language, self.language_undecided, self.is_english) = (language, language.is_none(), false);
    }
}

/// `Some`, with its language if that is known, for a line of prose that the English checkpoint cannot read.
fn foreign_line(line: &str) -> Option<Option<&'static str>> {
    let found =
        Some(line).filter(|line| !latin::is_code(line)).map(Detection::of).filter(|it| !it.is_english)?;
    let is_telling = if found.script == LATIN {
        let latin = Latin::read(line);
        latin::foreign_prose(line).is_some() || (latin.is_accented() && latin.is_long_enough)
    } else {
        scripts::has_foreign_word(line) && Letters::count(line).total >= 10
    };
    is_telling.then_some(found.language)
}

fn start(text: &str, characters: usize) -> &str {
    text.char_indices().nth(characters).map_or(text, |(end, _)| &text[..end])
}
