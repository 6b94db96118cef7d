//! The one way to get answers, for the server, the sidecar, the CLI, the router and library users.
//!
//! A request is given a checkpoint, tokenized and checked against the limits on its own; then its
//! rows join a queue that one thread feeds to the models, in passes shared with other requests.

mod choice;
pub mod language;
mod offload;
mod pool;
mod queue;
mod resident;
mod scheduler;
mod settings;
#[cfg(test)]
mod tests;
mod worker;

use std::{panic::AssertUnwindSafe, sync::Arc, thread::JoinHandle};

use futures_util::FutureExt;
use indexmap::IndexMap;
use tokio::sync::Semaphore;

pub use queue::Stats;
pub use resident::LoadedCheckpoint;
pub use settings::Settings;

use crate::{
    checkpoint::Source,
    prompt::{Pace, Plan},
    protocol::{BatchReply, BatchRequest, Error, ErrorKind, Reply, Request},
};
use choice::Chooser;
use offload::Offload;
use pool::{Loader, Pool};
use queue::Queue;
use resident::Resident;

/// What choosing a checkpoint for one state may cost, in the units of [`Pace`].
const CHOICE_WORK: usize = 2048;
/// The memory that large requests may take together; the rest wait. The size of their bodies does not
/// bound it: a batch of 90 kB can ask for half a million answers.
const LARGE_REQUESTS_BYTES: usize = 256 << 20;
/// The most that one request counts for. Two such never run together, and lesser ones run beside one.
const LARGEST_SHARE_BYTES: usize = 192 << 20;
/// A request that takes no more than this, which is some 800 questions, never waits for memory.
const SMALL_REQUEST_BYTES: usize = 1 << 20;

/// Answers questions with the checkpoints of one [`Source`]. Clones share everything.
///
/// Its futures run on any executor and never hold it for long. Dropping one cancels its work.
///
/// ```
/// use layad::{Engine, Settings, checkpoint::Source, protocol::{Questions, Request}};
///
/// let engine = Engine::new(Source::tiny(), Settings::default())?;
/// let questions = serde_json::json!({"urgent": {"type": "noul", "instructions": "Is this urgent?"}});
/// let reply = engine.ask_blocking(Request::new("The site is down.", Questions::from_value(&questions)?))?;
/// assert!(reply.answers["urgent"].value().is_some_and(|yes| (0.0..=1.0).contains(&yes)));
/// # Ok::<(), layad::protocol::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    settings: Settings,
    chooser: Chooser,
    pool: Arc<Pool<Resident>>,
    queue: Arc<Queue>,
    admission: Semaphore,
    /// A permit for each of [`LARGE_REQUESTS_BYTES`].
    memory: Semaphore,
    offload: Offload,
    worker: Option<JoinHandle<()>>,
}

impl Engine {
    /// Checks `settings` against `source` and starts the model thread. Nothing is loaded before
    /// [`Engine::preload`] or the first request that needs it.
    pub fn new(source: Source, settings: Settings) -> Result<Self, Error> {
        let loader = resident::loader(source.clone(), settings.clone(), crate::backend::load);
        Self::with_loader(source, settings, loader)
    }

    fn with_loader(source: Source, mut settings: Settings, loader: Loader<Resident>) -> Result<Self, Error> {
        settings.max_concurrent = settings.max_concurrent.min(Semaphore::MAX_PERMITS);
        let chooser = Chooser::new(source, &settings)?;
        let pool = Arc::new(Pool::new(settings.max_loaded.unwrap_or(chooser.reachable().max(2)), loader));
        let queue = Arc::new(Queue::new(settings.cache_size));
        let offload = Offload::new(settings.backend.thread_count())?;
        let worker = Some(worker::spawn(queue.clone(), pool.clone(), settings.idle_unload)?);
        let admission = Semaphore::new(settings.max_concurrent);
        let memory = Semaphore::new(LARGE_REQUESTS_BYTES);
        Ok(Self(Arc::new(Inner { settings, chooser, pool, queue, admission, memory, offload, worker })))
    }

    /// Loads the checkpoints of [`Settings::preload`], and makes room to keep them all.
    pub async fn preload(&self) -> Result<(), Error> {
        self.0.pool.reserve(self.0.chooser.preload.len());
        for name in &self.0.chooser.preload {
            self.0.pool.get(name).await?;
        }
        Ok(())
    }

    /// Answers every question of `request`, or none.
    pub async fn ask(&self, request: Request) -> Result<Reply, Error> {
        Ok(self.submit(request.into()).await?.remove(0))
    }

    /// Answers the same questions about each state. One state that is refused refuses them all.
    pub async fn ask_batch(&self, request: BatchRequest) -> Result<BatchReply, Error> {
        Ok(self.submit(request).await?.into())
    }

