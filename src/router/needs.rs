//! What a request asks of a model, and whether a model can give it.

use jiff::civil::Date;
use serde::Deserialize;

use super::config::{Api, Capability, Model};

/// A context window must be this many times the estimate, which leaves room for its error and the reply.
const CONTEXT_MARGIN: f64 = 1.3;

/// What a model must offer to serve a request.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    /// The request declares tools.
    pub tools: bool,
    /// It holds images.
    pub images: bool,
    /// Only a reasoning model will do.
    pub reasoning: bool,
    /// Its estimated size.
    pub tokens: u64,
    /// The API to send it in; `None` when only a decision is wanted.
    #[serde(skip)]
    pub api: Option<Api>,
}

impl Needs {
    /// These needs and `other`'s together.
    pub fn and(self, other: Self) -> Self {
        Self {
            tools: self.tools || other.tools,
            images: self.images || other.images,
            reasoning: self.reasoning || other.reasoning,
            tokens: self.tokens.max(other.tokens),
            api: self.api.or(other.api),
        }
    }

    /// Why the model cannot serve the request, to follow its name in a sentence; `None` if it can.
    pub fn unmet_by(&self, model: &Model, today: Date) -> Option<String> {
        let wanted = [
            (self.tools, Capability::Tools, "tools"),
            (self.images, Capability::Images, "images"),
            (self.reasoning, Capability::Reasoning, "reasoning"),
        ];
        if let Some(problem) = self.api.and_then(|api| model.cannot_speak(api)) {
            Some(problem)
        } else if let Some((.., name)) =
            wanted.iter().find(|(on, what, _)| *on && !model.supports.contains(what))
        {
            Some(format!("does not support {name}"))
        } else if let Some(date) = model.expires.filter(|date| *date < today) {
            Some(format!("expired on {date}"))
        } else {
            let context =
                model.context.filter(|context| (*context as f64) < self.tokens as f64 * CONTEXT_MARGIN)?;
            Some(format!("has a context of {context} tokens, too small for about {}", self.tokens))
        }
    }
}

impl FromIterator<Capability> for Needs {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        let mut needs = Self::default();
        for capability in capabilities {
            *match capability {
                Capability::Tools => &mut needs.tools,
                Capability::Images => &mut needs.images,
                Capability::Reasoning => &mut needs.reasoning,
            } = true;
        }
        needs
    }
}
