//! Selection among the configured models: estimates from priors, prices and recorded outcomes, then a
//! pick from their frontier.

use std::collections::HashMap;

use serde::Serialize;

use super::config::{Capability, Model};
use super::frontier::{self, Method, Picker, Point};

/// The output that a piece of work is assumed to take: four turns of 1,500 tokens.
pub const ASSUMED_OUTPUT_TOKENS: u64 = 4 * 1500;
/// With this many observations, they weigh as much as the prior.
const PRIOR_WEIGHT: f64 = 5.0;
/// Recorded runs that make a model known well enough for risky work.
const PROVEN_RUNS: f64 = 3.0;
/// Kinds of work for which reasoning models are preferred.
const REASONING_KINDS: [&str; 2] = ["code", "planning"];
/// Keeps the logarithm of a reported time finite.
const MIN_SECONDS: f64 = 0.001;

/// A count of observations and their sum.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Observed {
    /// How many there were.
    pub count: f64,
    /// What they add up to.
    pub sum: f64,
}

impl Observed {
    fn mean(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }

    /// Moves `prior` towards `seen`, further the more observations there are.
    fn blend(self, prior: f64, seen: f64) -> f64 {
        let weight = self.count / (self.count + PRIOR_WEIGHT);
        weight * seen + (1.0 - weight) * prior
    }

    fn towards_mean(self, prior: f64) -> f64 {
        self.blend(prior, self.mean().unwrap_or(prior))
    }
}

/// What callers have reported of one model on one kind of work.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// Runs, and how many of them passed.
    pub passes: Observed,
    /// Reported costs.
    pub cost: Observed,
    /// Reported times.
    pub seconds: Observed,
}

/// Tallies by model name.
pub type Tallies = HashMap<String, Tally>;

/// The work that a model is being picked for.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    /// Which quality priors apply; with none, a model's mean prior.
    pub kind: Option<&'a str>,
    /// Whether models with a record are preferred.
    pub risky: bool,
    /// The size of the request.
    pub input_tokens: u64,
    /// Outcomes for this kind of work.
    pub tallies: &'a Tallies,
}

/// How a `select` rule came to its model.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Selection {
    /// The model picked.
    #[serde(skip)]
    pub model: String,
    /// The method that decided: `weighted` where `knee` found no knee.
    pub method: Method,
    /// The models that no other beats, cheapest first.
    pub frontier: Vec<Point>,
    /// Preferences that no model met: `reasoning`, `proven`.
    pub relaxed: Vec<&'static str>,
}

/// Picks one of `candidates`, which fit the request; `None` if there are none.
pub fn select(candidates: &[&Model], picker: &Picker, work: &Work) -> Option<Selection> {
    let mut points: Vec<_> = candidates.iter().copied().zip(estimate(candidates, work)).collect();
    let mut relaxed = Vec::new();
    let mut prefer = |name, wanted: &dyn Fn(&Model) -> bool| {
        if points.iter().any(|(model, _)| wanted(model)) {
            points.retain(|(model, _)| wanted(model));
        } else {
            relaxed.push(name);
        }
    };
    if work.kind.is_some_and(|kind| REASONING_KINDS.contains(&kind)) {
        prefer("reasoning", &|model| model.supports.contains(&Capability::Reasoning));
    }
    if work.risky {
        prefer("proven", &|model| work.tally(model).passes.count >= PROVEN_RUNS);
    }
    let frontier = frontier::frontier(&points.into_iter().map(|(_, point)| point).collect::<Vec<_>>());
    let (point, method) = picker.pick(&frontier)?;
    Some(Selection { model: point.model.clone(), method, frontier, relaxed })
}

impl Work<'_> {
    fn tally(&self, model: &Model) -> Tally {
        self.tallies.get(&model.name).copied().unwrap_or_default()
    }
}

