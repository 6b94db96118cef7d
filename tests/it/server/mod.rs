//! `layad serve`, over real sockets.

mod bodies;
mod guards;
mod lifecycle;
mod load;
mod routes;

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use serde_json::{Value, json};

use crate::support::{Reply, Server, question};

const ANSWER: &str = "/v1/systemone";

/// Checks that `reply` is a whole refusal in Jev's shape, and gives its message.
#[track_caller]
fn refused(reply: &Reply, status: u16, error_type: &str) -> String {
    let detail = &reply.json()["detail"];
    assert_eq!((reply.status, &detail["error_type"]), (status, &json!(error_type)), "{reply:#?}");
    assert_eq!(reply.headers["content-type"], "application/json");
    assert!(reply.headers.contains_key("x-typesafe-request-id"));
    detail["message"].as_str().unwrap().into()
}

/// Starts a server whose Hub, also returned, never answers: what needs the Hub waits as long as a test likes.
fn with_silent_hub(args: &[&str], env: &[(&str, &str)]) -> (Server, TcpListener) {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    hub.set_nonblocking(true).unwrap();
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    let own = [("HF_ENDPOINT", endpoint.as_str()), ("HF_HUB_OFFLINE", "0"), ("HF_HUB_ETAG_TIMEOUT", "3600")];
    (Server::listening(args, &[&own, env].concat()), hub)
}

/// A request whose head and first bytes have been sent, by a client that decides when to send the rest.
struct Upload {
    stream: TcpStream,
    rest: Vec<u8>,
}

impl Upload {
    fn begin(server: &Server, body: &Value) -> Self {
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        let body = body.to_string().into_bytes();
        let length = body.len();
        let head = format!(
            "POST {ANSWER} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
        );
        stream.write_all(&[head.as_bytes(), &body[..1]].concat()).unwrap();
        Self { stream, rest: body[1..].into() }
    }

    /// Begins `question()`, and waits until the server has admitted it.
    fn admitted(server: &mut Server) -> Self {
        let upload = Self::begin(server, &question());
        server
            .wait_for("admission", |server| (server.metric("layad_requests_in_flight") == 1.0).then_some(()));
        upload
    }

    fn finish(mut self) -> Self {
        self.stream.write_all(&self.rest).unwrap();
        self
    }

    fn reply(mut self) -> String {
        let mut reply = String::new();
        self.stream.read_to_string(&mut reply).unwrap();
        reply
    }
}
