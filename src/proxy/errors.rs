//! The proxy's own errors, in the shape of the API that was called.

use std::time::Duration;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::router::config::Api;

/// Why the proxy has no provider's reply to give.
#[derive(Debug)]
pub struct Refusal {
    /// The reply's status.
    pub status: StatusCode,
    /// A word for programs to match.
    pub code: &'static str,
    /// What happened, and what to change.
    pub message: String,
    /// When to try again.
    pub retry_after: Option<Duration>,
}

impl Refusal {
    /// One that gives no time to try again.
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), retry_after: None }
    }

    /// The request is at fault.
    pub(super) fn invalid(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    /// The provider is at fault.
    pub(super) fn broken(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "upstream_error", message)
    }

    /// The provider is too slow.
    pub(super) fn late(message: impl Into<String>) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, "upstream_timeout", message)
    }

    fn body(&self, api: Api) -> Value {
        let Self { status, code, message, .. } = self;
        if api != Api::Messages {
            let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
            return json!({"error": {"message": message, "type": kind, "param": null, "code": code}});
        }
        let kind = match status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            408 | 504 => "timeout_error",
            413 => "request_too_large",
            503 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": message}})
    }

    /// As a whole reply.
    pub fn response(&self, api: Api) -> Response {
        let mut response = (self.status, Json(self.body(api))).into_response();
        if let Some(wait) = self.retry_after {
            response
                .headers_mut()
                .insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
        }
        response
    }

    /// As the event that ends a broken stream; `sequence_number` is used by the responses API alone.
    pub(super) fn event(&self, api: Api, sequence_number: u64) -> Bytes {
        let body = self.body(api);
        match api {
            Api::Chat => format!("data: {body}\n\n"),
            Api::Messages => format!("event: error\ndata: {body}\n\n"),
            // The flat fields are the documented event; OpenAI's SDK raises only if `error` is there too.
            Api::Responses => {
                let event = json!({"type": "error", "code": self.code, "message": self.message, "param": null,
                    "sequence_number": sequence_number, "error": body["error"]});
                format!("event: error\ndata: {event}\n\n")
            }
        }
        .into()
    }
}
