//! Why a request gets no answer, and the one place where that becomes a status and a body.

use std::collections::BTreeMap;

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};

use crate::{
    protocol::{self, Dialect, ErrorBody},
    proxy::{Endpoint, Refusal},
};

/// A refusal or a fault. A handler returns it, and [`render`] words it for the route and the dialect.
#[derive(Clone, Debug)]
pub enum Failure {
    /// One that only HTTP knows, the same in both dialects.
    Http {
        /// The reply's status.
        status: StatusCode,
        /// A word for programs to match.
        error_type: &'static str,
        /// What the client should change.
        message: String,
    },
    /// One of the request's content, or of the engine.
    Protocol(protocol::Error),
}

impl Failure {
    /// A failure with this status in both dialects.
    pub fn new(status: StatusCode, error_type: &'static str, message: impl Into<String>) -> Self {
        Self::Http { status, error_type, message: message.into() }
    }

    /// The reply's status.
    pub fn status(&self, dialect: Dialect) -> StatusCode {
        match self {
            Self::Http { status, .. } => *status,
            Self::Protocol(error) => StatusCode::from_u16(error.status(dialect))
                .expect("the protocol's statuses have three digits"),
        }
    }

    /// What the client is told.
    pub fn body(&self, dialect: Dialect) -> ErrorBody {
        match self {
            Self::Http { error_type, message, .. } => ErrorBody::new(dialect, error_type, message),
            Self::Protocol(error) => error.body(dialect),
        }
    }
}

impl From<protocol::Error> for Failure {
    fn from(error: protocol::Error) -> Self {
        Self::Protocol(error)
    }
}

impl IntoResponse for Failure {
    /// Carries the failure out to the layer that knows the route and the dialect.
    fn into_response(self) -> Response {
        let mut response = StatusCode::INTERNAL_SERVER_ERROR.into_response();
        response.extensions_mut().insert(self);
        response
    }
}

/// The reply for a `failure` of a request to `path`.
pub(super) fn render(failure: &Failure, path: &str, dialect: Dialect) -> Response {
    let status = failure.status(dialect);
    let mut response = match (Endpoint::at(path), failure) {
        (Some(endpoint), Failure::Http { error_type, message, .. }) => {
            Refusal::new(status, error_type, message).response(endpoint.api())
        }
        (Some(endpoint), Failure::Protocol(error)) => {
            Refusal::new(status, error.error_type(), "the server's log says why").response(endpoint.api())
        }
        (None, _) => (status, Json(failure.body(dialect))).into_response(),
    };
    let advice = match status.as_u16() {
        401 => Some((header::WWW_AUTHENTICATE, "Bearer")),
        503 | 529 => Some((header::RETRY_AFTER, "1")),
        _ => None,
    };
    response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// The failures of a route that answers questions, for the OpenAPI document.
pub(super) struct Refusals;

impl utoipa::IntoResponses for Refusals {
    fn responses() -> BTreeMap<String, RefOr<openapi::Response>> {
        let meanings = [
            (400, "Too many tokens, an unknown model, or damaged compression"),
            (401, "The key is missing or wrong"),
            (403, "The server has no key, and the request comes from another site"),
            (408, "The body did not arrive in time"),
            (413, "The body is over 8 MiB"),
            (415, "The body is multipart, or compressed with neither gzip nor zstd"),
            (422, "The body is not JSON, or a field is wrong"),
            (500, "Inference failed"),
            (529, "The server is busy or still loading"),
        ];
        let body = Content::new(Some(Ref::from_schema_name("ErrorBody")));
        let response =
            |meaning| ResponseBuilder::new().description(meaning).content("application/json", body.clone());
        meanings.into_iter().map(|(status, meaning)| (status.to_string(), response(meaning).into())).collect()
    }
}
