//! `layad serve` on a port that the system picks, and a client for it.

use std::{
    fs::File,
    process::{Child, ExitStatus},
    time::{Duration, Instant},
};

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
    header::HeaderMap,
};
use serde_json::Value;

use super::{Layad, layad};

/// Far longer than anything should take, so that only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(120);

/// A running server, killed when dropped.
pub struct Server {
    pub url: String,
    pub process: Child,
    client: Client,
    layad: Layad,
}

/// A whole reply.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Server {
    /// Starts a server, on `tiny` unless `args` name a repo, and waits until it is ready.
    pub fn start(args: &[&str], env: &[(&str, &str)]) -> Self {
        let mut server = Self::listening(args, env);
        server.wait_until_ready();
        server
    }

    pub fn wait_until_ready(&mut self) {
        self.wait_for("readiness", |server| (server.get("/health").status == 200).then_some(()));
    }

    /// Starts a server, and waits only until it accepts connections.
    pub fn listening(args: &[&str], env: &[(&str, &str)]) -> Self {
        let mut layad = layad();
        let log = File::create(layad.home.path().join("log")).unwrap();
        layad.args(["serve", "--port", "0"]).args(args).envs(env.iter().copied()).stderr(log);
        if !args.contains(&"--repo") {
            layad.args(["--repo", "tiny"]);
        }
        let client = Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        let mut server = Self { url: String::new(), process: layad.spawn().unwrap(), client, layad };
        server.url = server.wait_for("its address", |server| {
            let log = server.log();
            let (url, _) = log.split_once("listening on ")?.1.split_once(char::is_whitespace)?;
            Some(url.replace("0.0.0.0", "127.0.0.1"))
        });
        server
    }

    /// Polls until `found` gives something, and fails if the server exits first.
    pub fn wait_for<T>(&mut self, what: &str, found: impl Fn(&Self) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            let is_alive = self.process.try_wait().unwrap().is_none();
            assert!(is_alive && start.elapsed() < PATIENCE, "gave up waiting for {what}:\n{}", self.log());
            match found(self) {
                Some(value) => return value,
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path))
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(body))
    }

    /// The value of the sample with this name and labels in `/metrics`; 0 if it has not been seen yet.
    pub fn metric(&self, sample: &str) -> f64 {
        let text = self.get("/metrics").text;
        text.lines()
            .find_map(|line| line.strip_prefix(sample)?.strip_prefix(' ')?.parse().ok())
            .unwrap_or(0.0)
    }

    /// All that the server has logged.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.layad.home.path().join("log")).unwrap()
    }

    /// Sends SIGTERM.
    pub fn signal(&self) {
        // SAFETY: `kill` touches no memory, and the id is that of our child, which has not been reaped.
        assert_eq!(unsafe { libc::kill(self.process.id() as i32, libc::SIGTERM) }, 0);
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal();
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

impl Reply {
    /// Sends `request` and reads its reply.
    pub fn to(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().unwrap() }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
