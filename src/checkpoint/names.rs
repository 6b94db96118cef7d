//! The names of the published checkpoints, and the other ways in which people spell them.

/// The Hub repo that bundles the three published checkpoints.
pub const DEFAULT_REPO: &str = "convaiinnovations/laya";
/// The repo name of the built-in toy checkpoint.
pub const TINY: &str = "tiny";
/// The checkpoint at the root of a bundle.
pub const ENGLISH: &str = "english";
/// The checkpoint for other languages, and its subfolder in a bundle.
pub const MULTILINGUAL: &str = "multilingual";
/// The checkpoint tuned on upstream's four workflows, and its subfolder in a bundle.
pub const TYPED_DECISIONS: &str = "typed-decisions";

pub(super) const SUBFOLDERS: [&str; 2] = [MULTILINGUAL, TYPED_DECISIONS];

/// Trims and lower-cases `name`, and replaces an alias by the name that it stands for.
pub fn canonical_name(name: &str) -> String {
    let name = name.trim().to_lowercase();
    match name.as_str() {
        "en" | "laya" | "default" => ENGLISH.into(),
        "multi" | "ml" | "laya-multilingual" | "convaiinnovations/laya-multilingual" => MULTILINGUAL.into(),
        "typed"
        | "typed_decisions"
        | "decisions"
        | "laya-typed-decisions"
        | "convaiinnovations/laya-typed-decisions" => TYPED_DECISIONS.into(),
        _ => name,
    }
}

/// The name of a checkpoint that stands alone at `path`, which is a folder or a Hub id.
pub(super) fn of_single(path: &str) -> &'static str {
    let path = path.trim_end_matches('/').to_lowercase();
    SUBFOLDERS.into_iter().find(|name| path.ends_with(name)).unwrap_or(ENGLISH)
}
