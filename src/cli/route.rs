//! `layad route`: which model a prompt would get and why, and what the server has decided so far.

use std::{
    collections::BTreeMap,
    fmt::Write as _,
    io::{BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use comfy_table::{CellAlignment, Table};

use super::{
    common::{EngineArgs, runtime},
    config::{self, USUAL_FILE},
    input,
};
use crate::router::{
    Config, Decision, Reason, Routing,
    ask::{self, Ask},
    config::Router,
    report::{Report, Summary},
    store::{Database, Store},
};

/// Show which model a prompt would get, or what the server has decided so far
#[derive(clap::Args)]
pub struct Args {
    /// The prompt [default: standard input]. Its decision is not recorded
    #[arg(group = "task")]
    prompt: Option<String>,
    /// A TOML file or a class-router.json [default: layad.toml]
    #[arg(long, env = "LAYAD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The router to ask [default: auto]
    #[arg(long, value_name = "NAME", conflicts_with = "log")]
    router: Option<String>,
    /// The model that the conversation is on, which `keep` would keep
    #[arg(long, value_name = "NAME", conflicts_with_all = ["log", "report"])]
    current_model: Option<String>,
    /// The kind of work, for selection
    #[arg(long, value_name = "NAME", conflicts_with_all = ["log", "report"])]
    kind: Option<String>,
    /// Also print the answers, the rule that held, the chain and the frontier
    #[arg(long, conflicts_with_all = ["log", "report"])]
    explain: bool,
    /// Print the recorded decisions and outcomes as JSON Lines
    #[arg(long, group = "task")]
    log: bool,
    /// Sum them up: each model's share, and the cost beside always using the default
    #[arg(long, group = "task")]
    report: bool,
    /// Print the decision or the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let file = args.config.as_deref().or(Some(Path::new(USUAL_FILE)).filter(|file| file.exists()));
    let config = file.map(config::load).transpose()?;
    if !args.log && !args.report {
        let advice = "there is no layad.toml here: write one with `layad init`, or name a file with --config";
        return decide(&args, config.context(advice)?);
    }
    let (config, mut out) = (config.unwrap_or_default(), BufWriter::new(std::io::stdout().lock()));
    if args.log {
        each_record(&config, |line| Ok(writeln!(out, "{line}")?))?;
        return Ok(out.flush()?);
    }
    let mut report = Report::default();
    each_record(&config, |line| report.add(line).context("the decision store holds a damaged record"))?;
    let mut summaries = report.summaries();
    summaries.retain(|name, _| args.router.as_ref().is_none_or(|wanted| wanted == name));
    let text = if args.json { serde_json::to_string(&summaries)? } else { tabulate(&summaries) };
    writeln!(out, "{text}")?;
    Ok(out.flush()?)
}

fn each_record(config: &Config, visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let path = config::store_path(config)?;
    if !path.exists() {
        tracing::info!("nothing has been recorded in {} yet", path.display());
        return Ok(());
    }
    Database::open(&path, &config.store).with_context(|| config::store_problem(&path))?.each_record(visit)
}

fn decide(args: &Args, mut config: Config) -> Result<()> {
    let prompt = match args.prompt.as_deref() {
        None if std::io::stdin().is_terminal() => bail!("give a prompt, --log or --report"),
        None | Some("-") => input::read(Path::new("-"))?.replace("\r\n", "\n").trim_end().to_owned(),
        Some(prompt) => prompt.to_owned(),
    };
    ensure!(!prompt.trim().is_empty(), "the prompt is empty");
    let name = ask::router(&config, args.router.as_deref())?.name.clone();
    // Here the classifier's time includes loading the checkpoint, or even downloading it.
    config.routers[&name].timeout = std::time::Duration::MAX;

    let engine = args.engine.start()?;
    config::check_checkpoints(&config, &engine)?;
    let store = match config::store_path(&config).ok().filter(|path| path.exists()) {
        Some(path) => {
            Store::open(&path, &config.store).with_context(|| config::store_problem(&path))?.read_only()
        }
        None => Store::without_file(&config.store),
    };
    let routing = Routing::new(config, engine, store);
    let (router, current_model, kind) = (args.router.clone(), args.current_model.clone(), args.kind.clone());
    let ask = Ask { state: Some(prompt.into()), router, current_model, kind, ..Ask::default() };
    let decision = runtime()?.block_on(ask.decide(&routing))?;
    ensure!(decision.reason != Reason::ClassifierFailed, "the prompt could not be classified");

    let router = &routing.config.routers[&name];
    let model = decision.model.as_ref().or(args.current_model.as_ref()).or(router.default.as_ref());
    let mut text = model.map_or("(unchanged)", String::as_str).to_owned();
    if args.json {
        text = serde_json::to_string(&decision)?;
    } else if args.explain {
        explain(&mut text, router, &decision)?;
    } else if decision.reason == Reason::NoFit {
        tracing::warn!("no model of the chosen chain fits this prompt");
    }
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

fn explain(text: &mut String, router: &Router, decision: &Decision) -> std::fmt::Result {
    let mut line = |name: &str, value: String| {
        if value.is_empty() { Ok(()) } else { write!(text, "\n  {name:9}{value}") }
    };
    line("reason", decision.reason.to_string())?;
    if !decision.apply {
        line("mode", "not on, so the proxy would use the default".into())?;
    }
    for (id, answer) in &decision.answers {
        let value = answer.value().map(|value| format!("{value:.4}"));
        let confidence = answer.confidence().map(|confidence| format!(", confidence {confidence:.4}"));
        let odds = answer.probabilities().into_iter().flatten().map(|(name, p)| format!("{name}: {p:.4}"));
        let odds = odds.reduce(|all, one| format!("{all}, {one}")).map(|odds| format!(" ({odds})"));
        let parts = [answer.choice().map(String::from), value, confidence, odds];
        line("answer", format!("{id} = {}", parts.into_iter().flatten().collect::<String>()))?;
    }
    if decision.truncated {
        line("read", "only the two ends of the prompt".into())?;
    }
    let rule = decision.rule.map(|index| format!("rules[{index}]: {}", router.rules[index].when));
    line("rule", rule.unwrap_or("none held".into()))?;
    line("label", decision.label.clone().unwrap_or_default())?;
    line("tags", decision.tags.join(", "))?;
    line("chain", decision.chain.join(", "))?;
    let Some(selection) = &decision.selection else { return Ok(()) };
    line("method", format!("{:?}", selection.method).to_lowercase())?;
    line("relaxed", selection.relaxed.join(", "))?;
    selection.frontier.iter().try_for_each(|point| {
        let seconds = point.seconds.map(|seconds| format!(", {seconds:.1} s")).unwrap_or_default();
        line(
            "frontier",
            format!("{}: quality {:.4}, cost {:.4}{seconds}", point.model, point.quality, point.cost),
        )
    })
}

fn tabulate(summaries: &BTreeMap<String, Summary>) -> String {
    let describe = |(name, summary): (&String, &Summary)| {
        let Summary { decisions, not_applied, estimated, .. } = summary;
        let mut table = Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_header(["model", "decisions", "share", "cost"]);
        for (model, it) in &summary.models {
            table.add_row([
                model,
                &it.decisions.to_string(),
                &format!("{:.1}%", it.share * 100.0),
                &format!("{:.4}", it.cost),
            ]);
        }
        table.add_row(["total", &decisions.to_string(), "", &format!("{:.4}", summary.cost)]);
        table.add_row(["always the default", "", "", &format!("{:.4}", summary.cost_on_default)]);
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        let reasons: Vec<_> =
            summary.reasons.iter().map(|(reason, count)| format!("{reason} {count}")).collect();
        format!(
            "Router {name}\n{}\nReasons: {}.\nCosts are at list prices. Decisions with estimated tokens: {estimated}. \
             Not applied (shadow or off), but counted as if they were: {not_applied}.",
            table.trim_fmt(),
            reasons.join(", ")
        )
    };
    summaries
        .iter()
        .map(describe)
        .reduce(|all, one| format!("{all}\n\n{one}"))
        .unwrap_or("No decisions are recorded.".into())
}
