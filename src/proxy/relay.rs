//! Sends one request and relays its reply.
//!
//! Nothing goes to the client until the provider has shown that it is answering: a whole body, or the first
//! event of a stream. Until then any failure can go to the next model. After it, a stream that breaks gains
//! an error event, and never a clean ending.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use super::attempt::Attempt;
use super::events::{Ending, Framer, Observer};
use super::{Refusal, headers};
use crate::net::cause;
use crate::router::config::{Api, Timeouts};

/// Once the status says that a request has failed, the next model should not wait minutes for the details.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a model did not answer. Either way, the next may be tried.
pub enum Miss {
    /// It sent an error, which the client gets if no model answers.
    Replied(Box<Response>),
    /// It sent nothing usable.
    Silent(Refusal),
}

/// What relaying needs to know of a request.
pub struct Terms<'a> {
    pub api: Api,
    pub timeouts: Timeouts,
    /// The largest whole reply, or single event.
    pub limit_bytes: usize,
    pub wants_stream: bool,
    /// The credential is the client's own, so a refusal of it is the client's mistake.
    pub passes_auth: bool,
    /// The provider's key, which its errors must not echo to the client.
    pub key: Option<&'a str>,
}

/// A provider's reply, read under its time limits.
struct Upstream {
    response: reqwest::Response,
    /// The time allowed for the next chunk, and the name of that limit.
    patience: (Duration, &'static str),
    gap: Duration,
    limit_bytes: usize,
}

fn late(limit: &str) -> Refusal {
    Refusal::late(format!("went quiet for longer than its `timeouts.{limit}`"))
}

impl Upstream {
    async fn open(request: reqwest::RequestBuilder, terms: &Terms<'_>) -> Result<Self, Refusal> {
        let (start, Timeouts { first_byte, gap, .. }) = (Instant::now(), terms.timeouts);
        let response = match timeout(first_byte, request.send()).await.map_err(|_| late("first_byte"))? {
            Ok(response) => response,
            Err(error) if error.is_timeout() => return Err(late("connect")),
            Err(error) => return Err(Refusal::broken(format!("could not be reached: {}", cause(error)))),
        };
        if response.status().is_redirection() {
            // The client would follow it, with its own credential.
            return Err(Refusal::broken(format!(
                "redirected with {}; set `url` to the final address",
                response.status()
            )));
        }
        let longest = if response.status().is_success() { Duration::MAX } else { ERROR_BODY_TIMEOUT };
        let patience = (first_byte.saturating_sub(start.elapsed()).min(longest), "first_byte");
        let gap = gap.min(longest);
        Ok(Self { response, patience, gap, limit_bytes: terms.limit_bytes })
    }

    /// The next bytes, given that `held` bytes are already waiting in memory.
    async fn chunk(&mut self, held: usize) -> Result<Option<Bytes>, Refusal> {
        if held > self.limit_bytes {
            return Err(Refusal::broken("sent a reply or an event larger than `proxy.max_body_mib`"));
        }
        let (allowed, limit) = std::mem::replace(&mut self.patience, (self.gap, "gap"));
        let chunk = timeout(allowed, self.response.chunk()).await.map_err(|_| late(limit))?;
        chunk.map_err(|error| Refusal::broken(format!("broke off its reply: {}", cause(error))))
    }

    async fn whole(&mut self) -> Result<Vec<u8>, Refusal> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(body.len()).await? {
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn is_stream(&self, was_wanted: bool) -> bool {
        let kind = self.response.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let kind = kind.unwrap_or_default().to_ascii_lowercase();
        self.response.status().is_success()
            && (kind.contains("event-stream") || was_wanted && !kind.contains("json"))
    }

    /// The reply's status and headers, with an empty body.
    fn head(&self) -> Response {
        let mut response = Response::default();
        (*response.status_mut(), *response.headers_mut()) =
            (self.response.status(), headers::relayed(self.response.headers()));
        response
    }
}

/// A stream of events on its way through.
struct Events {
    upstream: Upstream,
    framer: Framer,
    observer: Observer,
    is_over: bool,
}

impl Events {
    /// The next whole events; `None` after the last.
    async fn next(&mut self, held: usize) -> Result<Option<Bytes>, Refusal> {
        while !self.is_over {
            match self.upstream.chunk(held + self.framer.held().len()).await {
                Ok(Some(chunk)) => {
                    let whole = self.framer.push(&chunk);
                    if !whole.is_empty() {
                        self.observer.events(&whole);
                        return Ok(Some(whole));
                    }
                }
                Err(problem) if self.observer.ending.is_none() => {
                    self.is_over = true;
                    return Err(problem);
                }
                Ok(None) | Err(_) => return self.close().map(Some),
            }
        }
        Ok(None)
    }

