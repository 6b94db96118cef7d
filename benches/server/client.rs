//! A client that adds next to nothing to a round trip: one connection, no threads, one write for each request.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    time::Instant,
};

use serde_json::Value;

use crate::support::Server;

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(server: &Server) -> Self {
        let stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    /// Sends a request and does not wait for its reply. Gives the moment at which the sending began.
    pub fn send(&mut self, request: &Value) -> Instant {
        let body = request.to_string();
        let length = body.len();
        let message = format!(
            "POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        let start = Instant::now();
        self.0.get_mut().write_all(message.as_bytes()).unwrap();
        start
    }

    /// The milliseconds from the first byte sent to the last received, and the tokens read.
    pub fn time(&mut self, request: &Value) -> (f64, u64) {
        let start = self.send(request);
        let head: Vec<String> =
            (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap()];
        self.0.read_exact(&mut body).unwrap();
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        let reply: Value = serde_json::from_slice(&body).unwrap();
        (milliseconds, reply["usage"]["input_tokens"].as_u64().unwrap_or_else(|| panic!("{reply}")))
    }
}
