//! `layad eval`: scores a checkpoint, or any System-One server, on labelled rows.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{
    common::EngineArgs,
    labels::{LabelArgs, left_out},
    remote::{ANY_SERVERS_MODEL, KeyArgs},
    show,
};
use crate::{
    engine::Engine,
    net,
    protocol::{Options, Overflow},
    tune::{Answers, Dataset, Remote, Report, Seen},
};

/// Measure accuracy and calibration on your own labels, and find a confidence threshold
#[derive(clap::Args)]
pub struct Args {
    /// Also write the report, with plots, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The checkpoint, or the server's model [default: automatic; jev-latest with --url]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Send the rows' states to this System-One server, and score it instead
    #[arg(long, value_parser = net::system_one_url, conflicts_with_all = ["repo", "subfolder", "calibration"])]
    url: Option<reqwest::Url>,
    #[command(flatten)]
    key: KeyArgs,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    args.html.iter().try_for_each(|path| args.labels.check_output(path))?;
    let (data, unlabelled) = args.labels.read()?;
    let mut report = match &args.url {
        Some(url) => of_server(&args, url, &data)?,
        None => of_checkpoint(&args, &data)?,
    };
    report.warnings.extend(left_out(&unlabelled, "they are not measured"));
    if let Some(path) = &args.html {
        std::fs::write(path, report.to_html()).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let details = report.questions.iter().flat_map(|question| question.tables(report.wanted_accuracy));
    let tables: Vec<_> = [report.summary_table()].into_iter().chain(details).collect();
    Ok(show::result(args.labels.json, &report, &tables, &report.warnings)?)
}

fn of_server(args: &Args, url: &reqwest::Url, data: &Dataset) -> Result<Report> {
    let server =
        Remote::new(url.clone(), args.model.as_deref().unwrap_or(ANY_SERVERS_MODEL), args.key.read()?)?;
    tracing::info!("sending {} states to {}", data.examples.len(), net::shown(url));
    Ok(Report::new(data, &server.answers(data, &show::Bar::default())?, args.labels.accuracy))
}

fn of_checkpoint(args: &Args, data: &Dataset) -> Result<Report> {
    let source = args.engine.source()?;
    let engine = Engine::new(source.clone(), args.engine.settings())?;
    // A threshold for a router's rules must come from what the router reads.
    let overflow = args.engine.overflow.or(args.labels.is_of_toml().then_some(Overflow::BothEnds));
    let options = Options { model: args.model.clone(), overflow, ..Options::default() };
    let answers = Answers::from_engine(&engine, &options, data, &show::Bar::default())?;
    let mut report = Report::new(data, &answers, args.labels.accuracy);
    let seen = Seen::of(&source, answers.models.iter().map(String::as_str))?;
    let trained = data.examples.iter().filter(|example| seen.has(example)).count();
    report.warnings.extend((trained > 0).then(|| {
        format!(
            "the checkpoint was trained on {trained} of these {} rows, so the figures flatter it",
            data.examples.len()
        )
    }));
    Ok(report)
}
