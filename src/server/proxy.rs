//! The routes of the LLM proxy. Their bodies and replies are the providers' own.

use std::time::Duration;

use axum::{
    extract::{Request, State},
    http::request::Parts,
    response::Response,
};
use bytes::Bytes;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, Failure, body};
use crate::proxy::Endpoint;

/// A request with images is tens of megabytes, so it gets at least this long to arrive.
const MIN_BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::default()
        .routes(routes!(chat))
        .routes(routes!(responses))
        .routes(routes!(messages))
        .routes(routes!(count_tokens))
}

/// Reads a body that may hold a whole conversation.
pub(super) async fn read(app: &App, request: Request) -> Result<(Parts, Bytes), Failure> {
    let limit_bytes = app.proxy.routing.config.proxy.max_body_bytes();
    body::read(request, limit_bytes, app.settings.body_timeout.max(MIN_BODY_TIMEOUT)).await
}

macro_rules! route {
    ($name:ident, $endpoint:ident, $path:tt, $summary:tt) => {
        #[utoipa::path(
            post, path = $path, tag = "proxy", summary = $summary,
            request_body(content = Object, description = "The provider's request; `model` names a router or a model"),
            responses(
                (status = 200, description = "The provider's reply, with `x-layad-model` and `x-layad-reason`",
                    content((Object = "application/json"), (String = "text/event-stream"))),
                (status = "default", description = "The provider's error, or layad's in that API's shape", body = Object),
            ),
        )]
        async fn $name(State(app): State<App>, request: Request) -> Result<Response, Failure> {
            let (head, body) = read(&app, request).await?;
            Ok(app.proxy.forward(Endpoint::$endpoint, &head, body).await)
        }
    };
}

route!(chat, Chat, "/v1/chat/completions", "Relay a request in OpenAI's chat API");
route!(responses, Responses, "/v1/responses", "Relay a request in OpenAI's responses API");
route!(messages, Messages, "/v1/messages", "Relay a request in Anthropic's messages API");
route!(count_tokens, CountTokens, "/v1/messages/count_tokens", "Count tokens on the conversation's model");
