//! The self-check: no fast path is trusted until it agrees with f32 on the user's own weights.

use std::{cell::OnceCell, fmt, io::Write};

use super::{Error, Loaded, Precision, Report, Result, cache::Cache, plain::Plain, probes::Probes};
use crate::{
    checkpoint::Checkpoint,
    model::{Forward, Model},
};

/// One way to run a checkpoint.
pub struct Candidate<'a> {
    /// What it would be reported as.
    pub report: Report,
    /// Whether it is f32 on the CPU, which is what the others are checked against.
    pub is_exact: bool,
    /// Loads it.
    pub load: Box<dyn FnOnce() -> Result<Box<dyn Forward>> + 'a>,
}

/// How one path fared.
#[derive(Clone, Debug)]
pub struct Check {
    /// The path, as [`Report::path`] names it.
    pub path: String,
    /// Its precision.
    pub precision: Precision,
    /// The mean gap between its probabilities and f32's, or why it could not run.
    pub gap: Result<f32, String>,
    /// The standard error of that mean.
    pub standard_error: f32,
}

impl Check {
    /// The largest mean gap that is accepted. Upstream's own bf16 has 0.015.
    pub fn limit(&self) -> f32 {
        match self.precision {
            Precision::Bf16 | Precision::Int8 => 0.02,
            Precision::F16 => 0.004,
            Precision::F32 | Precision::Auto => 0.001,
        }
    }

    /// Whether the path may serve.
    pub fn passed(&self) -> bool {
        // A few rows make most of int8's gap, so a checkpoint that it suits badly can have a lucky mean.
        let margin = if self.precision == Precision::Int8 { self.standard_error } else { 0.0 };
        self.gap.as_ref().is_ok_and(|gap| gap + margin <= self.limit())
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} in {} ", self.path, self.precision)?;
        let verdict = if self.passed() { "passes" } else { "fails" };
        match &self.gap {
            Ok(gap) => {
                let (error, limit) = (self.standard_error, self.limit());
                write!(f, "{verdict} the self-check: mean gap to f32 {gap:.4} ± {error:.4}, limit {limit}")
            }
            Err(cause) => write!(f, "cannot run: {cause}"),
        }
    }
}

/// Judges candidates for one checkpoint.
pub(super) struct Judge<'a> {
    checkpoint: &'a Checkpoint,
    probes: &'a Probes,
    cache: &'a Cache,
    expected: OnceCell<Vec<f32>>,
}

impl<'a> Judge<'a> {
    pub fn new(checkpoint: &'a Checkpoint, probes: &'a Probes, cache: &'a Cache) -> Self {
        Self { checkpoint, probes, cache, expected: OnceCell::new() }
    }

    /// The first of `candidates` that loads and passes. Each step down is logged with its cause.
    pub fn first_sound<'c>(&self, candidates: impl IntoIterator<Item = Candidate<'c>>) -> Result<Loaded> {
        let mut checks = Vec::new();
        for Candidate { mut report, is_exact, load } in candidates {
            let mut check = Check {
                path: report.path.clone(),
                precision: report.precision,
                gap: Ok(0.0),
                standard_error: 0.0,
            };
            let outcome = if is_exact { load().map(Some) } else { self.judge(&mut check, &report, load) };
            match outcome {
                Ok(Some(model)) => {
                    checks.extend((!is_exact).then_some(check));
                    report.checks = checks;
                    return Ok(Loaded { model, report });
                }
                Ok(None) => self.cache.remove(&format!("{}.weights", check.path)),
                // No other path would do better.
                Err(error @ (Error::Checkpoint(_) | Error::Row(_))) => return Err(error),
                Err(error) => check.gap = Err(error.to_string()),
            }
            tracing::warn!("{}: {check}", report.device);
            checks.push(check);
        }
        let causes: Vec<String> = checks.iter().map(Check::to_string).collect();
        Err(Error::Unavailable(causes.join("; ")))
    }

    /// Sets `check.gap`, from the cache if it can, and returns the model if it passes.
    fn judge(
        &self,
        check: &mut Check,
        Report { hardware, batch_tokens, .. }: &Report,
        load: impl FnOnce() -> Result<Box<dyn Forward>>,
    ) -> Result<Option<Box<dyn Forward>>> {
        let file =
            format!("{}-{}-{:08x}.gap", check.path, check.precision, crc32fast::hash(hardware.as_bytes()));
        let parse = |path: &_| Ok(serde_json::from_slice::<(f32, f32)>(&std::fs::read(path)?)?);
        if let Some((gap, error)) = self.cache.read(&file, parse) {
            (check.gap, check.standard_error) = (Ok(gap), error);
            return check.passed().then(load).transpose();
        }

        tracing::info!("preparing {} for this checkpoint and checking it against f32, once", check.path);
        // First, so that the reference's memory is free again before the candidate takes its own.
        let expected = self.expected()?;
        let mut model = load()?;
        let found = self.probes.probabilities(&mut *model, *batch_tokens)?;
        let gap = mean_gap(&found, expected);
        let error = standard_error(&found, expected, self.probes.rows.iter().map(|row| row.markers.len()));
        self.cache.write(&file, |file| write!(file, "[{gap}, {error}]"));
        (check.gap, check.standard_error) = (Ok(gap), error);
        Ok(check.passed().then_some(model))
    }

    fn expected(&self) -> Result<&[f32]> {
        if let Some(expected) = self.expected.get() {
            return Ok(expected);
        }
        let Checkpoint { config, weights, .. } = self.checkpoint;
        let mut model = Model::load(config, weights, Plain::reference())?;
        let expected = self.probes.probabilities(&mut model, usize::MAX)?;
        Ok(self.expected.get_or_init(|| expected))
    }
}

