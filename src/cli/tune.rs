//! `layad tune`: trains a decision head and writes a new checkpoint.

use std::path::PathBuf;

use anyhow::Result;

use super::{
    common::{DeviceArgs, RepoArgs},
    labels::{LabelArgs, left_out},
    show,
};
use crate::{
    checkpoint::Base,
    tune::{self, Settings},
};

/// Train the decision head on your own labels, and write a new checkpoint
///
/// --repo is a Laya checkpoint, whose head is trained on, or a bare ModernBERT such as
/// answerdotai/ModernBERT-base, which gets a new head.
#[derive(clap::Args)]
pub struct Args {
    /// The folder to make; one that exists is never written over
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The checkpoint to start from, if the repo has several [default: english]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Settles which rows are held out, and all else that is random
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The most passes over the rows; training stops sooner once it gains nothing
    #[arg(long, value_name = "N", default_value_t = 12)]
    epochs: usize,
    /// AdamW's learning rate [default: 1e-4, or 2e-5 for a new head]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    learning_rate: Option<f64>,
    /// Give even a Laya checkpoint a new head, which knows only your questions
    #[arg(long)]
    new_head: bool,
    /// The encoder layers that a new head sits on [default: four fifths of a bare encoder's, else all]
    #[arg(long, value_name = "N")]
    encoder_layers: Option<usize>,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    repo: RepoArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| *rate > 0.0 && *rate <= 1.0).ok_or("expected a number above 0, at most 1")
}

pub fn run(args: Args) -> Result<()> {
    let Args { seed, epochs, learning_rate, new_head, encoder_layers, .. } = args;
    let (backend, wanted_accuracy) = (args.device.options(), args.labels.accuracy);
    let settings =
        Settings { seed, epochs, learning_rate, new_head, encoder_layers, wanted_accuracy, backend };
    let (data, unlabelled) = args.labels.read()?;
    let destination = tune::Destination::new(&args.out)?;
    let base = Base::open(&args.repo.repo, &args.repo.options(), args.model.as_deref())?;
    let mut outcome = tune::tune(&base, &data, &settings, &destination, &show::Bar::default())?;

    tracing::info!("wrote {}, with the head of epoch {}", args.out.display(), outcome.best_epoch);
    if outcome.new_head {
        tracing::info!(
            "its head is new: it knows only the questions in its questions.json, as they are worded there"
        );
    }
    let effect = if outcome.new_head { "cannot answer them" } else { "may answer them worse than the base" };
    outcome.warnings.extend(left_out(&unlabelled, &format!("the checkpoint {effect}")));
    let title = format!(
        "Trained on {} rows, and measured on {} others",
        outcome.training_rows, outcome.held_out_rows
    );
    let tables = tune::comparison(&title, outcome.before.as_ref(), &outcome.after);
    Ok(show::result(args.labels.json, &outcome, &tables, &outcome.warnings)?)
}
