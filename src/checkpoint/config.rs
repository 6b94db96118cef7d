//! The two configuration files of a checkpoint, checked and brought into one shape.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::{Binning, Error, File};
use crate::{model::HEAD_DIM, protocol::Question};

/// Far more than any encoder has.
const MOST_LAYERS: usize = 1024;

/// What `rl_agent_config.json` and `encoder/config.json` say.
#[derive(Clone, Debug)]
pub struct Config {
    /// The shape of the ModernBERT encoder.
    pub encoder: Encoder,
    /// Transformer layers in the decision head.
    pub head_layers: usize,
    /// Outputs of the act head.
    pub actions: usize,
    /// The trained row length, in tokens.
    pub max_len: usize,
    /// The trained budget of a row's instructions and options, in tokens.
    pub head_max_len: usize,
    /// A temperature for each question type, as written: neither checked nor clamped.
    pub temperature: [Value; 3],
    /// Temperatures by bucket, such as `choice:3-5`, as written.
    pub temperature_by_options: IndexMap<String, Value>,
    /// By bucket, what the top probability is reported as. Only a calibration file sets it.
    pub binning_map: Option<IndexMap<String, Binning>>,
    /// How options are positioned in the encoder.
    pub option_layout: OptionLayout,
    /// The most options that `layad tune` trained it on in one row, or 0. That many need no tournament.
    pub options_per_row: usize,
    /// If `layad tune` gave it a new head, the only questions that it can answer; otherwise empty.
    pub known_questions: Vec<Question>,
}

/// The shape of a ModernBERT encoder.
#[derive(Clone, Debug)]
pub struct Encoder {
    /// Rows of the embedding table.
    pub vocabulary: usize,
    /// Width of the residual stream; a multiple of the head size, 64.
    pub width: usize,
    /// Width of the MLP after its gate.
    pub mlp_width: usize,
    /// For each layer, whether its attention slides.
    pub sliding: Vec<bool>,
    /// How many positions to either side a sliding layer sees.
    pub window: usize,
    /// The rotary base of full-attention layers.
    pub full_theta: f32,
    /// The rotary base of sliding layers.
    pub sliding_theta: f32,
    /// The longest row, in tokens.
    pub max_positions: usize,
    /// The epsilon of the encoder's norms.
    pub norm_eps: f32,
}

/// How options are positioned in the encoder.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum OptionLayout {
    /// One after another, like any text.
    #[default]
    Sequential,
    /// All from the same position and blind to each other, so that their order cannot matter.
    Parallel,
}

#[derive(Deserialize)]
struct AgentFile {
    head_layers: usize,
    max_len: Option<usize>,
    head_max_len: Option<usize>,
    temperature: Option<[Value; 3]>,
    temperature_by_options: Option<IndexMap<String, Value>>,
    act_costs: Option<IndexMap<String, Value>>,
    option_layout: Option<OptionLayout>,
    options_per_row: Option<usize>,
    known_questions: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct EncoderFile {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    local_attention: usize,
    max_position_embeddings: usize,
    norm_eps: f32,
    hidden_activation: String,
    attention_bias: bool,
    mlp_bias: bool,
    norm_bias: bool,
    // Written by transformers 5.
    layer_types: Option<Vec<LayerType>>,
    rope_parameters: Option<RopeParameters>,
    // Written by transformers 4.
    global_attn_every_n_layers: Option<usize>,
    global_rope_theta: Option<f32>,
    local_rope_theta: Option<f32>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    FullAttention,
    SlidingAttention,
}

#[derive(Deserialize)]
struct RopeParameters {
    full_attention: Rope,
    sliding_attention: Rope,
}

#[derive(Deserialize)]
struct Rope {
    rope_theta: f32,
    rope_type: Option<String>,
}

impl Config {
    pub(super) fn parse(agent: &File, encoder: &File) -> Result<Self, Error> {
        let file: AgentFile = agent.json()?;
        let known = file.known_questions.iter().flatten().map(Question::from_value);
        let config = Self {
            encoder: Encoder::parse(encoder)?,
            head_layers: file.head_layers,
            actions: file.act_costs.map_or(0, |costs| costs.len()) + 1,
            max_len: file.max_len.unwrap_or(512),
            head_max_len: file.head_max_len.unwrap_or(192),
            temperature: file.temperature.unwrap_or([1.into(), 1.into(), 1.into()]),
            temperature_by_options: file.temperature_by_options.unwrap_or_default(),
            binning_map: None,
            option_layout: file.option_layout.unwrap_or_default(),
            options_per_row: file.options_per_row.unwrap_or(0),
            known_questions: known.collect::<Result<_, _>>().map_err(|error| agent.invalid(error))?,
        };
        let longest = config.encoder.max_positions;
        if !(1..=longest).contains(&config.max_len) || config.head_max_len == 0 {
            let reason = format!(
                "max_len must be from 1 to the encoder's {longest} positions, and head_max_len positive"
            );
            return Err(agent.invalid(reason));
        }
        Ok(config)
    }