/// The mean distance between two lists of probabilities. A NaN is as far off as can be.
pub fn mean_gap(found: &[f32], expected: &[f32]) -> f32 {
    let gap: f32 = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs()).sum();
    if found.len() == expected.len() { (gap / expected.len() as f32).min(1.0) } else { 1.0 }
}

/// The standard error of [`mean_gap`]. The probabilities of one row, which has so many `options`, move
/// together, so each row counts as one sample.
fn standard_error(found: &[f32], expected: &[f32], options: impl Iterator<Item = usize>) -> f32 {
    let mean = mean_gap(found, expected);
    let mut excesses = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs() - mean);
    let squares: f32 = options.map(|count| excesses.by_ref().take(count).sum::<f32>().powi(2)).sum();
    (squares.sqrt() / expected.len() as f32).min(1.0)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::{
        backend::Device,
        model::{Logits, Row},
    };

    /// The plain backend, with `spoil` applied to every logit.
    struct Wrong(Model<Plain>, fn(f32) -> Result<f32>);

    impl Forward for Wrong {
        fn forward(&mut self, rows: &[Row]) -> Result<Vec<Logits>> {
            let mut logits = self.0.forward(rows)?;
            for logit in logits.iter_mut().flat_map(|row| &mut row.options) {
                *logit = (self.1)(*logit)?;
            }
            Ok(logits)
        }
    }

    fn candidate<'a>(
        tiny: &'a Checkpoint,
        loads: &'a Cell<usize>,
        path: &str,
        spoil: fn(f32) -> Result<f32>,
    ) -> Candidate<'a> {
        let load = move || {
            loads.set(loads.get() + 1);
            let model = Model::load(&tiny.config, &tiny.weights, Plain::reference())?;
            Ok(Box::new(Wrong(model, spoil)) as Box<dyn Forward>)
        };
        Candidate {
            report: Report::new(Device::Cpu, Precision::F16, path, 512),
            is_exact: false,
            load: Box::new(load),
        }
    }

    #[test]
    fn wrong_and_failing_paths_are_stepped_past_and_verdicts_are_remembered() {
        let (tiny, loads, root) = (Checkpoint::tiny(), Cell::new(0), tempfile::tempdir().unwrap());
        let (probes, cache) = (Probes::self_check(&tiny).unwrap(), Cache::new(Some(root.path()), "tiny"));
        assert!(probes.rows.iter().map(|row| row.markers.len()).sum::<usize>() >= 60);
        // The second start loads only the path that gave no verdict, and the one that passed.
        for expected_loads in [4, 2] {
            let candidates = [
                candidate(&tiny, &loads, "skewed", |logit| Ok(1.5 * logit)),
                candidate(&tiny, &loads, "overflowing", |_| Ok(f32::NAN)),
                candidate(&tiny, &loads, "broken", |_| Err(Error::Unavailable("no kernel".into()))),
                candidate(&tiny, &loads, "sound", Ok),
                candidate(&tiny, &loads, "slower", Ok),
            ];
            let report = Judge::new(&tiny, &probes, &cache).first_sound(candidates).unwrap().report;
            assert_eq!(report.path, "sound");
            assert_eq!(
                report.checks.iter().map(Check::passed).collect::<Vec<_>>(),
                [false, false, false, true]
            );
            assert_eq!(report.checks[2].to_string(), "broken in f16 cannot run: no kernel");
            assert_eq!(loads.take(), expected_loads);
        }
    }

    #[test]
    fn int8_does_not_pass_on_a_mean_that_one_row_decides() {
        let check = |precision, gaps: [f32; 4]| {
            let (found, expected) = (gaps.map(|gap| [0.5 + gap, 0.5 - gap]).concat(), [0.5; 8]);
            let standard_error = standard_error(&found, &expected, [2; 4].into_iter());
            Check { path: "path".into(), precision, gap: Ok(mean_gap(&found, &expected)), standard_error }
        };
        assert!(check(Precision::Int8, [0.016; 4]).passed());
        // These four have a mean of 0.016 and a deviation of 0.016 · √3, which is divided by √4.
        let uneven = [0.0, 0.064, 0.0, 0.0];
        assert_eq!(
            check(Precision::Int8, uneven).to_string(),
            "path in int8 fails the self-check: mean gap to f32 0.0160 ± 0.0139, limit 0.02"
        );
        assert!(check(Precision::Bf16, uneven).passed());
    }

    #[test]
    fn a_path_that_was_asked_for_and_fails_is_an_error_with_its_gap() {
        let (tiny, loads, cache) = (Checkpoint::tiny(), Cell::new(0), Cache::default());
        let (probes, only) =
            (Probes::self_check(&tiny).unwrap(), candidate(&tiny, &loads, "flat", |_| Ok(0.0)));
        let error = Judge::new(&tiny, &probes, &cache).first_sound([only]).err().unwrap().to_string();
        assert!(error.starts_with("flat in f16 fails the self-check: mean gap to f32 0."), "{error}");
    }
}
