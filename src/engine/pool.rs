//! The checkpoints that are loaded: one load however many wait, and never two copies of one.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use indexmap::IndexMap;
use tokio::sync::oneshot;

use super::lock;
use crate::protocol::{Error, ErrorKind};

/// Loads a checkpoint by name. It calls its second argument, which frees a place, once it knows
/// that the checkpoint exists and before it takes much memory.
pub type Loader<T> = Box<dyn Fn(&str, &dyn Fn()) -> Result<T, Error> + Send + Sync>;

type Outcome<T> = Result<Arc<T>, Error>;

pub struct Pool<T> {
    loader: Loader<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    capacity: usize,
    /// The least recently used first.
    kept: IndexMap<String, Arc<T>>,
    /// Everything ever loaded. One that is no longer kept lives on while a request holds it.
    known: HashMap<String, Weak<T>>,
    waiting: HashMap<String, Vec<oneshot::Sender<Outcome<T>>>>,
    last_used: Instant,
}

impl<T> State<T> {
    /// Takes out all but `count`, sparing those in use if it can. The caller drops them, unlocked.
    fn shrink_to(&mut self, count: usize) -> Vec<(String, Arc<T>)> {
        let mut gone = Vec::new();
        while self.kept.len() > count {
            let unused = self.kept.values().position(|item| Arc::strong_count(item) == 1);
            gone.extend(self.kept.shift_remove_index(unused.unwrap_or(0)));
        }
        gone
    }

    /// Makes `item` the most recently used.
    fn keep(&mut self, name: &str, item: &Arc<T>) -> Vec<(String, Arc<T>)> {
        self.kept.shift_remove(name);
        let gone = self.shrink_to(self.capacity - 1);
        self.kept.insert(name.into(), item.clone());
        self.last_used = Instant::now();
        gone
    }
}

impl<T: Send + Sync + 'static> Pool<T> {
    pub fn new(capacity: usize, loader: Loader<T>) -> Self {
        let (kept, known, waiting) = Default::default();
        let state = State { capacity: capacity.max(1), kept, known, waiting, last_used: Instant::now() };
        Self { loader, state: Mutex::new(state) }
    }

    /// Raises the capacity to at least `count`.
    pub fn reserve(&self, count: usize) {
        let mut state = lock(&self.state);
        state.capacity = state.capacity.max(count);
    }

    /// The checkpoint `name`. A load runs on a thread of its own, and finishes even if nobody waits.
    pub async fn get(self: &Arc<Self>, name: &str) -> Outcome<T> {
        let (sender, receiver) = oneshot::channel();
        let is_first = {
            let mut state = lock(&self.state);
            if let Some(item) = state.known.get(name).and_then(Weak::upgrade) {
                let gone = state.keep(name, &item);
                drop(state);
                report(gone);
                return Ok(item);
            }
            let waiting = state.waiting.entry(name.into()).or_default();
            let is_first = waiting.is_empty();
            waiting.retain(|waiter| !waiter.is_closed());
            waiting.push(sender);
            is_first
        };
        if is_first {
            let (pool, own_name) = (self.clone(), name.to_owned());
            let thread = std::thread::Builder::new().name("layad-load".into());
            if let Err(error) = thread.spawn(move || pool.load(&own_name)) {
                self.settle(name, Err(Error::new(ErrorKind::Unavailable, error)));
            }
        }
        receiver.await.map_err(Error::internal)?
    }

    /// What is loaded.
    pub fn kept(&self) -> Vec<Arc<T>> {
        lock(&self.state).kept.values().cloned().collect()
    }

    /// Restarts the idle time.
    pub fn touch(&self) {
        lock(&self.state).last_used = Instant::now();
    }

    /// Unloads everything if nothing has been used for `limit` by `now`. Returns when to ask again.
    pub fn unload_if_idle(&self, limit: Duration, now: Instant) -> Duration {
        let mut state = lock(&self.state);
        let idle = now.saturating_duration_since(state.last_used);
        if idle < limit {
            return limit - idle;
        }
        if state.waiting.is_empty() && state.kept.values().all(|item| Arc::strong_count(item) == 1) {
            let gone = state.shrink_to(0);
            drop(state);
            report(gone);
        }
        limit
    }

    fn load(&self, name: &str) {
        let make_room = || {
            let mut state = lock(&self.state);
            let others = state.capacity - 1;
            let gone = state.shrink_to(others);
            drop(state);
            report(gone);
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.loader)(name, &make_room)));
        let panicked = |_| Err(Error::new(ErrorKind::Unavailable, format!("loading {name} panicked")));
        self.settle(name, outcome.unwrap_or_else(panicked).map(Arc::new));
    }

    fn settle(&self, name: &str, outcome: Outcome<T>) {
        let mut state = lock(&self.state);
        let waiting = state.waiting.remove(name).unwrap_or_default();
        let gone = outcome.as_ref().map_or(Vec::new(), |item| {
            state.known.insert(name.into(), Arc::downgrade(item));
            state.keep(name, item)
        });
        drop(state);
        report(gone);
        // The last waiter gets our own reference, so that none lingers here and counts as a use.
        for (outcome, waiter) in std::iter::repeat_n(outcome, waiting.len()).zip(waiting) {
            drop(waiter.send(outcome));
        }
    }
}

fn report<T>(gone: Vec<(String, Arc<T>)>) {
    for (name, _) in gone {
        tracing::info!("unloaded {name}");
    }
}
