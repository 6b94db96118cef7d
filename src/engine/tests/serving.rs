//! The whole engine on the tiny checkpoint. A gate in front of the model orders events without sleeps.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use pollster::block_on;
use serde_json::{Value, json};

use crate::{
    Engine, Settings,
    backend::{self, Device, Loaded},
    checkpoint::{Checkpoint, Source},
    engine::{LARGE_REQUESTS_BYTES, offload, resident},
    model::{Forward, Logits, Row},
    protocol::{BatchRequest, Error, ErrorKind, Questions, Reply, Request},
};

/// The tiny model, which says when a pass begins, waits while the gate is locked, and fails on a
/// row with 7, 8 or 9 options. One with 10 fails that pass and the next.
struct Gated {
    model: Box<dyn Forward>,
    began: mpsc::Sender<usize>,
    gate: Arc<Mutex<()>>,
    is_lost: bool,
}

impl Forward for Gated {
    fn forward(&mut self, rows: &[Row]) -> backend::Result<Vec<Logits>> {
        if rows != [Row::least()] {
            self.began.send(rows.len()).ok();
        }
        drop(self.gate.lock());
        let was_lost = std::mem::replace(&mut self.is_lost, rows.iter().any(|row| row.markers.len() == 10));
        if was_lost || self.is_lost {
            return Err(candle_core::Error::Msg("lost".into()).into());
        }
        let mut logits = self.model.forward(rows)?;
        for logits in &mut logits {
            match logits.options.len() {
                7 => return Err(backend::Error::Row("seven".into())),
                8 => panic!("eight"),
                9 => logits.options[3] = f32::NAN,
                _ => {}
            }
        }
        Ok(logits)
    }
}

struct Rig {
    engine: Engine,
    began: mpsc::Receiver<usize>,
    gate: Arc<Mutex<()>>,
}

type Pending<'a> = Pin<Box<dyn Future<Output = Result<Reply, Error>> + 'a>>;

impl Rig {
    fn new(mut settings: Settings) -> Self {
        (settings.backend.device, settings.backend.cache) = (Device::Cpu, None);
        let ((sender, began), gate) = (mpsc::channel(), Arc::new(Mutex::new(())));
        let own_gate = gate.clone();
        let prepare = move |checkpoint: &Checkpoint, options: &backend::Options| {
            let Loaded { model, mut report } = backend::load(checkpoint, options)?;
            report.batch_tokens = 512;
            Ok(Loaded {
                model: Box::new(Gated {
                    model,
                    began: sender.clone(),
                    gate: own_gate.clone(),
                    is_lost: false,
                }),
                report,
            })
        };
        let loader = resident::loader(Source::tiny(), settings.clone(), prepare);
        let engine = Engine::with_loader(Source::tiny(), settings, loader).unwrap();
        engine.preload_blocking().unwrap();
        Self { engine, began, gate }
    }

    /// Starts `request`, and returns once its rows wait behind a pass that is held at the gate.
    fn queue(&self, request: Request) -> Pending<'_> {
        let (before, mut pending) = (self.engine.stats().queued_rows, Box::pin(self.engine.ask(request)));
        while self.engine.stats().queued_rows == before {
            assert!(pending.as_mut().now_or_never().is_none());
            std::thread::yield_now();
        }
        pending
    }

    /// Calls `meanwhile` while a pass of one row of another request is held at the gate.
    fn behind_a_pass<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let (held, mut first) = (self.gate.lock().unwrap(), Box::pin(self.engine.ask(choice("first", 2))));
        assert!(first.as_mut().now_or_never().is_none());
        assert_eq!(self.began.recv().unwrap(), 1);
        let result = meanwhile();
        drop(held);
        block_on(first).unwrap();
        result
    }

    /// The rows of each pass that has begun since the last look.
    fn passes(&self) -> Vec<usize> {
        self.began.try_iter().collect()
    }
}

