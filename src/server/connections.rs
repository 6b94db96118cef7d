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
use tokio_io_timeout::TimeoutWriter;

/// How long a connection may take to send its next request's headers, idle time included. It is longer than
/// clients and balancers keep an idle one (the Python SDK 30 s, nginx 60 s), so none reuses one as it closes.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);

/// How long a client may leave its reply unread. It holds that reply's memory, and holds up a stop.
const WRITE_TIMEOUT: Duration = Duration::from_secs(75);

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
        let mut socket = TimeoutWriter::new(&mut stream);
        socket.set_timeout(Some(WRITE_TIMEOUT));
        let socket = pin!(socket);
        let mut http = pin!(
            (http1::Builder::new().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT))
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes))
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

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::{io::AsyncReadExt, sync::oneshot};

    use super::*;

    #[tokio::test]
    async fn a_reply_that_is_never_read_does_not_hold_up_a_stop_for_ever() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let more_than_sockets_buffer = Router::new().route("/", get(async || vec![0_u8; 64 << 20]));
        let (stop, stopped) = oneshot::channel();
        let server =
            tokio::spawn(serve(listener, more_than_sockets_buffer, async { stopped.await.unwrap() }));
        client.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
        client.read_u8().await.unwrap();

        tokio::time::pause();
        let start = tokio::time::Instant::now();
        stop.send(()).unwrap();
        tokio::time::timeout(Duration::from_secs(3600), server).await.unwrap().unwrap();
        assert!(start.elapsed() > Duration::from_secs(60), "a slow client is waited for");
    }
}
