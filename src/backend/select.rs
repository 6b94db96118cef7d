//! Which paths a checkpoint could run on, fastest first, and loading the first that is sound.

use std::sync::{Mutex, PoisonError};

use sha2::{Digest, Sha256};

use super::{
    Device, Error, Loaded, Options, Precision, Report, Result,
    cache::Cache,
    check::{Candidate, Judge},
    cpu::{Isa, Kernels},
    gpu,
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
    let (sample, probes) = (Probes::int8_sample(checkpoint)?, Probes::self_check(checkpoint)?);
    // The rows stand in for the tokenizer.
    let inputs = format!("{} {:?} {sample:?} {probes:?}", checkpoint.weights.identity(), checkpoint.config);
    let cache = Cache::new(options.cache.as_deref(), &crate::checkpoint::hex(&Sha256::digest(inputs)[..12]));
    let judge = Judge::new(checkpoint, &probes, &cache);
    first_usable(options, &gpu::expected(), |device| match device {
        Device::Cpu => judge.first_sound(cpu_candidates(checkpoint, options, &sample, &cache)?),
        _ => judge.first_sound(gpu_candidates(checkpoint, options, device)?),
    })
}

/// Loads on the device that `options` name, or else on the first of `gpus` and the CPU that works.
fn first_usable(
    options: &Options,
    gpus: &[Device],
    load: impl Fn(Device) -> Result<Loaded>,
) -> Result<Loaded> {
    let automatic = options.device == Device::Auto;
    let devices = if automatic { [gpus, &[Device::Cpu]].concat() } else { vec![options.device] };
    let mut causes = Vec::new();
    for device in devices {
        match load(device) {
            Ok(mut loaded) => {
                loaded.report.reason = match (automatic, causes.is_empty(), device) {
                    (false, ..) => "it was asked for".into(),
                    (_, true, Device::Cpu) => "no GPU was found".into(),
                    (_, true, _) => "it is the first usable GPU".into(),
                    (_, false, _) => causes.join("; "),
                };
                announce(&loaded.report, !causes.is_empty());
                return Ok(loaded);
            }
            // No other device would do better.
            Err(error @ (Error::Checkpoint(_) | Error::Row(_))) => return Err(error),
            Err(error) => causes.push(format!("{device} cannot be used: {error}")),
        }
    }
    let advice = if automatic && options.precision == Precision::Auto {
        ""
    } else {
        ". Try --device auto and --precision auto"
    };
    Err(Error::Unavailable(causes.join("; ") + advice))
}

/// Logs the device and its reason, unless the last load said the same.
fn announce(report: &Report, passed_over_a_gpu: bool) {
    static LAST: Mutex<String> = Mutex::new(String::new());
    let text = format!("running on {} ({}), because {}", report.device, report.hardware, report.reason);
    if std::mem::replace(&mut *LAST.lock().unwrap_or_else(PoisonError::into_inner), text.clone()) == text {
        return;
    }
    if passed_over_a_gpu {
        tracing::warn!("{text}");
    } else {
        tracing::info!("{text}");
    }
}

/// The paths of the GPU `device`, as far as `options` allow.
fn gpu_candidates<'a>(
    checkpoint: &'a Checkpoint,
    options: &Options,
    device: Device,
) -> Result<Vec<Candidate<'a>>> {
    let gpu = gpu::open(device)?;
    let mut candidates = gpu.candidates(checkpoint);
    candidates.iter_mut().for_each(|candidate| candidate.report.hardware = gpu.hardware());
    candidates.retain(|candidate| [Precision::Auto, candidate.report.precision].contains(&options.precision));
    if candidates.is_empty() {
        return Err(Error::Unavailable(format!("a GPU runs in f16 or f32, not {}", options.precision)));
    }
    Ok(candidates)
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
        report: Report {
            hardware: isa.to_string(),
            ..Report::new(Device::Cpu, precision, path, CPU_BATCH_TOKENS)
        },
        is_exact: precision == Precision::F32,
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The device and reason, or the error, on a machine with both kinds of GPU where only `working` load.
    fn choice(device: Device, working: &[Device]) -> String {
        let (tiny, options) = (Checkpoint::tiny(), Options { device, ..Options::default() });
        let outcome = first_usable(&options, &[Device::Cuda(0), Device::Metal], |device| {
            if !working.contains(&device) {
                return Err(Error::OutOfMemory("it is full".into()));
            }
            let model = Model::load(&tiny.config, &tiny.weights, Plain::reference())?;
            Ok(Loaded { model: boxed(model), report: Report::new(device, Precision::F32, "plain", 1) })
        });
        outcome.map_or_else(
            |error| error.to_string(),
            |it| format!("{}: {}", it.report.device, it.report.reason),
        )
    }

    #[test]
    fn auto_takes_cuda_then_metal_then_the_cpu_and_a_device_asked_for_is_never_replaced() {
        let all = [Device::Cuda(0), Device::Metal, Device::Cpu];
        assert_eq!(choice(Device::Auto, &all), "cuda:0: it is the first usable GPU");
        assert_eq!(choice(Device::Auto, &all[1..]), "metal: cuda:0 cannot be used: it is full");
        assert_eq!(
            choice(Device::Auto, &all[2..]),
            "cpu: cuda:0 cannot be used: it is full; metal cannot be used: it is full"
        );
        assert_eq!(choice(Device::Cpu, &all), "cpu: it was asked for");
        assert_eq!(
            choice(Device::Cuda(1), &all),
            "cuda:1 cannot be used: it is full. Try --device auto and --precision auto"
        );
    }
}
