//! A `[models.NAME]` table: an LLM that can be chosen, and how to reach it.

use std::fmt;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::civil::Date;
use reqwest::Url;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Error, values};

/// An HTTP API of LLM providers.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// OpenAI's `/v1/chat/completions`.
    Chat,
    /// OpenAI's `/v1/responses`.
    Responses,
    /// Anthropic's `/v1/messages`.
    Messages,
}

impl fmt::Display for Api {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Messages => "messages",
        })
    }
}

/// Something that not every model can do.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Capability {
    /// Calling tools.
    Tools,
    /// Reading images.
    Images,
    /// Thinking before it answers.
    Reasoning,
}

/// Prices per million tokens; zero where left out.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Price {
    /// Of tokens read.
    #[serde(deserialize_with = "values::amount")]
    pub input: f64,
    /// Of tokens written.
    #[serde(deserialize_with = "values::amount")]
    pub output: f64,
}

impl Price {
    /// The price of so many tokens.
    pub fn cost(&self, input_tokens: u64, output_tokens: u64) -> f64 {
        (self.input * input_tokens as f64 + self.output * output_tokens as f64) / 1e6
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(transparent)]
struct Prior(#[serde(deserialize_with = "values::fraction")] f64);

/// The user's guess, for each kind of work, at how often a model's work passes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Quality(IndexMap<String, Prior>);

impl Quality {
    /// The guess for this kind; with no kind, the mean of all guesses.
    pub fn prior(&self, kind: Option<&str>) -> Option<f64> {
        match kind {
            Some(kind) => self.0.get(kind).map(|prior| prior.0),
            None if self.0.is_empty() => None,
            None => Some(self.0.values().map(|prior| prior.0).sum::<f64>() / self.0.len() as f64),
        }
    }
}

/// How long a provider may take.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// To accept the connection.
    #[serde(deserialize_with = "values::duration")]
    pub connect: Duration,
    /// From the start of the request to the first byte of the reply's body, or the first event of a stream.
    #[serde(deserialize_with = "values::duration")]
    pub first_byte: Duration,
    /// Between bytes after that.
    #[serde(deserialize_with = "values::duration")]
    pub gap: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let patient = Duration::from_secs(300);
        Self { connect: Duration::from_secs(5), first_byte: patient, gap: patient }
    }
}

/// An LLM that can be chosen.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    /// The table's name.
    #[serde(skip)]
    pub name: String,
    /// The provider's base URL; needed only to proxy.
    #[serde(deserialize_with = "base_url")]
    pub url: Option<Url>,
    /// The provider's name for it.
    pub id: Option<String>,
    /// The APIs that the provider speaks.
    pub api: Vec<Api>,
    /// The variable that holds the provider's key.
    pub api_key_env: Option<String>,
    /// Whether the client's own credential is forwarded.
    pub pass_auth: bool,
    /// Its context window, in tokens.
    #[serde(deserialize_with = "values::optional::positive")]
    pub context: Option<u32>,
    /// What it can do.
    pub supports: Vec<Capability>,
    /// The models to try after it, in order. Their own fallbacks are not followed.
    pub fallback: Vec<String>,
    /// More names for it, in which `*` stands for anything.
    pub aliases: Vec<String>,
    /// Fields set on each request.
    pub body: serde_json::Map<String, serde_json::Value>,
    /// Per million tokens.
    pub price: Price,
    /// Priors for selection.
    pub quality: Quality,
    /// How long the provider may take.
    pub timeouts: Timeouts,
    /// The last day, in UTC, on which it is chosen.
    #[serde(deserialize_with = "values::optional::date")]
    pub expires: Option<Date>,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            name: String::new(),
            url: None,
            id: None,
            api: vec![Api::Chat],
            api_key_env: None,
            pass_auth: false,
            context: None,
            supports: vec![Capability::Tools, Capability::Images, Capability::Reasoning],
            fallback: Vec::new(),
            aliases: Vec::new(),
            body: serde_json::Map::new(),
            price: Price::default(),
            quality: Quality::default(),
            timeouts: Timeouts::default(),
            expires: None,
        }
    }
}

/// The messages leave the value out, since a URL may hold a secret.
fn base_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Url>, D::Error> {
    let url = Url::parse(&String::deserialize(deserializer)?)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| {
        D::Error::custom("this is not an http or https URL, such as http://127.0.0.1:11434/v1")
    })?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(D::Error::custom("a URL must not hold a credential; name a variable in `api_key_env`"));
    }
    Ok(Some(url))
}

impl Model {
    /// Checks the keys against each other; `at` is the table's path.
    pub(super) fn check(&self, at: &str) -> Result<(), Error> {
        let fail = |key: &str, problem: &str| Err(Error::new(format!("{at}.{key}"), problem));
        let is_variable =
            |name: &String| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if self.url.is_some() && self.id.as_ref().is_none_or(|id| id.trim().is_empty()) {
            return fail("id", "a model with a `url` needs an `id`, the provider's name for it");
        }
        if self.api.is_empty() {
            return fail("api", "list at least one of `chat`, `responses`, `messages`");
        }
        if !self.api_key_env.as_ref().is_none_or(is_variable) {
            return fail("api_key_env", "give the name of an environment variable, not the key itself");
        }
        if self.body.contains_key("model") {
            return fail("body.model", "set the provider's name for the model with `id`");
        }
        Ok(())
    }

    /// Why a request in this API cannot be sent to it, to follow its name in a sentence.
    pub fn cannot_speak(&self, api: Api) -> Option<String> {
        if self.url.is_none() {
            return Some("has no `url`".into());
        }
        (!self.api.contains(&api)).then(|| format!("does not list `{api}` in its `api`"))
    }

    /// Whether both are reached at one address with one key, so that each accepts what the other signed.
    pub fn shares_provider_with(&self, other: &Self) -> bool {
        let same_account =
            self.url.is_some() && (&self.url, &self.api_key_env) == (&other.url, &other.api_key_env);
        self.name == other.name || same_account
    }
}
