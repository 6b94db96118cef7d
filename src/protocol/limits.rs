//! The most that one request may hold. Each is checked before any forward pass.

/// Bytes of a body, as sent and again as decoded.
pub const BODY_BYTES: usize = 8 << 20;
/// Levels of JSON nesting.
pub const DEPTH: usize = 100;
/// Questions.
pub const QUESTIONS: usize = 2048;
/// Options of a choice.
pub const OPTIONS: usize = 255;
/// Levels of a score.
pub const LEVELS: usize = 32;
/// States of a batch.
pub const STATES: usize = 256;
/// Tokens of one row.
pub const ROW_TOKENS: usize = 8192;
/// Tokens of all the rows of a request.
pub const REQUEST_TOKENS: usize = 8 << 20;
/// Bytes of question ids, option names and levels, which a batch's reply repeats for each state.
pub const ECHOED_BYTES: usize = 64 << 20;
