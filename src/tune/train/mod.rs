//! Trains the decision head on the frozen encoder, and writes an ordinary checkpoint.
//!
//! A Laya checkpoint's head is trained on from where it is. A new head starts out as a linear probe
//! that is fitted in closed form, because a few hundred rows cannot teach one from random weights.

mod advice;
mod descend;
mod destination;
mod draft;
mod features;
mod probe;
mod ridge;
mod split;
mod topics;
mod wiring;

use candle_core::{Device, Tensor};
pub use descend::Epoch;
pub use destination::Destination;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, json};

use self::{
    descend::Descent,
    destination::Stage,
    draft::Draft,
    features::Features,
    probe::Probe,
    wiring::{Tensors, Values},
};
use super::{Dataset, Error, Example, Progress, Report, Result, Seen, calibrate};
use crate::{
    backend::{self, Precision},
    checkpoint::{Base, Checkpoint, ENGLISH, FILES, Laya, Source, SourceOptions},
    model::{Row, TrainableHead},
    prompt,
    protocol::{Overflow, Question},
};

/// Upstream's learning rate for a head.
const RATE: f64 = 1e-4;
/// A new head starts close to its best, and at upstream's rate its held-out loss jumps about.
const NEW_HEAD_RATE: f64 = 2e-5;
/// What upstream keeps free of options in a head's budget.
const HEAD_MARGIN: usize = 16;

/// How to tune.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Settles the held-out rows, the order of the others and a new head's random weights.
    pub seed: u64,
    /// The most passes over the training rows.
    pub epochs: usize,
    /// AdamW's rate, if not the default.
    pub learning_rate: Option<f64>,
    /// Gives even a Laya checkpoint a new head.
    pub new_head: bool,
    /// How many of the encoder's layers a new head sits on, if not the default.
    pub encoder_layers: Option<usize>,
    /// The accuracy that the reports seek thresholds for.
    pub wanted_accuracy: f64,
    /// Where and how exactly the encoder runs.
    pub backend: backend::Options,
}

/// What tuning did. It is saved as `train_report.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// The repo that it started from.
    pub base: String,
    /// Whether the head is new, and so knows only the questions of the data.
    pub new_head: bool,
    /// The seed.
    pub seed: u64,
    /// How many rows were trained on.
    pub training_rows: usize,
    /// How many were held out.
    pub held_out_rows: usize,
    /// Each epoch that was run.
    pub epochs: Vec<Epoch>,
    /// The one that was kept.
    pub best_epoch: usize,
    /// What the user should know.
    pub warnings: Vec<String>,
    /// The base on the held-out rows, unless it cannot answer them.
    pub before: Option<Report>,
    /// The tuned checkpoint on the held-out rows, as it is served.
    pub after: Report,
}

/// One label, as training sees it. Its row has the same index in the [`Features`].
struct Item {
    question: usize,
    /// The weight of the option at each marker.
    target: Vec<f64>,
}

/// The option at each marker.
fn slots(question: &Question) -> Vec<usize> {
    question.order.clone().unwrap_or_else(|| (0..question.options.len()).collect())
}

/// Tunes `base` on `data`, and puts the checkpoint at `out` once it is whole.
pub fn tune(
    base: &Base,
    data: &Dataset,
    settings: &Settings,
    out: &Destination,
    progress: &dyn Progress,
) -> Result<Outcome> {
    let mut random = fastrand::Rng::with_seed(settings.seed);
    // A head that was once new has no use for other questions, so it is made again.
    let kept_head =
        base.laya.as_ref().filter(|laya| !settings.new_head && laya.config.known_questions.is_empty());
    let mut draft = match kept_head {
        Some(_) if settings.encoder_layers.is_some() => {
            return Err(Error::Setting("only a new head can sit on fewer encoder layers".into()));
        }
        Some(laya) => Draft::copy(base, &laya.agent)?,
        None => Draft::with_new_head(base, settings.encoder_layers)?,
    };
    let seen =
        base.laya.as_ref().map_or(Ok(Seen::default()), |it| Seen::of(&it.source, [it.name.as_str()]))?;
    let (training, held_out) = split::split(data, &seen, &mut random)?;
    let mut seen = if kept_head.is_some() { seen } else { Seen::default() };
    training.examples.iter().for_each(|example| seen.add(example));

    let job = Job { training: &training, held_out: &held_out, settings, out, progress };
    let mut warnings = Vec::from_iter(advice::on_data(&training));
    let (epochs, best_epoch) = job.train(&mut draft, kept_head.is_none(), &mut random, &mut warnings)?;
    let report = |answers| Report::new(&held_out, &answers, settings.wanted_accuracy);
    let can_answer = |laya: &&Laya| data.questions.iter().all(|asked| laya.config.knows(&asked.question));
    let answer = |laya: &Laya| {
        calibrate::answer(laya.source.clone(), &laya.name, &settings.backend, &held_out, progress)
    };
    let before = base.laya.iter().find(can_answer).map(answer).transpose()?.map(report);

    let stage = draft.stage(out)?;
    let calibrated = job.calibrate(&mut draft, &stage)?;
    let after = report(calibrated.after);
    warnings.extend(
        [after.warnings.clone(), calibrated.warnings, advice::on_result(before.as_ref(), &after)].concat(),
    );
    let outcome = Outcome {
        base: base.repo.clone(),
        new_head: kept_head.is_none(),
        seed: settings.seed,
        training_rows: training.examples.len(),
        held_out_rows: held_out.examples.len(),
        epochs,
        best_epoch,
        warnings,
        before,
        after,
    };
    // Of several wordings under one id, the first is kept.
    let mut questions = Map::new();
    for asked in &data.questions {
        questions.entry(&asked.id).or_insert_with(|| asked.json.clone());
    }
    stage.write_json("questions.json", &questions)?;
    stage.write_json("train_report.json", &outcome)?;
    stage.write_json(Seen::FILE, &seen)?;
    out.publish(stage)?;
    Ok(outcome)
}