fn uncached() -> Settings {
    Settings { cache_size: 0, ..Settings::default() }
}

fn choice(state: &str, options: usize) -> Request {
    let question = json!({"type": "choice", "criteria": (0..options).collect::<Value>()});
    Request::new(state, Questions::from_value(&json!({"q": question})).unwrap())
}

fn many(questions: usize) -> Request {
    let question = |index| (format!("q{index}"), json!({"type": "noul", "instructions": index}));
    Request::new("many", Questions::from_value(&(0..questions).map(question).collect()).unwrap())
}

#[test]
fn concurrent_requests_share_a_pass_and_each_gets_the_answer_that_it_would_get_alone() {
    let rig = Rig::new(uncached());
    let requests = [choice("one", 2), choice("another text", 5), many(3)];
    let pending = rig.behind_a_pass(|| requests.clone().map(|request| rig.queue(request)));
    let together = block_on(join_all(pending));
    assert_eq!(rig.passes(), [5]);
    assert_eq!(together, requests.map(|request| rig.engine.ask_blocking(request)));
}

#[test]
fn a_short_request_overtakes_a_huge_one() {
    let rig = Rig::new(uncached());
    let (huge, short) = rig.behind_a_pass(|| (rig.queue(many(100)), rig.queue(choice("short", 7))));
    // Its row makes a pass fail, so the retry shows which pass it was in: the very next.
    assert!(block_on(short).is_err());
    assert_eq!(block_on(huge).unwrap().answers.len(), 100);
    let passes = rig.passes();
    assert_eq!(passes[1..3], [passes[0] - 1, 1]);
}

#[test]
fn a_dropped_request_runs_no_more_rows() {
    let rig = Rig::new(uncached());
    rig.behind_a_pass(|| {
        let pending = rig.queue(many(3));
        assert_eq!((rig.engine.stats().requests, rig.engine.stats().queued_rows), (2, 3));
        drop(pending);
        assert_eq!((rig.engine.stats().requests, rig.engine.stats().queued_tokens), (1, 0));

        // A large request is dropped on whichever thread holds it at the time.
        drop(rig.queue(many(1000)));
        while rig.engine.stats().queued_rows > 0 {
            std::thread::yield_now();
        }
    });
    rig.engine.ask_blocking(choice("after", 2)).unwrap();
    assert_eq!(rig.passes(), [1]);
}

#[test]
fn one_request_too_many_is_refused_at_once() {
    let rig = Rig::new(Settings { max_concurrent: 1, ..uncached() });
    let refusal = rig.behind_a_pass(|| rig.engine.ask(choice("second", 2)).now_or_never());
    assert_eq!(refusal.unwrap().unwrap_err().kind, ErrorKind::Overloaded);
    assert!(rig.engine.ask_blocking(choice("later", 2)).is_ok());
}

#[test]
fn an_error_a_panic_or_a_nan_fails_only_its_own_request_and_is_not_cached() {
    for (options, cause) in [(7, "seven"), (8, "panicked"), (9, "not finite")] {
        let rig = Rig::new(Settings::default());
        let pending = rig.behind_a_pass(|| [2, options, 3].map(|options| rig.queue(choice("text", options))));
        let [before, failed, after] = pending.map(block_on);
        assert!(before.is_ok() && after.is_ok());
        for error in [failed, rig.engine.ask_blocking(choice("text", options))].map(Result::unwrap_err) {
            assert!(error.kind == ErrorKind::Internal && error.message.contains(cause), "{error}");
        }
        assert_eq!(rig.passes(), [3, 1, 1, 1, 1]);
        assert!(!rig.engine.stats().is_device_lost);
    }
}

#[test]
fn a_device_that_runs_nothing_counts_as_lost_until_it_runs_again() {
    let rig = Rig::new(uncached());
    for (options, is_lost) in [(10, true), (2, false)] {
        assert_eq!(rig.engine.ask_blocking(choice("text", options)).is_err(), is_lost);
        assert_eq!(rig.engine.stats().is_device_lost, is_lost);
    }
}

