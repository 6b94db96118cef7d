//! The routes that answer questions.

use std::time::Instant;

use axum::{
    extract::{self, State},
    http::header,
    response::{IntoResponse, Response},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, Failure, body, failure::Refusals};
use crate::protocol::{BatchReply, BatchRequest, Dialect, Error, Reply, Request, Shape, limits};

/// A body up to this size is parsed, and its reply written, in well under a millisecond.
const LIGHT_BYTES: usize = 32 << 10;

/// What an option takes once it is parsed, beside its text. It can be sent in two bytes.
const OPTION_BYTES: usize = 176;

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::default().routes(routes!(system_one)).routes(routes!(decisions)).routes(routes!(batch))
}

/// Answer questions about one state
#[utoipa::path(
    post, path = "/v1/systemone", tag = "answers", request_body = Request,
    responses((status = 200, description = "Every answer", body = Reply), Refusals),
)]
async fn system_one(State(app): State<App>, request: extract::Request) -> Result<Response, Failure> {
    let parse = |body: &[u8], dialect| Request::parse(body, dialect).map(BatchRequest::from);
    answer(&app, request, parse, |reply, shape| reply.results[0].to_json(shape)).await
}

/// Answer questions about one state, under OpenRouter's path
#[utoipa::path(
    post, path = "/api/alpha/decisions", tag = "answers", request_body = Request,
    responses((status = 200, description = "Every answer", body = Reply), Refusals),
)]
async fn decisions(app: State<App>, request: extract::Request) -> Result<Response, Failure> {
    system_one(app, request).await
}

/// Answer the same questions about several states
#[utoipa::path(
    post, path = "/v1/systemone/batch", tag = "answers", request_body = BatchRequest,
    responses((status = 200, description = "A reply for each state", body = BatchReply), Refusals),
)]
async fn batch(State(app): State<App>, request: extract::Request) -> Result<Response, Failure> {
    answer(&app, request, BatchRequest::parse, BatchReply::to_json).await
}

/// A client that hangs up drops this future, and with it the work that is still queued.
async fn answer(
    app: &App,
    request: extract::Request,
    parse: fn(&[u8], Dialect) -> Result<BatchRequest, Error>,
    write: fn(&BatchReply, Shape) -> String,
) -> Result<Response, Failure> {
    app.check_ready()?;
    let mut ticket = app.admission.admit()?;
    let (shape, timeout) = (app.settings.shape, app.settings.body_timeout);
    let hold = |bytes| ticket.hold(bytes).map_err(Failure::from);
    let (_, body) = body::read_counting(request, limits::BODY_BYTES, timeout, hold).await?;
    let size = body.len();
    let request = app.admission.run(size > LIGHT_BYTES, move || parse(&body, shape.dialect)).await??;
    ticket.hold(request.questions.values().map(|question| question.options.len() * OPTION_BYTES).sum())?;

    let start = Instant::now();
    let reply = app.engine.ask_batch(request).await?;
    let milliseconds = format!("{:.2}", start.elapsed().as_secs_f64() * 1e3);
    app.metrics.count_states(&reply.results);

    let is_heavy = size * reply.results.len() > LIGHT_BYTES;
    let text = app.admission.run(is_heavy, move || write(&reply, shape)).await?;
    let timing =
        [("server-timing", format!("inference;dur={milliseconds}")), ("x-inference-time-ms", milliseconds)];
    Ok(([(header::CONTENT_TYPE, "application/json")], timing, text).into_response())
}
