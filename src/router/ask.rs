//! What callers send when they want a decision or report an outcome, and its checks.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::config::{Capability, Config, DEFAULT_ROUTER, Mode, Router};
use super::conversation::{Conversation, id_key, tokens_in};
use super::json::{self, Object};
use super::policy::{Context, Current};
use super::record::Outcome;
use super::{Decision, Needs, Routing};
use crate::protocol::{Error, ErrorKind, State};

/// A kind of work is stored with each decision, so it must be a name and cannot be a prompt.
const MAX_KIND_BYTES: usize = 64;
/// Keeps sums of reported amounts finite.
const MAX_AMOUNT: f64 = 1e12;

/// A request for a decision.
#[derive(Debug, Default)]
pub struct Ask {
    /// The text to judge, or else `conversation` holds it.
    pub state: Option<State>,
    /// The messages that were sent in its place.
    pub conversation: Conversation,
    /// The router to ask; `auto` if absent.
    pub router: Option<String>,
    /// The model that the caller is on.
    pub current_model: Option<String>,
    /// The kind of work.
    pub kind: Option<String>,
    /// What the caller says a model must offer.
    pub needs: Needs,
}

/// How a decision's model, or any model, did.
#[derive(Debug, Deserialize, utoipa::ToSchema)]
#[schema(as = RouteOutcome)]
pub struct Reported {
    /// The model; it may be left out if `decision` led to one.
    pub model: Option<String>,
    /// The id of the decision.
    pub decision: Option<String>,
    /// Whether the model answered. This feeds its circuit.
    pub ok: bool,
    /// Whether the work was good. This feeds its quality.
    pub passed: Option<bool>,
    /// What the work cost, in the unit of the prices.
    pub cost: Option<f64>,
    /// How long the work took.
    pub seconds: Option<f64>,
    /// The kind of work, if not the decision's.
    pub kind: Option<String>,
}

/// A change of mode.
#[derive(Debug, Deserialize, utoipa::ToSchema)]
pub struct ModeChange {
    /// `auto` if absent.
    pub router: Option<String>,
    /// The mode from now on.
    pub mode: Mode,
}

fn wrong(field: &str, message: impl ToString) -> Error {
    Error::new(ErrorKind::WrongValue, message).within(field)
}

fn object(body: &[u8]) -> Result<Object<'_>, Error> {
    Object::parse(body).map_err(|problem| Error::new(ErrorKind::NotJson, problem))
}

fn typed<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json)).map_err(|error| {
        let path = error.path().iter().map(|step| step.to_string().as_str().into()).collect();
        Error { path, ..Error::new(ErrorKind::WrongType, error.inner()) }
    })
}

/// Reads a JSON object as `T`, and names the field at fault.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    object(body)?;
    typed(body)
}

fn field<T: DeserializeOwned>(body: &Object, name: &str) -> Result<Option<T>, Error> {
    body.get(name).map(|json| typed(json.as_bytes()).map_err(|error| error.within(name))).transpose()
}

fn check_kind(kind: Option<&str>) -> Result<(), Error> {
    match kind.is_none_or(|kind| (1..=MAX_KIND_BYTES).contains(&kind.len())) {
        true => Ok(()),
        false => Err(wrong("kind", format!("must be a name of 1 to {MAX_KIND_BYTES} bytes, such as `code`"))),
    }
}

/// An object, or the list that a model's `supports` is.
fn needs(body: &Object) -> Result<Needs, Error> {
    if !body.get("needs").is_some_and(|json| json.starts_with('[')) {
        return Ok(field(body, "needs")?.unwrap_or_default());
    }
    Ok(field::<Vec<Capability>>(body, "needs")?.unwrap_or_default().into_iter().collect())
}

fn unknown<'a>(field: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let known: Vec<_> = known.map(String::as_str).collect();
    let advice = match known.is_empty() {
        true => "none is configured; write a file with `layad init` and give it to `--config`".into(),
        false => format!("expected one of {}", known.join(", ")),
    };
    Error::new(ErrorKind::UnknownModel, format!("there is no {field} `{name:.200}`: {advice}"))
}

