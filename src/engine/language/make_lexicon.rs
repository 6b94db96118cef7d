//! Part of the build script: sorts common words into classes, so that start-up has nothing to build.
//!
//! A BPE vocabulary lists words by their frequency in its corpus. `r50k` comes from English prose, `cl100k` mostly
//! from English and source code, and `o200k` from many languages, so a word that ranks earlier in `o200k` than in
//! the others owes its place to a language other than English.

#[path = "class.rs"]
mod class;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
};

use class::Class;
use tiktoken_rs::CoreBPE;

/// The names of common tools, programmers' terms and chat shorthand, which look foreign and are not.
const JARGON: &str = include_str!("jargon.txt");

/// The languages in Latin script whose function words are used, besides romanised Hindi.
const LANGUAGES: [&str; 19] = [
    "cs", "da", "de", "es", "fi", "fr", "hr", "hu", "id", "it", "nl", "no", "pl", "pt", "ro", "sv", "sw",
    "tl", "tr",
];

struct Vocabulary {
    /// The rank of each token that is a space and a word in lower case.
    ranks: HashMap<String, f32>,
    /// Every token that is a word in any case or position, in lower case.
    forms: HashSet<String>,
}

impl Vocabulary {
    fn new(bpe: &CoreBPE) -> Self {
        let (mut ranks, mut forms) = (HashMap::new(), HashSet::new());
        for (bytes, rank) in (0..).map_while(|rank| Some((bpe.decode_bytes(&[rank]).ok()?, rank))) {
            let Ok(token) = String::from_utf8(bytes) else { continue };
            let word = token.strip_prefix(' ').unwrap_or(&token);
            if !word.is_empty() && word.chars().all(|c| c.is_alphabetic() && c < '\u{250}') {
                if word != token && word.chars().all(char::is_lowercase) {
                    ranks.insert(word.to_owned(), rank as f32);
                }
                forms.insert(word.to_lowercase());
            }
        }
        Self { ranks, forms }
    }
}

/// Writes `lexicon.fst`, which maps each word to its class.
pub fn write(folder: &Path) {
    let [prose, code, world] = [tiktoken_rs::r50k_base, tiktoken_rs::cl100k_base, tiktoken_rs::o200k_base]
        .map(|load| Vocabulary::new(&load().expect("the vocabularies are built in")));
    let english_function: HashSet<_> = stop_words::get("en").iter().copied().collect();
    // Half of the list for romanised Hindi is English.
    let is_hindi = |word: &&&str| !prose.ranks.contains_key(**word) && !english_function.contains(**word);
    let hindi = stop_words::get("hinglish").iter().filter(is_hindi).filter(|word| !word.ends_with("nt"));
    let foreign_function: HashSet<_> =
        LANGUAGES.iter().flat_map(stop_words::get).chain(hindi).copied().collect();
    let jargon: HashSet<_> = JARGON.split_whitespace().collect();

    let classify = |word: &str| -> Option<Class> {
        // Above 1 if the word ranks earlier among many languages. The cut-offs are where English gives way to
        // other languages in program messages and their translations.
        let gain = |rank: &f32| world.ranks.get(word).map_or(0.0, |world_rank| rank / world_rank);
        let in_prose = prose.ranks.get(word).map(gain);
        let is_english = in_prose.is_some_and(|gain| gain < 1.5);
        match (in_prose, code.ranks.get(word).map(gain)) {
            _ if jargon.contains(word) && !is_english => Class::Technical,
            _ if foreign_function.contains(word) => match in_prose {
                _ if english_function.contains(word) && !matches!(word, "o" | "y") => Class::Shared,
                Some(gain) if gain < 1.0 && word.len() >= 4 => Class::English,
                Some(gain) if gain < 1.0 => Class::Shared,
                _ if is_english => Class::Borrowed,
                _ => Class::ForeignFunction,
            },
            (Some(_), _) if is_english && word.len() >= 3 || english_function.contains(word) => {
                Class::English
            }
            (Some(gain), _) if gain < 3.0 && word.len() >= 4 => Class::English,
            (Some(_), Some(gain)) if gain < 0.65 => Class::Technical,
            (Some(_), _) => Class::Borrowed,
            (None, Some(gain)) if gain < 0.65 => Class::Technical,
            (None, Some(_)) => Class::Foreign,
            (None, None) if world.ranks.get(word).is_some_and(|rank| *rank < 100_000.0) => Class::Foreign,
            (None, None) if code.forms.contains(word) || prose.forms.contains(word) => Class::Technical,
            (None, None) => return None,
        }
        .into()
    };

    let number = |class: Class| Class::ALL.iter().position(|it| *it == class).expect("ALL has every class");
    let words = [&prose.forms, &code.forms, &world.forms].into_iter().flatten().map(String::as_str);
    let classes: BTreeMap<&str, u64> = (words.chain(foreign_function.union(&jargon).copied()))
        .filter_map(|word| classify(word).map(|class| (word, number(class) as u64)))
        .collect();
    let lexicon = fst::Map::from_iter(classes).expect("the words are sorted");
    std::fs::write(folder.join("lexicon.fst"), lexicon.as_fst().as_bytes()).expect("OUT_DIR can be written");
}
