//! What the commands that can ask another System-One server, at `--url`, have in common.

use anyhow::{Context, Result};

/// The `model` to send when none is named: Jev demands one, and the others take this for automatic.
pub const ANY_SERVERS_MODEL: &str = "jev-latest";

/// The other server's key.
#[derive(clap::Args)]
pub struct KeyArgs {
    /// The environment variable that holds the server's key; without it, no key is sent
    #[arg(long, value_name = "VARIABLE", requires = "url")]
    key_env: Option<String>,
}

impl KeyArgs {
    /// The key, if its variable was named.
    pub fn read(&self) -> Result<Option<String>> {
        // The message leaves the name out, in case the key itself was given for it.
        let key = |name| std::env::var(name).ok().context("the variable that --key-env names is not set");
        Ok(self.key_env.as_ref().map(key).transpose()?.map(|key| key.trim().to_owned()))
    }
}
