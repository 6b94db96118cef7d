//! Requests about one state or several.

use serde_json::Value;

use super::{
    Dialect, Error, ErrorKind, Options, Questions,
    field::{Result, check_count, each},
    json::Json,
    limits,
    options::refuse,
};

/// More strings than fit the 50,000 characters that upstream accepts as a state.
const STRINGS_KEPT: usize = 16_384;
/// How deep upstream looks for the strings that tell a state's language.
const UPSTREAM_STRING_DEPTH: usize = 6;

/// Questions about one state.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// What the questions are about.
    pub state: State,
    /// The questions.
    pub questions: Questions,
    /// How to answer them.
    pub options: Options,
}

/// The same questions about each of several states.
#[derive(Clone, Debug, PartialEq)]
pub struct BatchRequest {
    /// What the questions are about.
    pub states: Vec<State>,
    /// The questions.
    pub questions: Questions,
    /// How to answer them.
    pub options: Options,
}

/// What questions are asked about: a text, or any JSON value read as text.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    text: String,
    is_array: bool,
    /// The strings within a value that is not itself one.
    strings: Option<Vec<Box<str>>>,
}

impl Request {
    /// A request with the default options.
    pub fn new(state: impl Into<State>, questions: Questions) -> Self {
        Self { state: state.into(), questions, options: Options::default() }
    }

    /// Reads and checks a body of `POST /v1/systemone`.
    pub fn parse(body: &[u8], dialect: Dialect) -> Result<Self> {
        let body = object(body, dialect)?;
        Ok(Self {
            state: body.field("state", |state| State::read(state, dialect))?,
            questions: body.field("questions", |questions| Questions::read(questions, dialect))?,
            options: Options::read(&body, dialect)?,
        })
    }
}

impl BatchRequest {
    /// Reads and checks a body of `POST /v1/systemone/batch`.
    pub fn parse(body: &[u8], dialect: Dialect) -> Result<Self> {
        let body = object(body, dialect)?;
        let states = body.field("states", |states| match states {
            Json::Array(states) if !states.is_empty() => {
                check_count(states.len(), limits::STATES, "states")?;
                each(states, |_, state| State::read(state, dialect))
            }
            _ => Err(Error::new(ErrorKind::Incomplete, "must be an array of at least one state")),
        })?;
        let questions = body.field("questions", |questions| Questions::read(questions, dialect))?;
        let echoed = states.len() * questions.echoed_bytes();
        if echoed > limits::ECHOED_BYTES {
            let limit = limits::ECHOED_BYTES;
            let message = format!(
                "the reply would repeat {echoed} bytes of ids, names and levels, past {limit}; send fewer"
            );
            return Err(Error::new(ErrorKind::TooMany, message).within("states"));
        }
        refuse(&body, "diagnostics", "it is filled in inside a Python process")?;
        body.optional("batch_size", Json::positive)?;
        body.optional("sort_by_length", |hint| match hint {
            Json::Bool(_) => Ok(()),
            other => Err(other.mistyped("a boolean")),
        })?;
        Ok(Self { states, questions, options: Options::read(&body, dialect)? })
    }
}

impl From<Request> for BatchRequest {
    fn from(Request { state, questions, options }: Request) -> Self {
        Self { states: vec![state], questions, options }
    }
}

fn object(body: &[u8], dialect: Dialect) -> Result<Json> {
    match Json::parse(body, dialect)? {
        body @ Json::Object(_) => Ok(body),
        _ => Err(Error::new(ErrorKind::Incomplete, "the request must be an object with state and questions")),
    }
}

impl State {
    /// Reads the JSON text of a request's `state`.
    pub fn parse(json: &[u8]) -> Result<Self> {
        Self::read(&Json::parse(json, Dialect::Jev)?, Dialect::Jev)
    }

    /// What the model reads.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it is an array, such as a conversation, whose end matters most.
    pub fn is_array(&self) -> bool {
        self.is_array
    }

    /// Whether it is a text, and not some other value.
    pub fn is_string(&self) -> bool {
        self.strings.is_none()
    }

    /// What tells its language: the text itself, or the strings within the value. Keys are left out,
    /// since they are English in any language.
    pub fn strings(&self) -> Vec<&str> {
        match &self.strings {
            Some(strings) => strings.iter().map(|string| &**string).collect(),
            None => vec![&self.text],
        }
    }

    fn read(value: &Json, dialect: Dialect) -> Result<Self> {
        match (value, dialect) {
            (Json::Null, _) => {
                Err(Error::new(ErrorKind::Incomplete, "is required: send a text or a JSON value"))
            }
            (_, Dialect::Jev) => Ok(Self::new(value, limits::DEPTH)),
            (_, Dialect::Laya) => Ok(Self::new(value, UPSTREAM_STRING_DEPTH)),
        }
    }

    fn new(value: &Json, string_depth: usize) -> Self {
        if let Json::String(text) = value {
            return Self::from(&**text);
        }
        let mut strings = Vec::new();
        collect_strings(value, string_depth, &mut strings);
        Self { text: value.to_string(), is_array: matches!(value, Json::Array(_)), strings: Some(strings) }
    }
}

fn collect_strings(value: &Json, depth: usize, strings: &mut Vec<Box<str>>) {
    match value {
        Json::String(text) if strings.len() < STRINGS_KEPT => strings.push(text.clone()),
        Json::Array(items) if depth > 0 => {
            items.iter().for_each(|it| collect_strings(it, depth - 1, strings))
        }
        Json::Object(entries) if depth > 0 => {
            entries.iter().for_each(|(_, it)| collect_strings(it, depth - 1, strings));
        }
        _ => {}
    }
}

impl From<String> for State {
    fn from(text: String) -> Self {
        Self { text, is_array: false, strings: None }
    }
}

impl From<&str> for State {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&Value> for State {
    fn from(value: &Value) -> Self {
        Self::new(&value.into(), limits::DEPTH)
    }
}
