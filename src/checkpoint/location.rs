//! Where one checkpoint lives: in the binary, in a folder or on the Hub.

use std::path::{Path, PathBuf};

use super::{
    AGENT_CONFIG, ENGLISH, Error, FILES, SourceOptions, TINY,
    digests::{FileDigests, demand, sha256},
    hub::{Mode, Repo},
    names::{SUBFOLDERS, of_single},
    stays_inside, tiny,
};

/// A repo, and a subfolder of it.
#[derive(Clone, Debug)]
pub(super) struct Location {
    /// The repo as the user wrote it.
    repo: String,
    subfolder: Option<String>,
    store: Store,
}

#[derive(Clone, Debug)]
enum Store {
    Tiny,
    Folder(PathBuf),
    Hub(Repo),
}

/// A checkpoint's files on this machine.
pub(super) struct Local {
    /// `None` for the built-in checkpoint.
    pub folder: Option<PathBuf>,
    pub commit: Option<String>,
}

impl Location {
    /// An existing folder wins over a Hub id of the same spelling, but not over `tiny`.
    pub fn parse(repo: &str, subfolder: Option<&str>, options: &SourceOptions) -> Result<Self, Error> {
        let subfolder = subfolder.map(|path| path.trim_start_matches("./").trim_end_matches('/'));
        let subfolder = subfolder.filter(|path| !matches!(*path, "" | "."));
        if let Some(path) = subfolder.filter(|path| repo == TINY || !stays_inside(path)) {
            return Err(Error::Setting(format!("{path:?} is not a subfolder of {repo}")));
        }
        // JSON settings and `--repo=~/x` reach us with the tilde unexpanded.
        let in_home = repo.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
        let path = in_home.unwrap_or_else(|| repo.into());
        let store = if repo == TINY {
            Store::Tiny
        } else if path.is_dir() {
            Store::Folder(path)
        } else if path.exists() {
            return Err(Error::NotFound { repo: repo.into(), reason: "is a file, not a folder".into() });
        } else {
            Store::Hub(Repo::new(repo, options.revision.as_deref(), &options.hub)?)
        };
        Ok(Self { repo: repo.into(), subfolder: subfolder.map(Into::into), store })
    }

    /// `repo` or `repo/subfolder`.
    pub fn label(&self) -> String {
        match &self.subfolder {
            Some(subfolder) => format!("{}/{subfolder}", self.repo),
            None => self.repo.clone(),
        }
    }

    /// The repo as the user wrote it, and the subfolder.
    pub fn parts(&self) -> (String, Option<String>) {
        (self.repo.clone(), self.subfolder.clone())
    }

    /// Its folder, unless it is built in or from the Hub.
    pub fn folder(&self) -> Option<PathBuf> {
        if let Store::Folder(root) = &self.store { self.within(root).canonicalize().ok() } else { None }
    }

    pub fn is_tiny(&self) -> bool {
        matches!(self.store, Store::Tiny)
    }

    fn within(&self, root: &Path) -> PathBuf {
        self.subfolder.as_ref().map_or_else(|| root.into(), |subfolder| root.join(subfolder))
    }

    /// Fails for a folder that holds no checkpoint. The Hub is not asked.
    pub fn check_present(&self) -> Result<(), Error> {
        match &self.store {
            Store::Folder(root) if !self.within(root).join(AGENT_CONFIG).exists() => {
                Err(Error::NotFound { repo: self.label(), reason: format!("has no {AGENT_CONFIG}") })
            }
            _ => Ok(()),
        }
    }

    /// The checkpoints of the bundle here, or else the one checkpoint here, by name.
    pub fn holdings(self) -> Result<Vec<(&'static str, Self)>, Error> {
        let subfolders = match &self.store {
            Store::Folder(root) if self.subfolder.is_none() => {
                SUBFOLDERS.into_iter().filter(|name| root.join(name).is_dir()).collect()
            }
            Store::Hub(repo) if self.subfolder.is_none() => repo.subfolders()?,
            _ => Vec::new(),
        };
        if subfolders.is_empty() {
            self.check_present()?;
            return Ok(vec![(of_single(&self.label()), self)]);
        }
        // A root with any of its files counts, so that a faulty copy is reported and not passed over.
        let has_root = match &self.store {
            Store::Folder(root) => FILES.iter().any(|file| root.join(file).exists()),
            _ => true,
        };
        let root = has_root.then(|| (ENGLISH, self.clone()));
        let below = |name: &'static str| (name, Self { subfolder: Some(name.into()), ..self.clone() });
        Ok(root.into_iter().chain(subfolders.into_iter().map(below)).collect())
    }

    /// Downloads what is missing, and checks `digests` before any file is parsed.
    pub fn obtain(&self, digests: &FileDigests, mode: Mode) -> Result<Local, Error> {
        self.obtain_files(&FILES, digests, mode)
    }

    /// The same for these `files`, in place of a checkpoint's.
    pub fn obtain_files(&self, files: &[&str], digests: &FileDigests, mode: Mode) -> Result<Local, Error> {
        let (folder, commit) = match &self.store {
            Store::Tiny => return tiny::verify(digests).map(|()| Local { folder: None, commit: None }),
            Store::Folder(root) => (self.within(root), None),
            Store::Hub(repo) => {
                let listed = digests.keys().map(String::as_str).filter(|file| !files.contains(file));
                let prefix = self.subfolder.as_ref().map_or(String::new(), |path| format!("{path}/"));
                let files: Vec<_> =
                    files.iter().copied().chain(listed).map(|file| prefix.clone() + file).collect();
                let commit = repo.obtain(&files, mode)?;
                (self.within(&repo.snapshot(&commit)), Some(commit))
            }
        };
        for (file, expected) in digests {
            let path = folder.join(file);
            demand(&path, expected, sha256(&path)?)?;
        }
        Ok(Local { folder: Some(folder), commit })
    }
}
