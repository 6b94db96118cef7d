//! Routing and the proxy, through the real binary and mock providers.
//!
//! The toy checkpoint's answers mean nothing, so these routers have rules that hold for any answer.

mod classifier;
mod command;
mod decisions;
mod failures;
mod keys;
mod mock;
mod relay;
mod store;
mod turns;

use std::path::PathBuf;

use mock::Mock;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Output, Reply, Server, layad};

const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const APIS: [&str; 3] = [CHAT, RESPONSES, MESSAGES];

/// A folder with a `layad.toml` and its store.
struct Setup(TempDir);

impl Setup {
    fn new(toml: &str) -> Self {
        let setup = Self(TempDir::new().unwrap());
        std::fs::write(setup.config(), format!("store.path = 'store.sqlite'\n{toml}")).unwrap();
        setup
    }

    /// `small`, which falls back to `large`, with more keys for each. The router `auto` classifies and then
    /// always gives `small`, `stay` always keeps, and `up` always gives `large`.
    fn pair([small, large]: [&Mock; 2], [small_keys, large_keys]: [&str; 2]) -> Self {
        let model = |name, mock: &Mock| {
            format!(
                "[models.{name}]\nurl = '{}'\nid = '{name}-1'\napi = ['chat', 'responses', 'messages']",
                mock.url
            )
        };
        let router = |name, action| {
            format!(
                "[routers.{name}]\ndefault = 'large'\nquestions.easy = {{ type = 'noul', instructions = 'Easy?' }}\n\
                 rules = [{{ when.easy.at_least = 0, {action} }}]\ntimeout = '2m'\n"
            )
        };
        let routers = [("auto", "model = 'small'"), ("stay", "keep = true"), ("up", "model = 'large'")];
        let routers = routers.map(|(name, action)| router(name, action)).concat();
        let (small, large) = (model("small", small), model("large", large));
        Self::new(&format!("{routers}{small}\nfallback = ['large']\n{small_keys}\n{large}\n{large_keys}\n"))
    }

    fn config(&self) -> String {
        self.0.path().join("layad.toml").to_str().unwrap().into()
    }

    fn store(&self) -> PathBuf {
        self.0.path().join("store.sqlite")
    }

    fn serve(&self, env: &[(&str, &str)]) -> Server {
        Server::start(&["--config", &self.config()], env)
    }

    /// Runs a command to its end with this configuration.
    fn run(&self, args: &[&str]) -> Output {
        layad().run(&[args, &["--config", &self.config(), "--repo", "tiny"]].concat(), "")
    }

    fn log(&self) -> Vec<Value> {
        self.run(&["route", "--log"]).json()
    }
}

/// A first turn, which the mock takes at any path.
fn request(model: &str, stream: bool) -> Value {
    json!({"model": model, "stream": stream, "messages": [{"role": "user", "content": "Rename the zebra variable"}]})
}

fn header<'a>(reply: &'a Reply, name: &str) -> &'a str {
    reply.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

/// `status model reason`.
fn routed(reply: &Reply) -> String {
    format!("{} {} {}", reply.status, header(reply, "x-layad-model"), header(reply, "x-layad-reason"))
}

fn status(server: &Server) -> Value {
    server.get("/v1/route/status").json()
}

fn failures(server: &Server, model: &str) -> u64 {
    status(server)["circuits"][model]["failures"].as_u64().unwrap()
}

fn reset(server: &Server) {
    assert_eq!(server.post("/v1/route/reset", &Value::Null).status, 200);
}
