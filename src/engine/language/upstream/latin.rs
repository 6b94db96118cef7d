//! Names the language of text in Latin script by its function words and accents.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use super::scripts::is_letter;

/// The languages that upstream can name, but for romanised Bangla, of which NLTK has no list.
const FOREIGN: [&str; 9] = ["fr", "de", "es", "pt", "it", "nl", "sv", "ro", "az"];
/// Words that count for English and for another language.
const SHARED: [(&str, &str); 4] = [("de", "in"), ("de", "was"), ("nl", "is"), ("pt", "as")];
const FEWEST_WORDS: usize = 4;

/// NLTK's English function words that upstream does not take as a sign of English, and those that it takes besides.
const NO_SIGN: &str = "a about above again against ain all am an below by d did do don further had hadn having he \
    her hers herself himself its itself just ll m ma me mightn more most mustn my myself needn no now o off once or \
    other ours ourselves out over own re s same shan shouldn so such t theirs themselves under up ve y yourself \
    yourselves";
const MORE_SIGNS: &str = "already always could didnt doesnt done dont ever every havent isnt ive many might much \
    must never onto please shall thats wasnt whats within without wont would yet youre";

static ENGLISH: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let listed =
        stop_words::get("en").iter().copied().filter(|word| !NO_SIGN.split(' ').any(|it| it == *word));
    listed.chain(MORE_SIGNS.split(' ')).collect()
});

/// For each foreign function word that English text is unlikely to hold, the indices of its languages.
static FOREIGN_WORDS: LazyLock<HashMap<&str, Vec<usize>>> = LazyLock::new(|| {
    let looks_english =
        |word: &str| word.len() == 1 || stop_words::get("en").contains(&word) || matches!(word, "de" | "en");
    let mut words: HashMap<_, Vec<_>> = HashMap::new();
    for (index, code) in FOREIGN.into_iter().enumerate() {
        for &word in stop_words::get(code) {
            if !looks_english(word) || SHARED.contains(&(code, word)) {
                words.entry(word).or_default().push(index);
            }
        }
    }
    words
});

pub struct Latin {
    /// An ISO 639-1 code.
    pub language: Option<&'static str>,
    /// Accented letters as a share of all characters.
    pub diacritic_rate: f64,
    pub is_long_enough: bool,
}

fn is_accented(c: char) -> bool {
    (('\u{df}'..='\u{17f}').contains(&c) && !"÷ðþ".contains(c)) || "șțə".contains(c)
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The runs of letters in `text`, but for those in host names and mail addresses.
fn words(text: &str) -> Vec<&str> {
    let is_address = |token: &&str| token.trim_end_matches(['.', '@']).contains(['.', '@']);
    let tokens =
        text.split(|c| !is_word_character(c) && !"-.@".contains(c)).filter(|token| !is_address(token));
    tokens.flat_map(|token| token.split(|c| !is_letter(c))).filter(|word| !word.is_empty()).collect()
}

impl Latin {
    pub fn read(text: &str) -> Self {
        let lower = text.to_lowercase();
        let accents = lower.chars().filter(|c| is_accented(*c)).count();
        let words = words(&lower);
        let mut latin = Self {
            language: None,
            diacritic_rate: accents as f64 / lower.chars().count().max(1) as f64,
            is_long_enough: words.len() >= FEWEST_WORDS,
        };
        if latin.is_long_enough {
            latin.language = latin.name(&words);
        }
        latin
    }

    pub fn is_accented(&self) -> bool {
        self.diacritic_rate >= 0.02
    }

    fn name(&self, words: &[&str]) -> Option<&'static str> {
        let english = words.iter().filter(|word| ENGLISH.contains(*word)).count();
        let mut hits = [0; FOREIGN.len()];
        words.iter().filter_map(|word| FOREIGN_WORDS.get(word)).flatten().for_each(|index| hits[*index] += 1);
        let (code, best) = FOREIGN.into_iter().zip(hits).rev().max_by_key(|(_, hits)| *hits)?;
        let needed = if self.is_accented() { english.max(2) } else { english + 2 };
        let is_its_own = |word: &&str| FOREIGN_WORDS.contains_key(word) && !ENGLISH.contains(word);
        if best >= needed && words.iter().any(is_its_own) {
            return Some(code);
        }
        // One accented name or loan word does not outweigh two words that only English has.
        let distinct =
            |wanted: fn(&str) -> bool| words.iter().filter(|word| wanted(word)).collect::<HashSet<_>>().len();
        let is_loan = || {
            self.diacritic_rate < 0.06
                && distinct(|word| ENGLISH.contains(word) && SHARED.iter().all(|(_, shared)| *shared != word))
                    >= 2
                && distinct(|word| word.contains(is_accented)) <= 1
        };
        (english > 0 && (!self.is_accented() || is_loan())).then_some("en")
    }
}

pub fn is_code(line: &str) -> bool {
    line.contains(['=', ';', '{', '}', '[', ']'])
        || line
            .split_inclusive('(')
            .any(|part| part.strip_suffix('(').is_some_and(|name| name.ends_with(is_word_character)))
}

/// The language of a line of prose that is not English, leaving paths and acronyms aside.
pub fn foreign_prose(line: &str) -> Option<&'static str> {
    if line.len() < 2 * FEWEST_WORDS - 1 || is_code(line) {
        return None;
    }
    let has_lower = |text: &str| text.contains(char::is_lowercase);
    let is_shouted = !has_lower(line);
    let is_word = |token: &&str| {
        (is_shouted || has_lower(token))
            && !token.trim_matches(|c: char| !c.is_alphanumeric()).contains(['.', '_', '/', '\\'])
    };
    let prose = line.split_whitespace().filter(is_word).collect::<Vec<_>>().join(" ");
    Latin::read(&prose).language.filter(|code| *code != "en")
}
