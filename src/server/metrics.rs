//! What the server counts, in Prometheus's text format.

use prometheus_client::{
    encoding::{EncodeLabelSet, text},
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::ConstGauge,
        histogram::Histogram,
    },
    registry::Registry,
};

use crate::{engine::Stats, protocol::Reply};

/// From a cached answer to a long request on a CPU.
const LATENCY_BUCKET_SECONDS: [f64; 15] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];

pub struct Metrics {
    requests: Family<Outcome, Counter>,
    request_seconds: Family<Route, Histogram, fn() -> Histogram>,
    input_tokens: Counter,
    states_cut: Counter,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct Outcome {
    route: String,
    status: u16,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct Route {
    route: String,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(|| Histogram::new(LATENCY_BUCKET_SECONDS)),
            input_tokens: Counter::default(),
            states_cut: Counter::default(),
        }
    }

    /// `route` must come from a fixed set, since each value is kept for good.
    pub fn count_request(&self, route: &str, status: u16, seconds: f64) {
        self.requests.get_or_create(&Outcome { route: route.into(), status }).inc();
        self.request_seconds.get_or_create(&Route { route: route.into() }).observe(seconds);
    }

    pub fn count_states(&self, replies: &[Reply]) {
        for Reply { usage, .. } in replies {
            self.input_tokens.inc_by(usage.input_tokens as u64);
            self.states_cut.inc_by(usage.truncated.into());
        }
    }

    /// Our own counts, and those that the engine and admission keep.
    pub fn text(&self, engine: &Stats, requests_in_flight: usize) -> String {
        let mut all = Registry::with_prefix("layad");
        all.register("requests", "Replies by route and status", self.requests.clone());
        all.register("request_seconds", "Time until the head of the reply", self.request_seconds.clone());
        all.register("input_tokens", "Tokens reported in replies' usage", self.input_tokens.clone());
        all.register("states_cut", "States that were not read whole", self.states_cut.clone());
        for (name, help, value) in [
            ("requests_in_flight", "Requests for answers that are admitted", requests_in_flight),
            ("queued_rows", "Rows waiting for a forward pass", engine.queued_rows),
            ("queued_tokens", "Tokens waiting for a forward pass", engine.queued_tokens),
        ] {
            all.register(name, help, ConstGauge::new(value as i64));
        }
        for (name, help, value) in [
            ("forward_passes", "Forward passes run", engine.passes),
            ("forward_rows", "Rows in forward passes", engine.rows),
            ("forward_tokens", "Tokens in forward passes", engine.tokens),
            ("cache_hits", "Rows answered without a forward pass", engine.cache_hits),
        ] {
            all.register(name, help, ConstCounter::new(value));
        }
        let seconds = ConstCounter::new(engine.forward_time.as_secs_f64());
        all.register("forward_seconds", "Time in forward passes", seconds);
        let mut text = String::new();
        text::encode(&mut text, &all).expect("writing to a string cannot fail");
        text
    }
}
