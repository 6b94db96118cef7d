//! What the server and the HTTP clients need to know of addresses and of failed connections.

use std::net::IpAddr;

use reqwest::Url;

/// Whether the host of an address is this machine.
pub fn is_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        // Browsers never ask DNS about `localhost` or a name under it.
        Err(_) => host
            .trim_end_matches('.')
            .rsplit('.')
            .next()
            .is_some_and(|top| top.eq_ignore_ascii_case("localhost")),
    }
}

/// The route at which a System-One server takes questions, given its root, its `/v1` or that route.
pub fn system_one_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or("expected an address that starts with http:// or https://")?;
    let path = url.path().trim_end_matches('/').to_owned();
    match path.rsplit('/').next() {
        Some("systemone" | "decisions") => url.set_path(&path),
        _ => url.set_path(&format!("{}/v1/systemone", path.trim_end_matches("/v1"))),
    }
    Ok(url)
}

/// An address as it may be printed: without the credentials or the query, which may hold a secret.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// The root of a failure, without its address.
pub fn cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_one_server_is_named_by_its_root_or_its_route() {
        for path in ["", "/", "/v1", "/v1/", "/v1/systemone"] {
            let url = system_one_url(&format!("http://user:secret@host:1/laya{path}?key=secret")).unwrap();
            assert_eq!(shown(&url), "http://host:1/laya/v1/systemone");
        }
        assert!(system_one_url("localhost:8000").is_err());
    }
}
