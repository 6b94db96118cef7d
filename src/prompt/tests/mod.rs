mod long_input;
mod properties;
mod recorded;
mod tournaments;

use std::{cell::RefCell, sync::Arc};

use serde_json::{Value, json};

use super::{Draft, Plan, Prompter, Rules, Temperatures};
use crate::{
    checkpoint::Checkpoint,
    model::{Logits, Row},
    protocol::{Dialect, Error, Kind, Reply, Request},
};

/// Answers requests with a function in the model's place.
pub struct Harness {
    pub checkpoint: Checkpoint,
    pub rules: Rules,
}

impl Harness {
    /// The tiny checkpoint's tokenizer and lengths, with every temperature 1.
    pub fn tiny(dialect: Dialect) -> Self {
        let mut checkpoint = Checkpoint::tiny();
        checkpoint.config.temperature = [1, 1, 1].map(Value::from);
        checkpoint.config.temperature_by_options.clear();
        Self { checkpoint, rules: Rules { dialect, ..Rules::default() } }
    }

    /// The reply to `request`, and the rows that `model` was given.
    pub fn ask(
        &self,
        request: &Value,
        model: impl FnMut(&Row) -> Logits,
    ) -> Result<(Reply, Vec<Row>), Error> {
        self.ask_bytes(request.to_string().as_bytes(), model)
    }

    fn ask_bytes(&self, body: &[u8], model: impl FnMut(&Row) -> Logits) -> Result<(Reply, Vec<Row>), Error> {
        let Request { state, questions, options } = Request::parse(body, self.rules.dialect)?;
        let Checkpoint { config, tokenizer, .. } = &self.checkpoint;
        let prompter = Prompter { config, tokenizer, temperatures: &Temperatures::new(config), memo: None };
        let (model, rows) = (RefCell::new(model), RefCell::new(Vec::new()));
        let forward = |drafts: Vec<Draft>| {
            let built: Vec<Row> = drafts.iter().map(Draft::build).collect();
            let logits = built.iter().map(|row| Arc::new(model.borrow_mut()(row))).collect();
            rows.borrow_mut().extend(built);
            std::future::ready(Ok(logits))
        };
        let (answers, usage) = pollster::block_on(async {
            let plan =
                Plan::new(prompter, self.rules, &[(None, &state)], &questions, &options, &mut 0).await?;
            plan.run(forward).await
        })?
        .remove(0);
        Ok((Reply { answers, usage, ..Reply::default() }, rows.into_inner()))
    }

    fn encode(&self, text: &str) -> Vec<u32> {
        self.checkpoint.tokenizer.encode(text).unwrap()
    }

    /// The tokens between a row's head and its last SEP, in a row that has no SEP in its text.
    fn state_of<'a>(&self, row: &'a Row) -> &'a [u32] {
        row.ids.split(|&id| id == self.checkpoint.tokenizer.sep).nth(2).unwrap()
    }
}

/// Logits that give probabilities in proportion to `weights`.
pub fn logits_of(weights: &[f32]) -> Logits {
    Logits { options: weights.iter().map(|weight| weight.ln()).collect(), act: vec![0.0; 2] }
}

/// A model with no opinion.
fn even(row: &Row) -> Logits {
    logits_of(&vec![1.0; row.markers.len()])
}

#[test]
fn temperatures_are_clamped_with_a_warning() {
    let mut config = Checkpoint::tiny().config;
    assert_eq!(Temperatures::new(&config).warning(), None);

    config.temperature = [json!("2"), json!(true), json!(9)];
    config.temperature_by_options.insert("choice:11+".into(), json!(0.1006));
    let temperatures = Temperatures::new(&config);
    let used = [(Kind::Choice, 3), (Kind::Score, 2), (Kind::Noul, 2), (Kind::Choice, 11), (Kind::Choice, 10)];
    assert_eq!(used.map(|(kind, options)| temperatures.get(kind, options)), [2.0, 1.0, 5.0, 0.5, 1.0]);
    assert!(temperatures.warning().unwrap().contains("choice:11+ is 0.1006 and acts as 0.5"));

    let unfitted = Temperatures::new(&Harness::tiny(Dialect::Jev).checkpoint.config);
    assert!(unfitted.warning().unwrap().contains("no temperatures were fitted"));
}
