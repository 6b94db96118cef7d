//! The decision store: SQLite behind a queue, so that a slow, locked or full disk costs records and never
//! requests. Several processes may share one file.

mod database;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use database::{Database, VERSION, Write};
use quick_cache::sync::Cache;
use serde::Deserialize;
use tokio::sync::oneshot;

use super::config::values;
use super::conversation::Key;
use super::select::Tallies;

/// Writes that may wait for the disk; more are dropped.
const QUEUE: usize = 8192;
/// Memories held in the process as well, which covers writes that are still queued or were dropped.
const RECENT_MEMORIES: usize = 20_000;
/// The longest that a request waits for the disk.
const PATIENCE: Duration = Duration::from_millis(500);

/// The `[store]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The file; by default `layad/routing.sqlite` in the user's state folder.
    pub path: Option<PathBuf>,
    /// The most records kept, and the most memories.
    #[serde(deserialize_with = "values::positive")]
    pub max_records: u32,
    /// How long a conversation's model is remembered.
    #[serde(deserialize_with = "values::duration")]
    pub remember: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { path: None, max_records: 200_000, remember: Duration::from_secs(30 * 24 * 3600) }
    }
}

impl Settings {
    fn remember_ms(&self) -> i64 {
        self.remember.as_millis().try_into().unwrap_or(i64::MAX)
    }
}

/// Why the store cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A later release wrote it.
    #[error(
        "it has schema version {0}, and this layad reads up to version {VERSION}: upgrade layad, or name \
         another file in `store.path`"
    )]
    Newer(i64),
    /// It is some other SQLite database.
    #[error("it is another program's database: name another file in `store.path`")]
    Foreign,
    /// SQLite failed.
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    /// The folder or the writing thread could not be made.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The model that answered something, and under which decision.
#[derive(Clone, Debug, PartialEq)]
pub struct Memory {
    /// When, in milliseconds since 1970.
    pub at_ms: i64,
    /// The configured name.
    pub model: String,
    /// The id of the turn's decision; `None` if the request named the model itself.
    pub decision: Option<String>,
    /// The kind of work that the decision saw.
    pub kind: Option<String>,
}

enum Job {
    Write(Write),
    Notify(oneshot::Sender<()>),
}

/// The store as requests use it. No method fails: what cannot be read is unknown, and what cannot be
/// written is counted.
pub struct Store {
    reader: Option<Arc<Mutex<Database>>>,
    writer: Option<SyncSender<Job>>,
    dropped: Arc<AtomicU64>,
    recent: Cache<Key, Memory>,
    remember_ms: i64,
}

impl Store {
    /// A store with no file, which remembers conversations until the process ends and records nothing.
    pub fn without_file(settings: &Settings) -> Self {
        let (recent, remember_ms) = (Cache::new(RECENT_MEMORIES), settings.remember_ms());
        Self { reader: None, writer: None, dropped: Arc::default(), recent, remember_ms }
    }

    /// Opens the file. One that is newer or not a store is an error; a disk that fails is only a warning.
    pub fn open(path: &Path, settings: &Settings) -> Result<Self, Error> {
        let mut store = Self::without_file(settings);
        match store.attach(path, settings) {
            Err(error @ (Error::Newer(_) | Error::Foreign)) => return Err(error),
            Err(error) => {
                tracing::warn!("decisions will not be recorded: cannot use {}: {error}", path.display())
            }
            Ok(()) => {}
        }
        Ok(store)
    }

    fn attach(&mut self, path: &Path, settings: &Settings) -> Result<(), Error> {
        let (database, dropped) = (Database::open(path, settings)?, self.dropped.clone());
        self.reader = Some(Arc::new(Mutex::new(Database::open(path, settings)?)));
        let (writer, jobs) = mpsc::sync_channel(QUEUE);
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || write_all(database, &jobs, &dropped))?;
        self.writer = Some(writer);
        Ok(())
    }

    /// The same store, except that it writes nothing to the file.
    pub fn read_only(self) -> Self {
        Self { writer: None, ..self }
    }

    fn send(&self, job: Job) -> bool {
        self.writer.as_ref().is_some_and(|writer| writer.try_send(job).is_ok())
    }

    /// Queues a write and returns at once.
    pub fn write(&self, write: Write) {
        if let Write::Memory(key, memory) = &write {
            self.recent.insert(*key, memory.clone());
        }
        if !self.send(Job::Write(write)) {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Waits, briefly, until all that has been queued would survive the death of the process.
    pub async fn flush(&self) {
        let (notify, done) = oneshot::channel();
        self.send(Job::Notify(notify));
        // A late write still happens; only the waiting is given up.
        let _ = tokio::time::timeout(PATIENCE, done).await;
    }

    /// Writes that never reached the file.
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Database) -> Result<T, Error> + Send + 'static,
    ) -> Option<T> {
        let reader = self.reader.clone()?;
        let task = tokio::task::spawn_blocking(move || query(&reader.lock().expect("no query panics")));
        let result = tokio::time::timeout(PATIENCE, task).await.ok()?.ok()?;
        result.inspect_err(|error| tracing::warn!("cannot read the decision store: {error}")).ok()
    }

    /// The first of `keys` that is remembered and has not expired, with its position.
    pub async fn recall(&self, keys: &[Key], now_ms: i64) -> Option<(usize, Memory)> {
        for (position, &key) in keys.iter().enumerate() {
            let memory = match self.recent.get(&key) {
                Some(memory) => Some(memory),
                None => self.read(move |database| database.memory(&key)).await.flatten(),
            };
            if let Some(memory) = memory.filter(|memory| now_ms - memory.at_ms <= self.remember_ms) {
                return Some((position, memory));
            }
        }
        None
    }

    /// What every process that shares the file has learnt about this kind of work.
    pub async fn tallies(&self, kind: Option<String>) -> Tallies {
        self.read(move |database| database.tallies(kind.as_deref())).await.unwrap_or_default()
    }
}

/// Writes whatever is waiting as one transaction, over and over, until the store is dropped.
fn write_all(mut database: Database, jobs: &Receiver<Job>, dropped: &AtomicU64) {
    let mut failing = false;
    while let Ok(first) = jobs.recv() {
        let (mut writes, mut waiting) = (Vec::new(), Vec::new());
        for job in std::iter::once(first).chain(jobs.try_iter().take(QUEUE)) {
            match job {
                Job::Write(write) => writes.push(write),
                Job::Notify(notify) => waiting.push(notify),
            }
        }
        if !writes.is_empty() {
            let result = database.write(&writes, jiff::Timestamp::now().as_millisecond());
            if let Err(error) = &result {
                dropped.fetch_add(writes.len() as u64, Ordering::Relaxed);
                if !failing {
                    tracing::warn!("dropping records until the decision store can be written again: {error}");
                }
            }
            failing = result.is_err();
        }
        // Dropping a sender wakes whoever waits on it.
        drop(waiting);
    }
}
