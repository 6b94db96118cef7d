//! The checkpoints on offer, by name, and how to load each.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::IndexMap;

use super::{
    Calibration, Checkpoint, Digests, ENGLISH, Error, ExtraModels, HubOptions, TINY, canonical_name,
    hub::Mode, location::Location, names::SUBFOLDERS,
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
    calibrations: Arc<IndexMap<String, Calibration>>,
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
        let source = Self {
            locations: Arc::new(locations),
            single,
            digests: Arc::new(options.digests),
            calibrations: Arc::default(),
        };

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

    /// The repo's only checkpoint, or else its first.
    pub fn main(&self) -> &str {
        self.locations.first().map_or(ENGLISH, |(name, _)| name)
    }

    /// The folder of `name`, unless it is built in or from the Hub.
    pub fn folder(&self, name: &str) -> Option<PathBuf> {
        self.locations.get(&canonical_name(name))?.folder()
    }

    /// The temperatures that `name` is loaded with, and where it comes from. This blocks.
    pub fn calibration(&self, name: &str) -> Result<Calibration, Error> {
        let (repo, subfolder) = self.locate(name)?.1.parts();
        Ok(Calibration { model_id_or_path: Some(repo), subfolder, ..(&self.load(name)?.config).into() })
    }

    /// The same source, in which `name` is loaded with `calibration`.
    pub fn with_calibration(mut self, name: &str, calibration: Calibration) -> Self {
        Arc::make_mut(&mut self.calibrations).insert(canonical_name(name), calibration);
        self
    }

    /// The same source, with `calibration` on the checkpoint that it was fitted for. As upstream has
    /// it, one that was fitted elsewhere is applied with a warning: here, to the checkpoint in the
    /// same place of this repo.
    pub fn calibrated(self, calibration: Calibration) -> Result<Self, Error> {
        let Calibration { model_id_or_path: repo, subfolder, .. } = &calibration;
        let origin = repo.iter().chain(subfolder).map(String::as_str).collect::<Vec<_>>().join("/");
        let folder = Path::new(&origin).canonicalize().ok();
        let is_origin =
            |name: &&str| self.repo(name) == origin || (folder.is_some() && self.folder(name) == folder);
        let name = match self.names().into_iter().find(is_origin) {
            Some(name) => name.to_owned(),
            None => {
                let name = self.locate(self.single.or(subfolder.as_deref()).unwrap_or(ENGLISH))?.0;
                tracing::warn!(
                    "applying to {} a calibration that was fitted for {origin:?}",
                    self.repo(name)
                );
                name.clone()
            }
        };
        if self.calibrations.contains_key(&name) {
            return Err(Error::Setting(format!("there are two calibration files for {name}; give one")));
        }
        Ok(self.with_calibration(&name, calibration))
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

    pub(super) fn read(&self, name: &str, mode: Mode) -> Result<(Checkpoint, Pulled), Error> {
        let (name, location) = self.locate(name)?;
        let local = location.obtain(self.digests.of(name), mode)?;
        let mut checkpoint =
            local.folder.as_deref().map_or_else(|| Ok(Checkpoint::tiny()), Checkpoint::open)?;
        checkpoint.revision.clone_from(&local.commit);
        self.calibrations.get(name).inspect(|calibration| calibration.apply(&mut checkpoint.config));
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
