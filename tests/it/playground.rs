//! The page's files. What the page does is tested in a browser, by tests/peers/test_playground.py.

use std::path::Path;

use crate::support::Server;

#[test]
fn every_file_is_served_without_the_key_and_nothing_else_is() {
    let server = Server::start(&[], &[("LAYA_API_KEY", "secret")]);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/server/playground");
    for file in folder.read_dir().unwrap().map(Result::unwrap) {
        let route = match file.file_name().to_str().unwrap() {
            "mod.rs" => continue,
            "index.html" => "/".into(),
            name => format!("/playground/{name}"),
        };
        let reply = server.get(&route);
        assert_eq!(reply.text, std::fs::read_to_string(file.path()).unwrap(), "{route}");
        let policy = reply.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"), "{policy}");
    }
    for route in ["/playground/mod.rs", "/playground/", "/v1/models", "/v1/route/status"] {
        assert_eq!(server.get(route).status, 401, "{route}");
    }
}

#[test]
fn the_toy_checkpoint_is_described_as_one() {
    let models = Server::start(&[], &[]).get("/v1/models").json();
    assert!(models["models"][1]["description"].as_str().unwrap().contains("mean nothing"), "{models}");
}
