//! The checkpoint that is being made.

use std::{borrow::Cow, fs, io};

use half::{f16, vec::HalfFloatVecExt};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{
    destination::{Destination, Stage},
    wiring::{Tensors, Values},
};
use crate::{
    checkpoint::{Base, FILES, Weight},
    tune::{Error, Result},
};

/// The share of a bare encoder's layers that is kept. The last ones of a masked language model serve
/// to predict tokens, and say less about the text as a whole.
const KEPT_LAYERS: f64 = 0.8;
/// Values converted at a time.
const CHUNK: usize = 1 << 20;

enum Tensor {
    Stored(Weight),
    Made(Values),
}

impl safetensors::View for &Tensor {
    fn dtype(&self) -> safetensors::Dtype {
        safetensors::Dtype::F16
    }

    fn shape(&self) -> &[usize] {
        match self {
            Tensor::Stored(weight) => weight.shape(),
            Tensor::Made(made) => &made.shape,
        }
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let mut bytes = Vec::with_capacity(self.data_len());
        let mut push =
            |values: &[f32]| bytes.extend(bytemuck::cast_slice(&Vec::<f16>::from_f32_slice(values)));
        match self {
            Tensor::Made(made) => push(&made.values),
            Tensor::Stored(weight) => {
                let count = self.data_len() / size_of::<f16>();
                for start in (0..count).step_by(CHUNK) {
                    let mut values = vec![0.0; CHUNK.min(count - start)];
                    weight.read(start, &mut values);
                    push(&values);
                }
                weight.release();
            }
        }
        bytes.into()
    }

    fn data_len(&self) -> usize {
        self.shape().iter().product::<usize>() * size_of::<f16>()
    }
}

/// The five files of a checkpoint, open to change.
pub struct Draft<'a> {
    /// `rl_agent_config.json`.
    pub agent: Value,
    encoder: Value,
    tensors: IndexMap<String, Tensor>,
    base: &'a Base,
}

impl<'a> Draft<'a> {
    /// A copy of the Laya checkpoint `base`, whose `rl_agent_config.json` is `agent`.
    pub fn copy(base: &'a Base, agent: &Value) -> Result<Self> {
        let stored = |name: String| Ok((name.clone(), Tensor::Stored(base.weights.any(&name)?)));
        let tensors = base.weights.names().into_iter().map(stored).collect::<Result<_>>()?;
        Ok(Self { agent: agent.clone(), encoder: base.encoder.clone(), tensors, base })
    }

    /// The first `layers` of the encoder of `base`, under a blank head.
    pub fn with_new_head(base: &'a Base, layers: Option<usize>) -> Result<Self> {
        let all = base.shape.sliding.len();
        let share = if base.laya.is_some() { 1.0 } else { KEPT_LAYERS };
        let layers = layers.unwrap_or((share * all as f64).round() as usize);
        if !(1..=all).contains(&layers) {
            return Err(Error::Setting(format!("the encoder has {all} layers, so {layers} cannot be kept")));
        }
        let mut encoder = base.encoder.clone();
        encoder["num_hidden_layers"] = layers.into();
        if let Some(types) = encoder.get_mut("layer_types").and_then(Value::as_array_mut) {
            types.truncate(layers);
        }
        let kept: Vec<String> = ((0..layers).map(|layer| format!("layers.{layer}.")))
            .chain(["embeddings.".into(), "final_norm.".into()])
            .collect();
        let mut tensors = IndexMap::new();
        for name in base.weights.names() {
            let inner = name.trim_start_matches("encoder.").trim_start_matches("model.");
            if kept.iter().any(|prefix| inner.starts_with(prefix)) {
                tensors.insert(format!("encoder.{inner}"), Tensor::Stored(base.weights.any(&name)?));
            }
        }
        let origin =
            base.laya.as_ref().map_or(base.repo.as_str().into(), |laya| laya.agent["encoder"].clone());
        let agent = json!({
            "encoder": origin, "head_layers": 1, "max_len": 512, "head_max_len": 192,
            "act_costs": {"escalate": 0.5}, "option_layout": "parallel",
        });
        let mut draft = Self { agent, encoder, tensors, base };
        draft.replace(Tensors::blank(base.shape.width));
        Ok(draft)
    }

    /// Puts `tensors` in place of those of the same names.
    pub fn replace(&mut self, tensors: Tensors) {
        self.tensors.extend(tensors.0.into_iter().map(|(name, values)| (name, Tensor::Made(values))));
    }

    /// Writes the checkpoint into a hidden folder beside `destination`.
    pub fn stage(&self, destination: &Destination) -> Result<Stage> {
        let stage = destination.stage()?;
        let [agent, encoder, tokenizer_config, tokenizer, weights] = FILES;
        stage.write_json(agent, &self.agent)?;
        stage.write_json(encoder, &self.encoder)?;
        stage.write(tokenizer_config, &self.base.tokenizer_config)?;
        stage.write(tokenizer, &self.base.tokenizer)?;
        let path = stage.folder.join(weights);
        let metadata = Some([("format".into(), "pt".into())].into());
        (safetensors::serialize_to_file(&self.tensors, metadata, &path).map_err(io::Error::other))
            // The library makes the file private, which would lock out a server run by another user.
            .and_then(|()| fs::set_permissions(&path, stage.folder.join(agent).metadata()?.permissions()))
            .and_then(|()| fs::File::options().append(true).open(&path)?.sync_all())
            .map_err(Error::file(&path))?;
        Ok(stage)
    }
}
