//! `layad calibrate`: fits a checkpoint's temperatures and writes them as a calibration file.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    common::{DeviceArgs, RepoArgs},
    labels::{LabelArgs, left_out},
    show,
};
use crate::{
    checkpoint::Base,
    tune::{self, Report, Seen},
};

/// Fit temperatures to your own labels, so that confidence can be thresholded
#[derive(clap::Args)]
pub struct Args {
    /// The calibration file to write, for `serve --calibration`
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The checkpoint, if the repo has several [default: english]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    #[command(flatten)]
    labels: LabelArgs,
    #[command(flatten)]
    repo: RepoArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

pub fn run(args: Args) -> Result<()> {
    args.labels.check_output(&args.out)?;
    let ((all, unlabelled), backend) = (args.labels.read()?, args.device.options());
    let laya =
        Base::of(&args.repo.source()?, args.model.as_deref())?.laya.expect("a source holds checkpoints");
    let seen = Seen::of(&laya.source, [laya.name.as_str()])?;
    let data = all.filter(|example| !seen.has(example));
    let trained = all.examples.len() - data.examples.len();
    if trained > 0 {
        tracing::warn!("leaving out {trained} rows that the checkpoint was trained on");
    }

    let calibrated = tune::calibrate(&laya.source, &laya.name, &backend, &data, &show::Bar::default())?;
    ensure!(calibrated.is_fitted, "the data is too few: a temperature needs 10 labels of one question type");
    let file = calibrated.calibration.to_json(&laya.agent);
    std::fs::write(&args.out, format!("{file:#}\n"))
        .with_context(|| format!("cannot write {}", args.out.display()))?;
    tracing::info!(
        "wrote {}, with the temperatures {} for choice, score and noul",
        args.out.display(),
        file["temperature"]
    );

    let [before, after] =
        [calibrated.before, calibrated.after].map(|it| Report::new(&data, &it, args.labels.accuracy));
    let mut warnings = [after.warnings.clone(), calibrated.warnings].concat();
    warnings.extend(left_out(&unlabelled, "they have no part in the fit"));
    let tables = tune::comparison("Each row at temperatures fitted without it", Some(&before), &after);
    let json = json!({"calibration": file, "warnings": warnings, "before": before, "after": after});
    Ok(show::result(args.labels.json, &json, &tables, &warnings)?)
}
