//! The checkpoints on offer, by name, and how to load each.

use std::{path::PathBuf, sync::Arc};

use indexmap::IndexMap;

use super::{
    Checkpoint, Digests, ENGLISH, Error, ExtraModels, HubOptions, TINY, canonical_name, hub::Mode,
    location::Location, names::SUBFOLDERS,
};

/// How to read a repo.
#[derive(Clone, Debug, Default)]
pub struct SourceOptions {
    /// Offer only the checkpoint in this subfolder of the repo.
    pub subfolder: Option<String>,
    /// A Hub commit, branch or tag, or `reviewed`. Unset, it is the reviewed commit of a repo that has
    /// one, and `main` otherwise.
    pub revision: Option<String>,
    /// Digests that files must have at every load.
    pub digests: Digests,
    /// More checkpoints, which replace any of the same name.
    pub extra: ExtraModels,
    /// How to reach the Hub and its cache.
    pub hub: HubOptions,
}

/// The checkpoints of a Hub repo, a folder or `tiny`, and any that were added. Clones share them.
#[derive(Clone, Debug)]
pub struct Source {
    locations: Arc<IndexMap<String, Location>>,
    single: Option<&'static str>,
    digests: Arc<Digests>,
}

/// A checkpoint that is on this machine and has been checked.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Pulled {
    /// The checkpoint's name in its source.
    pub name: String,
    /// The Hub commit, if it came from the Hub.
    pub revision: Option<String>,
    /// Where its files are; `None` for the built-in checkpoint.
    pub folder: Option<PathBuf>,
}

impl Source {
    /// Finds out which checkpoints `repo` holds, and loads none of them.
    ///
    /// This blocks on the network only for a Hub repo that is neither upstream's nor in the cache.
    pub fn open(repo: &str, options: SourceOptions) -> Result<Self, Error> {
        let held = Location::parse(repo, options.subfolder.as_deref(), &options)?.holdings()?;
        let mut single = (held.len() == 1).then(|| held[0].0);
        let mut locations: IndexMap<_, _> =
            held.into_iter().map(|(name, at)| (name.to_owned(), at)).collect();
        for (name, (repo, subfolder)) in &options.extra.0 {
            let location = Location::parse(repo, subfolder.as_deref(), &options)
                .and_then(|location| location.check_present().map(|()| location))
                .map_err(|error| Error::Setting(format!("LAYA_EXTRA_MODELS, {name}: {error}")))?;
            let is_new = locations.insert(name.clone(), location).is_none();
            single = single.filter(|_| !(is_new && is_published(name)));
        }
        let source = Self { locations: Arc::new(locations), single, digests: Arc::new(options.digests) };

        // A misspelt name would leave its checkpoint unchecked.
        for name in source.digests.names().filter(|name| !is_published(name)) {
            source.locate(name).map_err(|error| Error::Setting(format!("LAYA_SHA256_DIGESTS: {error}")))?;
        }
        if source.locations.values().any(Location::is_tiny) {
            tracing::warn!("`tiny` is a toy checkpoint with random weights: its answers mean nothing");
        }
        Ok(source)
    }

    /// The built-in toy checkpoint alone, under the name `english`.
    pub fn tiny() -> Self {
        Self::open(TINY, SourceOptions::default()).expect("the built-in checkpoint needs no file or network")
    }

    /// The names of all checkpoints: the repo's, and then the added ones.
    pub fn names(&self) -> Vec<&str> {
        self.locations.keys().map(String::as_str).collect()
    }

    /// The checkpoint that `name` or an alias stands for, if this source has it.
    pub fn resolve(&self, name: &str) -> Option<&str> {
        self.locations.get_key_value(&canonical_name(name)).map(|(name, _)| name.as_str())
    }

    /// Like [`resolve`](Self::resolve), with an error that lists the names.
    pub fn require(&self, name: &str) -> Result<&str, Error> {
        Ok(self.locate(name)?.0)
    }

    /// The checkpoint that answers every automatic request, if there is none other to choose.
    pub fn single(&self) -> Option<&str> {
        self.single
    }

    /// Where `name` comes from, as `repo` or `repo/subfolder`; empty for an unknown name.
    pub fn repo(&self, name: &str) -> String {
        self.locations.get(&canonical_name(name)).map(Location::label).unwrap_or_default()
    }

    /// Reads a checkpoint, downloading first whatever of it the cache lacks. This blocks.
    pub fn load(&self, name: &str) -> Result<Checkpoint, Error> {
        Ok(self.read(name, Mode::Load)?.0)
    }

    /// Completes a checkpoint in the cache, checks its files, and replaces damaged ones. This blocks.
    pub fn pull(&self, name: &str) -> Result<Pulled, Error> {
        Ok(self.read(name, Mode::Pull)?.1)
    }

    fn read(&self, name: &str, mode: Mode) -> Result<(Checkpoint, Pulled), Error> {
        let (name, location) = self.locate(name)?;
        let local = location.obtain(self.digests.of(name), mode)?;
        let mut checkpoint =
            local.folder.as_deref().map_or_else(|| Ok(Checkpoint::tiny()), Checkpoint::open)?;
        checkpoint.revision.clone_from(&local.commit);
        Ok((checkpoint, Pulled { name: name.clone(), revision: local.commit, folder: local.folder }))
    }

    fn locate(&self, name: &str) -> Result<(&String, &Location), Error> {
        self.locations.get_key_value(&canonical_name(name)).ok_or_else(|| Error::UnknownName {
            name: name.into(),
            names: self.locations.keys().cloned().collect(),
        })
    }
}

fn is_published(name: &str) -> bool {
    name == ENGLISH || SUBFOLDERS.contains(&name)
}
