//! The OpenAPI form of requests. They are read by hand, so these types exist only to describe them.

#![expect(dead_code, reason = "the types are never built")]

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

/// Questions about one state.
#[derive(Serialize, ToSchema)]
struct Request {
    /// What the questions are about: a text, or any other JSON value but null, read as its text.
    state: Value,
    #[serde(flatten)]
    #[schema(inline)]
    common: Common,
}

/// The same questions about each of several states. Each state is routed on its own.
#[derive(Serialize, ToSchema)]
struct BatchRequest {
    /// What the questions are about.
    #[schema(min_items = 1, max_items = 256)]
    states: Vec<Value>,
    /// Accepted for upstream's clients; it has no effect.
    #[schema(minimum = 1)]
    batch_size: Option<usize>,
    /// Accepted for upstream's clients; it has no effect.
    sort_by_length: Option<bool>,
    #[serde(flatten)]
    #[schema(inline)]
    common: Common,
}

#[derive(Serialize, ToSchema)]
struct Common {
    /// From 1 to 2,048 questions by id. The model never sees an id.
    questions: HashMap<String, Question>,
    /// A name from `/v1/models`. Without one, or with one of Jev's, the state's language decides.
    model: Option<String>,
    /// A checkpoint's name, used when `model` leaves the choice open.
    task: Option<String>,
    /// The state's language code.
    lang: Option<String>,
    /// A language code that counts for less than `lang`.
    lang_guess: Option<String>,
    /// The longest row, in tokens. A longer state is cut unless `x_overflow` says otherwise.
    #[schema(minimum = 1, maximum = 8192)]
    max_len: Option<usize>,
    /// Clips each question's instructions and options to about this many tokens.
    #[schema(minimum = 1, maximum = 8192)]
    head_max_len: Option<usize>,
    /// What to do with a state that does not fit its row.
    x_overflow: Option<Overflow>,
    /// Marks answers whose top probability is lower.
    min_confidence: Option<MinConfidence>,
}

/// One question.
#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Question {
    /// Which of several options?
    Choice {
        /// What is asked: a text, or any JSON value read as its text.
        instructions: Option<Value>,
        criteria: ChoiceCriteria,
        /// The order in which the model reads the options, as indices.
        option_order: Option<Vec<usize>>,
    },
    /// Which level of a scale?
    Score {
        /// What is asked: a text, or any JSON value read as its text.
        instructions: Option<Value>,
        /// A description of each level, lowest first.
        #[schema(min_items = 1, max_items = 32)]
        criteria: Vec<Value>,
        /// The order in which the model reads the levels, as indices.
        option_order: Option<Vec<usize>>,
    },
    /// Yes or no?
    Noul {
        /// What is asked: a text, or any JSON value read as its text.
        instructions: Option<Value>,
        /// Descriptions under `true`, `false` or both.
        criteria: Option<HashMap<String, Value>>,
        /// The words that the model reads in place of `true` and `false`.
        labels: Option<HashMap<String, String>>,
        /// `[1, 0]` has the model read true before false.
        option_order: Option<Vec<usize>>,
    },
}

/// From 1 to 255 options.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum ChoiceCriteria {
    /// A description, or null, by name.
    Described(HashMap<String, Value>),
    /// Distinct names.
    Names(Vec<String>),
}

/// Refuse the request, cut the state, or read it in overlapping windows.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Overflow {
    Error,
    Truncate,
    Scan,
}

/// A threshold from 0 to 1.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum MinConfidence {
    /// For every question.
    All(f64),
    /// Under `default`, or a type and a size: `choice:2`, `score:3-5`, `choice:6-10`, `choice:11+`.
    ByBucket(HashMap<String, f64>),
}

macro_rules! described_by_namesake {
    ($($name:ident),*) => {$(
        impl PartialSchema for super::$name {
            fn schema() -> RefOr<Schema> {
                $name::schema()
            }
        }

        impl ToSchema for super::$name {
            fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
                $name::schemas(schemas);
            }
        }
    )*};
}

described_by_namesake!(Request, BatchRequest);
