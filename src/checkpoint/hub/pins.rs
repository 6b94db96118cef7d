//! What `models/revisions.json` records of upstream's repos.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;

/// The commit of a repo that upstream has reviewed, and what it holds.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub commit: String,
    /// The checkpoints beside the one at the root.
    #[serde(default)]
    pub subfolders: Vec<String>,
    /// By path in the repo. Multilingual's `tokenizer_config.json` has none, as upstream rewrites it in the cache.
    #[serde(default)]
    pub sha256: BTreeMap<String, String>,
}

/// The pin of the repo `id`, which is in lower case.
pub fn find(id: &str) -> Option<&'static Pin> {
    static PINS: LazyLock<BTreeMap<String, Pin>> = LazyLock::new(|| {
        serde_json::from_str(include_str!("../../../models/revisions.json"))
            .expect("the built-in pins are valid")
    });
    PINS.get(id)
}
