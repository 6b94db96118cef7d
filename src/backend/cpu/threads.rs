//! The threads of a forward pass: awake from its start to its end, asleep otherwise.

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

use crate::backend::{Error, Result};

pub(super) struct Threads(ThreadPool);

impl Threads {
    pub fn new(count: usize) -> Result<Self> {
        let pool =
            ThreadPoolBuilder::new().num_threads(count).thread_name(|i| format!("layad-cpu-{i}")).build();
        pool.map(Self).map_err(|error| Error::Unavailable(format!("cannot start {count} threads: {error}")))
    }

    /// Runs `job`, whose parallel iterators divide among these threads.
    pub fn run<R: Send>(&self, job: impl FnOnce() -> R + Send) -> R {
        self.0.install(job)
    }

    /// The same, but no thread sleeps meanwhile. A pass has hundreds of operations of well under a
    /// millisecond, and waking a thread for each would be felt.
    pub fn run_awake<R: Send>(&self, job: impl Fn() -> R + Sync) -> R {
        /// Also lets the others go when `job` panics.
        struct Finish<'a>(&'a AtomicBool);
        impl Drop for Finish<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }

        let done = AtomicBool::new(false);
        let results = self.0.broadcast(|thread| {
            if thread.index() == 0 {
                let _finish = Finish(&done);
                return Some(job());
            }
            while !done.load(Ordering::Relaxed) {
                if rayon::yield_now() != Some(Yield::Executed) {
                    std::thread::yield_now();
                }
            }
            None
        });
        results.into_iter().flatten().next().expect("thread 0 ran the job")
    }
}
