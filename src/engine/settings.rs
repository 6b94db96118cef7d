//! What can be chosen about an engine.

use std::time::Duration;

use crate::{
    backend,
    prompt::Rules,
    protocol::{Dialect, Overflow, limits},
};

/// How an [`Engine`](super::Engine) works. It reads no environment variable.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Device, precision and threads.
    pub backend: backend::Options,
    /// Whose choice of checkpoint and whose rows. Parse requests and write replies in the same one.
    pub dialect: Dialect,
    /// What happens to a state that does not fit, unless its request says.
    pub overflow: Overflow,
    /// What [`Engine::preload`](super::Engine::preload) loads; by default `english` and `multilingual`,
    /// or a repo's only checkpoint.
    pub preload: Option<Vec<String>>,
    /// How many checkpoints stay loaded, the least recently used going first; by default 2, or as
    /// many as automatic choice can reach. One that goes stays in memory until its requests end.
    pub max_loaded: Option<usize>,
    /// Unloads every checkpoint after this long without a request.
    pub idle_unload: Option<Duration>,
    /// The checkpoint for text of no telling language: `english` by default, and `multilingual` in
    /// upstream's dialect.
    pub default_model: Option<String>,
    /// Sends the question ids of upstream's four workflows to `typed-decisions`.
    pub auto_task: bool,
    /// How many requests may be in progress; one more is refused at once.
    pub max_concurrent: usize,
    /// The longest row, and the largest `max_len` and `head_max_len` accepted.
    pub max_token_budget: usize,
    /// The most tokens in a pass of several rows. A backend usually prefers far fewer.
    pub max_batch_tokens: usize,
    /// Both the number of options past which a choice is a tournament, and the size of its groups.
    pub tournament_group: Option<usize>,
    /// How many rows' logits are remembered, at about 200 bytes each. With 0 every row is run, even
    /// identical ones in progress together.
    pub cache_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: backend::Options::default(),
            dialect: Dialect::default(),
            overflow: Overflow::default(),
            preload: None,
            max_loaded: None,
            idle_unload: None,
            default_model: None,
            auto_task: false,
            max_concurrent: 256,
            max_token_budget: limits::ROW_TOKENS,
            max_batch_tokens: 131_072,
            tournament_group: None,
            cache_size: 16_384,
        }
    }
}

impl Settings {
    pub(super) fn rules(&self) -> Rules {
        let Self { dialect, overflow, max_token_budget, tournament_group, .. } = *self;
        Rules { dialect, overflow, max_token_budget, tournament_group }
    }
}
