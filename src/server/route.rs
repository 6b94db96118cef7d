//! The routes that give routing decisions, hear how they turned out, and steer the routers.

use axum::{
    Json,
    extract::{Request, State},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, Failure, body, proxy};
use crate::{
    protocol::ErrorBody,
    router::{
        Decision, Needs, Status,
        ask::{self, Ask, ModeChange, Reported},
        breaker::View,
        json::off_thread,
    },
};

/// An outcome or a change of mode is a few short fields.
const SMALL_BODY_BYTES: usize = 1 << 20;

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::default()
        .routes(routes!(decide))
        .routes(routes!(outcome))
        .routes(routes!(status))
        .routes(routes!(mode))
        .routes(routes!(reset))
}

/// A request for a decision: `state` or `messages`, and what else is known.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what `Ask::parse` reads")]
struct RouteRequest {
    /// A text, or any JSON value.
    state: Option<Value>,
    /// A conversation, as OpenAI's or Anthropic's APIs take it.
    messages: Option<Vec<Value>>,
    /// `auto` if absent.
    router: Option<String>,
    /// The model that the caller is on.
    current_model: Option<String>,
    /// The kind of work, for selection.
    kind: Option<String>,
    /// What a model must offer.
    needs: Option<Needs>,
}

/// An outcome, as it was understood.
#[derive(Serialize, ToSchema)]
struct Recorded {
    /// The model that it counts for.
    model: String,
    /// That model's circuit now.
    circuit: View,
}

async fn small<T: DeserializeOwned>(app: &App, request: Request) -> Result<T, Failure> {
    let (_, body) = body::read(request, SMALL_BODY_BYTES, app.settings.body_timeout).await?;
    Ok(ask::parse(&body)?)
}

/// Choose a model
#[utoipa::path(
    post, path = "/v1/route", tag = "routing", request_body = RouteRequest,
    responses(
        (status = 200, description = "The decision, even if the classifier failed", body = Decision),
        (status = "4XX", description = "The request is wrong, or names no router", body = ErrorBody),
    ),
)]
async fn decide(State(app): State<App>, request: Request) -> Result<Json<Decision>, Failure> {
    let (_, body) = proxy::read(&app, request).await?;
    let decision = off_thread(body, |body| Ask::parse(&body)).await?.decide(&app.proxy.routing).await?;
    app.proxy.routing.flush().await;
    Ok(Json(decision))
}

/// Report how a model did
#[utoipa::path(
    post, path = "/v1/route/outcome", tag = "routing", request_body = Reported,
    responses(
        (status = 200, description = "Recorded", body = Recorded),
        (status = "4XX", description = "The request is wrong, or names no model", body = ErrorBody),
    ),
)]
async fn outcome(State(app): State<App>, request: Request) -> Result<Json<Recorded>, Failure> {
    let routing = &app.proxy.routing;
    let outcome = small::<Reported>(&app, request).await?.resolve(routing).await?;
    let recorded = Recorded { model: outcome.model.clone(), circuit: routing.record(&outcome) };
    routing.learn(outcome);
    routing.flush().await;
    Ok(Json(recorded))
}

/// Read modes, circuits and counts
#[utoipa::path(
    get, path = "/v1/route/status", tag = "routing",
    responses((status = 200, description = "The state of routing in this process", body = Status)),
)]
async fn status(State(app): State<App>) -> Json<Status> {
    Json(app.proxy.routing.status())
}

/// Switch a router on, off or to shadow mode
#[utoipa::path(
    post, path = "/v1/route/mode", tag = "routing", request_body = ModeChange,
    responses(
        (status = 200, description = "The new status; a restart goes back to the file's mode", body = Status),
        (status = "4XX", description = "The request is wrong, or names no router", body = ErrorBody),
    ),
)]
async fn mode(State(app): State<App>, request: Request) -> Result<Json<Status>, Failure> {
    let routing = &app.proxy.routing;
    let change: ModeChange = small(&app, request).await?;
    routing.set_mode(ask::router(&routing.config, change.router.as_deref())?, change.mode);
    Ok(Json(routing.status()))
}

/// Close every circuit
#[utoipa::path(
    post, path = "/v1/route/reset", tag = "routing",
    responses((status = 200, description = "The new status", body = Status)),
)]
async fn reset(State(app): State<App>) -> Json<Status> {
    app.proxy.routing.reset();
    Json(app.proxy.routing.status())
}
