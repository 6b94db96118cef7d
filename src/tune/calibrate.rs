//! Fits a checkpoint's temperatures to labelled rows, and says how well they hold on other rows.

use indexmap::IndexMap;

use super::{
    Answers, Dataset, Progress, Result,
    metrics::SMALLEST_PROBABILITY,
    temperature::{self, Sample},
};
use crate::{
    backend,
    checkpoint::{Calibration, Source},
    engine::{self, Engine},
    prompt::Temperatures,
    protocol::{Kind, Options, Overflow, bucket, round},
};

/// The fewest labels that a type's temperature is fitted to, as upstream has it.
const FEWEST_FOR_KIND: usize = 10;
/// The fewest for a bucket's own temperature.
const FEWEST_FOR_BUCKET: usize = 100;
/// Below this many, a fitted temperature is rough.
const FEWEST_TO_TRUST: usize = 30;
const FOLDS: usize = 5;

/// Fitted temperatures, and the answers with and without them.
pub struct Calibrated {
    /// The checkpoint's own temperatures, with those that the data bears on replaced.
    pub calibration: Calibration,
    /// Whether any type had enough labels to be fitted.
    pub is_fitted: bool,
    /// The answers at the checkpoint's own temperatures.
    pub before: Answers,
    /// Each answer at temperatures fitted without it, in five folds.
    pub after: Answers,
    /// What the user should know.
    pub warnings: Vec<String>,
}

/// An answer's logits, and what settles its temperature.
#[derive(Clone, Copy)]
struct Case<'a> {
    sample: Sample<'a>,
    kind: Kind,
    fold: usize,
}

/// The answers of the checkpoint `name`, which reads as much of a state as it was trained to.
pub(super) fn answer(
    source: Source,
    name: &str,
    backend: &backend::Options,
    data: &Dataset,
    progress: &dyn Progress,
) -> Result<Answers> {
    let settings =
        engine::Settings { backend: backend.clone(), overflow: Overflow::Trained, ..Default::default() };
    let options = Options { model: Some(name.into()), ..Options::default() };
    Answers::from_engine(&Engine::new(source, settings)?, &options, data, progress)
}

/// Fits the temperatures of the checkpoint `name` to `data`, which it must not have been trained on.
pub fn calibrate(
    source: &Source,
    name: &str,
    backend: &backend::Options,
    data: &Dataset,
    progress: &dyn Progress,
) -> Result<Calibrated> {
    let own = source.calibration(name)?;
    // Served probabilities have four decimals. At the highest temperature they still tell the logits.
    let flattest = *Temperatures::RANGE.end();
    let flat = Kind::ALL.into_iter().fold(own.clone(), |flat, kind| flat.with(kind, flattest));
    let answers = answer(source.clone().with_calibration(name, flat), name, backend, data, progress)?;
    let logit = |p: &f64| (flattest * p.max(SMALLEST_PROBABILITY).ln()) as f32;
    let logits: Vec<Vec<f32>> = answers.probabilities.iter().map(|p| p.iter().map(logit).collect()).collect();
    let cases: Vec<Case> = (data.labels().zip(&logits))
        .map(|((example, label), logits)| Case {
            sample: Sample { logits, target: &label.target },
            kind: data.questions[label.question].question.kind,
            fold: super::seen::digest(example) as usize % FOLDS,
        })
        .collect();

    let at = |by_fold: Vec<Temperatures>| {
        let probabilities = |case: &Case| {
            let temperature = by_fold[case.fold].get(case.kind, case.sample.logits.len());
            case.sample.probabilities(temperature.into()).into_iter().map(round).collect()
        };
        Answers { probabilities: cases.iter().map(probabilities).collect(), ..answers.clone() }
    };
    let without = |fold| fit(own.clone(), &cases, |case| case.fold != fold);
    let counts = Kind::ALL.map(|kind| (kind, cases.iter().filter(|case| case.kind == kind).count()));
    let calibration = fit(own.clone(), &cases, |_| true);
    Ok(Calibrated {
        is_fitted: counts.iter().any(|&(_, count)| count >= FEWEST_FOR_KIND),
        before: at(vec![Temperatures::of(own.clone()); FOLDS]),
        after: at((0..FOLDS).map(|fold| Temperatures::of(without(fold))).collect()),
        warnings: counts.into_iter().filter_map(|(kind, count)| warning(&calibration, kind, count)).collect(),
        calibration,
    })
}

/// `calibration` with the temperatures that the cases accepted by `keep` call for.
fn fit(mut calibration: Calibration, cases: &[Case], keep: impl Fn(&Case) -> bool) -> Calibration {
    let best = |samples: &[Sample]| round(temperature::fit(samples, Temperatures::RANGE));
    for kind in Kind::ALL {
        let mut buckets: IndexMap<String, Vec<Sample>> = IndexMap::new();
        for case in cases.iter().filter(|case| case.kind == kind && keep(case)) {
            buckets.entry(bucket(kind, case.sample.logits.len())).or_default().push(case.sample);
        }
        let all: Vec<Sample> = buckets.values().flatten().copied().collect();
        if all.len() < FEWEST_FOR_KIND {
            continue;
        }
        calibration = calibration.with(kind, best(&all));
        for (name, samples) in
            buckets.iter().filter(|(_, it)| (FEWEST_FOR_BUCKET..all.len()).contains(&it.len()))
        {
            calibration.temperature_by_options.insert(name.clone(), best(samples).into());
        }
    }
    calibration
}

fn warning(calibration: &Calibration, kind: Kind, count: usize) -> Option<String> {
    let name = kind.name();
    match count {
        0 => None,
        1..FEWEST_FOR_KIND => {
            Some(format!("{count} {name} labels are too few to fit a temperature, so it is unchanged"))
        }
        FEWEST_FOR_KIND..FEWEST_TO_TRUST => {
            Some(format!("the {name} temperature rests on only {count} labels, and is rough"))
        }
        _ => (calibration.temperature[kind as usize] == *Temperatures::RANGE.end()).then(|| {
            format!("the {name} temperature is at its upper limit: these answers say little about the labels")
        }),
    }
}