struct Job<'a> {
    training: &'a Dataset,
    held_out: &'a Dataset,
    settings: &'a Settings,
    out: &'a Destination,
    progress: &'a dyn Progress,
}

impl Job<'_> {
    /// Trains the head of `draft`, and gives the epochs and the best of them.
    fn train(
        &self,
        draft: &mut Draft,
        is_new: bool,
        random: &mut fastrand::Rng,
        warnings: &mut Vec<String>,
    ) -> Result<(Vec<Epoch>, usize)> {
        // The weights stay mapped once their folder is gone, so an interrupted run leaves nothing behind.
        let mut checkpoint = Checkpoint::open(&draft.stage(self.out)?.folder)?;
        self.make_room(&mut checkpoint, draft)?;
        let (rows, items) = self.rows(&checkpoint)?;
        let (training, width) = (self.training.labels().count(), checkpoint.config.encoder.width);
        let topics = is_new.then(|| topics::topics(self.training, &items[..training], width)).transpose()?;
        if is_new {
            let known: IndexMap<_, _> =
                self.training.questions.iter().map(|it| (it.question.wording(), &it.json)).collect();
            draft.agent["known_questions"] = known.into_values().cloned().collect();
        }

        // What the head learns should not depend on one machine's rounding, unless that is asked for.
        let mut options = self.uncached();
        if options.precision == Precision::Auto {
            options.precision = Precision::F32;
        }
        let mut model = backend::load(&checkpoint, &options)?.model;
        let features = Features::encode(&mut *model, width, rows, &self.out.parent, self.progress)?;
        drop(model);

        let head = TrainableHead::load(&checkpoint.config, &checkpoint.weights)?;
        if let Some(topics) = topics {
            let probe = Probe::fit(&features, &items, &topics, self.progress)?;
            warnings.extend(advice::on_markers(probe.markers.mistaken));
            let start = Tensors::wired(&probe, random);
            for (name, variable) in head.variables() {
                variable.set(&Tensor::from_slice(&start.0[&name].values, variable.shape(), &Device::Cpu)?)?;
            }
        }
        let descent = Descent {
            head: &head,
            features: &features,
            items: &items,
            training,
            is_fitted: is_new,
            progress: self.progress,
        };
        let history = descent.run(
            self.settings.epochs,
            self.settings.learning_rate.unwrap_or(if is_new { NEW_HEAD_RATE } else { RATE }),
            random,
        )?;
        let trained = head.variables().into_iter().map(|(name, variable)| {
            Ok((name, Values { shape: variable.dims().into(), values: variable.flatten_all()?.to_vec1()? }))
        });
        draft.replace(Tensors(trained.collect::<Result<_>>()?));
        Ok(history)
    }

    /// Widens the budgets until no question is clipped or split, so that all who load the checkpoint
    /// build the rows that it was trained on.
    fn make_room(&self, checkpoint: &mut Checkpoint, draft: &mut Draft) -> Result<()> {
        let (mut longest, mut most_options) = (0, checkpoint.config.options_per_row);
        for asked in &self.training.questions {
            let head = prompt::whole_row(checkpoint, &"".into(), &asked.question, Overflow::Trained)
                .map_err(|error| Error::Data(format!("question {}: {error}", asked.id)))?;
            longest = longest.max(head.ids.len() + HEAD_MARGIN);
            most_options = most_options.max(head.markers.len());
        }
        let config = &mut checkpoint.config;
        let growth = longest.saturating_sub(config.head_max_len);
        config.head_max_len += growth;
        config.max_len = (config.max_len + growth).min(config.encoder.max_positions);
        draft.agent["max_len"] = config.max_len.into();
        draft.agent["head_max_len"] = config.head_max_len.into();
        draft.agent["options_per_row"] = most_options.into();
        draft.agent["fine_tuned"] = true.into();
        Ok(())
    }

    /// The row and the item of each training label, and then of each held-out one.
    fn rows(&self, checkpoint: &Checkpoint) -> Result<(Vec<Row>, Vec<Item>)> {
        let labels = self.training.labels().chain(self.held_out.labels());
        labels
            .map(|(example, label)| {
                let question = &self.training.questions[label.question].question;
                let target = slots(question).into_iter().map(|option| label.target[option]).collect();
                Ok((row(checkpoint, example, question)?, Item { question: label.question, target }))
            })
            .collect()
    }

    /// Fits the temperatures of the staged checkpoint, and writes them into it.
    fn calibrate(&self, draft: &mut Draft, stage: &Stage) -> Result<calibrate::Calibrated> {
        let source = Source::open(&stage.folder.to_string_lossy(), SourceOptions::default())?;
        let calibrated =
            calibrate::calibrate(&source, ENGLISH, &self.uncached(), self.held_out, self.progress)?;
        draft.agent["temperature"] = json!(calibrated.calibration.temperature);
        draft.agent["temperature_by_options"] = json!(calibrated.calibration.temperature_by_options);
        stage.write_json(FILES[0], &draft.agent)?;
        Ok(calibrated)
    }

    /// Nothing that is derived from a staged checkpoint would ever be used again.
    fn uncached(&self) -> backend::Options {
        backend::Options { cache: None, ..self.settings.backend.clone() }
    }
}

fn row(checkpoint: &Checkpoint, example: &Example, question: &Question) -> Result<Row> {
    prompt::whole_row(checkpoint, &example.state(), question, Overflow::Trained)
        .map_err(|error| Error::Row { line: example.line, reason: error.to_string() })
}
