//! Asks any System-One server, so that it can be scored like a local checkpoint.

use std::time::Duration;

use reqwest::{StatusCode, Url, blocking::Client, header::RETRY_AFTER, redirect};
use serde_json::{Value, json};

use super::{Answers, Dataset, Error, Progress, Result};
use crate::net::{cause, is_loopback, shown};

const TIMEOUT: Duration = Duration::from_secs(120);
const RETRIES: u32 = 3;
const LONGEST_PAUSE_SECONDS: u64 = 60;

/// A System-One server.
pub struct Remote {
    client: Client,
    url: Url,
    model: String,
    key: Option<String>,
}

impl Remote {
    /// The server that takes questions at `url`.
    pub fn new(url: Url, model: &str, key: Option<String>) -> Result<Self> {
        // A redirect would take the rows to a host that the user never named.
        let mut client = Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
        if url.host_str().is_some_and(is_loopback) {
            client = client.no_proxy();
        }
        let client = client.build().map_err(|error| Error::Setting(error.to_string()))?;
        Ok(Self { client, url, model: model.into(), key })
    }

    /// Sends the server every example's state and questions, and none of its labels.
    pub fn answers(&self, data: &Dataset, progress: &dyn Progress) -> Result<Answers> {
        Answers::collect(data, progress, |example| {
            let body =
                json!({"model": self.model, "state": example.state, "questions": data.questions_of(example)});
            let failed =
                |reason| Error::Row { line: example.line, reason: format!("{}: {reason}", shown(&self.url)) };
            self.post(&body).map_err(failed)
        })
    }

    fn post(&self, body: &Value) -> Result<Value, String> {
        let mut retries = 0;
        loop {
            let request = self.client.post(self.url.clone()).json(body);
            let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key));
            let reply = request.send().map_err(cause)?;
            let status = reply.status();
            if status.is_success() {
                return reply.json().map_err(cause);
            }
            if retries == RETRIES || !(status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS) {
                let text = reply.text().map_err(cause)?;
                let start: String = text.chars().filter(|c| !c.is_control()).take(300).collect();
                return Err(format!("{status}: {start}"));
            }
            let asked = reply.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
            std::thread::sleep(Duration::from_secs(asked.unwrap_or(1 << retries).min(LONGEST_PAUSE_SECONDS)));
            retries += 1;
        }
    }
}
