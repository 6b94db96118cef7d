//! Upstream's calibration file, which replaces a checkpoint's temperatures and leaves its weights.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Config, Error};
use crate::protocol::Kind;

/// All that turns a checkpoint's logits into confidences.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(expecting = "an object")]
pub struct Calibration {
    /// A temperature for each question type, as written.
    pub temperature: [Value; 3],
    /// Temperatures by bucket, as written.
    #[serde(default)]
    pub temperature_by_options: IndexMap<String, Value>,
    /// By bucket, what the top probability is reported as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binning_map: Option<IndexMap<String, Binning>>,
    /// The repo that it was fitted for.
    #[serde(default)]
    pub model_id_or_path: Option<String>,
    /// The checkpoint's place in that repo.
    #[serde(default)]
    pub subfolder: Option<String>,
}

/// A value for each equal part of the range from 0 to 1.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "UncheckedBinning")]
pub struct Binning {
    bins: usize,
    values: Vec<f64>,
}

#[derive(Deserialize)]
struct UncheckedBinning {
    bins: usize,
    values: Vec<f64>,
}

impl TryFrom<UncheckedBinning> for Binning {
    type Error = &'static str;

    fn try_from(UncheckedBinning { bins, values }: UncheckedBinning) -> Result<Self, Self::Error> {
        let is_sound = bins > 0 && values.len() == bins && values.iter().all(|it| (0.0..=1.0).contains(it));
        is_sound
            .then_some(Self { bins, values })
            .ok_or("it needs a value from 0 to 1 for each of at least one bin")
    }
}

impl Binning {
    /// The value of the bin that `probability` is in.
    pub fn apply(&self, probability: f64) -> f64 {
        self.values[((probability * self.bins as f64) as usize).min(self.bins - 1)]
    }
}

impl Calibration {
    /// Reads the `text` of the calibration file that messages call `file`.
    pub fn parse(file: &str, text: &str) -> Result<Self, Error> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
            .map_err(|error| Error::Setting(format!("{file} is not a calibration file: {error}")))
    }

    /// The file's contents, for a checkpoint whose `rl_agent_config.json` is `agent`.
    pub fn to_json(&self, agent: &Value) -> Value {
        let mut config = agent.as_object().map_or_else(Map::new, Clone::clone);
        config.retain(|key, _| !matches!(key.as_str(), "temperature" | "temperature_by_options"));
        let mut json = serde_json::json!(self);
        (json["version"], json["config"]) = (2.into(), config.into());
        json
    }

    /// The same, with one `temperature` for every question of `kind`.
    pub fn with(mut self, kind: Kind, temperature: f64) -> Self {
        self.temperature[kind as usize] = temperature.into();
        self.temperature_by_options.retain(|bucket, _| !bucket.starts_with(kind.name()));
        self
    }

    pub(super) fn apply(&self, config: &mut Config) {
        config.temperature.clone_from(&self.temperature);
        config.temperature_by_options.clone_from(&self.temperature_by_options);
        config.binning_map.clone_from(&self.binning_map);
    }
}

impl From<&Config> for Calibration {
    fn from(config: &Config) -> Self {
        Self {
            temperature: config.temperature.clone(),
            temperature_by_options: config.temperature_by_options.clone(),
            binning_map: config.binning_map.clone(),
            model_id_or_path: None,
            subfolder: None,
        }
    }
}
