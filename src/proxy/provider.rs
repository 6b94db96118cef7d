//! The way to one model's provider: its address, its key and its connections.

use axum::http::{HeaderMap, HeaderValue, header};
use reqwest::{Client, RequestBuilder, Url, redirect};

use super::Endpoint;
use super::headers::{Sent, is_secret};
use crate::net::{cause, is_loopback};
use crate::router::config::{Api, Error, Model};

/// Gives the value of an environment variable.
pub type ReadVariable<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A model that has a `url`.
pub struct Provider {
    client: Client,
    base: Url,
    key: Option<String>,
    pass_auth: bool,
}

impl Provider {
    /// Fails if the model's key is not in its variable.
    pub fn new(model: &Model, base: &Url, variable: ReadVariable) -> Result<Self, Error> {
        let key = model.api_key_env.as_deref().map(|name| {
            let key = variable(name).map(|key| key.trim().to_owned());
            key.filter(|key| !key.is_empty() && HeaderValue::from_str(key).is_ok()).ok_or_else(|| {
                // Variables are named in capitals, so anything else may be a key that was pasted in by mistake.
                let shown = if name.contains(char::is_lowercase) { "that it names" } else { name };
                let problem =
                    format!("the environment variable {shown} does not hold a key; set it to the provider's");
                Error::new(format!("models.{}.api_key_env", model.name), problem)
            })
        });
        // A redirect would carry `x-api-key` to another host.
        let mut client = Client::builder()
            .connect_timeout(model.timeouts.connect)
            .redirect(redirect::Policy::none())
            .no_decompression();
        let is_local = base.host_str().is_some_and(is_loopback);
        if is_local {
            client = client.no_proxy();
        }
        if is_local && base.scheme() == "http" {
            // It needs no certificates, so it works on a machine that has none.
            client = client.tls_certs_only([]);
        }
        let client =
            client.build().map_err(|error| Error::new(format!("models.{}.url", model.name), cause(error)))?;
        Ok(Self { client, base: base.clone(), key: key.transpose()?, pass_auth: model.pass_auth })
    }

    /// The key that the proxy holds for it.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Whether this request goes out under the client's own credential.
    pub fn passes_auth(&self, sent: &Sent) -> bool {
        self.pass_auth && (sent.has_credential() || self.key.is_none())
    }

    /// OpenAI's clients take a base URL with its `/v1` and Anthropic's take one without, so `messages` takes either.
    fn url(&self, endpoint: Endpoint, query: Option<&str>) -> Url {
        let (mut url, base) = (self.base.clone(), self.base.path().trim_end_matches('/'));
        let base = if endpoint.api() == Api::Messages {
            format!("{}/v1", base.trim_end_matches("/v1"))
        } else {
            base.into()
        };
        url.set_path(&format!("{base}{}", endpoint.path().trim_start_matches("/v1")));
        let sent = query.unwrap_or_default().split('&');
        let sent =
            sent.filter(|pair| !pair.is_empty() && !is_secret(pair.split('=').next().unwrap_or_default()));
        let query = self.base.query().into_iter().chain(sent).collect::<Vec<_>>().join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        url
    }

    fn headers(&self, api: Api, sent: &Sent) -> HeaderMap {
        let mut headers = sent.public.clone();
        if self.passes_auth(sent) {
            headers.extend(sent.secret.clone());
        } else if let Some(key) = &self.key {
            let (name, value) = match api {
                Api::Messages => (header::HeaderName::from_static("x-api-key"), key.clone()),
                Api::Chat | Api::Responses => (header::AUTHORIZATION, format!("Bearer {key}")),
            };
            let mut value = HeaderValue::try_from(value).expect("the key was checked at start-up");
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        headers
    }

    /// A request that lacks only its body.
    pub fn request(&self, endpoint: Endpoint, query: Option<&str>, sent: &Sent) -> RequestBuilder {
        self.client.post(self.url(endpoint, query)).headers(self.headers(endpoint.api(), sent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_is_taken_as_the_apis_own_clients_take_it() {
        for (base, endpoint, query, expected) in [
            ("/v1", Endpoint::Chat, None, "/v1/chat/completions"),
            ("/v1beta/openai/", Endpoint::Responses, None, "/v1beta/openai/responses"),
            ("", Endpoint::Messages, Some("beta=true"), "/v1/messages?beta=true"),
            ("/anthropic/v1", Endpoint::CountTokens, None, "/anthropic/v1/messages/count_tokens"),
            (
                "/v1?api-version=2",
                Endpoint::Chat,
                Some("API_KEY=k&a=b"),
                "/v1/chat/completions?api-version=2&a=b",
            ),
        ] {
            let base = format!("http://localhost{base}").parse().unwrap();
            let provider = Provider::new(&Model::default(), &base, &|_| None).unwrap();
            assert_eq!(provider.url(endpoint, query).as_str(), format!("http://localhost{expected}"));
        }
    }
}
