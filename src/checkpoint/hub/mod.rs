//! Decides between the cache and the Hub. A complete cache never waits on the network, and no file
//! stays in the cache after it has failed a check.

mod cache;
#[cfg_attr(not(feature = "app"), path = "no_client.rs")]
mod client;
mod options;
mod pins;

use std::path::PathBuf;

use cache::Cache;
use client::Client;
pub use options::HubOptions;
use pins::Pin;

use super::{AGENT_CONFIG, Error, File, WEIGHTS, digests::sha256, is_hex, names::SUBFOLDERS, stays_inside};

/// What a checkpoint is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// To be used now: cached files are trusted once they have passed a check, and any snapshot beats none.
    Load,
    /// To be kept: cached files are checked, and only the revision that was asked for will do.
    Pull,
}

/// A Hub repo at one revision.
#[derive(Clone, Debug)]
pub(super) struct Repo {
    id: String,
    revision: String,
    /// Whether the user chose the revision, in which case no other may stand in for it.
    chosen: bool,
    /// Set when the revision is the reviewed one.
    pin: Option<&'static Pin>,
    cache: Cache,
    options: HubOptions,
}

fn is_commit(revision: &str) -> bool {
    is_hex(revision, 40)
}

fn is_hub_id(id: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    id.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

impl Repo {
    pub fn new(id: &str, revision: Option<&str>, options: &HubOptions) -> Result<Self, Error> {
        if !is_hub_id(id) {
            return Err(Error::NotFound { repo: id.into(), reason: "does not exist".into() });
        }
        let known = pins::find(&id.to_lowercase());
        let id = if known.is_some() { id.to_lowercase() } else { id.to_owned() };
        let asked = revision.map(str::trim).filter(|revision| !revision.is_empty());
        let (revision, pin) = match (asked, known) {
            (None | Some("reviewed"), Some(pin)) => (pin.commit.as_str(), Some(pin)),
            (None, None) => ("main", None),
            (Some("reviewed"), None) => {
                let advice = "set LAYA_REVISION to a commit, branch or tag, or unset it";
                return Err(Error::Setting(format!("{id} has no reviewed commit: {advice}")));
            }
            (Some(revision), _) if stays_inside(revision) => (revision, None),
            (Some(revision), _) => {
                return Err(Error::Setting(format!(
                    "LAYA_REVISION {revision:?} is not a commit, branch or tag"
                )));
            }
        };
        let cache = Cache::new(&options.cache, &id);
        Ok(Self {
            id,
            revision: revision.into(),
            chosen: asked.is_some(),
            pin,
            cache,
            options: options.clone(),
        })
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.cache.snapshot(commit)
    }

    /// The checkpoints that the repo holds beside the one at its root.
    pub fn subfolders(&self) -> Result<Vec<&'static str>, Error> {
        if let Some(pin) = pins::find(&self.id) {
            return Ok(pin.subfolders.iter().map(String::as_str).collect());
        }
        let in_snapshot = |commit: &str| {
            let snapshot = self.snapshot(commit);
            let held: Vec<_> = SUBFOLDERS.into_iter().filter(|name| snapshot.join(name).is_dir()).collect();
            (!held.is_empty() || snapshot.join(AGENT_CONFIG).is_file()).then_some(held)
        };
        match self.cache.commit(&self.revision).and_then(|commit| in_snapshot(&commit)) {
            Some(held) if self.options.refresh => Ok(self.survey().unwrap_or(held)),
            Some(held) => Ok(held),
            None => self.survey().or_else(|error| {
                self.substitutes().iter().find_map(|commit| in_snapshot(commit)).ok_or(error)
            }),
        }
    }

    /// Asks the Hub for the subfolders, and notes them as empty folders in the snapshot for the next start.
    fn survey(&self) -> Result<Vec<&'static str>, Error> {
        let client = self.connect(AGENT_CONFIG)?;
        let commit = self.resolve(&client, AGENT_CONFIG)?;
        let mut held = Vec::new();
        for name in SUBFOLDERS {
            let file = format!("{name}/{AGENT_CONFIG}");
            if client.find(&commit, &file).map_err(|reason| self.unavailable(&file, reason))?.is_some() {
                held.push(name);
            }
        }
        for name in &held {
            std::fs::create_dir_all(self.snapshot(&commit).join(name))
                .map_err(|cause| self.unwritable(cause))?;
        }
        Ok(held)
    }

    /// Makes sure that one snapshot has all of `files`, and returns its commit.
    pub fn obtain(&self, files: &[String], mode: Mode) -> Result<String, Error> {
        let is_sound = |commit: &str, file: &str| {
            (mode == Mode::Load && !self.cache.is_doubted(commit, file)) || self.check(commit, file).is_ok()
        };
        let is_usable = |commit: &String| {
            self.cache.missing(commit, files).is_none() && files.iter().all(|file| is_sound(commit, file))
        };
        if let Some(commit) = self.cached_commit().filter(is_usable) {
            return Ok(commit);
        }
        self.download(files).or_else(|error| {
            let substitute =
                self.substitutes().into_iter().find(|commit| mode == Mode::Load && is_usable(commit));
            match (substitute, &error) {
                (Some(commit), Error::Unavailable { reason, .. }) => {
                    let Self { id, revision, .. } = self;
                    tracing::warn!(
                        "using the cached snapshot {commit} of {id} in place of {revision}: {reason}"
                    );
                    Ok(commit)
                }
                _ => Err(error),
            }
        })
    }

    /// The commit of the revision, if it can be known without asking the Hub.
    fn cached_commit(&self) -> Option<String> {
        let must_ask = self.options.refresh && !self.options.offline && !is_commit(&self.revision);
        self.cache.commit(&self.revision).filter(|_| !must_ask)
    }

    /// The snapshots that may serve when the Hub does not.
    fn substitutes(&self) -> Vec<String> {
        if self.chosen { Vec::new() } else { self.cache.commits() }
    }

    fn download(&self, files: &[String]) -> Result<String, Error> {
        let cached = self.cached_commit();
        let missing = cached.as_ref().map_or(files.first(), |commit| self.cache.missing(commit, files));
        if let (Some(commit), None, true) = (&cached, missing, self.options.offline) {
            // Everything is there, so a check has failed: say which.
            files.iter().try_for_each(|file| self.check(commit, file))?;
        }
        let client = self.connect(missing.unwrap_or(&files[0]))?;
        // A branch stays at its cached commit, so that checkpoints loaded at different times belong together.
        let commit = cached.map_or_else(|| self.resolve(&client, &files[0]), Ok)?;
        let _lock = self.cache.lock().map_err(|cause| self.unwritable(cause))?;
        for file in files {
            self.download_file(&client, &commit, file)?;
        }
        self.cache.remember(&self.revision, &commit).map_err(|cause| self.unwritable(cause))?;
        Ok(commit)
    }

    fn download_file(&self, client: &Client, commit: &str, file: &str) -> Result<(), Error> {
        let path = self.snapshot(commit).join(file);
        let is_cached = path.is_file();
        if is_cached && self.check(commit, file).inspect_err(|_| tracing::warn!("{file} is damaged")).is_ok()
        {
            return Ok(());
        }
        // Weights that another snapshot has are worth sharing, and their digest will vouch for them.
        let afresh = is_cached || !file.ends_with(WEIGHTS);
        self.cache.doubt(commit, file).map_err(|cause| self.unwritable(cause))?;
        let announced =
            client.download(commit, file, afresh).map_err(|reason| self.unavailable(file, reason))?;
        let received = path.metadata().map_err(|cause| Error::unreadable(&path, cause))?.len();
        // hf-hub stores the body of a failed request as if it were the file.
        let verdict = match announced {
            Some(bytes) if bytes != received => {
                Err(format!("the Hub announced {bytes} bytes and sent {received}"))
            }
            _ => self.check(commit, file).map_err(|error| match error {
                Error::Invalid { reason, .. } => format!("the download is damaged: {reason}"),
                other => other.to_string(),
            }),
        };
        verdict.or_else(|reason| {
            cache::discard(&path).map_err(|cause| self.unwritable(cause))?;
            Err(self.unavailable(file, reason))
        })
    }

    /// Checks a cached file against its pinned digest, or else the Hub's, or else that it is whole JSON.
    fn check(&self, commit: &str, file: &str) -> Result<(), Error> {
        let path = self.snapshot(commit).join(file);
        let pinned = self.pin.and_then(|pin| pin.sha256.get(file).cloned());
        let origin = match pinned {
            Some(_) => {
                "layad's record of the reviewed commit (set LAYA_REVISION to a commit to do without it)"
            }
            None => "the Hub",
        };
        match pinned.or_else(|| cache::blob_name(&path).filter(|name| is_hex(name, 64))) {
            Some(expected) => match sha256(&path)? {
                actual if actual.eq_ignore_ascii_case(&expected) => Ok(()),
                actual => Err(Error::Invalid {
                    file: path.display().to_string(),
                    reason: format!("its SHA-256 is {actual}, but {origin} says {expected}"),
                }),
            },
            None if file.ends_with(".json") => File::read(&path)?.json().map(|serde::de::IgnoredAny| ()),
            None => Ok(()),
        }
        .map(|()| self.cache.trust(commit, file))
    }

    /// The commit that the revision names now. `file` must be small, and part of it.
    fn resolve(&self, client: &Client, file: &str) -> Result<String, Error> {
        match client.find(&self.revision, file).map_err(|reason| self.unavailable(file, reason))? {
            Some(commit) if is_commit(&commit) => Ok(commit),
            Some(_) => Err(self.unavailable(file, "the Hub named no valid commit".into())),
            None => Err(Error::NotFound {
                repo: self.id.clone(),
                reason: format!(
                    "is no folder here, and on the Hub has no {file} at revision {}",
                    self.revision
                ),
            }),
        }
    }

    /// A client, or the error that `file` cannot be had.
    fn connect(&self, file: &str) -> Result<Client, Error> {
        if self.options.offline {
            return Err(self.unavailable(file, "HF_HUB_OFFLINE is set".into()));
        }
        Client::new(&self.id, &self.options).map_err(|reason| self.unavailable(file, reason))
    }

    fn unavailable(&self, file: &str, reason: String) -> Error {
        let cache = self.options.cache.display().to_string();
        Error::Unavailable { repo: self.id.clone(), file: file.into(), cache, reason }
    }

    fn unwritable(&self, cause: std::io::Error) -> Error {
        let reason = format!("the cache cannot be written ({cause}); HF_HUB_CACHE can name another folder");
        self.unavailable("a checkpoint", reason)
    }
}
