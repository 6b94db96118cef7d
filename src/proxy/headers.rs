//! Which headers cross the proxy. Whatever might be a credential stays behind unless it is asked for.

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};

/// Headers that describe one connection, or a body that is about to be framed anew.
const OF_ONE_HOP: [&str; 7] =
    ["connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"];
/// Request headers that are about the way to this server, or about bytes that the proxy changes.
const FOR_THIS_SERVER: [&str; 10] = [
    "host",
    "expect",
    "origin",
    "referer",
    "forwarded",
    "via",
    "x-real-ip",
    "cookie",
    "content-md5",
    "content-digest",
];
/// Reply headers that would let a provider speak for this server to a browser.
const FOR_THE_PROVIDER: [&str; 3] = ["set-cookie", "alt-svc", "strict-transport-security"];
/// A name that holds one of these carries a credential, or names the account that one belongs to.
const SECRET_WORDS: [&str; 11] = [
    "auth",
    "key",
    "token",
    "secret",
    "password",
    "credential",
    "signature",
    "jwt",
    "account",
    "organization",
    "openai-project",
];

/// Whether a header or a query parameter of this name may carry a credential.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name != "idempotency-key" && SECRET_WORDS.iter().any(|word| name.contains(word))
}

fn crossing<'a>(
    headers: &'a HeaderMap,
    names: &'a [&str],
    prefixes: &'a [&str],
) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<&str> = listed.flat_map(|value| value.split(',')).map(str::trim).collect();
    let crosses = move |name: &str| {
        !OF_ONE_HOP.iter().chain(names).chain(&listed).any(|it| it.eq_ignore_ascii_case(name))
            && !["proxy-", "x-layad-"].iter().chain(prefixes).any(|prefix| name.starts_with(prefix))
    };
    headers
        .iter()
        .filter(move |(name, _)| crosses(name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
}

/// A client's headers, sorted by who may see them.
pub struct Sent {
    /// For every provider.
    pub public: HeaderMap,
    /// Only for a model with `pass_auth`.
    pub secret: HeaderMap,
}

impl Sent {
    /// `own_key` is the key that callers give this server, which no provider ever gets.
    pub fn sort(headers: &HeaderMap, own_key: Option<&str>) -> Self {
        let (mut public, mut secret) = (HeaderMap::new(), HeaderMap::new());
        for (name, mut value) in crossing(headers, &FOR_THIS_SERVER, &["x-forwarded-", "sec-"]) {
            if !is_secret(name.as_str()) {
                public.append(name, value);
            } else if !own_key.is_some_and(|key| value.as_bytes().trim_ascii().ends_with(key.as_bytes())) {
                value.set_sensitive(true);
                secret.append(name, value);
            }
        }
        // The proxy reads the events that it relays, so they must not be compressed.
        public.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        public.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self { public, secret }
    }

    /// Whether the client sent a provider's credential.
    pub fn has_credential(&self) -> bool {
        ["authorization", "x-api-key", "api-key"].iter().any(|name| self.secret.contains_key(*name))
    }
}

/// The headers of a provider's reply that go on to the client.
pub fn relayed(headers: &HeaderMap) -> HeaderMap {
    crossing(headers, &FOR_THE_PROVIDER, &["access-control-"]).collect()
}
