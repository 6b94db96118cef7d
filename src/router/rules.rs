//! The one rule mechanism: conditions on answers, ordered rules, and tags.

use std::fmt;

use indexmap::IndexMap;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::config::values;
use super::frontier::Picker;
use crate::protocol::Answer;

/// Answers by question id.
pub type Answers = IndexMap<String, Answer>;

/// What one answer must be. Bounds are inclusive.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Condition {
    /// The option chosen.
    pub is: Option<String>,
    /// The lowest score, or probability of yes.
    #[serde(deserialize_with = "values::optional::amount")]
    pub at_least: Option<f64>,
    /// The highest.
    #[serde(deserialize_with = "values::optional::amount")]
    pub at_most: Option<f64>,
    /// The lowest confidence.
    #[serde(deserialize_with = "values::optional::fraction")]
    pub confidence: Option<f64>,
}

/// How answers stand to conditions, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// An answer is not what is asked for.
    Fails,
    /// Every answer is, but one is below its confidence floor.
    Unsure,
    /// Every condition holds.
    Holds,
}

impl Condition {
    fn judge(&self, answer: &Answer) -> Verdict {
        let matches = self.is.as_deref().is_none_or(|wanted| answer.choice() == Some(wanted))
            && self.at_least.is_none_or(|bound| answer.value().is_some_and(|value| value >= bound))
            && self.at_most.is_none_or(|bound| answer.value().is_some_and(|value| value <= bound));
        let is_sure =
            self.confidence.is_none_or(|floor| answer.confidence().is_some_and(|value| value >= floor));
        match (matches, is_sure) {
            (false, _) => Verdict::Fails,
            (true, false) => Verdict::Unsure,
            (true, true) => Verdict::Holds,
        }
    }
}

/// Conditions by question id, all of which must hold. With none, it always does.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct When(pub IndexMap<String, Condition>);

impl When {
    /// The verdict of the worst condition.
    pub fn judge(&self, answers: &Answers) -> Verdict {
        let verdicts = self
            .0
            .iter()
            .map(|(id, condition)| answers.get(id).map_or(Verdict::Fails, |it| condition.judge(it)));
        verdicts.min().unwrap_or(Verdict::Holds)
    }
}

/// What a rule does when it is the first that holds.
#[derive(Clone, Debug)]
pub enum Action {
    /// Go to this model.
    Model(String),
    /// Stay on the current model.
    Keep,
    /// Pick from the frontier.
    Select(Picker),
}

/// One of a router's ordered rules.
#[derive(Clone, Debug)]
pub struct Rule {
    /// When it holds.
    pub when: When,
    /// What it does.
    pub action: Action,
    /// A word for the caller.
    pub label: Option<String>,
}

/// One way for a tag to hold.
#[derive(Clone, Debug, Default)]
pub struct Case {
    /// Its conditions.
    pub when: When,
    /// A label under which it never holds.
    pub unless_label: Option<String>,
}

/// A word for the caller that holds when any of its cases does, whichever rule won.
#[derive(Clone, Debug)]
pub struct Tag(pub Vec<Case>);

impl Tag {
    /// Whether it holds for these answers, given the winning rule's label.
    pub fn holds(&self, answers: &Answers, label: Option<&str>) -> bool {
        self.0.iter().any(|case| {
            case.when.judge(answers) == Verdict::Holds
                && case.unless_label.as_deref().is_none_or(|it| Some(it) != label)
        })
    }
}

// Serde's `flatten` and `untagged` would do the next two jobs, but they lose the path to a mistake.

impl<'de> Deserialize<'de> for Case {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Keys;
        impl<'de> Visitor<'de> for Keys {
            type Value = Case;
            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a table of conditions by question")
            }
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Case, A::Error> {
                let mut case = Case::default();
                while let Some(key) = map.next_key::<String>()? {
                    match key.as_str() {
                        "unless_label" => case.unless_label = Some(map.next_value()?),
                        _ => _ = case.when.0.insert(key, map.next_value()?),
                    }
                }
                Ok(case)
            }
        }
        deserializer.deserialize_map(Keys)
    }
}

impl<'de> Deserialize<'de> for Tag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Vec<Case>;
            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a table of conditions by question, or an array of such tables")
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<Case>, A::Error> {
                Ok(vec![Case::deserialize(MapAccessDeserializer::new(map))?])
            }
            fn visit_seq<A: SeqAccess<'de>>(self, cases: A) -> Result<Vec<Case>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(cases))
            }
        }
        deserializer.deserialize_any(OneOrMany).map(Self)
    }
}

impl fmt::Display for When {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let describe = |(id, condition): (&String, &Condition)| {
            let parts = [
                condition.is.as_ref().map(|option| format!("is {option}")),
                condition.at_least.map(|bound| format!("at least {bound}")),
                condition.at_most.map(|bound| format!("at most {bound}")),
                condition.confidence.map(|floor| format!("with confidence {floor} or more")),
            ];
            format!("{id} {}", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
        };
        let conditions: Vec<_> = self.0.iter().map(describe).collect();
        formatter.write_str(&if conditions.is_empty() { "always".into() } else { conditions.join(" and ") })
    }
}
