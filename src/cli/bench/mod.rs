//! `layad bench`: latency and throughput on the user's own hardware, in process or against a server.

mod workload;

use std::{
    io::Write,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Client, Url, header::CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use self::workload::Shape;
use super::{
    common::{EngineArgs, at_least, seconds, within},
    remote::{ANY_SERVERS_MODEL, KeyArgs},
};
use crate::{
    engine::{self, Engine},
    net,
    protocol::{self, Request},
};

/// How long a server may take over one request, queueing included.
const PATIENCE: Duration = Duration::from_secs(600);
/// Threads that make requests and read replies. More would take cores from the model.
const MAX_CLIENT_THREADS: usize = 4;

/// Measure latency and throughput, in this process or of a running server
#[derive(clap::Args)]
pub struct Args {
    /// A System-One server, such as http://127.0.0.1:8000 [default: load the model in this process]
    #[arg(long, value_parser = net::system_one_url)]
    url: Option<Url>,
    #[command(flatten)]
    key: KeyArgs,
    /// The sizes of request, separated by commas
    #[arg(long, value_name = "SHAPES", value_delimiter = ',', default_value = "route,signals,full")]
    shape: Vec<Shape>,
    /// How many clients ask at once, each as soon as it has its last answer; separated by commas
    #[arg(long, value_name = "COUNTS", value_delimiter = ',', default_value = "1,4,16")]
    #[arg(value_parser = within(1, 4096))]
    concurrency: Vec<usize>,
    /// How long each line is measured, after a warm-up a quarter as long
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// The checkpoint, or the server's model [default: automatic; jev-latest with --url]
    #[arg(short, long, value_name = "NAME")]
    model: Option<String>,
    /// Print each line as JSON
    #[arg(long)]
    json: bool,
    /// Only print this many requests of each shape, as JSON Lines, for timing another engine
    #[arg(long, value_name = "N", value_parser = at_least(1))]
    print: Option<usize>,
    #[command(flatten)]
    engine: EngineArgs,
}

/// One shape at one concurrency.
#[derive(Serialize)]
struct Line {
    shape: Shape,
    concurrency: usize,
    requests: usize,
    /// The mean over the requests.
    input_tokens: usize,
    p50_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    questions_per_second: f64,
}

/// One request's latency and input tokens.
type Sample = (Duration, usize);

enum Target {
    InProcess(Engine, protocol::Shape),
    Server { client: Client, url: Url, key: Option<String> },
}

pub fn run(args: Args) -> Result<()> {
    let mut out = std::io::stdout();
    if let Some(count) = args.print {
        let mut random = fastrand::Rng::with_seed(0);
        let mut shapes = args.shape.iter().flat_map(|&shape| std::iter::repeat_n(shape, count));
        return Ok(shapes
            .try_for_each(|shape| writeln!(out, "{}", shape.request(&mut random, args.model.as_deref())))?);
    }
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_CLIENT_THREADS));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let target = Arc::new(Target::new(&args)?);
    let model = args.model.clone().or(args.url.as_ref().map(|_| ANY_SERVERS_MODEL.into()));
    let measure =
        |shape, clients, time| runtime.block_on(drive(&target, shape, model.clone(), clients, time));

    // Loads the checkpoint, or finds that the server does not answer, before anything is printed.
    measure(Shape::Route, 1, Duration::ZERO)?;
    if !args.json {
        writeln!(out, "{}\n", target.describe())?;
        writeln!(out, "shape    tokens  clients  requests    p50 ms    p90 ms    p99 ms  questions/s")?;
    }
    for &shape in &args.shape {
        for &concurrency in &args.concurrency {
            measure(shape, concurrency, args.seconds / 4)?;
            let start = Instant::now();
            let samples = measure(shape, concurrency, args.seconds)?;
            let line = Line::new(shape, concurrency, samples, start.elapsed());
            writeln!(out, "{}", if args.json { serde_json::to_string(&line)? } else { line.text() })?;
        }
    }
    Ok(())
}

/// Has `clients` ask until `time` is up, each at least once, and waits for their last answers.
async fn drive(
    target: &Arc<Target>,
    shape: Shape,
    model: Option<String>,
    clients: usize,
    time: Duration,
) -> Result<Vec<Sample>> {
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for _ in 0..clients {
        let (target, model, mut random) = (Arc::clone(target), model.clone(), fastrand::Rng::new());
        tasks.spawn(async move {
            let mut samples = Vec::new();
            while samples.is_empty() || start.elapsed() < time {
                let (body, sent) = (shape.request(&mut random, model.as_deref()).to_string(), Instant::now());
                let reply = target.ask(body).await?;
                samples.push((sent.elapsed(), input_tokens(&reply, shape)?));
            }
            anyhow::Ok(samples)
        });
    }
    let mut samples = Vec::new();
    while let Some(own) = tasks.join_next().await {
        samples.extend(own??);
    }
    Ok(samples)
}

