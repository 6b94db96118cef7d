//! One circuit for each model: it opens after failures in a row, and lets trials through after a cooldown.
//!
//! Nothing here reads a clock. A trial whose outcome never comes back is forgotten after another
//! cooldown, so a caller that asks for a decision and vanishes cannot hold a circuit shut for ever.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::config::values;

/// The `[breaker]` table.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Failures in a row that open a circuit.
    #[serde(deserialize_with = "values::positive")]
    pub failures: u32,
    /// How long an open circuit admits nothing.
    #[serde(deserialize_with = "values::duration")]
    pub cooldown: Duration,
    /// Requests admitted after the cooldown, until one of them reports.
    #[serde(deserialize_with = "values::positive")]
    pub trials: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { failures: 3, cooldown: Duration::from_secs(120), trials: 1 }
    }
}

/// Where a circuit stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, utoipa::ToSchema)]
#[schema(as = CircuitState)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// Every request is admitted.
    Closed,
    /// No request is admitted.
    Open,
    /// The cooldown is over, and trials decide.
    HalfOpen,
}

/// A circuit as the status route shows it.
#[derive(Clone, Copy, Debug, Serialize, utoipa::ToSchema)]
#[schema(as = Circuit)]
pub struct View {
    /// Where it stands.
    pub state: State,
    /// Failures since the last success.
    pub failures: u32,
    /// Time until it admits a request; zero when it would now.
    pub retry_in_seconds: f64,
}

/// Leave to send one request. Hand it to [`Breaker::release`] if that request shows nothing about the model.
#[derive(Clone, Copy, Debug)]
pub struct Permit {
    trial_began: Option<Instant>,
}

#[derive(Debug, Default)]
struct Circuit {
    failures: u32,
    opened: Option<Instant>,
    /// When each trial that has not reported began, oldest first.
    trials: Vec<Instant>,
}

/// The circuits of all models, by name. A model that has not failed takes no room.
#[derive(Debug)]
pub struct Breaker {
    settings: Settings,
    circuits: HashMap<String, Circuit>,
}

impl Breaker {
    /// Every circuit starts closed.
    pub fn new(settings: Settings) -> Self {
        Self { settings, circuits: HashMap::new() }
    }

    /// What is left of a cooldown that began at `start`.
    fn left(&self, start: Instant, now: Instant) -> Duration {
        self.settings.cooldown.saturating_sub(now.saturating_duration_since(start))
    }

    /// How long until the model admits a request; zero when it would now.
    pub fn wait(&self, model: &str, now: Instant) -> Duration {
        let Some(Circuit { opened: Some(opened), trials, .. }) = self.circuits.get(model) else {
            return Duration::ZERO;
        };
        let blocking_trial = trials.iter().rev().nth(self.settings.trials as usize - 1);
        self.left(*blocking_trial.unwrap_or(opened), now)
    }

    /// Admits one request if the circuit allows it, using up a trial if it is half open.
    pub fn admit(&mut self, model: &str, now: Instant) -> Option<Permit> {
        if !self.wait(model, now).is_zero() {
            return None;
        }
        let Some(Circuit { opened: Some(_), trials, .. }) = self.circuits.get_mut(model) else {
            return Some(Permit { trial_began: None });
        };
        trials.retain(|began| now.saturating_duration_since(*began) < self.settings.cooldown);
        trials.push(now);
        Some(Permit { trial_began: Some(now) })
    }

    /// Gives back the trial of a request that neither succeeded nor failed, such as one whose caller hung up.
    pub fn release(&mut self, model: &str, permit: Permit) {
        if let Some(circuit) = self.circuits.get_mut(model)
            && let Some(index) = circuit.trials.iter().position(|began| Some(*began) == permit.trial_began)
        {
            circuit.trials.remove(index);
        }
    }

    /// Notes how one request went.
    pub fn record(&mut self, model: &str, ok: bool, now: Instant) {
        if ok {
            self.circuits.remove(model);
            return;
        }
        let circuit = self.circuits.entry(model.to_owned()).or_default();
        circuit.failures = circuit.failures.saturating_add(1);
        if circuit.failures >= self.settings.failures {
            circuit.opened = Some(now);
            circuit.trials.clear();
        }
    }

