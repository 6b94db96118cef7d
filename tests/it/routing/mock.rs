//! A provider on loopback that does exactly what its script says, down to the bytes.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

use serde_json::Value;
use tokio::net::TcpSocket;

/// A request as the provider got it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Seen {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// The connection of one request. It closes when the script returns, whether or not the reply is whole.
pub struct Wire(TcpStream);

impl Wire {
    /// Begins a reply; each of `headers` ends with CRLF.
    pub fn head(&mut self, status: u16, headers: &str) -> &mut Self {
        write!(
            self.0,
            "HTTP/1.1 {status} Mock\r\nconnection: close\r\ntransfer-encoding: chunked\r\n{headers}\r\n"
        )
        .ok();
        self
    }

    pub fn events(&mut self) -> &mut Self {
        self.head(200, "content-type: text/event-stream\r\n")
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        self.0.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()).ok();
        self
    }

    pub fn end(&mut self) {
        self.0.write_all(b"0\r\n\r\n").ok();
    }

    pub fn json(&mut self, status: u16, headers: &str, body: &str) {
        self.head(status, &format!("content-type: application/json\r\n{headers}")).send(body).end();
    }

    /// Sends nothing more, and returns when the proxy hangs up.
    pub fn stall(&mut self) {
        std::io::copy(&mut self.0, &mut std::io::sink()).ok();
    }
}

pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    /// Holds a port that refuses connections, so that no other test is given it.
    _unheard: Option<TcpSocket>,
}

fn read(stream: &TcpStream) -> Seen {
    let mut reader = BufReader::new(stream);
    let lines: Vec<String> =
        reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let fields = lines[1..].iter().map(|line| line.split_once(": ").unwrap());
    let headers: HashMap<_, _> = fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let mut body = String::new();
    reader.take(headers["content-length"].parse().unwrap()).read_to_string(&mut body).unwrap();
    Seen { target: lines[0].split(' ').nth(1).unwrap().into(), headers, body }
}

impl Mock {
    pub fn new(script: impl Fn(&Seen, &mut Wire) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            seen: Arc::default(),
            _unheard: None,
        };
        let shared = Arc::new((script, mock.seen.clone()));
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (stream, shared) = (stream.unwrap(), shared.clone());
                std::thread::spawn(move || {
                    stream.set_nodelay(true).unwrap();
                    let request = read(&stream);
                    shared.1.lock().unwrap().push(request.clone());
                    shared.0(&request, &mut Wire(stream));
                });
            }
        });
        mock
    }

    /// Answers every request well, as a stream if that is asked for.
    pub fn healthy() -> Self {
        Self::new(answer)
    }

    /// Refuses every connection.
    pub fn down() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self {
            url: format!("http://{}/v1", socket.local_addr().unwrap()),
            seen: Arc::default(),
            _unheard: Some(socket),
        }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

/// A whole reply that is not a stream, with 1,000 tokens in and 100 out in every API's words.
pub const WHOLE: &str = r#"{ "id": "resp_1", "text": "héllo 語", "usage": {"prompt_tokens": 1000,
    "completion_tokens": 100, "input_tokens": 1000, "output_tokens": 100} }"#;

/// The first and the last event of a stream in the API at `path`.
pub fn events(path: &str) -> [&'static str; 2] {
    match path {
        "/v1/chat/completions" => {
            [": hello\n\ndata: {\"choices\":[{\"delta\":{\"content\":\"語🙂\"}}]}\n\n", "data: [DONE]\n\n"]
        }
        "/v1/responses" => [
            "event: response.created\ndata: {\"type\":\"response.created\",\"sequence_number\":0,\"response\":{\"id\":\"resp_1\"}}\n\n",
            "event: response.completed\ndata: {\"type\":\"response.completed\",\"text\":\"語🙂\"}\n\n",
        ],
        _ => [
            "event: message_start\r\ndata: {\"type\":\"message_start\",\"text\":\"語🙂\"}\r\n\r\n",
            "event: message_stop\r\ndata: {\"type\":\"message_stop\"}\r\n\r\n",
        ],
    }
}

/// The script of a healthy provider. Streams go out in pieces that split characters.
pub fn answer(request: &Seen, wire: &mut Wire) {
    if !request.body.contains(r#""stream":true"#) {
        return wire.json(200, "x-request-id: from-provider\r\nset-cookie: a=b\r\n", WHOLE);
    }
    wire.events();
    events(&request.target).concat().as_bytes().chunks(2).for_each(|piece| _ = wire.send(piece));
    wire.end();
}
