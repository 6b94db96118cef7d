//! Accepts connections, and on being told to stop lets each finish the request that it is on.

use std::{pin::pin, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::watch,
};

/// How long a connection may take to send its next request's headers, idle time included. It is longer than
/// clients and balancers keep an idle one (the Python SDK 30 s, nginx 60 s), so none reuses one as it closes.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);

/// The most that a connection buffers, which also bounds a request's headers. A connection keeps the buffer that
/// its request grew for as long as its reply streams, so hyper's 400 kB would be 200 MB for 500 streams.
const BUFFER_BYTES: usize = 32 * 1024;

/// How long a closing connection goes on discarding what the client sends.
const LINGER: Duration = Duration::from_secs(5);

/// Serves `routes` until `stop` completes and every request in progress has its reply.
pub async fn serve(mut listener: TcpListener, routes: Router, stop: impl Future<Output = ()>) {
    let (stopping, _) = watch::channel(());
    let mut stop = pin!(stop);
    loop {
        tokio::select! {
            // Unlike tokio's, axum's `accept` waits out errors such as a full descriptor table.
            (stream, _) = Listener::accept(&mut listener) => {
                tokio::spawn(connection(stream, routes.clone(), stopping.subscribe()));
            }
            () = &mut stop => break,
        }
    }
    drop(listener);
    stopping.send_replace(());
    stopping.closed().await;
}

async fn connection(mut stream: TcpStream, routes: Router, mut stopping: watch::Receiver<()>) {
    // Only latency depends on it.
    stream.set_nodelay(true).ok();
    let outcome = {
        let mut http = pin!(
            (http1::Builder::new().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT))
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(routes))
        );
        tokio::select! {
            outcome = http.as_mut() => outcome,
            _ = stopping.changed() => {
                http.as_mut().graceful_shutdown();
                http.await
            }
        }
    };
    drop(stopping);
    match outcome {
        // Closing with a refused body unread would reset the connection, and the client would never see why.
        Ok(()) => {
            stream.shutdown().await.ok();
            tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok();
        }
        Err(error) => tracing::debug!("a connection ended: {error}"),
    }
}
