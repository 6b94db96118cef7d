//! How to reach the Hub and its cache.

use std::{path::PathBuf, time::Duration};

/// How to reach the Hub and its cache. The default follows the usual `HF_*` variables.
#[derive(Clone, Debug)]
pub struct HubOptions {
    /// The address of the Hub or of a mirror.
    pub endpoint: String,
    /// The cache, which has the layout of Python's `huggingface_hub` and may be shared with it.
    pub cache: PathBuf,
    /// Use the cache alone.
    pub offline: bool,
    /// Ask the Hub what a branch or tag holds now, even if the cache remembers an answer.
    pub refresh: bool,
    /// How long the Hub may take to begin answering.
    pub answer_timeout: Duration,
    /// How long a download may go without receiving anything.
    pub stall_timeout: Duration,
}

impl Default for HubOptions {
    fn default() -> Self {
        let path = |name| variable(name).map(PathBuf::from);
        let user_cache =
            || path("XDG_CACHE_HOME").unwrap_or(dirs::home_dir().unwrap_or_default().join(".cache"));
        let home = || path("HF_HOME").unwrap_or_else(|| user_cache().join("huggingface"));
        let seconds = |name, default| {
            let given = variable(name).and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
            given.filter(|time| !time.is_zero()).unwrap_or(Duration::from_secs(default))
        };
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: path("HF_HUB_CACHE")
                .or(path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home().join("hub")),
            offline: variable("HF_HUB_OFFLINE")
                .is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "true" | "yes" | "on")),
            refresh: false,
            answer_timeout: seconds("HF_HUB_ETAG_TIMEOUT", 10),
            stall_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30),
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
