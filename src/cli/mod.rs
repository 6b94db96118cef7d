//! The command line, one file for each command. Data goes to stdout; logs and progress go to stderr.
//!
//! Every `LAYA_*` variable is read here, so the rest of the crate takes plain settings.

mod ask;
mod bench;
mod calibrate;
mod common;
mod completions;
mod config;
mod doctor;
mod environment;
mod eval;
mod init;
mod input;
mod labels;
mod pull;
mod remote;
mod route;
mod serve;
mod show;
mod sidecar;
mod tune;

use std::{
    ffi::OsString,
    io::{ErrorKind, IsTerminal},
    path::Path,
    process::ExitCode,
};

use clap::{Parser, Subcommand, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// Answers typed questions (choice, score, yes/no) about a text, with the open model Laya.
#[derive(Parser)]
#[command(name = "layad", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How much to log
    #[arg(long, env = "LAYA_LOG_LEVEL", global = true, ignore_case = true, default_value = "info")]
    #[arg(value_name = "LEVEL", help_heading = "Logging")]
    log_level: LogLevel,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Args),
    Ask(ask::Args),
    Route(route::Args),
    Init(init::Args),
    Sidecar(sidecar::Args),
    Pull(pull::Args),
    Eval(eval::Args),
    Calibrate(calibrate::Args),
    Tune(tune::Args),
    Doctor(doctor::Args),
    Bench(bench::Args),
    Completions(completions::Args),
}

#[derive(Clone, Copy, ValueEnum)]
enum LogLevel {
    #[value(alias = "critical")]
    Error,
    #[value(alias = "warn")]
    Warning,
    Info,
    Debug,
    Trace,
}

/// Runs the command that this process was given.
///
/// Call it first in `main`, before any thread starts: it edits the environment.
pub fn main() -> ExitCode {
    // SAFETY: no other thread exists yet, as the caller promises.
    unsafe { environment::prepare() };
    limit_heaps();
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    // pi-classifier-router launches `PYTHON /some/path/laya_worker.py FLAGS`.
    if let Some(first) = arguments.get_mut(1).filter(|first| Path::new(first).ends_with("laya_worker.py")) {
        *first = "sidecar".into();
    }
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(error) => return refuse(&error, &arguments),
    };
    start_logging(cli.log_level);
    let outcome = match cli.command {
        Command::Serve(args) => serve::run(args),
        Command::Ask(args) => ask::run(args),
        Command::Route(args) => route::run(args),
        Command::Init(args) => init::run(args),
        Command::Pull(args) => pull::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Sidecar(args) => return sidecar::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Eval(args) => eval::run(args),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Tune(args) => tune::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads our output, such as `head`, has had enough.
        Err(error) if error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Reports a command line or a variable that does not parse, or prints the help that was asked for.
fn refuse(error: &clap::Error, arguments: &[OsString]) -> ExitCode {
    let blame = environment::blame::<Cli>(error, arguments);
    if error.use_stderr() && arguments.get(1).is_some_and(|command| command == "sidecar") {
        let text = error.to_string();
        let first_line = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        return sidecar::cannot_start(blame.as_deref().unwrap_or(first_line));
    }
    let Some(message) = blame else { error.exit() };
    eprintln!("error: {message}");
    ExitCode::from(2)
}

/// glibc gives threads heaps of their own, up to eight for each of the host's cores. Each reserves 64 MiB, which
/// counts against `ulimit -v`, and keeps what a large request freed. One for each core that we may use is enough.
fn limit_heaps() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(16));
        // SAFETY: `mallopt` only sets a number, and no other thread is allocating yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores as i32) };
    }
}

fn start_logging(level: LogLevel) {
    let level = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    };
    // At their finer levels the libraries log headers and bodies, which hold keys and prompts.
    let targets = Targets::new().with_target("layad", level).with_default(LevelFilter::ERROR);
    let has_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // Reporting that stderr has closed, on stderr, would panic.
    let lines = lines.with_ansi(has_colour).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(targets).init();
}
