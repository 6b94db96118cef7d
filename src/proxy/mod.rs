//! Relays requests for OpenAI's chat and responses APIs and Anthropic's messages API to the model that a
//! router picks. There is no translation between them: bodies go out, and replies come back, as they are.

mod attempt;
mod errors;
mod events;
mod headers;
mod plan;
mod provider;
mod relay;
mod request;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use attempt::Attempt;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use bytes::Bytes;
pub use errors::Refusal;
use headers::Sent;
use plan::Plan;
use provider::Provider;
pub use provider::ReadVariable;
use relay::{Miss, Terms};
use request::Incoming;

use crate::router::Routing;
use crate::router::config::{self, Api};
use crate::router::json::off_thread;
use crate::router::record::Outcome;

/// A route of the proxy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Endpoint {
    /// OpenAI's chat completions.
    Chat,
    /// OpenAI's responses.
    Responses,
    /// Anthropic's messages.
    Messages,
    /// Anthropic's count of a request's tokens. It is no turn of a conversation, and never decides or judges.
    CountTokens,
}

impl Endpoint {
    /// The one that is served at `path`.
    pub fn at(path: &str) -> Option<Self> {
        [Self::Chat, Self::Responses, Self::Messages, Self::CountTokens]
            .into_iter()
            .find(|it| it.path() == path)
    }

    /// Where it is served.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
            Self::CountTokens => "/v1/messages/count_tokens",
        }
    }

    /// The API that it belongs to.
    pub fn api(self) -> Api {
        match self {
            Self::Chat => Api::Chat,
            Self::Responses => Api::Responses,
            Self::Messages | Self::CountTokens => Api::Messages,
        }
    }
}

/// The routers, and the way to each of their models.
pub struct Proxy {
    /// Makes the decisions.
    pub routing: Arc<Routing>,
    providers: HashMap<String, Provider>,
    own_key: Option<String>,
}

/// A request on its way down its chain.
struct Call<'a> {
    endpoint: Endpoint,
    query: Option<&'a str>,
    sent: Sent,
    incoming: Incoming,
    plan: Plan,
}

impl Proxy {
    /// Reads each provider's key. `own_key` is the one that callers give this server, and is never forwarded.
    pub fn new(
        routing: Routing,
        own_key: Option<String>,
        variable: ReadVariable,
    ) -> Result<Self, config::Error> {
        let reachable = routing.config.models.values().filter_map(|model| Some((model, model.url.as_ref()?)));
        let providers =
            reachable.map(|(model, url)| Ok((model.name.clone(), Provider::new(model, url, variable)?)));
        Ok(Self { providers: providers.collect::<Result<_, _>>()?, routing: Arc::new(routing), own_key })
    }

    /// Whether a caller could spend a provider's key that this process holds.
    pub fn holds_keys(&self) -> bool {
        self.providers.values().any(|provider| provider.key().is_some())
    }

    /// The reply to one request. Dropping the future, or the reply's body, hangs up on the provider.
    pub async fn forward(&self, endpoint: Endpoint, head: &Parts, body: Bytes) -> Response {
        let planned = async {
            let incoming = off_thread(body, Incoming::read).await?;
            let plan = plan::plan(&self.routing, endpoint, &incoming).await?;
            let sent = Sent::sort(&head.headers, self.own_key.as_deref());
            Ok::<_, Refusal>(Call { endpoint, query: head.uri.query(), sent, incoming, plan })
        };
        let call = match planned.await {
            Ok(call) => call,
            Err(refusal) => return refusal.response(endpoint.api()),
        };
        let (model, mut response) = self.walk(&call).await;
        let reason = if model.is_some() { call.plan.reason.as_str() } else { "all-circuits-open" };
        for (name, value) in [
            ("x-layad-model", model),
            ("x-layad-reason", Some(reason)),
            ("x-layad-decision", call.plan.decision.as_deref()),
            ("x-layad-shadow", call.plan.shadow.as_deref()),
        ] {
            if let Some(value) = value.and_then(|value| HeaderValue::from_bytes(value.as_bytes()).ok()) {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }

    /// Tries each candidate until one answers. Gives the model that the reply is from, if any was tried.
    async fn walk<'a>(&self, call: &'a Call<'_>) -> (Option<&'a str>, Response) {
        let (api, mut soonest) = (call.endpoint.api(), Duration::MAX);
        let (mut replied, mut silent) = (None, None);
        for name in &call.plan.candidates {
            let attempt = match self.begin(call, name) {
                Ok(attempt) => attempt,
                Err(wait) => {
                    soonest = soonest.min(wait);
                    continue;
                }
            };
            match self.send(call, attempt).await {
                Ok(response) => return (Some(name), response),
                Err(Miss::Replied(response)) => replied = Some((Some(name.as_str()), *response)),
                Err(Miss::Silent(refusal)) => silent = Some((Some(name.as_str()), refusal.response(api))),
            }
        }
        // A provider's own error says more than ours can, and may say when to try again.
        replied.or(silent).unwrap_or_else(|| {
            let message =
                format!("every model for this request is failing: {}", call.plan.candidates.join(", "));
            let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "all_circuits_open", message);
            (None, Refusal { retry_after: Some(soonest), ..refusal }.response(api))
        })
    }

    /// Takes the model's permit, or says how long until there is one.
    fn begin(&self, call: &Call, name: &str) -> Result<Attempt, Duration> {
        let permit = self.routing.admit(name)?;
        let (decision, kind) = (call.plan.decision.clone(), call.plan.kind.clone());
        let price = Some(self.routing.config.models[name].price);
        let outcome = Outcome { model: name.into(), decision, kind, price, ..Outcome::default() };
        let conversation = (call.endpoint != Endpoint::CountTokens).then_some(call.incoming.conversation.key);
        Ok(Attempt::new(self.routing.clone(), permit, outcome, conversation))
    }

    async fn send(&self, call: &Call<'_>, attempt: Attempt) -> Result<Response, Miss> {
        let (model, provider) =
            (&self.routing.config.models[attempt.model()], &self.providers[attempt.model()]);
        let terms = Terms {
            api: call.endpoint.api(),
            timeouts: model.timeouts,
            limit_bytes: self.routing.config.proxy.max_body_bytes(),
            wants_stream: call.incoming.wants_stream,
            passes_auth: provider.passes_auth(&call.sent),
            key: provider.key(),
        };
        let body = call.incoming.for_model(model, call.endpoint != Endpoint::CountTokens);
        relay::exchange(provider.request(call.endpoint, call.query, &call.sent).body(body), terms, attempt)
            .await
    }
}
