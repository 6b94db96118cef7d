//! Sets rows aside that training never sees.

use indexmap::IndexMap;

use crate::{
    protocol::first_largest,
    tune::{Dataset, Error, Example, Result, Seen, seen::digest},
};

/// One state in this many is held out.
const STRIDE: usize = 5;
/// More held-out states than this would tell little more.
const MOST_HELD_OUT: usize = 1000;
/// The fewest states that can be split.
const FEWEST_STATES: usize = 20;

/// The rows to train on, shuffled, and the held-out ones.
///
/// Each label gets its share of both. Copies of a state stay together, and a state that the base was
/// trained on, which is `seen`, is never held out.
pub fn split(data: &Dataset, seen: &Seen, random: &mut fastrand::Rng) -> Result<(Dataset, Dataset)> {
    let mut copies: IndexMap<u64, &Example> = IndexMap::new();
    for example in &data.examples {
        copies.entry(digest(example)).or_insert(example);
    }
    let states = copies.len();
    if states < FEWEST_STATES {
        let advice = format!("tuning needs at least {FEWEST_STATES}, and does well with 100 for each label");
        return Err(Error::Data(format!("{states} different states are too few: {advice}")));
    }
    let mut unseen: Vec<_> = copies.into_iter().filter(|(_, example)| !seen.has(example)).collect();
    if unseen.len() < FEWEST_STATES / STRIDE {
        let advice = "add new rows, or start from the base that it was tuned from";
        return Err(Error::Data(format!(
            "the base was trained on these rows, so none can be held out: {advice}"
        )));
    }
    random.shuffle(&mut unseen);
    unseen.sort_by_key(|(_, example)| (example.labels[0].question, first_largest(&example.labels[0].target)));
    let count = (states / STRIDE).min(MOST_HELD_OUT).min(unseen.len());
    let mut held_out = Seen::default();
    (0..count).for_each(|index| held_out.add(unseen[(2 * index + 1) * unseen.len() / (2 * count)].1));
    let mut training = data.filter(|example| !held_out.has(example));
    random.shuffle(&mut training.examples);
    Ok((training, data.filter(|example| held_out.has(example))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tune::Given;

    /// A hundred states, a quarter of them labelled yes, and each a second time in other letters.
    fn data() -> Dataset {
        let rows = (0..100).map(|n| format!("state {n},{0}\nSTATE  {n},{0}\n", n % 4 == 0));
        let questions = serde_json::from_value(json!({"q": {"type": "noul"}})).unwrap();
        Dataset::parse(
            &format!("text,label\n{}", rows.collect::<String>()),
            &Given { questions, primary: None },
        )
        .unwrap()
    }

    #[test]
    fn copies_stay_together_and_each_label_gets_its_share() {
        let with_seed = |seed| split(&data(), &Seen::default(), &mut fastrand::Rng::with_seed(seed)).unwrap();
        let (training, held_out) = with_seed(0);
        assert_eq!((training.examples.len(), held_out.examples.len()), (160, 40));
        assert_eq!(held_out.labels().filter(|(_, label)| label.target[1] == 1.0).count(), 10);
        assert!(
            held_out.examples.chunks(2).all(|pair| pair[0].line % 2 == 0 && pair[1].line == pair[0].line + 1)
        );
        assert_eq!(with_seed(0).1, held_out);
        assert_ne!(with_seed(1).1, held_out);
    }

    #[test]
    fn what_the_base_has_seen_is_not_held_out() {
        let (data, mut seen) = (data(), Seen::default());
        data.examples[..180].iter().for_each(|example| seen.add(example));
        let (_, held_out) = split(&data, &seen, &mut fastrand::Rng::with_seed(0)).unwrap();
        assert_eq!(held_out.examples, data.examples[180..]);
    }
}
