//! `layad doctor`: what `serve` would run on with the same flags, and why.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::common::EngineArgs;
use crate::{
    backend::{self, Device, Twin},
    engine::LoadedCheckpoint,
};

/// Show the device, kernels, precision, threads, cache and self-check, as `serve` would choose them
#[derive(clap::Args)]
pub struct Args {
    /// Also compare each GPU operation with its plain twin on the CPU
    #[arg(long)]
    kernels: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

/// Prints all that it found, even when a step fails: that is when it is needed.
pub fn run(args: Args) -> Result<()> {
    let options = args.engine.device.options();
    let cuda = if let Device::Cuda(_) = options.device { options.device } else { Device::Cuda(0) };
    let gpus = [cuda, Device::Metal].map(|device| (device, backend::describe_gpu(device)));
    let usable = gpus.iter().find(|(_, hardware)| hardware.is_ok()).map(|(device, _)| *device);
    let twins = match args.kernels {
        true => usable.context("there is no GPU whose kernels could be checked").and_then(check_kernels),
        false => Ok(Vec::new()),
    };
    let checkpoints = load(&args.engine);

    let gpus = gpus.iter().map(|(device, hardware)| {
        let detail = hardware.as_ref().map_or_else(ToString::to_string, Clone::clone);
        json!({"device": device.to_string(), "usable": hardware.is_ok(), "detail": detail})
    });
    let twin =
        |twin: &Twin| json!({"operation": twin.operation, "error": twin.error, "passed": twin.passed()});
    let findings = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "threads": options.thread_count(),
        "cache": options.cache.as_ref().map(|folder| folder.to_string_lossy()),
        "gpus": gpus.collect::<Value>(),
        "kernels": twins.iter().flatten().map(twin).collect::<Value>(),
        "checkpoints": checkpoints.iter().flatten().map(describe).collect::<Value>(),
    });
    writeln!(std::io::stdout(), "{}", if args.json { findings.to_string() } else { text(&findings) })?;
    checkpoints?;
    ensure!(twins?.iter().all(Twin::passed), "a GPU operation disagrees with its twin");
    Ok(())
}

fn check_kernels(device: Device) -> Result<Vec<Twin>> {
    backend::check_kernels(device).with_context(|| format!("the kernels cannot run on {device}"))
}

fn load(args: &EngineArgs) -> Result<Vec<LoadedCheckpoint>> {
    let engine = args.start()?;
    engine.preload_blocking()?;
    Ok(engine.loaded())
}

fn describe(LoadedCheckpoint { name, revision, report }: &LoadedCheckpoint) -> Value {
    let checks = report.checks.iter().map(|check| {
        json!({
            "path": check.path,
            "precision": check.precision.to_string(),
            "mean_gap": check.gap.as_ref().ok(),
            "standard_error": check.gap.is_ok().then_some(check.standard_error),
            "passed": check.passed(),
            "verdict": check.to_string(),
        })
    });
    json!({
        "name": name,
        "revision": revision,
        "device": report.device.to_string(),
        "hardware": report.hardware,
        "reason": report.reason,
        "path": report.path,
        "precision": report.precision.to_string(),
        "self_check": checks.collect::<Value>(),
    })
}

/// The same findings, for people.
fn text(findings: &Value) -> String {
    let plain = |value: &Value| value.as_str().unwrap_or("none").to_owned();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut lines = Vec::new();
    let mut line = |label: &str, text: String| lines.push(format!("{label:13} {text}").trim_end().to_owned());
    line("layad", plain(&findings["version"]));
    line("CPU threads", findings["threads"].to_string());
    line("cache", plain(&findings["cache"]));
    for gpu in list(&findings["gpus"]) {
        let prefix = if gpu["usable"] == true { "" } else { "not usable: " };
        line(&plain(&gpu["device"]), format!("{prefix}{}", plain(&gpu["detail"])));
    }
    for twin in list(&findings["kernels"]) {
        let verdict = if twin["passed"] == true { "passes" } else { "FAILS" };
        let (operation, error) = (plain(&twin["operation"]), twin["error"].as_f64().unwrap_or(f64::INFINITY));
        line("kernel", format!("{operation} {verdict}: error {error:.4}, limit {}", Twin::LIMIT));
    }
    for checkpoint in list(&findings["checkpoints"]) {
        let field = |name: &str| plain(&checkpoint[name]);
        line("", String::new());
        line(&field("name"), checkpoint["revision"].as_str().unwrap_or_default().to_owned());
        line("  device", format!("{} ({})", field("device"), field("hardware")));
        line("  because", field("reason"));
        line("  kernels", format!("{} in {}", field("path"), field("precision")));
        list(&checkpoint["self_check"])
            .iter()
            .for_each(|check| line("  self-check", plain(&check["verdict"])));
    }
    lines.join("\n")
}
