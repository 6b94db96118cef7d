//! Where requests leave their rows for the model thread, and the cache of what it found.
//!
//! The cache is asked twice: before a row waits, and again when its turn comes. So identical rows
//! in progress together run once, with no record of who waits for whom.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::Duration,
};

use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use super::{lock, resident::Resident, scheduler::Scheduler};
use crate::{
    model::{Logits, Row},
    prompt::{Draft, Pace},
    protocol::Error,
};

/// How many tokens are hashed in the time that one byte is tokenized, roughly.
const TOKENS_HASHED_PER_BYTE: usize = 16;

/// A digest of a row and of the loaded model that reads it.
pub type Key = [u8; 32];
type Found = Vec<Option<Arc<Logits>>>;

/// The work that an engine has in hand, and has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Requests in progress.
    pub requests: usize,
    /// Rows that wait for a pass.
    pub queued_rows: usize,
    /// Their tokens.
    pub queued_tokens: usize,
    /// Forward passes run.
    pub passes: u64,
    /// The rows in them.
    pub rows: u64,
    /// The tokens in them.
    pub tokens: u64,
    /// The time that they took.
    pub forward_time: Duration,
    /// Rows that were not run, because an identical one had been.
    pub cache_hits: u64,
    /// Whether the last pass failed, and the smallest row after it too. A lost GPU needs a new process.
    pub is_device_lost: bool,
}

/// A row that waits for its logits.
pub struct Waiting {
    pub job: u64,
    pub draft: Draft,
    /// `None` when the cache is off.
    pub key: Option<Key>,
    /// Its place among its job's rows.
    index: usize,
}

/// What the model thread should do next.
pub enum Next {
    Run(Arc<Resident>, Vec<Waiting>),
    Idle,
    Stop,
}

pub struct Queue {
    cache: Option<Cache<Key, Arc<Logits>>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    scheduler: Scheduler<Waiting>,
    jobs: HashMap<u64, Job>,
    jobs_seen: u64,
    stats: Stats,
    closed: bool,
}

/// One round of one request.
struct Job {
    resident: Arc<Resident>,
    found: Found,
    missing: usize,
    reply: oneshot::Sender<Result<Found, Error>>,
}

/// Withdraws a job when its request ends, however it ends.
struct Ticket<'a>(&'a Queue, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let job = lock(&self.0.state).withdraw(self.1);
        drop(job);
    }
}

impl State {
    fn withdraw(&mut self, id: u64) -> Option<Job> {
        for (tokens, _) in self.scheduler.remove(id) {
            self.dequeued(tokens);
        }
        self.jobs.remove(&id)
    }

    fn dequeued(&mut self, tokens: usize) {
        self.stats.queued_rows -= 1;
        self.stats.queued_tokens -= tokens;
    }
}

impl Queue {
    pub fn new(cache_size: usize) -> Self {
        let cache = (cache_size > 0).then(|| Cache::new(cache_size));
        Self { cache, state: Mutex::default(), changed: Condvar::new() }
    }

    /// The logits of each of `drafts`. Dropping the future withdraws those not yet run.
    pub async fn forward(
        &self,
        resident: &Arc<Resident>,
        drafts: Vec<Draft>,
    ) -> Result<Vec<Arc<Logits>>, Error> {
        let job = {
            let mut state = lock(&self.state);
            state.jobs_seen += 1;
            state.jobs_seen
        };
        let (mut found, mut rows, mut pace) = (Vec::new(), VecDeque::new(), Pace::default());
        for (index, draft) in drafts.into_iter().enumerate() {
            pace.spend(1 + draft.tokens / TOKENS_HASHED_PER_BYTE).await;
            let key = self.cache.as_ref().map(|_| key(resident.target.model, &draft.build()));
            found.push(self.recall(key));
            if found[index].is_none() {
                rows.push_back((draft.tokens, Waiting { job, draft, key, index }));
            }
        }
        self.record(|stats| stats.cache_hits += (found.len() - rows.len()) as u64);
        if !rows.is_empty() {
            let (reply, receiver) = oneshot::channel();
            let _ticket =
                self.add(job, Job { resident: resident.clone(), found, missing: rows.len(), reply }, rows);
            found = receiver.await.map_err(Error::internal)??;
        }
        Ok(found.into_iter().flatten().collect())
    }

    fn add(&self, id: u64, job: Job, rows: VecDeque<(usize, Waiting)>) -> Ticket<'_> {
        let tokens: usize = rows.iter().map(|(tokens, _)| tokens).sum();
        let mut state = lock(&self.state);
        state.stats.queued_rows += rows.len();
        state.stats.queued_tokens += tokens;
        state.scheduler.add(id, job.resident.target, rows);
        state.jobs.insert(id, job);
        drop(state);
        self.changed.notify_one();
        Ticket(self, id)
    }

    /// Blocks until there is a pass to run, or for `patience` at most.
    pub fn next(&self, patience: Duration) -> Next {
        let is_empty = |state: &mut State| state.stats.queued_rows == 0 && !state.closed;
        let waited = self.changed.wait_timeout_while(lock(&self.state), patience, is_empty);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let pass = state.scheduler.next_pass();
        pass.iter().for_each(|row| state.dequeued(row.draft.tokens));
        match pass.first() {
            Some(row) => Next::Run(state.jobs[&row.job].resident.clone(), pass),
            None if state.closed => Next::Stop,
            None => Next::Idle,
        }
    }

    pub fn recall(&self, key: Option<Key>) -> Option<Arc<Logits>> {
        self.cache.as_ref()?.get(&key?)
    }

    pub fn remember(&self, key: Option<Key>, logits: &Arc<Logits>) {
        if let (Some(cache), Some(key)) = (&self.cache, key) {
            cache.insert(key, logits.clone());
        }
    }

    /// Hands over a row's logits, or ends its job with an error. A job that has ended is ignored.
    pub fn deliver(&self, row: &Waiting, outcome: Result<Arc<Logits>, Error>) {
        let mut state = lock(&self.state);
        let Some(job) = state.jobs.get_mut(&row.job) else { return };
        let outcome = outcome.map(|logits| job.found[row.index] = Some(logits));
        job.missing -= 1;
        if job.missing > 0 && outcome.is_ok() {
            return;
        }
        let job = state.withdraw(row.job).expect("the job was just seen");
        drop(state);
        drop(job.reply.send(outcome.map(|()| job.found)));
    }

    pub fn record(&self, change: impl FnOnce(&mut Stats)) {
        change(&mut lock(&self.state).stats);
    }

    pub fn stats(&self) -> Stats {
        lock(&self.state).stats
    }

    /// Lets the model thread end.
    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.changed.notify_one();
    }
}

fn key(model: u64, row: &Row) -> Key {
    let shape = [model, row.kind.into(), row.spans_end.unwrap_or(0).into(), row.markers.len() as u64];
    let parts: [&[u8]; 3] =
        [bytemuck::cast_slice(&shape), bytemuck::cast_slice(&row.markers), bytemuck::cast_slice(&row.ids)];
    parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}
