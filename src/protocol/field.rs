//! Typed access to the fields of a request, with errors that lead to the one at fault.

use super::{Error, ErrorKind, json::Json};

pub type Result<T> = std::result::Result<T, Error>;

impl Json {
    /// The field `key`, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Json> {
        let Self::Object(entries) = self else { return None };
        entries.iter().find(|(name, value)| &**name == key && *value != Self::Null).map(|(_, value)| value)
    }

    /// What `read` makes of the field `key`, unless it is absent or null.
    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Json) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose().map_err(|error| error.within(key))
    }

    /// What `read` makes of the field `key`, which is null if absent.
    pub fn field<'a, T>(&'a self, key: &str, read: impl FnOnce(&'a Json) -> Result<T>) -> Result<T> {
        static NULL: Json = Json::Null;
        read(self.get(key).unwrap_or(&NULL)).map_err(|error| error.within(key))
    }

    pub fn string(&self) -> Result<&str> {
        if let Self::String(text) = self { Ok(text) } else { Err(self.mistyped("a string")) }
    }

    pub fn positive(&self) -> Result<usize> {
        match *self {
            Self::Integer(number @ 1..) => Ok(number.try_into().unwrap_or(usize::MAX)),
            Self::Large(ref digits) if !digits.starts_with('-') => Ok(usize::MAX),
            Self::Integer(_) | Self::Large(_) => Err(wrong_value("must be at least 1")),
            _ => Err(self.mistyped("an integer")),
        }
    }

    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    /// The error for finding this value where `wanted` belongs.
    pub fn mistyped(&self, wanted: &str) -> Error {
        let found = match self {
            Self::Null => "is missing or null",
            Self::Bool(_) => "is a boolean",
            Self::Integer(_) | Self::Large(_) => "is an integer",
            Self::Float(_) => "is a number with a fraction or an exponent",
            Self::String(_) => "is a string",
            Self::Array(_) => "is an array",
            Self::Object(_) => "is an object",
        };
        Error::new(ErrorKind::WrongType, format!("must be {wanted}, but {found}"))
    }
}

pub fn wrong_value(message: impl ToString) -> Error {
    Error::new(ErrorKind::WrongValue, message)
}

/// Refuses a `count` of `things` that is zero or over `limit`.
pub fn check_count(count: usize, limit: usize, things: &str) -> Result<()> {
    let kind = match count {
        0 => ErrorKind::Empty,
        _ if count > limit => ErrorKind::TooMany,
        _ => return Ok(()),
    };
    Err(Error::new(kind, format!("has {count} {things}; send from 1 to {limit}")))
}

/// What `read` makes of each item and its index.
pub fn each<T>(items: &[Json], mut read: impl FnMut(usize, &Json) -> Result<T>) -> Result<Vec<T>> {
    items.iter().enumerate().map(|(index, item)| read(index, item).map_err(|e| e.within(index))).collect()
}
