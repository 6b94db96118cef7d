//! Routing as it runs: the classifier, the clock, the circuits and the store around the pure policy.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use jiff::Timestamp;
use jiff::tz::Offset;
use serde::Serialize;

use super::breaker::{Breaker, Permit, View};
use super::config::{Config, Mode, Router};
use super::conversation::{Key, id_key};
use super::policy::{self, Context, Reading, Situation};
use super::record::{Basis, Outcome, Record};
use super::rules::{Action, Answers};
use super::select::Tallies;
use super::store::{Memory, Store, Write};
use super::{Classifier, Decision, Reason};
use crate::protocol::{self, Options, Overflow, Request};

/// How many decisions the status lists.
const RECENT_DECISIONS: usize = 50;

/// A decision, and when it was made.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct RecentDecision {
    /// When.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// What the caller was told.
    pub decision: Decision,
}

/// One router since start-up.
#[derive(Clone, Debug, Default, Serialize, utoipa::ToSchema)]
pub struct RouterStatus {
    /// Its mode now.
    pub mode: Mode,
    /// Its decisions.
    pub decisions: u64,
    /// Those, by reason.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub reasons: BTreeMap<Reason, u64>,
    /// Those, by the model that they led to.
    pub models: BTreeMap<String, u64>,
}

/// The state of routing in this process.
#[derive(Debug, Serialize, utoipa::ToSchema)]
#[schema(as = RouteStatus)]
pub struct Status {
    /// By router.
    pub routers: IndexMap<String, RouterStatus>,
    /// By model.
    pub circuits: IndexMap<String, View>,
    /// Writes that the decision store has lost, as to a full disk.
    pub dropped_writes: u64,
    /// The latest decision of any router.
    pub last_decision: Option<Decision>,
    /// The latest 50, newest first.
    pub recent_decisions: Vec<RecentDecision>,
}

struct State {
    breaker: Breaker,
    routers: IndexMap<String, RouterStatus>,
    recent: VecDeque<RecentDecision>,
}

/// The routers of one configuration, with all that they have seen.
pub struct Routing {
    /// What they were built from.
    pub config: Config,
    classifier: Box<dyn Classifier>,
    store: Store,
    state: Mutex<State>,
}

