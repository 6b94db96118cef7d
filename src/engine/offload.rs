//! Keeps the tokenizing and decoding of large requests off the caller's executor.
//!
//! Each poll of such a request runs on a few threads of our own, first come first served. Requests
//! pause every few milliseconds, so a huge one delays no other for long, and stops once dropped.

use std::{
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use tokio::sync::{Notify, oneshot};

use crate::{
    prompt::CALL_BYTES,
    protocol::{BatchRequest, Error, Options},
};

const MOST_THREADS: usize = 4;
/// Up to this much text, about two milliseconds of work, changing thread is not worth its cost.
const LIGHT_BYTES: usize = 4096;

pub fn is_heavy(request: &BatchRequest) -> bool {
    let [state] = &request.states[..] else { return true };
    let texts = request.questions.values().flat_map(|question| {
        question.options.iter().map(|option| &option.text).chain([&question.instructions])
    });
    let Options { model, task, lang, lang_guess, .. } = &request.options;
    let texts = texts.chain([model, task, lang, lang_guess].into_iter().flatten());
    state.text().len() + texts.map(|text| text.len() + CALL_BYTES).sum::<usize>() > LIGHT_BYTES
}

pub struct Offload(rayon::ThreadPool);

struct Signal(Notify);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Offload {
    pub fn new(threads: usize) -> Result<Self, Error> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads.min(MOST_THREADS));
        builder.thread_name(|index| format!("layad-text-{index}")).build().map(Self).map_err(Error::internal)
    }

    /// The output of `work`, which must not panic.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        let (mut work, signal) = (Box::pin(work), Arc::new(Signal(Notify::new())));
        loop {
            let ((sender, receiver), waker) = (oneshot::channel(), Waker::from(signal.clone()));
            self.0.spawn_fifo(move || {
                if !sender.is_closed() {
                    let progress = work.as_mut().poll(&mut Context::from_waker(&waker));
                    drop(sender.send((work, progress)));
                }
            });
            work = match receiver.await.map_err(Error::internal)? {
                (_, Poll::Ready(output)) => return Ok(output),
                (work, Poll::Pending) => work,
            };
            signal.0.notified().await;
        }
    }
}
