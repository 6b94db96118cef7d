//! `layad serve`: listens first, so that a port in use is found at once, and then loads.

use std::{
    env::VarError, num::NonZeroUsize, path::PathBuf, pin::pin, sync::Arc, time::Duration, time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use axum::http::uri::Authority;
use clap::ArgAction;
use tokio::net::TcpListener;

use super::{
    common::{EngineArgs, at_least, seconds},
    config,
    environment::switch,
};
use crate::{
    engine::{self, Engine},
    server::{self, Shared},
};

/// Threads for sockets and JSON. A few serve thousands of requests a second, and leave the rest to the model.
const MAX_IO_THREADS: usize = 4;

/// Serve answers over HTTP, in place of Jev or upstream's server
#[derive(clap::Args)]
#[command(after_help = "With LAYA_API_KEY set, callers must send it as `Authorization: Bearer KEY`.")]
pub struct Args {
    /// The address to listen on
    #[arg(long, env = "LAYA_HOST", default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 lets the system pick one
    #[arg(long, env = "LAYA_PORT", default_value_t = 8000)]
    port: u16,
    /// Models and routers, for /v1/route and the proxy: a TOML file (see `layad init`) or a class-router.json
    #[arg(long, env = "LAYAD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A name under which a reverse proxy offers this server; repeat it for more
    #[arg(long, env = "LAYAD_ALLOWED_HOSTS", value_name = "NAME", value_delimiter = ',', value_parser = host_name)]
    allowed_host: Vec<String>,
    /// Load checkpoints at the start; with `off`, each loads on first use
    #[arg(long, env = "LAYA_PRELOAD", value_name = "on|off", value_parser = switch, action = ArgAction::Set)]
    #[arg(default_value = "on", num_args = 0..=1, default_missing_value = "on")]
    preload: bool,
    /// Requests for answers that are admitted at once; more are told to try again
    #[arg(long, env = "LAYA_MAX_CONCURRENT", value_name = "N", value_parser = at_least(1))]
    #[arg(default_value_t = engine::Settings::default().max_concurrent)]
    max_concurrent: usize,
    /// How long a request's body may take to arrive
    #[arg(long, env = "LAYA_BODY_READ_TIMEOUT", value_name = "SECONDS", value_parser = timeout)]
    #[arg(default_value = "10", hide_short_help = true)]
    body_read_timeout: Duration,
    /// The reverse proxy's prefix, which /openapi.json advertises
    #[arg(long, env = "LAYA_ROOT_PATH", value_name = "PATH", hide_short_help = true)]
    root_path: Option<String>,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.config.as_deref().map(config::load).transpose()?;
    let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_IO_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let (host, port) = (args.host.trim_matches(['[', ']']), args.port);
    let listener = runtime.block_on(TcpListener::bind((host, port))).with_context(|| {
        format!("cannot listen on {host} (--host, LAYA_HOST), port {port} (--port, LAYA_PORT)")
    })?;
    let address = listener.local_addr()?;
    let settings = server::Settings {
        shape: args.engine.shape(),
        api_key: api_key()?,
        allowed_hosts: args.allowed_host,
        is_loopback: address.ip().to_canonical().is_loopback(),
        max_concurrent: args.max_concurrent,
        body_timeout: args.body_read_timeout,
        root_path: args.root_path,
        device: args.engine.device.device,
    };
    let engine = engine::Settings { max_concurrent: args.max_concurrent, ..args.engine.settings() };
    let threads = engine.backend.thread_count();
    let engine = Engine::new(args.engine.source()?, engine)?;
    let proxy = config::start_proxy(config, &engine, settings.api_key.clone())?;
    ensure!(
        settings.is_loopback || settings.api_key.is_some() || !proxy.holds_keys(),
        "anyone who can reach {address} could spend the providers' keys; set LAYA_API_KEY, or listen on 127.0.0.1"
    );
    let app = Arc::new(Shared::new(engine, proxy, settings));

    if !app.settings.is_loopback && app.settings.api_key.is_none() {
        tracing::warn!(
            "anyone who can reach this address can use the server; set LAYA_API_KEY to require a key"
        );
    }
    let outcome = runtime.block_on(async {
        let stop = stop_signal()?;
        tracing::info!("listening on http://{address} with {threads} CPU threads");
        let mut serving = pin!(server::serve(listener, app.clone(), stop));
        let start = Instant::now();
        if args.preload {
            tokio::select! {
                loaded = app.engine.preload() => loaded?,
                () = &mut serving => return Ok(()),
            };
        }
        app.set_ready();
        let seconds = start.elapsed().as_secs_f64();
        tracing::info!("ready after {seconds:.2} s; the playground is at http://{address}/");
        serving.await;
        app.proxy.routing.flush().await;
        Ok(())
    });
    // A download may still be running, and nobody waits for it.
    runtime.shutdown_background();
    outcome
}

/// The key has no flag, since other users can read a command line.
fn api_key() -> Result<Option<String>> {
    match std::env::var("LAYA_API_KEY") {
        Ok(key) if !key.contains(char::is_control) => Ok(Some(key)),
        Err(VarError::NotPresent) => Ok(None),
        _ => bail!("LAYA_API_KEY is not valid: it holds characters that a header cannot carry"),
    }
}

/// Completes at the first SIGTERM or Ctrl-C. A second one ends the process at once.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);

    let (stop, stopped) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        tracing::info!("stopping once the requests in progress are answered; signal again to stop now");
        stop.send(()).ok();
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        std::process::exit(1);
    });
    Ok(async { stopped.await.unwrap_or_default() })
}

/// The name alone, of a host that may have been given with a scheme or a port.
fn host_name(text: &str) -> Result<String, &'static str> {
    let authority =
        text.trim().trim_start_matches("https://").trim_start_matches("http://").trim_end_matches('/');
    let authority = authority.parse::<Authority>().ok().filter(|_| !text.contains('*'));
    authority
        .map(|authority| authority.host().into())
        .ok_or("expected one host's name, such as laya.example.com")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or("expected more than 0 seconds")
}
