//! `layad init`: writes a starter configuration, and never over another file.

use std::{fs::File, io::Write, path::PathBuf};

use anyhow::{Context, Result};

use super::config::USUAL_FILE;

const STARTER: &str = include_str!("../../models/starter.toml");

/// Write a commented starter configuration for routing
#[derive(clap::Args)]
pub struct Args {
    /// The file to create, or `-` for standard output
    #[arg(default_value = USUAL_FILE)]
    file: PathBuf,
}

pub fn run(Args { file }: Args) -> Result<()> {
    if file.as_os_str() == "-" {
        return Ok(std::io::stdout().write_all(STARTER.as_bytes())?);
    }
    let file = if file.is_dir() { file.join(USUAL_FILE) } else { file };
    let written = File::create_new(&file).and_then(|mut file| file.write_all(STARTER.as_bytes()));
    let file = file.display();
    written.with_context(|| format!("cannot create {file}"))?;
    eprintln!("Wrote {file}. Edit its models, then run: layad serve --config {file}");
    Ok(())
}
