//! Each credential reaches the one party that it is for.

use reqwest::Method;

use super::{mock::*, *};

const KEYS: [(&str, &str); 4] = [
    ("SMALL_KEY", "SECRET-of-small"),
    ("LARGE_KEY", "SECRET-of-large"),
    ("LAYA_API_KEY", "SECRET-of-layad"),
    ("LAYA_LOG_LEVEL", "trace"),
];

/// Every part of a request that holds a secret.
fn secrets(seen: &Seen) -> Vec<String> {
    let parts = seen.headers.iter().map(|(name, value)| format!("{name}: {value}"));
    parts.chain([seen.target.clone(), seen.body.clone()]).filter(|part| part.contains("SECRET")).collect()
}

#[test]
fn on_fail_over_each_provider_sees_only_its_own_key_and_the_log_sees_none() {
    let echo =
        |request: &Seen, wire: &mut Wire| wire.json(401, "", &json!({"error": secrets(request)}).to_string());
    let (small, large) = (Mock::new(echo), Mock::new(echo));
    let setup = Setup::pair([&small, &large], ["api_key_env = 'SMALL_KEY'", "api_key_env = 'LARGE_KEY'"]);
    let mut server = setup.serve(&KEYS);
    for (path, name) in
        [(CHAT, "authorization: Bearer"), (RESPONSES, "authorization: Bearer"), (MESSAGES, "x-api-key:")]
    {
        let mut sent = server
            .request(Method::POST, &format!("{path}?beta=true&key=SECRET"))
            .bearer_auth("SECRET-of-layad");
        for name in
            ["x-api-key", "api-key", "cookie", "x-goog-api-key", "openai-organization", "proxy-authorization"]
        {
            sent = sent.header(name, "SECRET-of-client");
        }
        let sent = sent
            .header("anthropic-version", "2023-06-01")
            .header("anthropic-beta", "a,b")
            .header("openai-beta", "c");
        let reply = Reply::to(sent.json(&request("auto", false)));
        assert_eq!((reply.status, reply.json()), (401, json!({"error": [format!("{name} [key removed]")]})));
        for (mock, key) in [(&small, "SECRET-of-small"), (&large, "SECRET-of-large")] {
            let seen = mock.seen().pop().unwrap();
            assert_eq!(
                (secrets(&seen), &seen.target),
                (vec![format!("{name} {key}")], &format!("{path}?beta=true"))
            );
            assert_eq!(
                ["anthropic-version", "anthropic-beta", "openai-beta"].map(|name| &seen.headers[name]),
                ["2023-06-01", "a,b", "c"]
            );
        }
    }
    server.terminate();
    let written = server.log() + &json!(setup.log()).to_string();
    assert!(
        written.contains("answered 401") && !written.contains("SECRET") && !written.contains("zebra"),
        "{written}"
    );
}

#[test]
fn only_a_model_with_pass_auth_gets_the_clients_key_and_never_layads_own() {
    let small =
        Mock::new(|request, wire| wire.json(if secrets(request).is_empty() { 401 } else { 500 }, "", "{}"));
    let large = Mock::healthy();
    let setup = Setup::pair([&small, &large], ["pass_auth = true", ""]);
    let server = setup.serve(&KEYS);
    let post = || {
        server.request(Method::POST, MESSAGES).bearer_auth("SECRET-of-layad").json(&request("auto", false))
    };
    assert_eq!(routed(&Reply::to(post().header("x-api-key", "SECRET-of-client"))), "200 large routed");
    assert_eq!(secrets(&small.seen()[0]), ["x-api-key: SECRET-of-client"]);
    assert_eq!(secrets(&large.seen()[0]), [""; 0]);
    for _ in 0..4 {
        assert_eq!(
            routed(&Reply::to(post())),
            "401 small routed",
            "a client's bad key must not open the circuit"
        );
    }
    let stranger = server.post(MESSAGES, &request("auto", false));
    assert_eq!((stranger.status, &stranger.json()["error"]["type"]), (401, &json!("authentication_error")));
}

#[test]
fn start_up_stops_on_a_missing_key_and_on_keys_that_anyone_could_spend() {
    let mock = Mock::healthy();
    let setup = Setup::pair([&mock, &mock], ["", "api_key_env = 'LARGE_KEY'"]);
    let missing = setup.run(&["serve", "--port", "0"]);
    assert!(
        missing.code == Some(1)
            && missing.stderr.contains("models.large.api_key_env: the environment variable LARGE_KEY"),
        "{missing:?}"
    );
    let mut command = layad();
    command.env("LARGE_KEY", "k");
    let open = command.run(
        &["serve", "--port", "0", "--host", "0.0.0.0", "--repo", "tiny", "--config", &setup.config()],
        "",
    );
    assert!(open.code == Some(1) && open.stderr.contains("set LAYA_API_KEY"), "{open:?}");
}
