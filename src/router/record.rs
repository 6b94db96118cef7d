//! The lines of the decision log. They are a stored format: a field may be added, never changed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Decision;
use super::config::{Model, Price};

/// One line of `layad route --log`.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Record<'a> {
    /// A router decided.
    Decision {
        /// When.
        at: Timestamp,
        /// What the caller was told.
        #[serde(flatten)]
        decision: &'a Decision,
        /// What the report needs, as it stood then.
        #[serde(flatten)]
        basis: Basis,
    },
    /// A model was tried.
    Outcome {
        /// When it ended.
        at: Timestamp,
        /// How it went.
        #[serde(flatten)]
        outcome: &'a Outcome,
    },
}

/// A model with its price at the time, so that a later change of price does not rewrite history.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Priced {
    /// The configured name.
    pub model: String,
    /// Per million tokens.
    pub price: Price,
}

impl From<&Model> for Priced {
    fn from(model: &Model) -> Self {
        Self { model: model.name.clone(), price: model.price }
    }
}

/// What a decision's cost is worked out from.
#[derive(Debug, Deserialize, Serialize)]
pub struct Basis {
    /// The estimated size of the request.
    pub input_tokens: u64,
    /// The model that the decision leads to, whether it names it or keeps it.
    pub chosen: Option<Priced>,
    /// The router's default.
    pub default: Option<Priced>,
}

/// Tokens as a provider counted them, cached ones included.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Usage {
    /// Tokens read.
    pub input_tokens: u64,
    /// Tokens written.
    pub output_tokens: u64,
}

/// How one use of a model went, as its caller or the proxy saw it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Outcome {
    /// The decision that led to it.
    pub decision: Option<String>,
    /// The configured name.
    pub model: String,
    /// The kind of work.
    pub kind: Option<String>,
    /// Whether the model answered; this is what the breaker hears.
    pub ok: bool,
    /// Whether the work was good.
    pub passed: Option<bool>,
    /// What the caller says it cost.
    pub cost: Option<f64>,
    /// How long it took.
    pub seconds: Option<f64>,
    /// Set by the proxy alone, when the provider reports it.
    pub usage: Option<Usage>,
    /// Set by the proxy alone: the model's price at the time.
    pub price: Option<Price>,
}
