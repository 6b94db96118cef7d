//! What logits are divided by before they become probabilities.

use std::{collections::HashMap, ops::RangeInclusive};

use serde_json::Value;

use crate::{
    checkpoint::{Binning, Calibration, Config},
    protocol::{Kind, bucket},
};

/// Upstream's bounds. A lower temperature turns near ties into certainties.
const LOWEST: f64 = 0.5;
const HIGHEST: f64 = 5.0;

/// A checkpoint's temperatures, clamped as upstream clamps them.
#[derive(Clone, Debug, PartialEq)]
pub struct Temperatures {
    by_kind: [f32; 3],
    by_bucket: HashMap<String, f32>,
    binning: HashMap<String, Binning>,
    corrections: Vec<String>,
}

impl Temperatures {
    /// What every temperature is held within.
    pub const RANGE: RangeInclusive<f64> = LOWEST..=HIGHEST;

    /// Those of `config`. One that is not a finite number becomes 1.
    pub fn new(config: &Config) -> Self {
        Self::of(config.into())
    }

    /// Those of `calibration`.
    pub fn of(calibration: Calibration) -> Self {
        let mut corrections = Vec::new();
        let mut clamp = |name: &str, written: &Value| {
            let number = written.as_f64().or_else(|| written.as_str()?.trim().parse().ok());
            let used = number.filter(|number| number.is_finite()).map_or(1.0, |it| it.clamp(LOWEST, HIGHEST));
            if number != Some(used) {
                corrections.push(format!("{name} is {written} and acts as {used}"));
            }
            used as f32
        };
        let by_kind = Kind::ALL.map(|kind| clamp(kind.name(), &calibration.temperature[kind as usize]));
        let buckets = calibration.temperature_by_options.iter();
        let by_bucket = buckets.map(|(name, written)| (name.clone(), clamp(name, written))).collect();
        let binning = calibration.binning_map.into_iter().flatten().collect();
        Self { by_kind, by_bucket, binning, corrections }
    }

    /// The temperature of a row of `kind` with this many `options`.
    pub fn get(&self, kind: Kind, options: usize) -> f32 {
        self.by_bucket.get(&bucket(kind, options)).copied().unwrap_or(self.by_kind[kind as usize])
    }

    /// The confidence to report for a `top` probability: itself, unless a calibration file bins it.
    pub fn confidence(&self, kind: Kind, options: usize, top: f64) -> f64 {
        self.binning.get(&bucket(kind, options)).map_or(top, |binning| binning.apply(top))
    }

    /// What a user should know before trusting the confidences.
    pub fn warning(&self) -> Option<String> {
        if !self.corrections.is_empty() {
            let corrections = self.corrections.join("; ");
            return Some(format!("temperatures are held between {LOWEST} and {HIGHEST}: {corrections}"));
        }
        let unfitted = self.by_kind.iter().chain(self.by_bucket.values()).all(|&value| value == 1.0);
        unfitted.then(|| "no temperatures were fitted, so confidences may be too high".into())
    }
}
