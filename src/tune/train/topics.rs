//! The questions that a new head learns, and a number for each of their options.

use indexmap::IndexMap;

use super::Item;
use crate::tune::{Dataset, Error, Result};

/// The fewest training rows that a question can be learnt from.
const FEWEST_ROWS: usize = 10;
/// A new head takes one option for this many channels of the encoder. Each option uses two, and
/// the rest must still tell the options apart.
const CHANNELS_PER_OPTION: usize = 6;

/// A question, whatever its id and the order of its options, which a new head cannot see.
pub struct Topic {
    /// The number of its first option; the others follow.
    pub first: usize,
    /// How many options it has.
    pub options: usize,
    /// Its training rows.
    pub members: Vec<Member>,
}

/// A training row of a [`Topic`].
pub struct Member {
    /// Its index among the items.
    pub item: usize,
    /// The topic's option at each of its markers.
    pub options: Vec<usize>,
}

/// Groups the training `items` by topic, and refuses what a head of this `width` cannot learn.
pub fn topics(data: &Dataset, items: &[Item], width: usize) -> Result<Vec<Topic>> {
    let (mut topics, mut total) = (IndexMap::new(), 0);
    let mut by_question = Vec::new();
    for asked in &data.questions {
        let (wording, options) = (asked.question.wording(), &asked.question.options);
        let place = |option: usize| wording.2.partition_point(|text| **text < *options[option].text);
        let places: Vec<usize> = super::slots(&asked.question).into_iter().map(place).collect();
        let entry = topics.entry(wording);
        by_question.push((entry.index(), places));
        entry.or_insert_with(|| {
            total += options.len();
            (&asked.id, Topic { first: total - options.len(), options: options.len(), members: Vec::new() })
        });
    }
    let most = width / CHANNELS_PER_OPTION;
    if total > most {
        return Err(Error::Data(format!(
            "its questions have {total} options in all, and a new head on this encoder takes {most}; tune fewer \
             questions at once, or start from a Laya checkpoint"
        )));
    }
    for (item, Item { question, .. }) in items.iter().enumerate() {
        let (topic, options) = &by_question[*question];
        topics[*topic].1.members.push(Member { item, options: options.clone() });
    }
    let enough = |(id, topic): (&String, Topic)| match topic.members.len() {
        FEWEST_ROWS.. => Ok(topic),
        rows => Err(Error::Data(format!(
            "question {id} has {rows} rows to train on, which is too few: a new head needs {FEWEST_ROWS} for each \
             wording of a question"
        ))),
    };
    topics.into_values().map(enough).collect()
}
