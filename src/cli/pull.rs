//! `layad pull`: downloads and verifies checkpoints, so that later starts need no network.

use std::io::Write;

use anyhow::{Context, Result};

use super::common::{DeviceArgs, RepoArgs};
use crate::{
    backend,
    checkpoint::{Source, TYPED_DECISIONS},
};

/// Download and verify checkpoints, for use offline
#[derive(clap::Args)]
pub struct Args {
    /// The checkpoints to download [default: those of --models]
    #[arg(value_name = "NAME", value_delimiter = ',')]
    names: Vec<String>,
    /// The checkpoints to download when none is named, separated by commas [default: all but typed-decisions]
    #[arg(long, env = "LAYA_MODELS", value_name = "NAMES", value_delimiter = ',')]
    models: Vec<String>,
    /// Download every checkpoint of the repo
    #[arg(long, conflicts_with = "names")]
    all: bool,
    /// Also prepare and check the weights for this machine, so that the first start is as quick as the rest
    #[arg(long)]
    prepare: bool,
    /// Print each checkpoint as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    repo: RepoArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut options = args.repo.options();
    options.hub.refresh = true;
    let source = Source::open(&args.repo.repo, options)?;
    for name in args.wanted(&source)? {
        let pulled = source.pull(name)?;
        if args.prepare {
            backend::load(&source.load(name)?, &args.device.options())
                .with_context(|| format!("cannot prepare {name}"))?;
        }
        let line = if args.json {
            serde_json::to_string(&pulled)?
        } else {
            format!(
                "{name}\t{}",
                pulled.folder.map_or("built in".into(), |folder| folder.display().to_string())
            )
        };
        writeln!(std::io::stdout(), "{line}")?;
    }
    Ok(())
}

impl Args {
    /// Every name is checked before the first long download begins.
    fn wanted<'a>(&self, source: &'a Source) -> Result<Vec<&'a str>> {
        let listed = if self.names.is_empty() { &self.models } else { &self.names };
        let listed: Vec<_> = listed.iter().filter(|name| !name.trim().is_empty()).collect();
        if self.all || listed.is_empty() {
            let is_wanted =
                |name: &&str| self.all || *name != TYPED_DECISIONS || source.single() == Some(name);
            return Ok(source.names().into_iter().filter(is_wanted).collect());
        }
        let names = listed.into_iter().map(|name| source.require(name));
        Ok(names.collect::<Result<indexmap::IndexSet<_>, _>>()?.into_iter().collect())
    }
}
