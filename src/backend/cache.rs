//! What is derived from a checkpoint and kept between starts. Losing any of it only costs time.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

/// Raised when a kernel's arithmetic, or the layout of prepared weights, changes within a release.
const REVISION: u32 = 4;
/// Checkpoints whose files are kept. Each takes up to the size of its weights.
const KEPT_CHECKPOINTS: usize = 8;
/// After this long, a half-written file belongs to a process that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);
const PARTIAL: &str = ".partial";

/// One checkpoint's folder in the cache. The default keeps nothing.
#[derive(Clone, Debug, Default)]
pub struct Cache {
    folder: Option<PathBuf>,
}

impl Cache {
    /// The folder under `root` for the checkpoint that `key` identifies, in this version of layad.
    pub fn new(root: Option<&Path>, key: &str) -> Self {
        let name = format!("{key}-{}-{REVISION}", env!("CARGO_PKG_VERSION"));
        Self { folder: root.map(|root| root.join("prepared").join(name)) }
    }

    /// What `parse` makes of the file `name`, if it exists and is sound.
    pub fn read<T>(&self, name: &str, parse: impl FnOnce(&Path) -> io::Result<T>) -> Option<T> {
        let folder = self.folder.as_ref()?;
        // Marks the checkpoint as used, for `evict`.
        let _ = File::open(folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        let path = folder.join(name);
        let complain = |error: &io::Error| {
            if path.exists() {
                tracing::warn!("making {} again: {error}", path.display());
            }
        };
        parse(&path).inspect_err(complain).ok()
    }

    /// Stores what `fill` writes as the file `name`, whole or not at all.
    pub fn write(&self, name: &str, fill: impl FnOnce(&mut File) -> io::Result<()>) {
        let Some(folder) = &self.folder else { return };
        let write = || {
            fs::create_dir_all(folder)?;
            evict(folder)?;
            let mut builder = tempfile::Builder::new();
            // Not private, as temporary files are: an image may be prepared by one user for another.
            let create = |path: &Path| File::create_new(path);
            let mut file = builder.suffix(PARTIAL).make_in(folder, create)?;
            fill(file.as_file_mut())?;
            file.persist(folder.join(name))?;
            io::Result::Ok(())
        };
        if let Err(error) = write() {
            tracing::warn!(
                "cannot keep {name} in {}, so the next start will be slower: {error}",
                folder.display()
            );
        }
    }

    /// Forgets the file `name`.
    pub fn remove(&self, name: &str) {
        let _ = self.folder.as_ref().map(|folder| fs::remove_file(folder.join(name)));
    }
}

/// Removes abandoned files in `folder`, and the least recently used of the folders beside it.
fn evict(folder: &Path) -> io::Result<()> {
    let by_age = |folder: &Path| {
        let age = |entry: fs::DirEntry| {
            Some((entry.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default(), entry.path()))
        };
        let mut entries: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(age).collect();
        entries.sort();
        io::Result::Ok(entries)
    };
    for (age, path) in by_age(folder)? {
        if age > ABANDONED && path.to_string_lossy().ends_with(PARTIAL) {
            let _ = fs::remove_file(path);
        }
    }
    let others = by_age(folder.parent().unwrap_or(folder))?.into_iter().filter(|(_, path)| path != folder);
    for (_, path) in others.skip(KEPT_CHECKPOINTS - 1) {
        let _ = fs::remove_dir_all(path);
    }
    Ok(())
}
