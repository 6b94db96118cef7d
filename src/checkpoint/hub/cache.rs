//! One repo's part of the Hub cache: `snapshots/COMMIT/FILE` links into `blobs/`, and `refs/BRANCH` names a commit.

use std::{
    cmp::Reverse,
    fs, io,
    path::{Path, PathBuf},
};

use super::is_commit;

#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    lock: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, id: &str) -> Self {
        let name = format!("models--{}", id.replace('/', "--"));
        Self { folder: root.join(&name), lock: root.join(".locks").join(name).join("layad.lock") }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The commit that `revision` is, or that it named when the Hub was last asked.
    pub fn commit(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.into());
        }
        let text = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    pub fn remember(&self, revision: &str, commit: &str) -> io::Result<()> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        io::Write::write_all(&mut create(&self.folder.join("refs").join(revision))?, commit.as_bytes())
    }

    /// The commits of all snapshots, the most recently changed first.
    pub fn commits(&self) -> Vec<String> {
        let mut entries: Vec<_> =
            fs::read_dir(self.folder.join("snapshots")).into_iter().flatten().flatten().collect();
        entries.sort_by_cached_key(|entry| Reverse(entry.metadata().and_then(|data| data.modified()).ok()));
        entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// The first of `files` that the snapshot lacks.
    pub fn missing<'a>(&self, commit: &str, files: &'a [String]) -> Option<&'a String> {
        files.iter().find(|file| !self.snapshot(commit).join(file).is_file())
    }

    /// Notes that `file` is about to arrive. It appears in the snapshot before it can be checked, and the
    /// process may die in between.
    pub fn doubt(&self, commit: &str, file: &str) -> io::Result<()> {
        create(&self.doubt_note(commit, file)).map(drop)
    }

    pub fn is_doubted(&self, commit: &str, file: &str) -> bool {
        self.doubt_note(commit, file).exists()
    }

    /// A note that cannot be removed only costs another check.
    pub fn trust(&self, commit: &str, file: &str) {
        fs::remove_file(self.doubt_note(commit, file)).ok();
    }

    fn doubt_note(&self, commit: &str, file: &str) -> PathBuf {
        self.lock.with_file_name(format!("{commit}--{}.unchecked", file.replace('/', "--")))
    }

    /// Waits until nobody else is downloading from this repo, and holds them off while the result lives.
    pub fn lock(&self) -> io::Result<fs::File> {
        let file = create(&self.lock)?;
        if let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
            tracing::info!("waiting for another download into {}", self.folder.display());
            file.lock()?;
        }
        Ok(file)
    }
}

fn create(path: &Path) -> io::Result<fs::File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::File::create(path)
}

/// The name of the blob behind a snapshot's file. The Hub names large files by their SHA-256.
pub fn blob_name(file: &Path) -> Option<String> {
    Some(fs::read_link(file).ok()?.file_name()?.to_str()?.to_owned())
}

/// Removes a snapshot's file and the blob behind it.
pub fn discard(file: &Path) -> io::Result<()> {
    fs::remove_file(file.canonicalize()?)?;
    if file.is_symlink() { fs::remove_file(file) } else { Ok(()) }
}
