//! Reads a request's body: in time, within its limit as sent and again as decoded, and never further.

use std::{
    io::{self, Read},
    time::Duration,
};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use bytes::Bytes;
use http_body_util::BodyExt;

use super::Failure;

/// What is decoded between two checks of the limit.
const DECODED_PIECE_BYTES: usize = 64 << 10;

/// zstd over HTTP has a window of 8 MiB at most (RFC 9659). A decoder allocates whatever a frame declares.
const ZSTD_WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy)]
enum Encoding {
    Gzip,
    Zstd,
}

/// The request's head, less the headers that describe a compressed form, and its decoded body.
pub async fn read(
    request: Request,
    limit_bytes: usize,
    timeout: Duration,
) -> Result<(Parts, Bytes), Failure> {
    read_counting(request, limit_bytes, timeout, |_| Ok(())).await
}

/// As [`read`], but `hold` is told the size of each piece before it is kept, and may refuse it.
pub(super) async fn read_counting(
    request: Request,
    limit_bytes: usize,
    timeout: Duration,
    mut hold: impl FnMut(usize) -> Result<(), Failure> + Send,
) -> Result<(Parts, Bytes), Failure> {
    let (mut parts, body) = request.into_parts();
    let encoding = encoding(&mut parts.headers)?;
    if body.size_hint().lower() > limit_bytes as u64 {
        return Err(too_large(limit_bytes));
    }
    let mut keep = |bytes: &mut Vec<u8>, piece: &[u8]| {
        if bytes.len() + piece.len() > limit_bytes {
            return Err(too_large(limit_bytes));
        }
        hold(piece.len()).map(|()| bytes.extend_from_slice(piece))
    };
    let sent = tokio::time::timeout(timeout, receive(body, &mut keep)).await.map_err(|_| {
        let message = format!("the body did not arrive within {timeout:?} (LAYA_BODY_READ_TIMEOUT)");
        Failure::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message)
    })??;
    let Some(encoding) = encoding else { return Ok((parts, sent.into())) };
    parts.headers.remove(header::CONTENT_LENGTH);
    // Off the threads that serve other connections: 8 MiB of empty gzip members is half a second in one read.
    Ok((parts, tokio::task::block_in_place(|| decode(&sent, encoding, &mut keep))?.into()))
}

/// Takes the compression out of `headers`, and refuses a body that cannot be JSON.
fn encoding(headers: &mut HeaderMap) -> Result<Option<Encoding>, Failure> {
    let words = |name| {
        let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.collect::<Vec<_>>().join(", ").trim().to_lowercase()
    };
    let unsupported =
        |message| Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", message);
    if words(header::CONTENT_TYPE).starts_with("multipart/") {
        return Err(unsupported("multipart bodies carry images, which Laya cannot read; send JSON".into()));
    }
    let encoding = match words(header::CONTENT_ENCODING).as_str() {
        "" | "identity" => None,
        "gzip" | "x-gzip" => Some(Encoding::Gzip),
        "zstd" => Some(Encoding::Zstd),
        other => {
            return Err(unsupported(format!(
                "Content-Encoding {other:?} is not read; send gzip, zstd or none"
            )));
        }
    };
    headers.remove(header::CONTENT_ENCODING);
    Ok(encoding)
}

/// Adds a piece to a body, or refuses it.
type Keep<'a> = dyn FnMut(&mut Vec<u8>, &[u8]) -> Result<(), Failure> + Send + 'a;

async fn receive(mut body: Body, keep: &mut Keep<'_>) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| unreadable(format!("the body was cut off: {error}")))?;
        keep(&mut bytes, &frame.into_data().unwrap_or_default())?;
    }
    Ok(bytes)
}

fn decode(sent: &[u8], encoding: Encoding, keep: &mut Keep<'_>) -> Result<Vec<u8>, Failure> {
    let (name, decoder): (_, io::Result<Box<dyn Read>>) = match encoding {
        Encoding::Gzip => ("gzip", Ok(Box::new(flate2::bufread::MultiGzDecoder::new(sent)))),
        Encoding::Zstd => (
            "zstd",
            zstd::Decoder::with_buffer(sent).and_then(|mut decoder| {
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Ok(Box::new(decoder) as _)
            }),
        ),
    };
    let damaged =
        |error| unreadable(format!("the body is not the {name} that its Content-Encoding names: {error}"));
    let (mut decoder, mut bytes, mut piece) =
        (decoder.map_err(damaged)?, Vec::new(), vec![0; DECODED_PIECE_BYTES]);
    loop {
        match decoder.read(&mut piece).map_err(damaged)? {
            0 => return Ok(bytes),
            length => keep(&mut bytes, &piece[..length])?,
        }
    }
}

fn unreadable(message: String) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, "api_usage_error", message)
}

fn too_large(limit_bytes: usize) -> Failure {
    let message = format!(
        "the body is over the limit of {} MiB ({limit_bytes} bytes), as sent or as decoded; send less",
        limit_bytes >> 20
    );
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
}
