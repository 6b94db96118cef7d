//! Turns a label as it was written into a weight for each option.

use serde_json::Value;

use super::list;
use crate::protocol::{Kind, Question};

/// Where in its row a label was written.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// In upstream's `gold`, as probabilities.
    Gold,
    /// In upstream's `expected`, where a number is always a level's.
    Expected,
    /// In a column or field of its own.
    Plain,
}

pub fn target(question: &Question, form: Form, value: &Value) -> Result<Vec<f64>, String> {
    if form == Form::Gold {
        return gold(question, value);
    }
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    let names: Vec<&str> = question.options.iter().map(|option| option.name.as_str()).collect();
    let levels: Vec<&str> = question.options.iter().map(|option| option.sent.as_str()).collect();
    // With levels called 1 to 5, a 3 in a sheet means the third and not level number 3.
    let is_renumbered = form == Form::Plain
        && levels
            .iter()
            .zip(0..)
            .any(|(level, index)| number(level).is_some_and(|it| it != f64::from(index)));
    let last = names.len() - 1;
    let named = |names: &[&str]| find(names, &text).map(|index| index as f64);
    let (place, valid) = match question.kind {
        Kind::Choice => (named(&names), list(&names)),
        Kind::Noul => {
            let words = [["false", "true"], ["no", "yes"], ["n", "y"], ["0", "1"]];
            (words.iter().find_map(|pair| named(pair)), "true, false, yes, no, 1, 0".into())
        }
        Kind::Score if is_renumbered => (named(&levels), list(&levels)),
        Kind::Score => {
            let level = number(&text).filter(|level| (0.0..=last as f64).contains(level));
            (level.or_else(|| named(&levels)), format!("a number from 0 to {last}, {}", list(&levels)))
        }
    };
    let shown: String = text.chars().take(60).collect();
    let place = place.ok_or_else(|| format!("unknown label {shown:?}; the labels are {valid}"))?;
    // A level between two others is shared between them.
    Ok((0..=last).map(|index| (1.0 - (index as f64 - place).abs()).max(0.0)).collect())
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

/// The name that is `text`, or else the only one that differs from it just in case, spaces or `.0`.
fn find(names: &[&str], text: &str) -> Option<usize> {
    let loose = |name: &str| name.trim().to_lowercase();
    let is_like =
        |name: &str| loose(name) == loose(text) || number(name).is_some_and(|it| number(text) == Some(it));
    let mut like = (0..names.len()).filter(|&index| is_like(names[index]));
    names.iter().position(|name| *name == text).or_else(|| like.next().filter(|_| like.next().is_none()))
}

fn gold(question: &Question, value: &Value) -> Result<Vec<f64>, String> {
    let given = value["probabilities"].as_object().ok_or("`gold` needs an object of `probabilities`")?;
    let names: Vec<&str> = question.options.iter().map(|option| option.name.as_str()).collect();
    let mut weights = vec![0.0; names.len()];
    let mut index = 0;
    for (name, weight) in given {
        index = find(&names, name)
            .ok_or_else(|| format!("unknown label {name:?}; the labels are {}", list(&names)))?;
        let weight = weight.as_f64().filter(|weight| *weight >= 0.0);
        weights[index] +=
            weight.ok_or_else(|| format!("the probability of {name:?} must be a number from 0 up"))?;
    }
    if question.kind == Kind::Noul && given.len() == 1 {
        weights[1 - index] = (1.0 - weights[index]).max(0.0);
    }
    let total: f64 = weights.iter().sum();
    if !total.is_normal() {
        return Err("its probabilities must sum to a finite number above 0".into());
    }
    Ok(weights.iter().map(|weight| weight / total).collect())
}