/// The 60th percentile, interpolated between its neighbours.
fn percentile_60(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let rank = values.len().checked_sub(1)? as f64 * 0.6;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

fn estimate(models: &[&Model], work: &Work) -> Vec<Point> {
    let prior = |model: &Model| model.quality.prior(work.kind);
    let usual_prior = percentile_60(models.iter().filter_map(|model| prior(model)).collect()).unwrap_or(0.5);

    let cost = |model: &Model| {
        work.tally(model).cost.towards_mean(model.price.cost(work.input_tokens, ASSUMED_OUTPUT_TOKENS))
    };
    let cheapest_paid = models.iter().map(|model| cost(model)).filter(|cost| *cost > 0.0).reduce(f64::min);
    let free_cost = cheapest_paid.map_or(1.0, |cost| cost / 10.0);

    // Nothing configured says how fast a model is, so the prior is the mean of those that were timed.
    let timings: Vec<f64> = models.iter().filter_map(|model| work.tally(model).seconds.mean()).collect();
    let usual_seconds = (timings.len() >= 2).then(|| timings.iter().sum::<f64>() / timings.len() as f64);

    let point = |model: &&Model| {
        let Tally { passes, seconds, .. } = work.tally(model);
        Point {
            model: model.name.clone(),
            quality: passes
                .blend(prior(model).unwrap_or(usual_prior), (passes.sum + 1.0) / (passes.count + 2.0)),
            cost: Some(cost(model)).filter(|cost| *cost > 0.0).unwrap_or(free_cost),
            seconds: usual_seconds.map(|usual| seconds.towards_mean(usual).max(MIN_SECONDS)),
        }
    };
    models.iter().map(point).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::router::Config;

    /// Expected values are worked by hand to four decimals.
    const TOLERANCE: f64 = 5e-5;

    const MODELS: &str = r#"
        [models]
        local = { quality = { code = 0.3, chat = 0.7 }, supports = ["tools"] }
        mid = { quality = { code = 0.6 }, price = { input = 1, output = 5 } }
        big = { quality = { code = 0.9 }, price = { input = 10, output = 50 } }
        unrated = { price = { input = 2, output = 10 } }
    "#;

    fn with<T>(
        kind: Option<&str>,
        risky: bool,
        tallies: &[(&str, Tally)],
        then: impl Fn(&[&Model], &Work) -> T,
    ) -> T {
        let config = Config::from_toml(MODELS).unwrap();
        let tallies = tallies.iter().map(|(model, tally)| (model.to_string(), *tally)).collect();
        then(
            &config.models.values().collect::<Vec<_>>(),
            &Work { kind, risky, input_tokens: 10_000, tallies: &tallies },
        )
    }

    fn assert_near(points: &[Point], field: fn(&Point) -> f64, expected: [f64; 4]) {
        let near =
            points.iter().zip(expected).all(|(point, value)| (field(point) - value).abs() <= TOLERANCE);
        assert!(near, "{points:?} is not {expected:?}");
    }

    fn seen(count: f64, sum: f64) -> Observed {
        Observed { count, sum }
    }

    #[test]
    fn estimates_start_from_priors_and_prices() {
        let points = with(Some("code"), false, &[], estimate);
        assert_near(&points, |point| point.quality, [0.3, 0.6, 0.9, 0.66]);
        assert_near(&points, |point| point.cost, [0.004, 0.04, 0.4, 0.08]);
        assert_near(&with(None, false, &[], estimate), |point| point.quality, [0.5, 0.6, 0.9, 0.66]);
    }

    #[test]
    fn outcomes_move_quality_and_cost() {
        let tallies = [
            ("local", Tally { passes: seen(5.0, 4.0), ..Tally::default() }),
            ("big", Tally { cost: seen(5.0, 1.0), ..Tally::default() }),
        ];
        let points = with(Some("code"), false, &tallies, estimate);
        assert_near(&points, |point| point.quality, [0.5071, 0.6, 0.9, 0.66]);
        assert_near(&points, |point| point.cost, [0.004, 0.04, 0.3, 0.08]);
    }

    #[test]
    fn time_counts_only_once_two_models_have_timings() {
        let timed = |sum| Tally { seconds: seen(5.0, sum), ..Tally::default() };
        assert!(
            with(None, false, &[("mid", timed(50.0))], estimate).iter().all(|point| point.seconds.is_none())
        );
        let points = with(None, false, &[("mid", timed(50.0)), ("big", timed(150.0))], estimate);
        assert_near(&points, |point| point.seconds.unwrap(), [20.0, 15.0, 25.0, 20.0]);
    }

    #[test]
    fn preferences_narrow_the_field_or_are_reported_as_relaxed() {
        let cheapest = |models: &[&Model], work: &Work| {
            let selection = select(models, &Picker::new(Method::Floor), work).unwrap();
            format!("{} {:?}", selection.model, selection.relaxed)
        };
        let runs = |count| [("big", Tally { passes: seen(count, count), ..Tally::default() })];
        assert_eq!(with(Some("chat"), false, &[], cheapest), "local []");
        assert_eq!(with(Some("code"), false, &[], cheapest), "mid []");
        assert_eq!(with(Some("code"), true, &runs(2.0), cheapest), r#"mid ["proven"]"#);
        assert_eq!(with(Some("code"), true, &runs(3.0), cheapest), "big []");
        let only_local = |models: &[&Model], work: &Work| cheapest(&models[..1], work);
        assert_eq!(with(Some("planning"), false, &[], only_local), r#"local ["reasoning"]"#);
    }
}
