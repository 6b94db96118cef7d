//! The routes on which the server describes itself. None of them waits for inference.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::{
    OpenApi, ToSchema,
    openapi::{
        self, Server,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, Settings, guard};
use crate::{
    checkpoint::{ENGLISH, MULTILINGUAL, TINY, TYPED_DECISIONS},
    protocol::ErrorBody,
};

/// Jev's clients require a date of each model, and a checkpoint records none: this is that of layad's version.
const RELEASE_DATE: &str = "2027-01-03";

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::default()
        .routes(routes!(models))
        .routes(routes!(health))
        .routes(routes!(metrics))
        .routes(routes!(document))
}

/// The OpenAPI document, before the routes add themselves.
pub(super) fn preamble(settings: &Settings) -> openapi::OpenApi {
    #[derive(OpenApi)]
    #[openapi(components(schemas(ErrorBody)))]
    struct Preamble;

    let mut document = Preamble::openapi();
    document.servers = settings.root_path.as_ref().map(|path| vec![Server::new(path)]);
    if settings.api_key.is_some() {
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        document.components.get_or_insert_default().add_security_scheme("key", bearer);
        document.security = Some(vec![SecurityRequirement::new("key", [""; 0])]);
    }
    document
}

/// The names that a request's `model` may have.
#[derive(Serialize, ToSchema)]
struct Models {
    models: Vec<Model>,
    /// `list`, beside `data`.
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<&'static str>,
    /// With `--config`, the proxy's routers and models, as OpenAI's clients list them.
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Vec<ProxyModel>>,
}

#[derive(Serialize, ToSchema)]
struct ProxyModel {
    id: String,
    object: &'static str,
    /// Always 0.
    created: u64,
    owned_by: &'static str,
}

#[derive(Serialize, ToSchema)]
struct Model {
    name: String,
    description: &'static str,
    /// The date of this version of layad, since a checkpoint records none.
    release_date: &'static str,
}

/// List the models
#[utoipa::path(
    get, path = "/v1/models", tag = "server",
    responses((status = 200, description = "The automatic choice, and each checkpoint", body = Models)),
)]
async fn models(State(app): State<App>) -> Json<Models> {
    let model =
        |name: &str, description| Model { name: name.into(), description, release_date: RELEASE_DATE };
    let checkpoints = app.engine.checkpoints();
    let checkpoints = checkpoints.iter().map(|name| match &**name {
        _ if app.engine.source().repo(name) == TINY => {
            model(name, "A built-in toy with random weights: its answers mean nothing")
        }
        ENGLISH => model(name, "The checkpoint for English text"),
        MULTILINGUAL => model(name, "The checkpoint for other languages"),
        TYPED_DECISIONS => model(name, "The checkpoint tuned on typed-decision workflows"),
        _ => model(name, "A checkpoint added by this server's operator"),
    });
    let automatic = model("jev-latest", "Chooses a Laya checkpoint by the state's language");
    let listed = |name: &str| ProxyModel { id: name.into(), object: "model", created: 0, owned_by: "layad" };
    let data =
        Some(app.proxy.routing.config.names().map(listed).collect::<Vec<_>>()).filter(|it| !it.is_empty());
    let models = std::iter::once(automatic).chain(checkpoints).collect();
    Json(Models { models, object: data.as_ref().map(|_| "list"), data })
}

/// Whether a request would be served. A caller without the key is told only `status`.
#[derive(Default, Serialize, ToSchema)]
struct Health {
    /// `ok`, `loading`, or `failed` once the device runs nothing at all.
    status: &'static str,
    /// The checkpoints in memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    loaded: Option<Vec<String>>,
    /// The Hub commit of each; null for one from a folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    revisions: Option<IndexMap<String, Option<String>>>,
    /// Where they run or, while none is loaded, what was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<String>,
    /// The kernels that each runs on, such as `cuda-fused-graphs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    paths: Option<IndexMap<String, String>>,
}

/// Check readiness
#[utoipa::path(
    get, path = "/health", tag = "server", security(()),
    responses(
        (status = 200, description = "Ready", body = Health),
        (status = 503, description = "Still loading, or the device is lost", body = Health),
    ),
)]
async fn health(State(app): State<App>, headers: HeaderMap) -> (StatusCode, Json<Health>) {
    let unavailable =
        |status| (StatusCode::SERVICE_UNAVAILABLE, Json(Health { status, ..Health::default() }));
    if app.check_ready().is_err() {
        return unavailable("loading");
    }
    if app.engine.stats().is_device_lost {
        return unavailable("failed");
    }
    let mut health = Health { status: "ok", ..Health::default() };
    if guard::has_key(&app.settings, &headers) {
        let loaded = app.engine.loaded();
        health.device =
            Some(loaded.first().map_or(app.settings.device, |first| first.report.device).to_string());
        health.loaded = Some(loaded.iter().map(|checkpoint| checkpoint.name.clone()).collect());
        health.paths = Some(loaded.iter().map(|it| (it.name.clone(), it.report.path.clone())).collect());
        health.revisions =
            Some(loaded.into_iter().map(|checkpoint| (checkpoint.name, checkpoint.revision)).collect());
    }
    (StatusCode::OK, Json(health))
}

/// Read the metrics
#[utoipa::path(
    get, path = "/metrics", tag = "server",
    responses((status = 200, description = "For Prometheus", body = String, content_type = "application/openmetrics-text")),
)]
async fn metrics(State(app): State<App>) -> impl IntoResponse {
    let text = app.metrics.text(&app.engine.stats(), app.admission.requests_in_flight());
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

/// Read this document
#[utoipa::path(
    get, path = "/openapi.json", tag = "server",
    responses((status = 200, description = "OpenAPI 3.1, for the default dialect", body = Object)),
)]
async fn document(State(app): State<App>) -> impl IntoResponse {
    Json(app.openapi.get()).into_response()
}
