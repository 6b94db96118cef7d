//! What the proxy adds to a stream's first event, and the memory that open streams take, through the real
//! binary and a provider on loopback. The router asks no questions, so classification is left out.
//!
//!     cargo bench --bench proxy
//!
//! The memory figure needs Linux.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/support/mod.rs"]
mod support;

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use axum::{Router, body::Body, extract::RawQuery, routing::post, serve::ListenerExt};
use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use reqwest::{Client, Response};
use serde_json::{Value, json};
use support::Server;

const PATH: &str = "/v1/chat/completions";
const ROUNDS: usize = 2000;
const STREAMS: usize = 500;
/// Tool calls in a conversation of about 100 kB.
const LONG: usize = 40;
const EVENT: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"word \"}}]}\n\n";

/// Sends one event at once. With a query it then sends one every 100 ms for ever; without, it ends.
async fn provider(RawQuery(query): RawQuery, _request: Bytes) -> ([(&'static str, &'static str); 1], Body) {
    let tick = async |()| Some((tokio::time::sleep(Duration::from_millis(100)).await, ()));
    let rest = match query {
        Some(_) => stream::unfold((), tick).map(|()| EVENT).boxed(),
        None => stream::iter(["data: [DONE]\n\n"]).boxed(),
    };
    let events = stream::iter([EVENT]).chain(rest).map(Ok::<_, Infallible>);
    ([("content-type", "text/event-stream")], Body::from_stream(events))
}

/// A conversation after so many tool calls, each of which read 2 kB of code.
fn conversation(model: &str, calls: usize, new_turn: bool) -> Bytes {
    let code = "    let greeting = format!(\"hello, {name}\");\n".repeat(48);
    let mut messages = vec![json!({"role": "user", "content": "Find out why the export fails every night."})];
    for id in (0..calls).map(|call| format!("call_{call}")) {
        let function = json!({"name": "read", "arguments": "{\"path\": \"src/export.rs\"}"});
        messages.push(json!({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": code}));
    }
    messages
        .extend(new_turn.then(|| json!({"role": "user", "content": "Now fix it and add a test for it."})));
    json!({"model": model, "stream": true, "messages": Value::from(messages)}).to_string().into()
}

/// Sends a request and reads its first event.
async fn open(client: &Client, url: &str, body: &Bytes) -> Response {
    let mut response = client.post(url).body(body.clone()).send().await.unwrap();
    assert!(response.chunk().await.unwrap().unwrap().starts_with(EVENT.as_bytes()));
    response
}

/// The median and the 99th percentile, in milliseconds, for each URL. They take turns, so both meet the same noise.
async fn first_event(client: &Client, urls: [&str; 2], body: &Bytes) -> [[f64; 2]; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (url, times) in urls.iter().zip(&mut times) {
            let start = Instant::now();
            let response = open(client, url, body).await;
            times.push(start.elapsed().as_secs_f64() * 1e3);
            response.bytes().await.unwrap();
        }
    }
    times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        [times[ROUNDS / 2], times[ROUNDS * 99 / 100]]
    })
}

/// A field of the server's `/proc/PID/status`, in MB.
fn megabytes(pid: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kibibytes: f64 = status.split_once(field)?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}

async fn latency(direct: &str, proxied: &str) {
    let client = Client::builder().no_proxy().build().unwrap();
    println!("| Request | Size | Direct | Through layad | Added | Added at p99 |\n|---|---|---|---|---|---|");
    // The first step of the agent's turn, which the later ones find.
    open(&client, proxied, &conversation("auto", LONG - 1, false)).await.bytes().await.unwrap();
    for (name, body) in [
        ("Named model", conversation("llm", 0, false)),
        ("Routed, first turn", conversation("auto", 0, false)),
        ("Routed, tool result", conversation("auto", LONG, false)),
        ("Routed, later turn", conversation("auto", LONG, true)),
    ] {
        let [[alone, alone_p99], [through, through_p99]] =
            first_event(&client, [direct, proxied], &body).await;
        let (size, added, added_p99) = (body.len() as f64 / 1e3, through - alone, through_p99 - alone_p99);
        println!(
            "| {name} | {size:.1} kB | {alone:.2} ms | {through:.2} ms | {added:.2} ms | {added_p99:.2} ms |"
        );
    }
}

/// Opens the streams ten at a time, and reads each for two seconds.
async fn memory(proxied: &str, pid: u32, calls: usize) {
    let Some(before) = megabytes(pid, "VmRSS:") else { return };
    let client = Client::builder().no_proxy().build().unwrap();
    let (url, body) = (format!("{proxied}?hold"), conversation("auto", calls, true));
    let mut streams = Vec::new();
    for _ in 0..STREAMS / 10 {
        streams.extend(join_all((0..10).map(|_| open(&client, &url, &body))).await);
    }
    for _ in 0..20 {
        join_all(streams.iter_mut().map(async |stream| stream.chunk().await.unwrap().unwrap())).await;
    }
    let [held, peak] = ["VmRSS:", "VmHWM:"].map(|field| megabytes(pid, field).unwrap() - before);
    let size = body.len() / 1000;
    println!(
        "\n{STREAMS} open streams of {size} kB requests: {held:.0} MB more, and {peak:.0} MB more at the peak"
    );
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    runtime.spawn(axum::serve(listener, Router::new().route(PATH, post(provider))).into_future());

    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &config,
        format!("models.llm = {{ url = '{base}/v1', id = 'x' }}\nrouters.auto.default = 'llm'"),
    )
    .unwrap();
    let start = || Server::start(&["--config", config.path().to_str().unwrap()], &[]);
    let server = start();
    runtime.block_on(latency(&format!("{base}{PATH}"), &format!("{}{PATH}", server.url)));
    for calls in [LONG, 10 * LONG] {
        let server = start();
        runtime.block_on(memory(&format!("{}{PATH}", server.url), server.process.id(), calls));
    }
}
