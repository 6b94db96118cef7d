//! `layad ask`: answers and exits, with no server.

use std::{
    io::{IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    common::{EngineArgs, check_size, runtime},
    input,
};
use crate::{
    engine::Engine,
    protocol::{self, BatchRequest, Decision, ErrorKind, Reply, Request, Shape},
};

/// Requests of a file that are in progress at once, so that they share forward passes.
const IN_PROGRESS: usize = 32;

const EXAMPLES: &str = "\
Examples:
  layad ask --state 'The export fails every night' --question 'Is it urgent?'
  layad ask ticket.txt -q 'Who takes it?' --option billing --option 'ops=jobs and outages'
  git diff | layad ask -q 'How risky is it?' --level low --level medium --level high
  layad ask requests.jsonl";

/// Answer one question, or the requests in a file, and exit
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A JSON request or JSON Lines of them; with --question, the text to ask about [default: standard input]
    file: Option<PathBuf>,
    /// The text to ask about
    #[arg(short, long, value_name = "TEXT", requires = "question", conflicts_with = "file")]
    #[arg(allow_hyphen_values = true)]
    state: Option<String>,
    /// A question: yes or no, unless options or levels are given
    #[arg(short, long, value_name = "TEXT")]
    question: Option<String>,
    /// An option to choose from; repeat it for each
    #[arg(short, long, value_name = "NAME[=DESCRIPTION]", requires = "question")]
    option: Vec<String>,
    /// A level to score on; repeat it for each, lowest first
    #[arg(short, long, value_name = "DESCRIPTION", requires = "question", conflicts_with = "option")]
    level: Vec<String>,
    /// The checkpoint, for a request that names none [default: by language]
    #[arg(short, long, value_name = "NAME")]
    model: Option<String>,
    /// Print the whole reply to --question as JSON, as replies to requests always are
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let file = args.file.as_deref().unwrap_or(Path::new("-"));
    if args.state.is_none() && args.file.is_none() && std::io::stdin().is_terminal() {
        bail!("there is nothing to ask about: give --state, a file, or standard input\n\n{EXAMPLES}");
    }
    if let (Some(file), Some(_)) = (&args.file, &args.question) {
        let is_there = file == Path::new("-") || file.try_exists().unwrap_or(true);
        ensure!(is_there, "there is no file {file:?}; to ask about that text itself, put --state before it");
    }
    let text = args.state.clone().map_or_else(|| input::read(file), Ok)?;
    match &args.question {
        Some(question) => ask_question(&args, question, &text),
        None => ask_requests(&args, &text, &input::name(file)),
    }
}

fn ask_question(args: &Args, instructions: &str, text: &str) -> Result<()> {
    let mut options = Map::new();
    for option in &args.option {
        let (name, description) =
            option.split_once('=').map_or((&**option, None), |(name, text)| (name, Some(text)));
        ensure!(options.insert(name.into(), json!(description)).is_none(), "--option {name} is given twice");
    }
    let (kind, criteria) = match (options.is_empty(), args.level.is_empty()) {
        (false, _) => ("choice", options.into()),
        (_, false) => ("score", json!(args.level)),
        _ => ("noul", Value::Null),
    };
    // How an editor ends lines, and the file, is no part of the text.
    let state = args
        .state
        .clone()
        .unwrap_or_else(|| text.replace("\r\n", "\n").replace('\r', "\n").trim_end().into());
    ensure!(args.state.is_some() || !state.is_empty(), "there is nothing to ask about: the input is empty");
    let question = json!({"type": kind, "instructions": instructions, "criteria": criteria});
    let body = json!({"state": state, "model": args.model, "questions": {"answer": question}});

    let shape = args.engine.shape();
    let request = Request::parse(body.to_string().as_bytes(), shape.dialect)?;
    let reply = args.engine.start()?.ask_blocking(request)?;
    if reply.usage.truncated {
        tracing::warn!("{} of the text's tokens were not read", reply.usage.state_tokens_dropped);
    }
    let output = if args.json { reply.to_json(shape) } else { summary(&reply, &args.level) };
    Ok(writeln!(std::io::stdout(), "{output}")?)
}

