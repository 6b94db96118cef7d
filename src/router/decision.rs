//! What a router answers.

use serde::Serialize;

use super::rules::Answers;
use super::select::Selection;

/// Why a decision came out as it did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// A rule gave or selected the model.
    Routed,
    /// A rule, or the conversation itself, keeps the current model.
    Kept,
    /// No rule held.
    #[default]
    Default,
    /// A rule keeps the current model, where an earlier one failed only on confidence.
    LowConfidence,
    /// Every model of the chain that fits is failing.
    AllCircuitsOpen,
    /// No model of the chain fits the request.
    NoFit,
    /// The classifier failed or ran out of time.
    ClassifierFailed,
    /// The router is off.
    Disabled,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// A choice of model, and how it was reached. It holds none of the prompt's text.
#[derive(Clone, Debug, Default, Serialize, utoipa::ToSchema)]
#[schema(as = RouteDecision)]
pub struct Decision {
    /// Names it in an outcome.
    pub id: String,
    /// The router that made it.
    pub router: String,
    /// The model to go to; null when the caller should stay as it is.
    pub model: Option<String>,
    /// The models that fit and are not failing, in the order to try them.
    pub chain: Vec<String>,
    /// The winning rule's label.
    pub label: Option<String>,
    /// The tags that hold.
    pub tags: Vec<String>,
    /// Whether to follow it: false in shadow mode and when the router is off.
    pub apply: bool,
    /// Why.
    pub reason: Reason,
    /// The position of the rule that held, from 0.
    pub rule: Option<usize>,
    /// The kind of work.
    pub kind: Option<String>,
    /// What the classifier said; empty if it did not run or failed.
    #[schema(value_type = std::collections::HashMap<String, crate::protocol::Answer>)]
    pub answers: Answers,
    /// Whether the classifier read only the two ends of the text.
    pub truncated: bool,
    /// After a `select` rule: `method`, `frontier` and `relaxed`.
    #[serde(flatten)]
    pub selection: Option<Selection>,
    /// How long it took.
    pub latency_ms: f64,
    /// The chain with its failing models still in it: a circuit may close before the proxy gets there.
    #[serde(skip)]
    pub candidates: Vec<String>,
}