    /// Whether the head has an answer to `question`.
    pub fn knows(&self, question: &Question) -> bool {
        let known = &self.known_questions;
        known.is_empty() || known.iter().any(|known| known.wording() == question.wording())
    }
}

impl Encoder {
    pub(super) fn parse(file: &File) -> Result<Self, Error> {
        file.json::<EncoderFile>()?.check().map_err(|reason| file.invalid(reason))
    }
}

impl EncoderFile {
    fn check(self) -> Result<Encoder, String> {
        if self.hidden_size == 0 || self.hidden_size != self.num_attention_heads.saturating_mul(HEAD_DIM) {
            return Err(format!("hidden_size must be {HEAD_DIM} times num_attention_heads"));
        }
        if self.hidden_activation != "gelu" || self.attention_bias || self.mlp_bias || self.norm_bias {
            return Err("only ModernBERT with the gelu activation and no biases is supported".into());
        }
        if !(1..=MOST_LAYERS).contains(&self.num_hidden_layers) {
            return Err(format!("num_hidden_layers must be from 1 to {MOST_LAYERS}"));
        }
        let sliding: Vec<bool> = match (self.layer_types, self.global_attn_every_n_layers) {
            (Some(types), _) => types.iter().map(|layer| *layer == LayerType::SlidingAttention).collect(),
            (None, Some(every @ 1..)) => (0..self.num_hidden_layers).map(|i| i % every != 0).collect(),
            _ => return Err("it has neither layer_types nor global_attn_every_n_layers".into()),
        };
        if sliding.len() != self.num_hidden_layers {
            return Err("layer_types must have num_hidden_layers entries".into());
        }
        let (full_theta, sliding_theta) = match (self.rope_parameters, self.global_rope_theta) {
            (Some(RopeParameters { full_attention: full, sliding_attention: sliding }), _) => {
                if [full.rope_type, sliding.rope_type].iter().flatten().any(|name| name != "default") {
                    return Err("only the default rope_type is supported".into());
                }
                (full.rope_theta, sliding.rope_theta)
            }
            (None, Some(full)) => (full, self.local_rope_theta.unwrap_or(full)),
            _ => return Err("it has neither rope_parameters nor global_rope_theta".into()),
        };
        if [full_theta, sliding_theta, self.norm_eps].iter().any(|value| !value.is_normal() || *value < 0.0) {
            return Err("rope_theta and norm_eps must be positive".into());
        }
        Ok(Encoder {
            vocabulary: self.vocab_size,
            width: self.hidden_size,
            mlp_width: self.intermediate_size,
            sliding,
            window: self.local_attention / 2,
            full_theta,
            sliding_theta,
            max_positions: self.max_position_embeddings,
            norm_eps: self.norm_eps,
        })
    }
}
