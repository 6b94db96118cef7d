//! Reads JSON as Python does, because Python's spelling of the result is what the model reads.
//!
//! `serde_json` cannot do this job: it rounds large integers, and refuses `1e999` and the unpaired
//! surrogates that JavaScript clients send when they slice through an emoji.

use indexmap::IndexMap;
use serde_json::Value;

use super::{Dialect, Error, ErrorKind, limits};

/// A JSON value. It is kept small, since a body may hold millions.
#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    Integer(i64),
    /// The digits of an integer too large for `Integer`.
    Large(Box<str>),
    Float(f64),
    String(Box<str>),
    Array(Box<[Json]>),
    /// A repeated key keeps its first place and its last value.
    Object(Box<[(Box<str>, Json)]>),
}

impl Json {
    pub fn parse(body: &[u8], dialect: Dialect) -> Result<Self, Error> {
        let (text, malformed) = match dialect {
            Dialect::Jev => encoding_rs::UTF_8.decode_with_bom_removal(body),
            Dialect::Laya => {
                let (text, _, malformed) = encoding_rs::UTF_8.decode(body);
                (text, malformed)
            }
        };
        if malformed {
            return Err(Error::new(ErrorKind::NotJson, "the request is not UTF-8; encode it as UTF-8"));
        }
        let mut reader = Reader { text: &text, rest: &text, dialect };
        let value = reader.value(0)?;
        reader.skip_space();
        if reader.rest.is_empty() { Ok(value) } else { Err(reader.expected("nothing more")) }
    }

    fn integer(digits: &str) -> Self {
        digits.parse().map_or_else(|_| Self::Large(digits.into()), Self::Integer)
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(number) => match number.as_f64() {
                Some(float) if number.is_f64() => Self::Float(float),
                _ => Self::integer(&number.to_string()),
            },
            Value::String(text) => Self::String(text.as_str().into()),
            Value::Array(items) => Self::Array(items.iter().map(Self::from).collect()),
            Value::Object(entries) => {
                Self::Object(entries.iter().map(|(key, value)| (key.as_str().into(), value.into())).collect())
            }
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    dialect: Dialect,
}

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> Result<Json, Error> {
        self.skip_space();
        match self.rest.as_bytes().first() {
            Some(b'[' | b'{') if depth == limits::DEPTH => {
                let message = format!("the JSON is nested more than {} deep; flatten it", limits::DEPTH);
                Err(Error::new(ErrorKind::NotJson, message))
            }
            Some(b'[') => {
                let mut items = Vec::new();
                self.each("]", |reader| reader.value(depth + 1).map(|item| items.push(item)))?;
                Ok(Json::Array(items.into()))
            }
            Some(b'{') => {
                let mut entries = IndexMap::new();
                self.each("}", |reader| {
                    let key = reader.string()?;
                    reader.punctuation(":")?;
                    entries.insert(key, reader.value(depth + 1)?);
                    Ok(())
                })?;
                Ok(Json::Object(entries.into_iter().collect()))
            }
            Some(b'"') => self.string().map(Json::String),
            Some(b'0'..=b'9') => self.number(),
            _ => self.word().map_or_else(|| self.number(), Ok),
        }
    }

    /// Reads the comma-separated items between the bracket at hand and `close`.
    fn each(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.rest = &self.rest[1..];
        self.skip_space();
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            self.skip_space();
            if self.eat(close) {
                return Ok(());
            }
            if !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
    }

    fn word(&mut self) -> Option<Json> {
        let standard = [("null", Json::Null), ("true", Json::Bool(true)), ("false", Json::Bool(false))];
        let python = [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];
        let lenient = self.dialect == Dialect::Laya;
        let python = python.into_iter().filter(|_| lenient).map(|(word, float)| (word, Json::Float(float)));
        standard.into_iter().chain(python).find(|(word, _)| self.eat(word)).map(|(_, value)| value)
    }

    fn number(&mut self) -> Result<Json, Error> {
        let start = self.rest;
        self.eat("-");
        if !self.eat("0") {
            self.digits("a value")?;
        }
        let after_integer = self.rest.len();
        if self.eat(".") {
            self.digits("a digit")?;
        }
        if self.eat("e") || self.eat("E") {
            let _signed = self.eat("+") || self.eat("-");
            self.digits("a digit")?;
        }
        let spelling = &start[..start.len() - self.rest.len()];
        if self.rest.len() == after_integer {
            return Ok(Json::integer(spelling));
        }
        spelling.parse().map(Json::Float).map_err(|_| self.expected("a number"))
    }

    fn digits(&mut self, what: &str) -> Result<(), Error> {
        if self.take_while(|byte| byte.is_ascii_digit()).is_empty() {
            Err(self.expected(what))
        } else {
            Ok(())
        }
    }

    fn string(&mut self) -> Result<Box<str>, Error> {
        self.punctuation("\"")?;
        let mut string = String::new();
        loop {
            string.push_str(self.take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)));
            match self.rest.as_bytes() {
                [b'"', ..] => break,
                [b'\\', b'u', ..] => self.code_units(&mut string)?,
                [b'\\', letter, ..] => {
                    let index = br#""\/bfnrt"#.iter().position(|known| known == letter);
                    let index = index.ok_or_else(|| self.expected("a known escape"))?;
                    string.push(b"\"\\/\x08\x0c\n\r\t"[index].into());
                    self.rest = &self.rest[2..];
                }
                _ => return Err(self.expected("a closing quote, or an escape for this character")),
            }
        }
        self.rest = &self.rest[1..];
        Ok(string.into())
    }

    /// Reads a run of `\uXXXX` escapes.
    fn code_units(&mut self, string: &mut String) -> Result<(), Error> {
        let mut units = Vec::new();
        while self.eat("\\u") {
            let digits = self.rest.get(..4).filter(|digits| !digits.starts_with('+'));
            let unit = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok());
            units.push(unit.ok_or_else(|| self.expected("four hexadecimal digits"))?);
            self.rest = &self.rest[4..];
        }
        for decoded in char::decode_utf16(units) {
            if decoded.is_err() && self.dialect == Dialect::Laya {
                return Err(self.expected("the other half of a surrogate pair"));
            }
            string.push(decoded.unwrap_or(char::REPLACEMENT_CHARACTER));
        }
        Ok(())
    }

    fn punctuation(&mut self, mark: &str) -> Result<(), Error> {
        self.skip_space();
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    fn skip_space(&mut self) {
        self.take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
    }

    /// `wanted` must treat all bytes beyond ASCII alike, so that it never stops inside a character.
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let length = self.rest.bytes().position(|byte| !wanted(byte)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, what: &str) -> Error {
        let read = &self.text[..self.text.len() - self.rest.len()];
        let line = read.matches('\n').count() + 1;
        let column = read.chars().rev().take_while(|&c| c != '\n').count() + 1;
        let message = format!("the request is not JSON: expected {what} at line {line}, column {column}");
        Error::new(ErrorKind::NotJson, message)
    }
}
