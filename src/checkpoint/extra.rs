//! Checkpoints that a user adds to a source under names of their own.

use std::str::FromStr;

use indexmap::IndexMap;
use serde::Deserialize;

use super::canonical_name;

/// The value of `LAYA_EXTRA_MODELS`: for each name a Hub id, a folder, or `[repo, subfolder]`.
#[derive(Clone, Debug, Default)]
pub struct ExtraModels(pub(super) IndexMap<String, (String, Option<String>)>);

impl FromStr for ExtraModels {
    type Err = String;

    fn from_str(json: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "each name needs a Hub id, a folder or [repo, subfolder]")]
        enum Place {
            Repo(String),
            Subfolder(String, Option<String>),
        }
        let places: IndexMap<String, Place> =
            serde_json::from_str(json).map_err(|error| error.to_string())?;
        let mut models = IndexMap::new();
        for (written, place) in places {
            let name = canonical_name(&written);
            let well_formed = name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            if !well_formed {
                return Err(format!(
                    "the name {written:?} must start with a letter or digit, and go on with those or . _ -"
                ));
            }
            if name == "auto" {
                return Err(format!("the name {written:?} is taken: in a request it means automatic choice"));
            }
            let place = match place {
                Place::Repo(repo) => (repo, None),
                Place::Subfolder(repo, subfolder) => (repo, subfolder),
            };
            if models.insert(name, place).is_some() {
                return Err(format!("{written:?} names a checkpoint that is listed already"));
            }
        }
        Ok(Self(models))
    }
}