impl Routing {
    /// Every circuit starts closed, and every router in its configured mode.
    pub fn new(config: Config, classifier: impl Classifier + 'static, store: Store) -> Self {
        let start = |router: &Router| {
            (router.name.clone(), RouterStatus { mode: router.mode, ..RouterStatus::default() })
        };
        let routers = config.routers.values().map(start).collect();
        let state = State { breaker: Breaker::new(config.breaker), routers, recent: VecDeque::new() };
        Self { config, classifier: Box::new(classifier), store, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Runs a piece of policy on the world as it is now.
    pub fn consult<T>(&self, context: Context, policy: impl FnOnce(&Situation) -> T) -> T {
        self.consult_with(&self.state().breaker, context, policy)
    }

    fn consult_with<T>(
        &self,
        breaker: &Breaker,
        context: Context,
        policy: impl FnOnce(&Situation) -> T,
    ) -> T {
        let now = Instant::now();
        let is_open = |model: &str| !breaker.wait(model, now).is_zero();
        let today = Offset::UTC.to_datetime(Timestamp::now()).date();
        policy(&Situation { config: &self.config, context, today, is_open: &is_open })
    }

    /// The classifier's answers, and whether it read only the ends of the text.
    async fn read(&self, router: &Router, mode: Mode, text: Option<protocol::State>) -> (Reading, bool) {
        let (questions, state) = match (router.questions.clone(), text) {
            _ if mode == Mode::Off => return (Reading::Disabled, false),
            (None, _) => return (Reading::Answered(Answers::new()), false),
            (_, None) => return (Reading::NoText, false),
            (Some(questions), Some(state)) => (questions, state),
        };
        let options = Options {
            model: router.checkpoint.clone(),
            overflow: Some(Overflow::BothEnds),
            ..Options::default()
        };
        let reply = self.classifier.classify(Request { state, questions, options });
        match tokio::time::timeout(router.timeout, reply).await {
            Ok(Ok(reply)) => return (Reading::Answered(reply.answers), reply.usage.truncated),
            Ok(Err(error)) => tracing::warn!("router `{}`: the classifier failed: {error}", router.name),
            Err(_) => tracing::warn!(
                "router `{}`: the classifier passed its `timeout` of {:?}",
                router.name,
                router.timeout
            ),
        }
        (Reading::Failed, false)
    }

    /// Makes and records a decision about `text`. It always gives one, within the router's `timeout`.
    ///
    /// A caller that will reach the model by itself sets `takes_trial`, so that a half-open circuit lets
    /// only so many such callers through. The proxy instead asks [`Routing::admit`] at each attempt.
    pub async fn decide(
        &self,
        router: &Router,
        text: Option<protocol::State>,
        context: Context<'_>,
        takes_trial: bool,
    ) -> Decision {
        let start = Instant::now();
        let mode = self.mode(router);
        let (reading, truncated) = self.read(router, mode, text).await;
        let selects = router.rules.iter().any(|rule| matches!(rule.action, Action::Select(_)));
        let tallies = if selects {
            self.store.tallies(policy::kind(router, &context, &reading)).await
        } else {
            Tallies::new()
        };

        let mut state = self.state();
        let decision = Decision {
            truncated,
            id: format!("dec_{}", uuid::Uuid::new_v4().simple()),
            latency_ms: protocol::round(start.elapsed().as_secs_f64() * 1e3),
            ..self.consult_with(&state.breaker, context, |now| now.decide(router, mode, reading, &tallies))
        };
        if let Some(model) = decision.chain.first().filter(|_| takes_trial && decision.apply) {
            state.breaker.admit(model, Instant::now());
        }
        let chosen = decision.chain.first().map(|name| &self.config.models[name]).or(context.current.model());
        let counts = &mut state.routers[&router.name];
        counts.decisions += 1;
        *counts.reasons.entry(decision.reason).or_default() += 1;
        if let Some(model) = chosen {
            *counts.models.entry(model.name.clone()).or_default() += 1;
        }
        let at = Timestamp::now();
        state.recent.push_front(RecentDecision { at, decision: decision.clone() });
        state.recent.truncate(RECENT_DECISIONS);
        drop(state);

        let default = router.default.as_ref().map(|name| (&self.config.models[name]).into());
        let basis = Basis { input_tokens: context.needs.tokens, chosen: chosen.map(Into::into), default };
        self.log(&Record::Decision { at, decision: &decision, basis });
        if let Some(model) = if decision.apply { chosen } else { context.current.model() } {
            self.remember(id_key(&decision.id), &model.name, Some(&decision.id), decision.kind.as_deref());
        }
        decision
    }

    fn log(&self, record: &Record) {
        self.store.write(Write::Record(serde_json::to_string(record).expect("a record is plain data")));
    }

    /// Notes that `model` answers whatever `key` stands for.
    pub fn remember(&self, key: Key, model: &str, decision: Option<&str>, kind: Option<&str>) {
        let (decision, kind) = (decision.map(Into::into), kind.map(Into::into));
        let memory = Memory { at_ms: Timestamp::now().as_millisecond(), model: model.into(), decision, kind };
        self.store.write(Write::Memory(key, memory));
    }

    /// The first of `keys` that is remembered, with its position, unless its model is no longer configured.
    pub async fn recall(&self, keys: &[Key]) -> Option<(usize, Memory)> {
        let found = self.store.recall(keys, Timestamp::now().as_millisecond()).await;
        found.filter(|(_, memory)| self.config.models.contains_key(&memory.model))
    }

    /// Leave to send the model a request, or how long until its circuit would give it.
    pub fn admit(&self, model: &str) -> Result<Permit, Duration> {
        let (breaker, now) = (&mut self.state().breaker, Instant::now());
        breaker.admit(model, now).ok_or_else(|| breaker.wait(model, now))
    }

    /// Ends a request that showed nothing about the model.
    pub fn release(&self, model: &str, permit: Permit) {
        self.state().breaker.release(model, permit);
    }

    /// Tells the breaker and the log how a request went, and returns the model's circuit.
    pub fn record(&self, outcome: &Outcome) -> View {
        self.log(&Record::Outcome { at: Timestamp::now(), outcome });
        let (breaker, now) = (&mut self.state().breaker, Instant::now());
        breaker.record(&outcome.model, outcome.ok, now);
        breaker.view(&outcome.model, now)
    }

    /// Has selection learn from a caller's account of a whole piece of work.
    pub fn learn(&self, outcome: Outcome) {
        if outcome.passed.is_some() || outcome.cost.is_some() || outcome.seconds.is_some() {
            self.store.write(Write::Tally(outcome));
        }
    }

    /// Waits, briefly, until all that has been recorded would survive the death of the process.
    pub async fn flush(&self) {
        self.store.flush().await;
    }

    /// The router's mode now.
    pub fn mode(&self, router: &Router) -> Mode {
        self.state().routers[&router.name].mode
    }

    /// Changes it until the process ends.
    pub fn set_mode(&self, router: &Router, mode: Mode) {
        self.state().routers[&router.name].mode = mode;
    }

    /// Closes every circuit.
    pub fn reset(&self) {
        self.state().breaker.reset();
    }

    /// Modes, counts, circuits and the latest decisions.
    pub fn status(&self) -> Status {
        let (state, now) = (self.state(), Instant::now());
        Status {
            routers: state.routers.clone(),
            circuits: self
                .config
                .models
                .keys()
                .map(|name| (name.clone(), state.breaker.view(name, now)))
                .collect(),
            dropped_writes: self.store.dropped(),
            last_decision: state.recent.front().map(|recent| recent.decision.clone()),
            recent_decisions: state.recent.iter().cloned().collect(),
        }
    }
}
