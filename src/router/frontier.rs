//! The Pareto frontier of quality, cost and latency, and the three ways to pick a point on it.

use serde::{Deserialize, Serialize};

/// A point must clear the chord by more than rounding error to be a knee.
const KNEE_MARGIN: f64 = 1e-9;

/// What one model is expected to give on one request.
#[derive(Clone, Debug, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Point {
    /// The configured name.
    pub model: String,
    /// The chance that its work passes, from 0 to 1.
    pub quality: f64,
    /// In the unit of the prices; always above zero.
    pub cost: f64,
    /// Above zero, and known for all points or for none.
    pub seconds: Option<f64>,
}

impl Point {
    fn dominates(&self, other: &Self) -> bool {
        self.quality >= other.quality
            && self.cost <= other.cost
            && self.seconds <= other.seconds
            && (self.quality, self.cost, self.seconds) != (other.quality, other.cost, other.seconds)
    }
}

/// A way to pick from the frontier.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// The point furthest above the chord from cheapest to dearest, on a log scale of cost.
    Knee,
    /// The highest quality after a penalty for each doubling of cost and of time.
    Weighted,
    /// The cheapest point that is good enough, else the best.
    Floor,
}

/// A method with its numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Picker {
    /// How to pick.
    pub method: Method,
    /// Quality given up to halve the cost.
    pub cost_weight: f64,
    /// Quality given up to halve the time.
    pub time_weight: f64,
    /// What [`Method::Floor`] counts as good enough.
    pub min_quality: f64,
}

/// The points that no other beats, cheapest first; of two at one cost, the better first.
pub fn frontier(points: &[Point]) -> Vec<Point> {
    let mut kept: Vec<Point> =
        points.iter().filter(|point| !points.iter().any(|other| other.dominates(point))).cloned().collect();
    kept.sort_by(|a, b| a.cost.total_cmp(&b.cost).then(b.quality.total_cmp(&a.quality)));
    kept
}

/// The first point with the highest `merit`, so that a tie goes to the cheaper.
fn best(frontier: &[Point], merit: impl Fn(&Point) -> f64) -> Option<&Point> {
    frontier.iter().min_by(|a, b| merit(b).total_cmp(&merit(a)))
}

fn knee(frontier: &[Point]) -> Option<&Point> {
    let [cheapest, _, .., last] = frontier else { return None };
    let dearest = frontier.iter().find(|point| point.cost == last.cost)?;
    let width = (dearest.cost / cheapest.cost).ln();
    if width <= 0.0 {
        return None;
    }
    // Scaling an axis stretches every distance from the chord alike, so height ranks as distance does.
    let height = |point: &Point| {
        let x = (point.cost / cheapest.cost).ln() / width;
        point.quality - cheapest.quality - x * (dearest.quality - cheapest.quality)
    };
    best(frontier, height).filter(|point| height(point) > KNEE_MARGIN)
}

impl Picker {
    /// A method with the default weights and no floor.
    pub fn new(method: Method) -> Self {
        Self { method, cost_weight: 0.05, time_weight: 0.02, min_quality: 0.0 }
    }

