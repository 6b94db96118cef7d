//! The flags that several commands share.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{ValueEnum, builder::RangedU64ValueParser};

use super::{environment::switch, input};
use crate::{
    backend::{self, Device, Precision},
    checkpoint::{Calibration, DEFAULT_REPO, Digests, ExtraModels, Source, SourceOptions},
    engine::{self, Engine},
    protocol::{self, Dialect, ErrorKind, Overflow, Shape, limits},
};

/// Where checkpoints come from.
#[derive(clap::Args)]
#[command(next_help_heading = "Checkpoints")]
pub struct RepoArgs {
    /// A Hub id, a folder, or `tiny`, the built-in toy whose answers mean nothing
    #[arg(long, value_name = "HUB_ID_OR_DIR", default_value = DEFAULT_REPO)]
    pub repo: String,
    /// Use only the checkpoint in this subfolder of the repo
    #[arg(long, value_name = "NAME")]
    pub subfolder: Option<String>,
    /// A Hub commit, branch or tag [default: the reviewed commit, if the repo has one]
    #[arg(long, env = "LAYA_REVISION")]
    pub revision: Option<String>,
    /// Digests that files must have: {file: digest} or {checkpoint: {file: digest}}
    #[arg(long, env = "LAYA_SHA256_DIGESTS", value_name = "JSON", hide_short_help = true)]
    pub sha256_digests: Option<Digests>,
    /// More checkpoints: {name: Hub id, folder or [repo, subfolder]}
    #[arg(long, env = "LAYA_EXTRA_MODELS", value_name = "JSON", hide_short_help = true)]
    pub extra_models: Option<ExtraModels>,
}

impl RepoArgs {
    /// How the repo is to be read.
    pub fn options(&self) -> SourceOptions {
        SourceOptions {
            subfolder: self.subfolder.clone(),
            revision: self.revision.clone(),
            digests: self.sha256_digests.clone().unwrap_or_default(),
            extra: self.extra_models.clone().unwrap_or_default(),
            ..SourceOptions::default()
        }
    }

    /// The checkpoints on offer. None is loaded yet.
    pub fn source(&self) -> Result<Source> {
        Ok(Source::open(&self.repo, self.options())?)
    }
}

/// Where and how exactly the model runs.
#[derive(clap::Args)]
#[command(next_help_heading = "Hardware")]
pub struct DeviceArgs {
    /// auto, cpu, cuda, cuda:N or metal
    #[arg(long, env = "LAYA_DEVICE", default_value = "auto")]
    pub device: Device,
    /// auto, f32, f16, bf16 or int8; auto takes the fastest that passes a self-check
    #[arg(long, env = "LAYAD_PRECISION", default_value = "auto")]
    pub precision: Precision,
    /// CPU threads [default: as many as the CPU quota and affinity allow]
    #[arg(long, env = "LAYA_THREADS", value_name = "N", value_parser = within(1, 1024))]
    pub threads: Option<usize>,
    /// avx512, avx2, neon or baseline [default: the widest that the CPU has]
    #[arg(long, env = "LAYAD_CPU_ISA", value_name = "ISA")]
    pub cpu_isa: Option<backend::cpu::Isa>,
}

impl DeviceArgs {
    /// The backend's options. Also sizes the pool that the tokenizer and candle share.
    pub fn options(&self) -> backend::Options {
        let Self { device, precision, cpu_isa: isa, .. } = *self;
        let threads = self.threads.and_then(NonZeroUsize::new);
        let options = backend::Options { device, precision, threads, isa, ..backend::Options::default() };
        // It fails only if an earlier call has built the pool already.
        rayon::ThreadPoolBuilder::new().num_threads(options.thread_count()).build_global().ok();
        options
    }
}

