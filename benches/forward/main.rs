//! `cargo bench --bench forward`: the latency of three shapes of request, from text to
//! probabilities, and on a CPU each fused kernel's share of the hardware's peak.
//!
//! `LAYAD_BENCH_CHECKPOINT` names a checkpoint's folder; without it the weights are random and full
//! size. `LAYA_DEVICE`, `LAYA_THREADS`, `LAYAD_PRECISION` and `LAYAD_CPU_ISA` are as for the server.

mod peak;
mod random;
mod timed;

use std::{error::Error, fmt::Debug, str::FromStr, time::Instant};

use layad::{
    backend::{self, Device, Options, Precision, Probes, cpu},
    checkpoint::Checkpoint,
    model::{Forward, Model},
};
use serde_json::json;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A name, a number of questions, and the tokens in each one's row.
const SHAPES: [(&str, usize, usize); 3] = [("route", 1, 100), ("signals", 5, 152), ("full", 1, 470)];
const RUNS: usize = 9;
/// Enough for a GPU to raise its clocks.
const GPU_RUNS: usize = 201;

fn variable<T: FromStr<Err: Debug>>(name: &str) -> Option<T> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

/// A request whose rows have at least `tokens` tokens, and few more.
fn request(checkpoint: &Checkpoint, questions: usize, tokens: usize) -> Result<String> {
    let question =
        json!({"type": "choice", "instructions": "How hard is it?", "criteria": ["easy", "fair", "hard"]});
    let questions: serde_json::Map<_, _> =
        (0..questions).map(|i| (format!("q{i}"), question.clone())).collect();
    let mut state = String::new();
    for word in "move the old job to a new host and tell me if it is slow".split(' ').cycle().take(tokens) {
        let request = json!({"state": state, "questions": questions}).to_string();
        if Probes::parse(checkpoint, &request)?.rows[0].ids.len() >= tokens {
            return Ok(request);
        }
        state = format!("{state} {word}");
    }
    Err(format!("this checkpoint's rows are shorter than {tokens} tokens").into())
}

fn main() -> Result<()> {
    let checkpoint = match variable::<std::path::PathBuf>("LAYAD_BENCH_CHECKPOINT") {
        Some(folder) => Checkpoint::open(&folder)?,
        None => random::checkpoint(),
    };
    let options = Options {
        device: variable("LAYA_DEVICE").unwrap_or(Device::Auto),
        precision: variable("LAYAD_PRECISION").unwrap_or(Precision::Auto),
        threads: variable("LAYA_THREADS"),
        isa: variable("LAYAD_CPU_ISA"),
        cache: None,
    };
    let backend::Loaded { mut model, report } = backend::load(&checkpoint, &options)?;
    println!("{report}, {} CPU threads\n", options.thread_count());

    println!("{:10}{:>8}{:>10}{:>10}", "shape", "tokens", "min ms", "p50 ms");
    let mut shapes = Vec::new();
    for (name, questions, tokens) in SHAPES {
        let request = request(&checkpoint, questions, tokens)?;
        let mut times = Vec::new();
        let runs = if report.device == Device::Cpu { RUNS } else { GPU_RUNS };
        for _ in 0..runs {
            let start = Instant::now();
            Probes::parse(&checkpoint, &request)?.probabilities(&mut *model, usize::MAX)?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        times.sort_by(f64::total_cmp);
        let probes = Probes::parse(&checkpoint, &request)?;
        let tokens: usize = probes.rows.iter().map(|row| row.ids.len()).sum();
        println!("{name:10}{tokens:8}{:10.2}{:10.2}", times[0], times[runs / 2]);
        shapes.push((name, probes));
    }
    drop(model);
    if report.device == Device::Cpu {
        kernels(&checkpoint, &options, report.precision, &shapes)?;
    }
    Ok(())
}

/// Times each fused operation, against the time that its products alone would take at the peak.
fn kernels(
    checkpoint: &Checkpoint,
    options: &Options,
    precision: Precision,
    shapes: &[(&str, Probes)],
) -> Result<()> {
    let threads = options.thread_count();
    let isa = options.isa.or(cpu::Isa::available().next()).ok_or("no instruction set")?;
    let backend = cpu::Kernels::new(isa, precision).ok_or("no such kernel")?.backend(threads)?;
    let mut model = Model::load(&checkpoint.config, &checkpoint.weights, timed::Timed::new(backend))?;
    model.forward(&Probes::int8_sample(checkpoint)?.rows)?;

    let (linear_peak, float_peak) =
        (peak::operations(threads, precision), peak::operations(threads, Precision::F32));
    let tera = |peak: Option<f64>| peak.map_or("unknown".into(), |peak| format!("{:.2} Top/s", peak / 1e12));
    let memory = peak::memory(threads) / 1e9;
    println!("\npeaks: {precision} {}, f32 {}, memory {memory:.0} GB/s", tera(linear_peak), tera(float_peak));

    for (name, probes) in shapes {
        model.backend().take();
        (0..RUNS).try_for_each(|_| model.forward(&probes.rows).map(drop))?;
        let mut costs: Vec<_> = model.backend().take().into_iter().collect();
        let total = costs.iter().fold(timed::Cost::default(), |total, (_, cost)| timed::Cost {
            seconds: total.seconds + cost.seconds,
            linear: total.linear + cost.linear,
            attention: total.attention + cost.attention,
        });
        costs.push(("all", total));
        println!("\n{name:30}{:>10}{:>10}{:>10}", "ms", "Top/s", "of peak");
        for (kernel, cost) in costs {
            let ideal = linear_peak
                .zip(float_peak)
                .map(|(linear, float)| cost.linear / linear + cost.attention / float);
            let share = ideal.map_or("-".into(), |ideal| format!("{:.0}%", 100.0 * ideal / cost.seconds));
            let rate = (cost.linear + cost.attention) / cost.seconds / 1e12;
            println!("{kernel:30}{:10.2}{rate:10.2}{share:>10}", 1e3 * cost.seconds / RUNS as f64);
        }
    }
    Ok(())
}
