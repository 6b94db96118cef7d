//! A checkpoint that is ready to answer, and how it gets so.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use super::{Settings, lock, pool::Loader, scheduler::Target};
use crate::{
    backend::{self, Loaded, Report},
    checkpoint::{Checkpoint, Config, Source, Tokenizer},
    model::Forward,
    prompt::{Memo, Prompter, Temperatures},
    protocol::{Error, ErrorKind},
};

/// A checkpoint that is loaded.
#[derive(Clone, Debug)]
pub struct LoadedCheckpoint {
    /// Its name.
    pub name: String,
    /// Its Hub commit, if it came from the Hub.
    pub revision: Option<String>,
    /// How it runs.
    pub report: Report,
}

pub struct Resident {
    pub about: LoadedCheckpoint,
    pub target: Target,
    /// Only the model thread takes this lock.
    pub model: Mutex<Box<dyn Forward>>,
    config: Config,
    tokenizer: Tokenizer,
    temperatures: Temperatures,
    memo: Memo,
}

impl Resident {
    pub fn prompter(&self) -> Prompter<'_> {
        let Self { config, tokenizer, temperatures, memo, .. } = self;
        Prompter { config, tokenizer, temperatures, memo: Some(memo) }
    }
}

/// Reads checkpoints from `source`, and has `prepare` turn each into a model.
pub fn loader(
    source: Source,
    settings: Settings,
    prepare: impl Fn(&Checkpoint, &backend::Options) -> backend::Result<Loaded> + Send + Sync + 'static,
) -> Loader<Resident> {
    // Each load has a number of its own, since a folder's files may change between two.
    let loads = AtomicU64::new(0);
    // Preparing a model takes the most memory, so one goes at a time. Downloads do not hold it up.
    let turn = Mutex::new(());
    Box::new(move |name, make_room| {
        let failed =
            |cause: String| Error::new(ErrorKind::Unavailable, format!("cannot load {name}: {cause}"));
        let started = Instant::now();
        let checkpoint = source.load(name).map_err(|error| failed(error.to_string()))?;
        let _turn = lock(&turn);
        make_room();
        let Loaded { model, report } =
            prepare(&checkpoint, &settings.backend).map_err(|error| failed(error.to_string()))?;
        let Checkpoint { config, tokenizer, revision, .. } = checkpoint;

        let (Report { device, precision, path, .. }, seconds) = (&report, started.elapsed().as_secs_f32());
        tracing::info!("loaded {name} on {device} in {precision} ({path}) in {seconds:.1} s");
        let temperatures = Temperatures::new(&config);
        if let Some(warning) = temperatures.warning() {
            tracing::warn!("{name}: {warning}");
        }
        let load = loads.fetch_add(1, Ordering::Relaxed);
        Ok(Resident {
            target: Target::new(load, report.batch_tokens, settings.max_batch_tokens),
            about: LoadedCheckpoint { name: name.into(), revision, report },
            model: Mutex::new(model),
            memo: Memo::new(settings.cache_size > 0),
            config,
            tokenizer,
            temperatures,
        })
    })
}