/// All that shapes an engine and its replies.
#[derive(clap::Args)]
#[command(next_help_heading = "Answers")]
pub struct EngineArgs {
    /// Give the answers and reply fields of upstream's own server, which cuts long input
    #[arg(long, env = "LAYAD_COMPAT", ignore_case = true, value_name = "SERVER")]
    compat: Option<Compat>,
    /// What to do with a state that does not fit a row: error, truncate or scan [default: error]
    #[arg(long, env = "LAYAD_OVERFLOW", value_name = "MODE")]
    pub overflow: Option<Overflow>,
    /// Temperatures from `layad calibrate`, for the checkpoint that they were fitted for; may be repeated
    #[arg(long, env = "LAYAD_CALIBRATION", value_name = "FILE")]
    calibration: Vec<PathBuf>,
    /// Rows whose answers are kept; 0 turns the cache off
    #[arg(long, env = "LAYAD_CACHE_SIZE", value_name = "ROWS", value_parser = within(0, 1 << 26))]
    #[arg(default_value_t = engine::Settings::default().cache_size)]
    cache_size: usize,
    /// The checkpoints to load at the start, separated by commas [default: english,multilingual]
    #[arg(long, env = "LAYA_MODELS", value_name = "NAMES", value_delimiter = ',')]
    models: Vec<String>,
    /// The checkpoint for text of no telling language [default: english]
    #[arg(long, env = "LAYA_DEFAULT_MODEL", value_name = "NAME", hide_short_help = true)]
    default_model: Option<String>,
    /// Checkpoints kept in memory, never fewer than are loaded at the start [default: 2]
    #[arg(long, env = "LAYA_MAX_LOADED", value_name = "N", value_parser = at_least(1), hide_short_help = true)]
    max_loaded: Option<usize>,
    /// Unload every checkpoint after this long without a request; 0 is never
    #[arg(long, env = "LAYA_IDLE_UNLOAD_SECONDS", value_name = "SECONDS", value_parser = seconds)]
    #[arg(default_value = "0", hide_short_help = true)]
    idle_unload_seconds: Duration,
    /// Send upstream's four known sets of question ids to typed-decisions
    #[arg(long, env = "LAYA_AUTO_TASK", value_parser = switch, hide_short_help = true)]
    auto_task: bool,
    /// The most tokens in a row, and the largest max_len and head_max_len accepted
    #[arg(long, env = "LAYA_MAX_TOKEN_BUDGET", value_name = "TOKENS", hide_short_help = true)]
    #[arg(value_parser = within(1, limits::ROW_TOKENS), default_value_t = limits::ROW_TOKENS)]
    max_token_budget: usize,
    /// The most tokens in one forward pass; it splits work and never refuses it
    #[arg(long, env = "LAYA_MAX_BATCH_TOKENS", value_name = "TOKENS", hide_short_help = true)]
    #[arg(value_parser = at_least(1), default_value_t = engine::Settings::default().max_batch_tokens)]
    max_batch_tokens: usize,
    /// Decide a choice of more options than this in groups of this size [default: past 20, in groups of 16]
    #[arg(long, env = "LAYA_TOURNAMENT_GROUP", value_name = "N", value_parser = within(2, 100))]
    #[arg(hide_short_help = true)]
    tournament_group: Option<usize>,
    /// Reply with Jev's fields only, which also hides the report of a cut
    #[arg(long, env = "LAYA_JEV_STRICT", value_parser = switch, hide_short_help = true)]
    jev_strict: bool,
    #[command(flatten)]
    pub repo: RepoArgs,
    #[command(flatten)]
    pub device: DeviceArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Compat {
    Laya,
}

impl EngineArgs {
    /// How requests are read and replies written.
    pub fn shape(&self) -> Shape {
        let dialect = self.compat.map_or(Dialect::Jev, |Compat::Laya| Dialect::Laya);
        Shape { dialect, strict: self.jev_strict, sidecar: false }
    }

    /// The engine's settings.
    pub fn settings(&self) -> engine::Settings {
        let names = self.models.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        let preload: Vec<String> = names.map(String::from).collect();
        engine::Settings {
            backend: self.device.options(),
            dialect: self.shape().dialect,
            overflow: self.overflow.unwrap_or_default(),
            preload: Some(preload).filter(|names| !names.is_empty()),
            max_loaded: self.max_loaded,
            idle_unload: Some(self.idle_unload_seconds).filter(|idle| !idle.is_zero()),
            default_model: self.default_model.clone(),
            auto_task: self.auto_task,
            max_token_budget: self.max_token_budget,
            max_batch_tokens: self.max_batch_tokens,
            tournament_group: self.tournament_group,
            cache_size: self.cache_size,
            ..engine::Settings::default()
        }
    }

    /// The checkpoints on offer, with their calibration files.
    pub fn source(&self) -> Result<Source> {
        self.calibration.iter().try_fold(self.repo.source()?, |source, path| {
            Ok(source.calibrated(Calibration::parse(&input::name(path), &input::read(path)?)?)?)
        })
    }

    /// An engine with nothing loaded yet.
    pub fn start(&self) -> Result<Engine> {
        Ok(Engine::new(self.source()?, self.settings())?)
    }
}

/// A runtime for a command that waits for one thing at a time.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start the runtime")
}

/// Parses a whole number from `least` to `most`.
pub fn within(least: usize, most: usize) -> RangedU64ValueParser<usize> {
    (least as u64..=most as u64).into()
}

/// Parses a whole number from `least` up.
pub fn at_least(least: usize) -> RangedU64ValueParser<usize> {
    within(least, u32::MAX as usize)
}

/// Parses a number of seconds, with a fraction or not.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds, from 0 to 1e9")
}

/// Holds a request that did not come over HTTP to the same limit.
pub fn check_size(request: &[u8]) -> Result<(), protocol::Error> {
    if request.len() <= limits::BODY_BYTES {
        return Ok(());
    }
    let message = format!("the request is over the limit of {} MiB; send less", limits::BODY_BYTES >> 20);
    Err(protocol::Error::new(ErrorKind::TooMany, message))
}