    /// [`Engine::preload`], for callers that are not async.
    pub fn preload_blocking(&self) -> Result<(), Error> {
        pollster::block_on(self.preload())
    }

    /// [`Engine::ask`], for callers that are not async.
    pub fn ask_blocking(&self, request: Request) -> Result<Reply, Error> {
        pollster::block_on(self.ask(request))
    }

    /// [`Engine::ask_batch`], for callers that are not async.
    pub fn ask_batch_blocking(&self, request: BatchRequest) -> Result<BatchReply, Error> {
        pollster::block_on(self.ask_batch(request))
    }

    /// The checkpoint that a request's `model` names, or `None` if it leaves the choice open.
    pub fn resolve(&self, model: &str) -> Result<Option<&str>, Error> {
        self.0.chooser.resolve(model)
    }

    /// The names of all checkpoints, loaded or not.
    pub fn checkpoints(&self) -> Vec<&str> {
        self.0.chooser.source.names()
    }

    /// The checkpoints that are loaded, in the order of [`Engine::checkpoints`]. Never waits on inference.
    pub fn loaded(&self) -> Vec<LoadedCheckpoint> {
        let kept = self.0.pool.kept();
        let named = |name| kept.iter().find(|resident| resident.about.name == name);
        self.checkpoints().into_iter().filter_map(named).map(|resident| resident.about.clone()).collect()
    }

    /// The work in hand and the work done. Never waits on inference.
    pub fn stats(&self) -> Stats {
        let requests = self.0.settings.max_concurrent - self.0.admission.available_permits();
        Stats { requests, ..self.0.queue.stats() }
    }

    /// Where its checkpoints come from.
    pub fn source(&self) -> &Source {
        &self.0.chooser.source
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    async fn submit(&self, request: BatchRequest) -> Result<Vec<Reply>, Error> {
        let _admitted = self.0.admission.try_acquire().map_err(|_| {
            let limit = self.0.settings.max_concurrent;
            Error::new(ErrorKind::Overloaded, format!("{limit} requests are in progress; try again shortly"))
        })?;
        let (is_heavy, inner) = (offload::is_heavy(&request), self.0.clone());
        let work = AssertUnwindSafe(async move { inner.answer(&request).await }).catch_unwind();
        let outcome = if is_heavy { self.0.offload.run(work).await? } else { work.await };
        self.0.pool.touch();
        outcome.unwrap_or_else(|_| Err(Error::internal("answering a request panicked")))
    }
}

impl Inner {
    async fn answer(&self, request: &BatchRequest) -> Result<Vec<Reply>, Error> {
        let BatchRequest { states, questions, options } = request;
        let rules = self.settings.rules();
        rules.check(options)?;
        let choice = self.chooser.by_request(questions, options)?;

        let (mut replies, mut pace) = (Vec::new(), Pace::default());
        let mut members: IndexMap<String, Vec<usize>> = IndexMap::new();
        for (index, state) in states.iter().enumerate() {
            let routing = self.chooser.choose(&choice, state);
            members.entry(routing.model.clone()).or_default().push(index);
            replies.push(Reply { model: routing.model.clone(), routing, ..Reply::default() });
            pace.spend(CHOICE_WORK).await;
        }
        let mut residents = Vec::new();
        for name in members.keys() {
            residents.push(self.pool.get(name).await?);
        }

        // Every limit is checked, on every checkpoint, before the first row runs.
        let (mut plans, mut spent) = (Vec::new(), 0);
        for (resident, indices) in residents.iter().zip(members.values_mut()) {
            // The longest state is the likeliest to be refused.
            indices.sort_by_key(|&index| std::cmp::Reverse(states[index].text().len()));
            let own: Vec<_> =
                indices.iter().map(|&i| ((states.len() > 1).then_some(i), &states[i])).collect();
            plans.push(Plan::new(resident.prompter(), rules, &own, questions, options, &mut spent).await?);
        }
        let bytes: usize = plans.iter().map(|plan| plan.bytes).sum();
        let _memory = if bytes > SMALL_REQUEST_BYTES {
            let share = bytes.min(LARGEST_SHARE_BYTES) as u32;
            Some(self.memory.acquire_many(share).await.map_err(Error::internal)?)
        } else {
            None
        };
        for ((plan, resident), indices) in plans.iter().zip(&residents).zip(members.values()) {
            let results = plan.run(|drafts| self.queue.forward(resident, drafts)).await?;
            for (&index, result) in indices.iter().zip(results) {
                let reply = &mut replies[index];
                (reply.answers, reply.usage) = result;
            }
        }
        Ok(replies)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.queue.close();
        if self.worker.take().is_some_and(|worker| worker.join().is_err()) {
            tracing::error!("the model thread panicked");
        }
    }
}

/// Locks a mutex whose holders leave it consistent even if they panic.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
