//! How a body may arrive, and its limits.

use std::io::{Cursor, Write};

use reqwest::{Method, blocking::Body};

use super::{ANSWER, Upload, refused};
use crate::support::{Reply, Server, question};

const LIMIT: usize = 8 << 20;

/// `question()`, padded with spaces to `length` bytes.
fn padded(length: usize) -> Vec<u8> {
    let mut bytes = question().to_string().into_bytes();
    bytes.resize(length, b' ');
    bytes
}

fn encode(encoding: &str, bytes: &[u8]) -> Vec<u8> {
    match encoding.to_lowercase().as_str() {
        "zstd" => zstd::encode_all(bytes, 1).unwrap(),
        "gzip" => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        _ => bytes.into(),
    }
}

fn send(server: &Server, header: (&str, &str), body: impl Into<Body>) -> Reply {
    Reply::to(server.request(Method::POST, ANSWER).header(header.0, header.1).body(body))
}

#[test]
fn a_body_is_read_up_to_its_limit_however_it_is_sent() {
    let server = Server::start(&[], &[]);
    let expected = server.post(ANSWER, &question()).json();
    for encoding in ["identity", "gzip", "GZIP", "zstd"] {
        for is_chunked in [false, true] {
            let reply = |length| {
                let bytes = encode(encoding, &padded(length));
                let body = if is_chunked { Body::new(Cursor::new(bytes)) } else { bytes.into() };
                send(&server, ("content-encoding", encoding), body)
            };
            assert_eq!(reply(LIMIT).json(), expected, "{encoding}");
            assert!(refused(&reply(LIMIT + 1), 413, "request_too_large").contains("8 MiB"));
        }
    }
}

#[test]
fn a_client_that_sends_everything_before_it_reads_still_learns_the_limit() {
    let server = Server::start(&[], &[]);
    let reply = Upload::begin(&server, &"x".repeat(3 * LIMIT).into()).finish().reply();
    assert!(reply.starts_with("HTTP/1.1 413"), "{reply}");
}

#[test]
fn damaged_compression_is_the_clients_mistake() {
    let server = Server::start(&[], &[]);
    for encoding in ["gzip", "zstd"] {
        let whole = encode(encoding, &padded(1000));
        for damaged in [padded(1000), whole[..whole.len() - 3].into(), [&whole[..], b"and more"].concat()] {
            let reply = send(&server, ("content-encoding", encoding), damaged);
            assert!(refused(&reply, 400, "api_usage_error").contains(encoding));
        }
    }
}

#[test]
fn the_content_type_is_ignored_unless_it_is_multipart() {
    let server = Server::start(&[], &[]);
    for kind in ["application/x-www-form-urlencoded", "text/plain"] {
        assert_eq!(send(&server, ("content-type", kind), padded(1000)).status, 200);
    }
    for header in [("content-type", "Multipart/form-data; boundary=x"), ("content-encoding", "br")] {
        refused(&send(&server, header, padded(1000)), 415, "unsupported_media_type");
    }
}

#[test]
fn a_body_that_stalls_times_out() {
    let server = Server::start(&[], &[("LAYA_BODY_READ_TIMEOUT", "0.05")]);
    let reply = Upload::begin(&server, &question()).reply();
    assert!(reply.starts_with("HTTP/1.1 408") && reply.contains("request_timeout"), "{reply}");
}
