//! `layad completions`: a shell's completion script, generated from the command line itself.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "To load it in bash, add this to ~/.bashrc: source <(layad completions bash)")]
pub struct Args {
    /// The shell to write it for
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(Args { shell }: Args) -> Result<()> {
    // Through a buffer, because the generator panics when it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "layad", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
