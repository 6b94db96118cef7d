//! Spells values as Python does. The model was trained on this spelling of structured input.

use std::fmt::{self, Display, Write};

use super::json::Json;

/// The text of `json.dumps(value, ensure_ascii=False)`.
impl Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let separator = |index: usize| if index == 0 { "" } else { ", " };
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Large(digits) => f.write_str(digits),
            Self::Float(value) if value.is_infinite() => {
                f.write_str(&float(*value).replace("inf", "Infinity"))
            }
            Self::Float(value) => f.write_str(&float(*value)),
            Self::String(text) => quoted(text, f),
            Self::Array(items) => {
                f.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    f.write_str(separator(index))?;
                    item.fmt(f)?;
                }
                f.write_char(']')
            }
            Self::Object(entries) => {
                f.write_char('{')?;
                for (index, (key, value)) in entries.iter().enumerate() {
                    f.write_str(separator(index))?;
                    quoted(key, f)?;
                    write!(f, ": {value}")?;
                }
                f.write_char('}')
            }
        }
    }
}

impl Json {
    /// The text of `str(value)`, for a value that is not a container.
    pub fn printed(&self) -> String {
        match self {
            Self::String(text) => text.to_string(),
            Self::Bool(value) => if *value { "True" } else { "False" }.into(),
            Self::Float(value) => float(*value).to_lowercase(),
            other => other.to_string(),
        }
    }
}

/// `serde_json` escapes exactly the characters that Python does, in the same way.
fn quoted(text: &str, f: &mut fmt::Formatter) -> fmt::Result {
    f.write_str(&serde_json::to_string(text).map_err(|_| fmt::Error)?)
}

/// Rust's `Debug` changes to an exponent where Python does, but neither signs nor pads it.
fn float(value: f64) -> String {
    let text = format!("{value:?}");
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    let (sign, size) = exponent.strip_prefix('-').map_or(('+', exponent), |size| ('-', size));
    format!("{digits}e{sign}{size:0>2}")
}

/// The text of `text.strip()`.
pub(super) fn strip(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c))
}

/// The text of Python's `repr(text)`, which upstream quotes in its routing reasons.
pub fn python_repr(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    // Past a string's start, `escape_debug` uses `\u` for the characters that Python does not print.
    let printable = |c: char| format!("a{c}").escape_debug().nth(1) != Some('\\');
    let spell = |c: char| match (c, u32::from(c)) {
        ('\\' | '\n' | '\r' | '\t', _) => c.escape_default().to_string(),
        _ if c == quote => format!("\\{c}"),
        _ if c == '"' || c == '\'' || printable(c) => c.to_string(),
        (_, code @ ..0x100) => format!("\\x{code:02x}"),
        (_, code @ 0x100..0x1_0000) => format!("\\u{code:04x}"),
        (_, code) => format!("\\U{code:08x}"),
    };
    format!("{quote}{}{quote}", text.chars().map(spell).collect::<String>())
}