/// The answer on the first line, and then the probability of each alternative.
fn summary(reply: &Reply, levels: &[String]) -> String {
    let (verdict, odds): (String, Vec<(&str, f64)>) = match &reply.answers[0].decision {
        Decision::Noul { noul } => {
            (if *noul > 0.5 { "yes" } else { "no" }.into(), vec![("yes", *noul), ("no", 1.0 - noul)])
        }
        Decision::Choice { choice, probabilities, .. } => {
            (choice.clone(), probabilities.iter().map(|(name, p)| (name.as_str(), *p)).collect())
        }
        Decision::Score { score, probabilities, .. } => (
            format!("{score:.4} on a scale of 0 to {}", levels.len() - 1),
            levels.iter().map(String::as_str).zip(probabilities.values().copied()).collect(),
        ),
    };
    odds.iter().fold(verdict, |text, (name, p)| format!("{text}\n  {p:.4}  {name}"))
}

/// Prints one line for each request, in order: its reply, or the error body that the server would send.
fn ask_requests(args: &Args, text: &str, file: &str) -> Result<()> {
    let requests = split(text).with_context(|| {
        format!(
            "{file} is neither a JSON request nor JSON Lines of them (to ask about a text, add --question)"
        )
    })?;
    ensure!(!requests.is_empty(), "{file} holds no request");
    let (engine, shape) = (args.engine.start()?, args.engine.shape());
    let replies = stream::iter(&requests)
        .map(async |(line, request)| (line, answer(&engine, request, args.model.as_deref(), shape).await));
    runtime()?.block_on(async {
        let mut replies = replies.buffered(IN_PROGRESS);
        let mut refusals = Vec::new();
        while let Some((line, reply)) = replies.next().await {
            let output = match reply {
                Ok(reply) => reply,
                Err(error) if error.kind == ErrorKind::Unavailable => return Err(error.into()),
                Err(error) => {
                    refusals.push(format!("{file}, line {line}: {error}"));
                    serde_json::to_string(&error.body(shape.dialect))?
                }
            };
            writeln!(std::io::stdout(), "{output}")?;
        }
        ensure!(refusals.is_empty(), "{}", refusals.join("\nerror: "));
        Ok(())
    })
}

/// Each request's first line and text. They may be on a line each, spread over lines, or in an array.
fn split(text: &str) -> Result<Vec<(usize, &str)>> {
    let mut requests = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        match value? {
            array if array.get().starts_with('[') => {
                requests.extend(serde_json::from_str::<Vec<&RawValue>>(array.get())?)
            }
            request => requests.push(request),
        }
    }
    let (mut line, mut counted) = (1, 0);
    let locate = |request: &'_ RawValue| {
        let start = request.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
        (line, &text[start..][..request.get().len()])
    };
    Ok(requests.into_iter().map(locate).collect())
}

async fn answer(
    engine: &Engine,
    body: &str,
    model: Option<&str>,
    shape: Shape,
) -> Result<String, protocol::Error> {
    #[derive(serde::Deserialize)]
    struct Batch {
        #[serde(rename = "states")]
        _states: Vec<serde::de::IgnoredAny>,
    }

    check_size(body.as_bytes())?;
    let (mut request, is_batch) = match Request::parse(body.as_bytes(), shape.dialect) {
        Err(_) if serde_json::from_str::<Batch>(body).is_ok() => {
            (BatchRequest::parse(body.as_bytes(), shape.dialect)?, true)
        }
        single => (single?.into(), false),
    };
    request.options.model = request.options.model.or(model.map(String::from));
    let reply = engine.ask_batch(request).await?;
    Ok(if is_batch { reply.to_json(shape) } else { reply.results[0].to_json(shape) })
}
