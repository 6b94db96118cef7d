//! Who may call the server: the holder of its key or, when it has none, anyone but another site's web page.

use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header, uri::Authority};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Failure, Settings, playground};
use crate::net::is_loopback;

/// Refuses a request that may not reach `path`.
pub(super) fn check(settings: &Settings, path: &str, headers: &HeaderMap) -> Result<(), Failure> {
    if settings.api_key.is_none() {
        return same_site(settings, headers);
    }
    // The page holds no data, and the probe tells a stranger only its status.
    if playground::serves(path) || path == "/health" || has_key(settings, headers) {
        return Ok(());
    }
    let message =
        "the API key is missing or wrong; send the server's LAYA_API_KEY as `Authorization: Bearer KEY`";
    Err(Failure::new(StatusCode::UNAUTHORIZED, "authentication_error", message))
}

/// Whether the request carries the key, or none is needed.
pub(super) fn has_key(settings: &Settings, headers: &HeaderMap) -> bool {
    let Some(key) = &settings.api_key else { return true };
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
    });
    let offered = bearer.into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes));
    // Digests have one length, so the time taken does not give away the key's either.
    let key = Sha256::digest(key);
    offered.map(|token| Sha256::digest(token.trim_ascii())).any(|token| token[..].ct_eq(&key[..]).into())
}

/// A page elsewhere reaches this server either openly, and then its browser sends `Origin`, or by pointing its
/// own name at the loopback address, and then `Host` is that name.
fn same_site(settings: &Settings, headers: &HeaderMap) -> Result<(), Failure> {
    let is_allowed = |name: &str| settings.allowed_hosts.iter().any(|host| host.eq_ignore_ascii_case(name));
    let forbid = |what: &str, value: &HeaderValue| {
        let message = format!(
            "{what} {value:?} is not this server's; name that host with --allowed-host, or set LAYA_API_KEY"
        );
        Err(Failure::new(StatusCode::FORBIDDEN, "permission_error", message))
    };
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if let Some(value) = headers.get(header::HOST)
        && settings.is_loopback
        && !host.as_ref().is_some_and(|host| is_loopback(host.host()) || is_allowed(host.host()))
    {
        return forbid("Host", value);
    }
    if let Some(value) = headers.get(header::ORIGIN) {
        let origin = Uri::try_from(value.as_bytes()).ok().filter(|origin| origin.scheme().is_some());
        let origin = origin.as_ref().and_then(Uri::authority);
        if !origin.is_some_and(|origin| Some(origin) == host.as_ref() || is_allowed(origin.host())) {
            return forbid("Origin", value);
        }
    }
    Ok(())
}
