//! The HTTP server: one file for each group of routes, and around them all the guard, request ids and metrics.

mod admission;
mod answers;
pub mod body;
mod connections;
mod failure;
mod guard;
mod info;
mod metrics;
mod playground;
mod proxy;
mod route;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{MatchedPath, Request, State},
    http::{HeaderValue, Method, StatusCode, Uri, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
pub use failure::Failure;
use tokio::net::TcpListener;
use tower_http::catch_panic::CatchPanicLayer;
use utoipa_axum::router::OpenApiRouter;
use uuid::Uuid;

use crate::{
    engine::Engine,
    protocol::{self, ErrorKind, Shape},
    proxy::Proxy,
};

/// How the server treats its callers.
pub struct Settings {
    /// The dialect and fields of replies.
    pub shape: Shape,
    /// The key that callers must send. Without one, requests from other sites' pages are refused.
    pub api_key: Option<String>,
    /// Host names, without ports, that count as this server's own.
    pub allowed_hosts: Vec<String>,
    /// Whether the server listens on a loopback address alone.
    pub is_loopback: bool,
    /// Requests for answers that are admitted at once.
    pub max_concurrent: usize,
    /// How long a body may take to arrive.
    pub body_timeout: Duration,
    /// The prefix under which a reverse proxy offers the server.
    pub root_path: Option<String>,
    /// What `/health` names as the device while no checkpoint is loaded.
    pub device: crate::backend::Device,
}

/// What every route shares.
pub struct Shared {
    /// Answers the questions.
    pub engine: Engine,
    /// Routes requests to LLMs.
    pub proxy: Proxy,
    /// How callers are treated.
    pub settings: Settings,
    metrics: metrics::Metrics,
    admission: admission::Admission,
    is_ready: AtomicBool,
    openapi: OnceLock<utoipa::openapi::OpenApi>,
}

/// The state of every route.
pub type App = Arc<Shared>;

impl Shared {
    /// A server's state. It reports that it is loading until [`Shared::set_ready`].
    pub fn new(engine: Engine, proxy: Proxy, settings: Settings) -> Self {
        Self {
            metrics: metrics::Metrics::new(),
            admission: admission::Admission::new(settings.max_concurrent),
            is_ready: AtomicBool::new(false),
            openapi: OnceLock::new(),
            engine,
            proxy,
            settings,
        }
    }

    /// Starts taking questions.
    pub fn set_ready(&self) {
        self.is_ready.store(true, Ordering::Release);
    }

    /// Refuses while checkpoints are being preloaded.
    fn check_ready(&self) -> Result<(), protocol::Error> {
        let loading =
            || protocol::Error::new(ErrorKind::Overloaded, "the server is still loading; try again");
        self.is_ready.load(Ordering::Acquire).then_some(()).ok_or_else(loading)
    }
}

/// Serves until `stop` completes and every request in progress has its reply.
pub async fn serve(listener: TcpListener, app: App, stop: impl Future<Output = ()>) {
    connections::serve(listener, routes(app), stop).await;
}

fn routes(app: App) -> Router {
    let (routes, document) = OpenApiRouter::with_openapi(info::preamble(&app.settings))
        .merge(answers::routes())
        .merge(route::routes())
        .merge(proxy::routes())
        .merge(info::routes())
        .split_for_parts();
    app.openapi.get_or_init(|| document);
    let routes = routes.merge(playground::routes());
    let routes = routes.fallback(not_found).method_not_allowed_fallback(method_not_allowed).layer(
        CatchPanicLayer::custom(|_| Failure::from(protocol::Error::internal("a panic")).into_response()),
    );
    routes.layer(middleware::from_fn_with_state(app.clone(), surround)).with_state(app)
}

async fn not_found(uri: Uri) -> Failure {
    let message = format!("there is no route {}; questions go to POST /v1/systemone", uri.path());
    Failure::new(StatusCode::NOT_FOUND, "not_found", message)
}

async fn method_not_allowed(method: Method, uri: Uri) -> Failure {
    let message = format!("{} does not take {method}; the Allow header says what it takes", uri.path());
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}

/// What every request passes through, known route or not.
async fn surround(State(app): State<App>, request: Request, next: Next) -> Response {
    let start = Instant::now();
    let id = Uuid::new_v4().to_string();
    let matched = request.extensions().get::<MatchedPath>().cloned();
    // Never the path as sent: it is a label of the metrics, and goes to the log.
    let route = matched.as_ref().map_or("other", MatchedPath::as_str);
    let mut response = match guard::check(&app.settings, route, request.headers()) {
        Ok(()) => next.run(request).await,
        Err(failure) => failure.into_response(),
    };
    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        if let Failure::Protocol(error) = &failure
            && matches!(error.kind, ErrorKind::Internal | ErrorKind::Unavailable)
        {
            tracing::error!(id, route, "{error}");
        }
        let mut headers = std::mem::take(response.headers_mut());
        headers.remove(header::CONTENT_LENGTH);
        response = failure::render(&failure, route, app.settings.shape.dialect);
        response.headers_mut().extend(headers);
    }
    let (status, seconds) = (response.status().as_u16(), start.elapsed().as_secs_f64());
    tracing::debug!(id, route, status, seconds, "replied");
    app.metrics.count_request(route, status, seconds);
    let id = HeaderValue::try_from(id).expect("a UUID is ASCII");
    response.headers_mut().insert("x-typesafe-request-id", id);
    response
}
