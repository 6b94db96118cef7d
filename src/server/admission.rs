//! Bounds what requests for answers may hold at once: their number, their bytes, and the cores that parse them.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::protocol::{Error, ErrorKind, limits};

/// The bytes of all admitted requests together. Without this bound, 256 bodies at their limit would be 2 GiB.
const BYTES_IN_FLIGHT: usize = 16 * limits::BODY_BYTES;

/// Large bodies that are parsed, or large replies written, at once. Each can take twenty times its size.
const HEAVY_JOBS: usize = 2;

pub struct Admission {
    max_requests: usize,
    requests: Semaphore,
    bytes: Semaphore,
    heavy_jobs: Arc<Semaphore>,
}

/// One request's share, given back when it is dropped.
pub struct Ticket<'a> {
    _request: SemaphorePermit<'a>,
    bytes: SemaphorePermit<'a>,
    budget: &'a Semaphore,
}

impl Admission {
    pub fn new(max_requests: usize) -> Self {
        let max_requests = max_requests.min(Semaphore::MAX_PERMITS);
        Self {
            max_requests,
            requests: Semaphore::new(max_requests),
            bytes: Semaphore::new(BYTES_IN_FLIGHT),
            heavy_jobs: Arc::new(Semaphore::new(HEAVY_JOBS)),
        }
    }

    /// Admits a request or refuses it; it never waits.
    pub fn admit(&self) -> Result<Ticket<'_>, Error> {
        let full = |_| busy(format!("{} requests (LAYA_MAX_CONCURRENT)", self.max_requests));
        let (request, bytes) = (self.requests.try_acquire(), self.bytes.try_acquire_many(0));
        Ok(Ticket { _request: request.map_err(full)?, bytes: bytes.map_err(full)?, budget: &self.bytes })
    }

    pub fn requests_in_flight(&self) -> usize {
        self.max_requests - self.requests.available_permits()
    }

    /// Runs `job` here or, if it is heavy enough to delay other requests, on a thread of its own.
    pub async fn run<T: Send + 'static>(
        &self,
        is_heavy: bool,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if !is_heavy {
            return Ok(job());
        }
        let turn = self.heavy_jobs.clone().acquire_owned().await.map_err(Error::internal)?;
        // The job keeps its turn even if its client hangs up, since nothing can stop it.
        let finished = tokio::task::spawn_blocking(move || (job(), turn).0);
        finished.await.map_err(Error::internal)
    }
}

impl Ticket<'_> {
    /// Accounts for `bytes` more of the request.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Error> {
        let more = u32::try_from(bytes).ok().and_then(|bytes| self.budget.try_acquire_many(bytes).ok());
        self.bytes.merge(more.ok_or_else(|| busy(format!("{} MiB of requests", BYTES_IN_FLIGHT >> 20)))?);
        Ok(())
    }
}

fn busy(limit: String) -> Error {
    Error::new(ErrorKind::Overloaded, format!("the server is at its limit of {limit} in progress; try again"))
}
