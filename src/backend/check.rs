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
        self.gap.as_ref().is_ok_and(|gap| *gap <= self.limit())
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} in {} ", self.path, self.precision)?;
        let verdict = if self.passed() { "passes" } else { "fails" };
        match &self.gap {
            Ok(gap) => {
                write!(f, "{verdict} the self-check: mean gap to f32 {gap:.4}, limit {}", self.limit())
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
            let mut check = Check { path: report.path.clone(), precision: report.precision, gap: Ok(0.0) };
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
        let parse = |path: &_| Ok(serde_json::from_slice::<f32>(&std::fs::read(path)?)?);
        if let Some(gap) = self.cache.read(&file, parse) {
            check.gap = Ok(gap);
            return check.passed().then(load).transpose();
        }

        tracing::info!("preparing {} for this checkpoint and checking it against f32, once", check.path);
        // First, so that the reference's memory is free again before the candidate takes its own.
        let expected = self.expected()?;
        let mut model = load()?;
        let found = self.probes.probabilities(&mut *model, *batch_tokens)?;
        let gap = mean_gap(&found, expected);
        self.cache.write(&file, |file| write!(file, "{gap}"));
        check.gap = Ok(gap);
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
    fn a_path_that_was_asked_for_and_fails_is_an_error_with_its_gap() {
        let (tiny, loads, cache) = (Checkpoint::tiny(), Cell::new(0), Cache::default());
        let (probes, only) =
            (Probes::self_check(&tiny).unwrap(), candidate(&tiny, &loads, "flat", |_| Ok(0.0)));
        let error = Judge::new(&tiny, &probes, &cache).first_sound([only]).err().unwrap().to_string();
        assert!(error.starts_with("flat in f16 fails the self-check: mean gap to f32 0."), "{error}");
    }
}
