//! The optional fields of a request.

use std::{collections::HashMap, str::FromStr};

use super::{
    Dialect, Kind, bucket,
    field::{Result, wrong_value},
    json::Json,
};

/// How a request wants its questions answered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// The checkpoint; `None`, `auto` and Jev's names leave the choice to the engine.
    pub model: Option<String>,
    /// A checkpoint's name, used when `model` leaves the choice open.
    pub task: Option<String>,
    /// The state's language code.
    pub lang: Option<String>,
    /// A language code that counts for less than `lang`.
    pub lang_guess: Option<String>,
    /// The longest row, in tokens.
    pub max_len: Option<usize>,
    /// Clips each question's instructions and options to about this many tokens, as upstream does.
    pub head_max_len: Option<usize>,
    /// What to do with a state that does not fit, in place of the engine's setting.
    pub overflow: Option<Overflow>,
    /// Marks answers whose top probability is lower.
    pub min_confidence: Option<MinConfidence>,
}

/// What happens to a state that does not fit its row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    /// The request is refused.
    #[default]
    Error,
    /// An array keeps its end, and anything else its start.
    Truncate,
    /// It is read in overlapping windows, and the most decided one answers.
    Scan,
    /// As `Truncate`, but to the length that the checkpoint was trained on. Only a question that
    /// is over the checkpoint's head budget makes its row longer.
    Trained,
    /// As `Trained`, but the middle goes. That of a very long text is never tokenized, and its
    /// count in the reply is an estimate.
    BothEnds,
}

/// The top probability below which an answer is marked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MinConfidence {
    /// For questions whose bucket is not listed.
    pub default: f64,
    /// By [`bucket`].
    pub buckets: HashMap<String, f64>,
}

impl FromStr for Overflow {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "error" => Ok(Self::Error),
            "truncate" => Ok(Self::Truncate),
            "scan" => Ok(Self::Scan),
            _ => Err("must be error, truncate or scan".into()),
        }
    }
}

impl MinConfidence {
    /// The threshold for a question of `kind` with this many `options`.
    pub fn threshold(&self, kind: Kind, options: usize) -> f64 {
        self.buckets.get(&bucket(kind, options)).copied().unwrap_or(self.default)
    }

    fn read(value: &Json) -> Result<Self> {
        let fraction = |value: &Json| {
            let number = value.as_f64().filter(|number| (0.0..=1.0).contains(number));
            number.ok_or_else(|| wrong_value("must be a number from 0 to 1"))
        };
        let entries = match value {
            Json::Object(entries) if !entries.is_empty() => entries,
            other => return Ok(Self { default: fraction(other)?, ..Self::default() }),
        };
        let known: Vec<_> =
            Kind::ALL.iter().flat_map(|&kind| [2, 5, 10, 11].map(|n| bucket(kind, n))).collect();
        let read = |(key, value): &(Box<str>, Json)| {
            let key = key.to_string();
            let threshold = match key == "default" || known.contains(&key) {
                true => fraction(value),
                false => Err(wrong_value(format!("the keys are default, {}", known.join(", ")))),
            };
            threshold.map_err(|error| error.within(key.as_str())).map(|threshold| (key, threshold))
        };
        let mut buckets = entries.iter().map(read).collect::<Result<HashMap<_, _>>>()?;
        Ok(Self { default: buckets.remove("default").unwrap_or(0.0), buckets })
    }
}

impl Options {
    pub(super) fn read(body: &Json, dialect: Dialect) -> Result<Self> {
        let strict = dialect == Dialect::Jev;
        for hook in ["hooks", "on_predict_start", "on_predict_end", "hooks_raise", "hooks_timeout"] {
            refuse(body, hook, "hooks run inside a Python process")?;
        }
        if strict {
            refuse(body, "assets", "Laya reads only text")?;
        }
        let string = |key| body.optional(key, |value| value.string().map(String::from));
        // Upstream prints whatever it is given as a name.
        let name = |key| if strict { string(key) } else { Ok(body.get(key).map(Json::printed)) };
        let overflow = |mode: &Json| mode.string()?.parse().map_err(wrong_value);
        Ok(Self {
            model: name("model")?,
            task: name("task")?,
            lang: string("lang")?,
            lang_guess: string("lang_guess")?,
            max_len: body.optional("max_len", Json::positive)?,
            head_max_len: body.optional("head_max_len", Json::positive)?,
            overflow: if strict { body.optional("x_overflow", overflow)? } else { None },
            min_confidence: body.optional("min_confidence", MinConfidence::read)?,
        })
    }
}

/// Refuses the field `key`, which cannot be honoured for `reason`.
pub(super) fn refuse(body: &Json, key: &str, reason: &str) -> Result<()> {
    match body.get(key) {
        Some(_) => Err(wrong_value(format!("is not supported, since {reason}; leave it out")).within(key)),
        None => Ok(()),
    }
}