    /// Picks from the result of [`frontier`], and names the method that decided. `None` only if it is empty.
    pub fn pick<'a>(&self, frontier: &'a [Point]) -> Option<(&'a Point, Method)> {
        if self.method == Method::Floor {
            let enough = frontier.iter().find(|point| point.quality >= self.min_quality);
            return Some((enough.or_else(|| best(frontier, |point| point.quality))?, Method::Floor));
        }
        if self.method == Method::Knee
            && let Some(point) = knee(frontier)
        {
            return Some((point, Method::Knee));
        }
        // Dividing by the lowest cost and time would shift every merit alike, so it is left out.
        let merit = |point: &Point| {
            point.quality
                - self.cost_weight * point.cost.log2()
                - self.time_weight * point.seconds.map_or(0.0, f64::log2)
        };
        Some((best(frontier, merit)?, Method::Weighted))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn points(rows: &[(f64, f64)]) -> Vec<Point> {
        let point =
            |(&(quality, cost), name): (_, char)| Point { model: name.into(), quality, cost, seconds: None };
        rows.iter().zip('a'..).map(point).collect()
    }

    fn picked(points: &[Point], picker: Picker) -> (String, Method) {
        picker.pick(&frontier(points)).map(|(point, method)| (point.model.clone(), method)).unwrap()
    }

    #[test]
    fn the_worked_example_holds() {
        let five = points(&[(0.30, 0.002), (0.62, 0.006), (0.58, 0.02), (0.78, 0.05), (0.90, 0.4)]);
        assert_eq!(frontier(&five).iter().map(|point| &*point.model).collect::<String>(), "abde");
        let floor = |min_quality| Picker { min_quality, ..Picker::new(Method::Floor) };
        for (picker, model) in [
            (Picker::new(Method::Knee), "b"),
            (Picker { cost_weight: 0.02, ..Picker::new(Method::Weighted) }, "e"),
            (Picker::new(Method::Weighted), "d"),
            (floor(0.7), "d"),
            (floor(0.62), "b"),
            (floor(0.95), "e"),
        ] {
            assert_eq!(picked(&five, picker), (model.to_owned(), picker.method), "{picker:?}");
        }
    }

    #[test]
    fn with_no_knee_the_weights_decide() {
        let two = [(0.3, 1.0), (0.9, 4.0)];
        let straight = [(0.3, 1.0), (0.6, 2.0), (0.9, 4.0)];
        let sagging = [(0.3, 1.0), (0.4, 2.0), (0.9, 4.0)];
        for (rows, model) in [(&two[..], "b"), (&straight, "c"), (&sagging, "c")] {
            assert_eq!(
                picked(&points(rows), Picker::new(Method::Knee)),
                (model.to_owned(), Method::Weighted)
            );
        }
    }

    #[test]
    fn a_faster_model_stays_on_the_frontier_and_can_win() {
        let mut pair = points(&[(0.80, 1.0), (0.77, 1.0)]);
        (pair[0].seconds, pair[1].seconds) = (Some(40.0), Some(10.0));
        assert_eq!(picked(&pair, Picker::new(Method::Weighted)).0, "b");
        pair[1].seconds = Some(20.0);
        assert_eq!(picked(&pair, Picker::new(Method::Weighted)).0, "a");
    }

    /// Coarse values, so that ties are common.
    fn any_points() -> impl Strategy<Value = Vec<Point>> {
        (prop::collection::vec((0..=10u8, 0..8i32, 1..4u8), 1..9), any::<bool>()).prop_map(|(rows, timed)| {
            let point = |((quality, cost, seconds), name): ((u8, i32, u8), char)| Point {
                model: name.into(),
                quality: f64::from(quality) / 10.0,
                cost: 3f64.powi(cost) / 1000.0,
                seconds: timed.then_some(seconds.into()),
            };
            rows.into_iter().zip('a'..).map(point).collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn the_frontier_covers_every_point_and_holds_no_beaten_one(points in any_points()) {
            let kept = frontier(&points);
            let gains = |a: &Point, b: &Point| {
                [a.quality - b.quality, b.cost - a.cost, b.seconds.unwrap_or(0.0) - a.seconds.unwrap_or(0.0)]
            };
            for point in &points {
                prop_assert!(kept.iter().any(|other| gains(other, point).iter().all(|gain| *gain >= 0.0)));
                let beaten = points.iter().map(|other| gains(other, point)).any(|gains| {
                    gains.iter().all(|gain| *gain >= 0.0) && gains.iter().any(|gain| *gain > 0.0)
                });
                prop_assert_eq!(kept.contains(point), !beaten);
            }
        }

        #[test]
        fn a_beaten_newcomer_changes_no_pick(points in any_points(), min_quality in 0.0..1.0) {
            let mut more = points.clone();
            more.insert(0, Point { model: "worse".into(), cost: points[0].cost * 2.0, ..points[0].clone() });
            for method in [Method::Knee, Method::Weighted, Method::Floor] {
                let picker = Picker { min_quality, ..Picker::new(method) };
                prop_assert_eq!(picked(&points, picker), picked(&more, picker));
            }
        }

        #[test]
        fn caring_more_for_cost_never_picks_a_dearer_model(points in any_points(), weight in 0.0..0.2, more in 0.001..0.2) {
            let kept = frontier(&points);
            let cost = |cost_weight| Picker { cost_weight, ..Picker::new(Method::Weighted) }.pick(&kept).unwrap().0.cost;
            prop_assert!(cost(weight + more) <= cost(weight));
        }

        #[test]
        fn the_floor_is_met_at_the_lowest_cost_of_any_model(points in any_points(), min_quality in 0.0..1.0) {
            let kept = frontier(&points);
            let (point, _) = Picker { min_quality, ..Picker::new(Method::Floor) }.pick(&kept).unwrap();
            match points.iter().filter(|other| other.quality >= min_quality).map(|other| other.cost).reduce(f64::min) {
                Some(lowest) => prop_assert!(point.quality >= min_quality && point.cost == lowest),
                None => prop_assert!(points.iter().all(|other| other.quality <= point.quality)),
            }
        }
    }
}