/// The router of this name, or `auto`.
pub fn router<'a>(config: &'a Config, name: Option<&str>) -> Result<&'a Router, Error> {
    let name = name.unwrap_or(DEFAULT_ROUTER);
    config.routers.get(name).ok_or_else(|| unknown("router", name, config.routers.keys()))
}

impl Ask {
    /// Reads a body of `POST /v1/route`.
    pub fn parse(body: &[u8]) -> Result<Self, Error> {
        let body = object(body)?;
        let mut ask = Self {
            router: field(&body, "router")?,
            current_model: field(&body, "current_model")?,
            kind: field(&body, "kind")?,
            needs: needs(&body)?,
            ..Self::default()
        };
        match (body.get("state"), body.get("messages")) {
            (Some(state), None) => {
                ask.state = Some(State::parse(state.as_bytes()).map_err(|error| error.within("state"))?)
            }
            (None, Some(messages)) if json::objects(messages).iter().any(|message| message.has("role")) => {
                ask.conversation = Conversation::read(&body);
            }
            (None, Some(_)) => {
                return Err(wrong("messages", "must be an array of objects with `role` and `content`"));
            }
            _ => return Err(Error::new(ErrorKind::Incomplete, "send exactly one of `state` and `messages`")),
        }
        Ok(ask)
    }

    /// Decides, for a caller that will reach the model by itself.
    pub async fn decide(self, routing: &Routing) -> Result<Decision, Error> {
        check_kind(self.kind.as_deref())?;
        let router = router(&routing.config, self.router.as_deref())?;
        let current = |name: &str| routing.config.model(name).map_or(Current::Foreign, Current::Known);
        let tokens = self.state.as_ref().map_or(0, |state| tokens_in(state.text().len()));
        let context = Context {
            current: self.current_model.as_deref().map_or(Current::Unknown, current),
            needs: self.needs.and(self.conversation.needs).and(Needs { tokens, ..Needs::default() }),
            kind: self.kind.as_deref(),
            is_approval: self.conversation.is_approval(),
            is_pinned: self.conversation.pinned,
        };
        let text =
            self.state.or_else(|| self.conversation.text(router.history, router.reply).map(Into::into));
        Ok(routing.decide(router, text, context, true).await)
    }
}

impl Reported {
    /// Checks it, and finds the model and the kind of work that its decision stands for.
    pub async fn resolve(self, routing: &Routing) -> Result<Outcome, Error> {
        let Self { model, decision, ok, passed, cost, seconds, kind } = self;
        check_kind(kind.as_deref())?;
        for (name, amount) in [("cost", cost), ("seconds", seconds)] {
            if amount.is_some_and(|amount| !(0.0..=MAX_AMOUNT).contains(&amount)) {
                return Err(wrong(name, format!("must be from 0 to {MAX_AMOUNT:e}")));
            }
        }
        let memory =
            routing.recall(decision.as_deref().map(id_key).as_slice()).await.map(|(_, memory)| memory);
        let models = &routing.config.models;
        let model = match (&model, &memory, &decision) {
            (Some(name), ..) => {
                routing.config.model(name).ok_or_else(|| unknown("model", name, models.keys()))?
            }
            (None, Some(memory), _) => &models[&memory.model],
            (None, None, Some(_)) => {
                return Err(wrong(
                    "decision",
                    "is not known, or led to no configured model; send `model` too",
                ));
            }
            (None, None, None) => {
                return Err(Error::new(ErrorKind::Incomplete, "send `model` or `decision`"));
            }
        };
        let (decision, decided_kind) = memory.map_or((None, None), |memory| (memory.decision, memory.kind));
        let (model, kind) = (model.name.clone(), kind.or(decided_kind));
        Ok(Outcome { decision, model, kind, ok, passed, cost, seconds, usage: None, price: None })
    }
}