/// Also makes sure that what was timed is a whole answer.
fn input_tokens(reply: &str, shape: Shape) -> Result<usize> {
    #[derive(Deserialize)]
    struct Reply {
        answers: std::collections::BTreeMap<String, serde::de::IgnoredAny>,
        usage: Usage,
    }
    #[derive(Deserialize)]
    struct Usage {
        input_tokens: usize,
    }
    let reply: Reply = serde_json::from_str(reply).context("the reply is not a System-One answer")?;
    ensure!(reply.answers.len() == shape.questions(), "the reply does not answer every question");
    Ok(reply.usage.input_tokens)
}

impl Target {
    fn new(args: &Args) -> Result<Self> {
        let Some(url) = args.url.clone() else {
            let most = args.concurrency.iter().copied().max().unwrap_or(1);
            let settings = engine::Settings { max_concurrent: most, ..args.engine.settings() };
            return Ok(Self::InProcess(Engine::new(args.engine.source()?, settings)?, args.engine.shape()));
        };
        // A proxy or a redirect would be timed along with the server.
        let client =
            Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(PATIENCE);
        Ok(Self::Server { client: client.build()?, url, key: args.key.read()? })
    }

    fn describe(&self) -> String {
        match self {
            Self::InProcess(engine, _) => {
                let describe =
                    |loaded: engine::LoadedCheckpoint| format!("{} on {}", loaded.name, loaded.report);
                engine.loaded().into_iter().map(describe).collect::<Vec<_>>().join("\n")
            }
            Self::Server { url, .. } => net::shown(url),
        }
    }

    /// From the text of a request to the text of its reply.
    async fn ask(&self, body: String) -> Result<String> {
        match self {
            Self::InProcess(engine, shape) => {
                Ok(engine.ask(Request::parse(body.as_bytes(), shape.dialect)?).await?.to_json(*shape))
            }
            Self::Server { client, url, key } => {
                let mut request =
                    client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body);
                if let Some(key) = key {
                    request = request.bearer_auth(key);
                }
                let silent = |error| anyhow!("{} does not answer: {}", net::shown(url), net::cause(error));
                let response = request.send().await.map_err(silent)?;
                let (status, text) = (response.status(), response.text().await.map_err(silent)?);
                ensure!(
                    status.is_success(),
                    "the server replied with status {}: {text:.300}",
                    status.as_u16()
                );
                Ok(text)
            }
        }
    }
}

impl Line {
    /// `samples` must not be empty.
    fn new(shape: Shape, concurrency: usize, mut samples: Vec<Sample>, elapsed: Duration) -> Self {
        samples.sort();
        let requests = samples.len();
        // The least latency that this share of the requests did not exceed.
        let percentile =
            |percent: usize| samples[(requests * percent).div_ceil(100) - 1].0.as_micros() as f64 / 1e3;
        Self {
            shape,
            concurrency,
            requests,
            input_tokens: samples.iter().map(|(_, tokens)| tokens).sum::<usize>() / requests,
            p50_ms: percentile(50),
            p90_ms: percentile(90),
            p99_ms: percentile(99),
            questions_per_second: (requests * shape.questions()) as f64 / elapsed.as_secs_f64(),
        }
    }

    fn text(&self) -> String {
        let Self {
            concurrency, requests, input_tokens, p50_ms, p90_ms, p99_ms, questions_per_second, ..
        } = self;
        let shape = format!("{:?}", self.shape).to_lowercase();
        format!(
            "{shape:8}{input_tokens:7}{concurrency:9}{requests:10}{p50_ms:10.2}{p90_ms:10.2}{p99_ms:10.2}\
             {questions_per_second:13.1}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank_and_throughput_counts_questions() {
        let samples = (1..=20).rev().map(|ms| (Duration::from_millis(ms), 700 + ms as usize)).collect();
        let line = Line::new(Shape::Signals, 4, samples, Duration::from_secs(2));
        assert_eq!(
            [line.p50_ms, line.p90_ms, line.p99_ms, line.questions_per_second],
            [10.0, 18.0, 20.0, 50.0]
        );
        assert_eq!((line.requests, line.input_tokens), (20, 710));
    }
}
