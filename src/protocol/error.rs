//! Why a request got no answers, and how each dialect says so.

use std::fmt;

use serde::Serialize;

use super::Dialect;

/// A request was refused, or could not be answered.
///
/// `Display` gives the whole cause, for logs and terminals. Clients get [`Error::body`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// What sort of failure it is.
    pub kind: ErrorKind,
    /// What is wrong, and what to change.
    pub message: String,
    /// The way from the body to the field at fault; empty if it is no one field.
    pub path: Vec<Step>,
}

/// The sorts of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The body is not JSON.
    NotJson,
    /// The body lacks a state or questions.
    Incomplete,
    /// A field has the wrong type.
    WrongType,
    /// A field has a value that cannot be used.
    WrongValue,
    /// A list or map that needs entries has none.
    Empty,
    /// A count is over its limit.
    TooMany,
    /// A row does not fit.
    RowTooLong,
    /// The rows hold too many tokens in all.
    TooManyTokens,
    /// No checkpoint has the name that was asked for.
    UnknownModel,
    /// Too many requests are in progress.
    Overloaded,
    /// A checkpoint could not be loaded.
    Unavailable,
    /// Inference failed.
    Internal,
}

/// One step on the way to a field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
#[serde(untagged)]
pub enum Step {
    /// A key of an object.
    Key(String),
    /// An index of an array.
    Index(usize),
}

/// The body of a reply that is not a success.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct ErrorBody {
    /// What went wrong.
    pub detail: Detail,
}

/// What went wrong.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
#[serde(untagged)]
pub enum Detail {
    /// The fields that failed validation.
    Violations(Vec<Violation>),
    /// Any other failure.
    Failure {
        /// A word for programs to match, such as `max_tokens_exceeded`.
        error_type: String,
        /// What to change.
        message: String,
    },
    /// Every failure, under `--compat laya`.
    Text(String),
}

/// A field that failed validation.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "app", derive(utoipa::ToSchema))]
pub struct Violation {
    /// The way to the field, starting with `body`.
    pub loc: Vec<Step>,
    /// What to change.
    pub msg: String,
    /// A word for programs to match, such as `too_short`.
    pub r#type: String,
}

impl ErrorBody {
    /// The body, in `dialect`, of a failure that is not one of validation.
    pub fn new(dialect: Dialect, error_type: &str, message: impl Into<String>) -> Self {
        let message = message.into();
        let detail = match dialect {
            Dialect::Jev => Detail::Failure { error_type: error_type.into(), message },
            Dialect::Laya => Detail::Text(message),
        };
        Self { detail }
    }
}

impl Error {
    /// A failure that is no one field's.
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), path: Vec::new() }
    }

    /// Inference failed because of `cause`.
    pub fn internal(cause: impl ToString) -> Self {
        Self::new(ErrorKind::Internal, cause)
    }

    /// The same failure, as seen from the value that holds the field at `step`.
    pub fn within(mut self, step: impl Into<Step>) -> Self {
        self.path.insert(0, step.into());
        self
    }

    /// The HTTP status.
    pub fn status(&self, dialect: Dialect) -> u16 {
        let (jev, laya) = match self.kind {
            ErrorKind::NotJson | ErrorKind::Incomplete => (422, 400),
            ErrorKind::WrongType | ErrorKind::WrongValue | ErrorKind::Empty => (422, 422),
            ErrorKind::TooMany => (422, 413),
            ErrorKind::RowTooLong | ErrorKind::UnknownModel => (400, 422),
            ErrorKind::TooManyTokens => (400, 413),
            ErrorKind::Overloaded => (529, 503),
            ErrorKind::Unavailable | ErrorKind::Internal => (500, 500),
        };
        if dialect == Dialect::Jev { jev } else { laya }
    }

    /// The word that clients match.
    pub fn error_type(&self) -> &'static str {
        match self.kind {
            ErrorKind::NotJson => "json_invalid",
            ErrorKind::Incomplete => "missing",
            ErrorKind::WrongType => "type_error",
            ErrorKind::WrongValue => "value_error",
            ErrorKind::Empty => "too_short",
            ErrorKind::TooMany => "too_long",
            ErrorKind::RowTooLong | ErrorKind::TooManyTokens => "max_tokens_exceeded",
            ErrorKind::UnknownModel => "api_usage_error",
            ErrorKind::Overloaded => "overloaded",
            ErrorKind::Unavailable | ErrorKind::Internal => "internal_error",
        }
    }

    /// What a client is told. The cause of a failure on our side is left out.
    pub fn body(&self, dialect: Dialect) -> ErrorBody {
        if dialect == Dialect::Jev && self.status(dialect) == 422 {
            let loc = std::iter::once("body".into()).chain(self.path.iter().cloned()).collect();
            let violation = Violation { loc, msg: self.message.clone(), r#type: self.error_type().into() };
            return ErrorBody { detail: Detail::Violations(vec![violation]) };
        }
        let message = match self.kind {
            ErrorKind::Unavailable => "the checkpoint could not be loaded; the server's log says why".into(),
            ErrorKind::Internal => "inference failed; the server's log says why".into(),
            _ => self.to_string(),
        };
        ErrorBody::new(dialect, self.error_type(), message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, step) in self.path.iter().enumerate() {
            match step {
                Step::Key(key) if index == 0 => f.write_str(key)?,
                Step::Key(key) => write!(f, ".{key}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(f, "{}{}", if self.path.is_empty() { "" } else { ": " }, self.message)
    }
}

impl std::error::Error for Error {}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(key.into())
    }
}

impl From<usize> for Step {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}