    /// Closes every circuit.
    pub fn reset(&mut self) {
        self.circuits.clear();
    }

    /// The model's circuit at this moment.
    pub fn view(&self, model: &str, now: Instant) -> View {
        let circuit = self.circuits.get(model);
        let state = match circuit.and_then(|circuit| circuit.opened) {
            None => State::Closed,
            Some(opened) if self.left(opened, now).is_zero() => State::HalfOpen,
            Some(_) => State::Open,
        };
        View {
            state,
            failures: circuit.map_or(0, |circuit| circuit.failures),
            retry_in_seconds: self.wait(model, now).as_secs_f64(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn opened_at(start: Instant) -> Breaker {
        let mut breaker = Breaker::new(Settings::default());
        (0..3).for_each(|_| breaker.record("m", false, start));
        breaker
    }

    #[test]
    fn a_circuit_opens_cools_down_and_closes_on_a_good_trial() {
        let start = Instant::now();
        let mut breaker = opened_at(start);
        assert_eq!(breaker.view("m", start).state, State::Open);
        assert_eq!(breaker.view("other", start).state, State::Closed);
        assert_eq!(breaker.wait("m", start + seconds(119)), seconds(1));
        let later = start + seconds(120);
        assert_eq!(breaker.view("m", later).state, State::HalfOpen);
        assert!(breaker.admit("m", later).is_some());
        assert!(breaker.admit("m", later).is_none());
        breaker.record("m", true, later);
        assert_eq!(breaker.view("m", later).state, State::Closed);
    }

    #[test]
    fn a_released_trial_can_be_taken_again_at_once() {
        let start = Instant::now();
        let mut breaker = opened_at(start);
        let later = start + seconds(130);
        let permit = breaker.admit("m", later).unwrap();
        breaker.release("m", permit);
        assert!(breaker.admit("m", later).is_some());
        assert_eq!(breaker.wait("m", later), seconds(120));
    }

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Event {
        Success,
        Failure,
        Request,
    }

    /// Whether a request at `now` is admitted, worked out from the whole history and not from a state.
    fn should_admit(
        history: &[(u64, Event)],
        now: u64,
        failures: usize,
        cooldown: u64,
        trials: usize,
    ) -> bool {
        let streak = history.rsplit(|(_, event)| *event == Event::Success).next().unwrap();
        if streak.iter().filter(|(_, event)| *event == Event::Failure).count() < failures {
            return true;
        }
        let last = streak.iter().rposition(|(_, event)| *event == Event::Failure).unwrap();
        let awaited = streak[last + 1..].iter().filter(|(at, _)| now - at < cooldown).count();
        now - streak[last].0 >= cooldown && awaited < trials
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn admission_follows_the_history_and_the_stated_wait_is_exact(
            failures in 1..4u32,
            cooldown in 1..8u64,
            trials in 1..4u32,
            steps in prop::collection::vec(
                (0..3u64, prop_oneof![1 => Just(Event::Success), 4 => Just(Event::Failure), 15 => Just(Event::Request)]),
                0..120,
            ),
        ) {
            let mut breaker = Breaker::new(Settings { failures, cooldown: seconds(cooldown), trials });
            let (start, mut clock, mut history) = (Instant::now(), 0, Vec::new());
            for (pause, event) in steps {
                clock += pause;
                let now = start + seconds(clock);
                let admits = |at| should_admit(&history, at, failures as usize, cooldown, trials as usize);
                let wait = (0..).find(|wait| admits(clock + wait)).unwrap();
                prop_assert_eq!(breaker.wait("m", now), seconds(wait));
                if event == Event::Request {
                    prop_assert_eq!(breaker.admit("m", now).is_some(), wait == 0);
                } else {
                    breaker.record("m", event == Event::Success, now);
                }
                if event != Event::Request || wait == 0 {
                    history.push((clock, event));
                }
            }
        }
    }
}