    /// The provider has closed the stream. Gives what was held back, if the reply is whole.
    fn close(&mut self) -> Result<Bytes, Refusal> {
        self.is_over = true;
        let rest = self.framer.held();
        if self.observer.ending.is_none() {
            // The last event may lack only its blank line.
            let mut observer = self.observer.clone();
            observer.events(&[rest, b"\n\n"].concat());
            let is_finished = observer.may_close && rest.trim_ascii().is_empty();
            if observer.ending != Some(Ending::Complete) && !is_finished {
                return Err(Refusal::broken("closed its stream before the reply was finished"));
            }
            self.observer = Observer { ending: Some(Ending::Complete), ..observer };
        }
        Ok(Bytes::copy_from_slice(rest))
    }

    /// Everything up to the first event that has data. Keep-alives do not reach the client, so they buy no time.
    async fn opening(&mut self) -> Result<Vec<u8>, Refusal> {
        let (mut opening, (allowed, limit)) = (Vec::new(), self.upstream.patience);
        let start = Instant::now();
        while !self.observer.has_begun
            && let Some(bytes) = timeout(allowed.saturating_sub(start.elapsed()), self.next(opening.len()))
                .await
                .map_err(|_| late(limit))??
        {
            opening.extend_from_slice(&bytes);
        }
        Ok(opening)
    }

    fn into_body(self, opening: Vec<u8>, attempt: Attempt) -> Body {
        let rest = stream::unfold((self, attempt), |(mut events, mut attempt)| async move {
            let next = events.next(0).await;
            attempt.settle(&events.observer);
            let bytes = next.transpose()?.unwrap_or_else(|problem| {
                blame(&mut attempt, problem).event(events.observer.api, events.observer.sequence_number)
            });
            Some((bytes, (events, attempt)))
        });
        Body::from_stream(stream::iter([opening.into()]).chain(rest).map(Ok::<Bytes, Infallible>))
    }
}

/// Counts the failure, and puts the model's name to it.
fn blame(attempt: &mut Attempt, problem: Refusal) -> Refusal {
    attempt.fail(&problem.message);
    Refusal { message: format!("model `{}` {}", attempt.model(), problem.message), ..problem }
}

fn is_providers_failure(status: StatusCode, passes_auth: bool) -> bool {
    match status.as_u16() {
        401 | 403 => !passes_auth,
        code => code == 408 || code == 429 || code >= 500,
    }
}

fn without_key(error: Vec<u8>, key: Option<&str>) -> Vec<u8> {
    // A short key is a placeholder such as "ollama", and may well be a word of the message.
    match (std::str::from_utf8(&error), key.filter(|key| key.len() >= 12)) {
        (Ok(text), Some(key)) => text.replace(key, "[key removed]").into(),
        _ => error,
    }
}

/// Gives the reply for the client, which may be a refusal of its request, or says why there is none.
pub async fn exchange(
    request: reqwest::RequestBuilder,
    terms: Terms<'_>,
    mut attempt: Attempt,
) -> Result<Response, Miss> {
    let opened = Upstream::open(request, &terms).await;
    let mut upstream = opened.map_err(|problem| Miss::Silent(blame(&mut attempt, problem)))?;
    let (head, mut observer) = (upstream.head(), Observer::new(terms.api));

    let (read, events) = if upstream.is_stream(terms.wants_stream) {
        let mut events = Events { upstream, framer: Framer::default(), observer, is_over: false };
        let opening = events.opening().await;
        observer = events.observer.clone();
        (opening, Some(events))
    } else {
        (upstream.whole().await, None)
    };
    let bytes = read.map_err(|problem| Miss::Silent(blame(&mut attempt, problem)))?;

    let status = head.status();
    if is_providers_failure(status, terms.passes_auth) {
        attempt.fail(&format!("answered {}", status.as_u16()));
        observer.ending = Some(Ending::Failed);
    } else if !status.is_success() {
        observer.ending = Some(Ending::Refused);
    } else if events.is_none()
        && head.headers().get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity")
    {
        // Compressed though it was asked not to be: the client can read it, and the proxy cannot.
        observer.ending = Some(Ending::Complete);
    } else if events.is_none() {
        observer.body(&bytes);
        if observer.ending.is_none() {
            let problem = Refusal::broken("sent a reply that is not a whole JSON object");
            return Err(Miss::Silent(blame(&mut attempt, problem)));
        }
    }
    if let Some(ending @ (Ending::Failed | Ending::Refused)) = observer.ending {
        attempt.settle(&observer);
        let response = head.map(|_| without_key(bytes, terms.key).into());
        return if ending == Ending::Failed { Err(Miss::Replied(Box::new(response))) } else { Ok(response) };
    }
    attempt.answers(&observer);
    attempt.settle(&observer);
    Ok(head.map(|_| match events {
        Some(events) => events.into_body(bytes, attempt),
        None => bytes.into(),
    }))
}
