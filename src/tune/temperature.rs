//! Finds the temperature at which logits best predict their labels.

use std::ops::RangeInclusive;

use crate::model::softmax;

/// A row's logits and its label's weight for each option.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub logits: &'a [f32],
    pub target: &'a [f64],
}

impl Sample<'_> {
    pub fn probabilities(&self, temperature: f64) -> Vec<f64> {
        softmax(self.logits, temperature as f32).into_iter().map(f64::from).collect()
    }

    /// The cross-entropy at `temperature`.
    pub fn loss(&self, temperature: f64) -> f64 {
        let pairs = self.target.iter().zip(self.probabilities(temperature));
        pairs.map(|(target, p)| -target * (p + f64::from(f32::MIN_POSITIVE)).ln()).sum()
    }
}

/// The mean cross-entropy at `temperature`.
pub fn loss(samples: &[Sample], temperature: f64) -> f64 {
    samples.iter().map(|sample| sample.loss(temperature)).sum::<f64>() / samples.len() as f64
}

/// The temperature within `range` that has the least cross-entropy.
pub fn fit(samples: &[Sample], range: RangeInclusive<f64>) -> f64 {
    // The loss is convex in 1/T, so its slope changes sign once.
    let slope = |temperature: f64| {
        let of = |sample: &Sample| {
            let parts = sample.probabilities(temperature).into_iter().zip(sample.target).zip(sample.logits);
            parts.map(|((p, target), &logit)| (p - target) * f64::from(logit)).sum::<f64>()
        };
        samples.iter().map(of).sum::<f64>()
    };
    let (mut low, mut high) = range.into_inner();
    for _ in 0..24 {
        let middle = (low * high).sqrt();
        *if slope(middle) > 0.0 { &mut low } else { &mut high } = middle;
    }
    (low * high).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fitted_temperature_makes_confidence_equal_accuracy() {
        // Right three times in four with a lead of 3, so 3 / T must be ln 3.
        let sample = |target| Sample { logits: &[3.0, 0.0], target };
        let samples = [[1.0, 0.0].as_slice(), &[1.0, 0.0], &[1.0, 0.0], &[0.0, 1.0]].map(sample);
        assert!((fit(&samples, 0.5..=5.0) - 3.0 / 3f64.ln()).abs() <= 1e-4);
        assert!((fit(&samples[..3], 0.5..=5.0) - 0.5).abs() <= 1e-4);
        assert!((fit(&samples[3..], 0.5..=5.0) - 5.0).abs() <= 1e-4);
    }
}
