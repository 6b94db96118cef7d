//! `layad sidecar`: pi-classifier-router's worker. One JSON object a line each way, answered in order.

use std::{
    io::{BufRead, Write},
    process::ExitCode,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::{Value, json, value::RawValue};

use super::common::{EngineArgs, check_size, runtime};
use crate::{
    engine::{self, Engine},
    protocol::{self, ErrorKind, Overflow, Request, Shape},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Answer JSON lines on standard input, in place of laya_worker.py
///
/// As that worker does, it cuts a state to the length that the checkpoint was trained on, unless --overflow is
/// given, and `confidence` is upstream's.
#[derive(clap::Args)]
pub struct Args {
    /// Choose among the repo's checkpoints by language; otherwise the one at its root answers everything
    #[arg(long)]
    router: bool,
    /// Load checkpoints before reporting ready
    #[arg(long)]
    preload: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

struct Worker {
    engine: Engine,
    shape: Shape,
    /// Without `--router`, the checkpoint that answers whatever a request names.
    pinned: Option<String>,
}

/// Why a line was not served, in the extension's words.
struct Failure {
    kind: &'static str,
    error: String,
}

pub fn run(args: Args) -> ExitCode {
    let started = Worker::start(&args).and_then(|worker| Ok((worker, runtime()?)));
    match started.map(|(worker, runtime)| runtime.block_on(worker.serve())) {
        Err(error) => cannot_start(&format!("{error:#}")),
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            tracing::error!("lost the pipe to the parent process: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Tells the parent process why there will be no `ready`.
pub fn cannot_start(error: &str) -> ExitCode {
    send(&json!({"event": "error", "error": error, "kind": "unavailable"})).ok();
    eprintln!("error: {error}");
    ExitCode::from(2)
}

/// Standard output is flushed at each line's end.
fn send(line: &impl std::fmt::Display) -> std::io::Result<()> {
    writeln!(std::io::stdout().lock(), "{line}")
}

impl Worker {
    fn start(args: &Args) -> Result<Self> {
        let source = args.engine.source()?;
        let pinned = source.names().first().filter(|_| !args.router).map(|name| name.to_string());
        let settings = args.engine.settings();
        let settings = engine::Settings {
            overflow: args.engine.overflow.unwrap_or(Overflow::Trained),
            preload: pinned.clone().map(|name| vec![name]).or(settings.preload),
            ..settings
        };
        let engine = Engine::new(source, settings)?;
        if args.preload {
            engine.preload_blocking()?;
        }
        Ok(Self { engine, shape: Shape { sidecar: true, ..args.engine.shape() }, pinned })
    }

    /// Reading blocks the runtime's only thread, which has nothing else to do between lines.
    async fn serve(&self) -> std::io::Result<()> {
        send(&json!({"event": "ready", "version": VERSION, "loaded": self.loaded()}))?;
        for line in std::io::stdin().lock().split(b'\n') {
            let line = line?;
            let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(&line);
            let Ok(fields) = serde_json::from_str::<IndexMap<String, &RawValue>>(&text) else {
                if !text.trim().is_empty() {
                    tracing::warn!("skipped a line that is not a JSON object");
                }
                continue;
            };
            let field = |name| fields.get(name).and_then(|raw| serde_json::from_str(raw.get()).ok());
            let (id, op): (Value, Value) = (field("id").unwrap_or_default(), field("op").unwrap_or_default());
            let deadline = field("deadline").and_then(|deadline| deadline.as_f64());
            let outcome = match op.as_str() {
                Some("predict") => before(deadline, self.predict(&line)).await,
                Some("preload") => before(deadline, self.preload()).await,
                Some("ping") => Ok(json!({"laya": true, "version": VERSION, "loaded": self.loaded()})),
                Some("shutdown") => Ok(json!({"bye": true})),
                _ => Err(Failure {
                    kind: "protocol",
                    error: format!("unknown op {op}; send predict, preload, ping or shutdown"),
                }),
            };
            send(&match outcome {
                Ok(result) => json!({"id": id, "ok": true, "result": result}),
                Err(Failure { kind, error }) => json!({"id": id, "ok": false, "error": error, "kind": kind}),
            })?;
            if op == "shutdown" {
                break;
            }
        }
        Ok(())
    }

    async fn predict(&self, line: &[u8]) -> Result<Value, protocol::Error> {
        check_size(line)?;
        let mut request = Request::parse(line, self.shape.dialect)?;
        request.options.model = self.pinned.clone().or(request.options.model);
        Ok(self.engine.ask(request).await?.to_value(self.shape))
    }

    async fn preload(&self) -> Result<Value, protocol::Error> {
        self.engine.preload().await?;
        Ok(json!({"loaded": self.loaded()}))
    }

    fn loaded(&self) -> Vec<String> {
        self.engine.loaded().into_iter().map(|checkpoint| checkpoint.name).collect()
    }
}

/// Does `work` unless the parent stops waiting first, at `deadline` milliseconds after the epoch. Work that
/// went on past it would make the next line late as well.
async fn before(
    deadline: Option<f64>,
    work: impl Future<Output = Result<Value, protocol::Error>>,
) -> Result<Value, Failure> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let left = deadline.map_or(f64::INFINITY, |milliseconds| milliseconds / 1e3 - now);
    let late = || Failure { kind: "timeout", error: "the deadline has passed".into() };
    if left <= 0.0 {
        return Err(late());
    }
    let left = Duration::try_from_secs_f64(left).unwrap_or(Duration::MAX);
    tokio::time::timeout(left, work).await.map_err(|_| late())?.map_err(|error| {
        let is_ours =
            matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Internal | ErrorKind::Overloaded);
        Failure { kind: if is_ours { "unavailable" } else { "protocol" }, error: error.to_string() }
    })
}
