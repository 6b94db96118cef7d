//! Which paths a checkpoint could run on, fastest first, and loading the first that is sound.

use sha2::{Digest, Sha256};

use super::{
    Device, Error, Loaded, Options, Precision, Report, Result,
    cache::Cache,
    check::{Candidate, Judge},
    cpu::{Isa, Kernels},
    plain::Plain,
    probes::Probes,
};
use crate::{
    checkpoint::Checkpoint,
    model::{Forward, Model},
};

/// On a CPU, tokens cost the same from about 100 up, so a pass can be short enough not to keep
/// others waiting and still take a five-question request whole.
const CPU_BATCH_TOKENS: usize = 1024;

/// Prepares `checkpoint` to run as `options` ask.
pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Loaded> {
    if !matches!(options.device, Device::Auto | Device::Cpu) {
        return Err(Error::Unavailable(format!("this build cannot use {}", options.device)));
    }
    let (sample, probes) = (Probes::int8_sample(checkpoint)?, Probes::self_check(checkpoint)?);
    // The rows stand in for the tokenizer.
    let inputs = format!("{} {:?} {sample:?} {probes:?}", checkpoint.weights.identity(), checkpoint.config);
    let cache = Cache::new(options.cache.as_deref(), &crate::checkpoint::hex(&Sha256::digest(inputs)[..12]));
    Judge::new(checkpoint, &probes, &cache).first_sound(cpu_candidates(checkpoint, options, &sample, &cache)?)
}

/// int8, bf16 and f32 on the tuned backend, then the plain one, as far as `options` allow.
fn cpu_candidates<'a>(
    checkpoint: &'a Checkpoint,
    options: &Options,
    sample: &'a Probes,
    cache: &'a Cache,
) -> Result<Vec<Candidate<'a>>> {
    let Checkpoint { config, weights, .. } = checkpoint;
    let isa =
        Isa::available().find(|isa| options.isa.is_none_or(|wanted| *isa == wanted)).ok_or_else(|| {
            let known: Vec<String> = Isa::available().map(|isa| isa.to_string()).collect();
            Error::Unavailable(format!(
                "this CPU lacks the instruction set asked for; it has {}",
                known.join(", ")
            ))
        })?;
    let threads = options.thread_count();
    let candidate = |precision, path: &str, load| Candidate {
        report: Report::new(Device::Cpu, precision, path, CPU_BATCH_TOKENS),
        hardware: String::new(),
        reference: (precision != Precision::F32).then_some(candle_core::Device::Cpu),
        load,
    };

    let mut candidates = Vec::new();
    for precision in [Precision::Int8, Precision::Bf16, Precision::F32] {
        if let Some(kernels) = Kernels::new(isa, precision) {
            let load = move || Ok(boxed(kernels.load(config, weights, threads, &sample.rows, cache)?));
            candidates.push(candidate(precision, &kernels.name(), Box::new(load)));
        }
    }
    let plain = Plain::new(candle_core::Device::Cpu, candle_core::DType::F32);
    candidates.push(candidate(
        Precision::F32,
        "plain",
        Box::new(|| Model::load(config, weights, plain).map(boxed)),
    ));

    candidates.retain(|candidate| [Precision::Auto, candidate.report.precision].contains(&options.precision));
    if candidates.is_empty() {
        let precision = options.precision;
        return Err(Error::Unavailable(format!(
            "this CPU ({isa}) has no {precision} kernel; use auto, int8 or f32"
        )));
    }
    Ok(candidates)
}

fn boxed(model: impl Forward + 'static) -> Box<dyn Forward> {
    Box::new(model)
}
