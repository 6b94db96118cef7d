//! The kinds of word in the lexicon. The build script, which writes the lexicon, shares this file.

/// What a word in lower case says about the language around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Common in English, and no more so elsewhere: `broken`.
    English,
    /// At home in English and other languages alike: `no`, `man`.
    Shared,
    /// Met in English, and more often elsewhere: `de`.
    Borrowed,
    /// Common in source code or as a name, and used as it is in any language: `mutex`.
    Technical,
    /// Commoner in other languages than in English: `gracias`.
    Foreign,
    /// A function word of another language: `les`.
    ForeignFunction,
}

impl Class {
    /// The lexicon holds each word's place in this list.
    pub const ALL: [Self; 6] =
        [Self::English, Self::Shared, Self::Borrowed, Self::Technical, Self::Foreign, Self::ForeignFunction];
}