#[test]
fn the_cache_answers_each_known_question_without_waiting_for_the_model() {
    let rig = Rig::new(Settings::default());
    let first = rig.engine.ask_blocking(many(2)).unwrap();
    rig.engine.ask_blocking(many(3)).unwrap();
    assert_eq!(rig.passes(), [2, 1]);
    assert_eq!(rig.behind_a_pass(|| rig.engine.ask(many(2)).now_or_never()), Some(Ok(first)));
    assert_eq!(rig.engine.stats().cache_hits, 4);
}

#[test]
fn identical_requests_in_progress_run_once_unless_the_cache_is_off() {
    for (settings, rows) in [(Settings::default(), 40), (uncached(), 120)] {
        let rig = Rig::new(settings);
        let pending = rig.behind_a_pass(|| {
            let [leader, rest @ ..] = [0; 4].map(|_| rig.queue(many(40)));
            drop(leader);
            rest
        });
        let [a, b, c] = pending.map(|pending| block_on(pending).unwrap());
        assert!(a == b && b == c);
        assert_eq!(rig.passes().iter().sum::<usize>(), rows);
    }
}

#[test]
fn the_cache_is_bounded() {
    let rig = Rig::new(Settings { cache_size: 8, ..Settings::default() });
    (0..2).for_each(|_| drop(rig.engine.ask_blocking(many(40)).unwrap()));
    assert!(rig.engine.stats().cache_hits <= 8);
}

#[test]
fn a_batch_keeps_its_order_and_one_bad_state_refuses_it_before_any_pass() {
    let (rig, states) = (Rig::new(uncached()), ["b", "a longer one", ""]);
    let mut batch = BatchRequest { states: states.map(Into::into).into(), ..choice("", 3).into() };
    let results = rig.engine.ask_batch_blocking(batch.clone()).unwrap().results;
    assert_eq!(results, states.map(|state| rig.engine.ask_blocking(choice(state, 3)).unwrap()));
    assert_eq!(rig.passes(), [3, 1, 1, 1]);

    batch.states[2] = "word ".repeat(9000).into();
    assert!(rig.engine.ask_batch_blocking(batch).unwrap_err().message.contains("states[2]"));
    assert!(rig.passes().is_empty());
}

#[test]
fn an_idle_engine_unloads_and_loads_again_when_asked() {
    let rig = Rig::new(Settings { idle_unload: Some(Duration::from_millis(5)), ..Settings::default() });
    let before = rig.engine.ask_blocking(choice("text", 2));
    while !rig.engine.loaded().is_empty() {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(rig.engine.ask_blocking(choice("text", 2)), before);
}

#[test]
fn a_large_request_waits_for_memory_and_a_short_one_does_not() {
    let rig = Rig::new(uncached());
    let memory = &rig.engine.0.memory;
    let others = memory.try_acquire_many(LARGE_REQUESTS_BYTES as u32 - 1).unwrap();
    let mut large = Box::pin(rig.engine.ask(many(1000)));
    while memory.available_permits() > 0 {
        assert!(large.as_mut().now_or_never().is_none());
        std::thread::yield_now();
    }
    rig.engine.ask_blocking(choice("short", 2)).unwrap();
    assert_eq!(rig.passes(), [1]);

    drop(others);
    assert_eq!(block_on(large).unwrap().answers.len(), 1000);
    assert_eq!(memory.available_permits(), LARGE_REQUESTS_BYTES);
}

#[test]
fn a_huge_name_is_not_read_on_the_callers_thread() {
    let mut request: BatchRequest = choice("short", 2).into();
    assert!(!offload::is_heavy(&request));
    request.options.lang = Some("é".repeat(100_000));
    assert!(offload::is_heavy(&request));
}
