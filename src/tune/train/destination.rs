//! Where a tuned checkpoint goes. It appears there whole or not at all, and replaces nothing.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use serde::Serialize;
use serde_json::json;

use crate::tune::{Error, Result};

/// A place where nothing is, or only an empty folder.
pub struct Destination {
    folder: PathBuf,
    /// Scratch files go here too, since a temporary folder may be small, or in memory.
    pub(super) parent: PathBuf,
}

/// A checkpoint's folder, which is removed unless it is published.
pub struct Stage {
    pub folder: PathBuf,
    holder: tempfile::TempDir,
}

impl Destination {
    /// Checks that `folder` is free, and makes the folder that is to hold it.
    pub fn new(folder: &Path) -> Result<Self> {
        let is_free = match folder.symlink_metadata() {
            Ok(metadata) => metadata.is_dir() && fs::read_dir(folder).is_ok_and(|mut it| it.next().is_none()),
            Err(_) => true,
        };
        let parent = std::path::absolute(folder).map_err(Error::file(folder))?.parent().map(PathBuf::from);
        let parent = parent.filter(|_| is_free && folder.file_name().is_some()).ok_or_else(|| {
            Error::Setting(format!(
                "{} already exists, and is never written over; name a new folder",
                folder.display()
            ))
        })?;
        fs::create_dir_all(&parent).map_err(Error::file(&parent))?;
        Ok(Self { folder: folder.into(), parent })
    }

    pub(super) fn stage(&self) -> Result<Stage> {
        let holder = tempfile::tempdir_in(&self.parent).map_err(Error::file(&self.parent))?;
        Ok(Stage { folder: holder.path().join("checkpoint"), holder })
    }

    /// Moves `stage` here in one step, which fails if something else has taken the place since.
    pub(super) fn publish(&self, stage: Stage) -> Result<()> {
        fs::rename(&stage.folder, &self.folder).map_err(|cause| {
            let _kept = stage.holder.keep();
            let (here, there) = (self.folder.display(), stage.folder.display());
            Error::Setting(format!("cannot write {here}: {cause}. The tuned checkpoint is in {there}"))
        })
    }
}

impl Stage {
    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, format!("{:#}\n", json!(value)).as_bytes())
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.folder.join(name);
        (fs::create_dir_all(path.parent().unwrap_or(&self.folder)))
            .and_then(|()| fs::File::create(&path))
            .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()))
            .map_err(Error::file(&path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_appears_during_training_is_left_alone_and_the_work_is_kept() {
        let home = tempfile::tempdir().unwrap();
        let out = home.path().join("out");
        let destination = Destination::new(&out).unwrap();
        let [first, second] = ["first", "second"].map(|text| {
            let stage = destination.stage().unwrap();
            stage.write("file", text.as_bytes()).unwrap();
            stage
        });
        let kept = second.folder.join("file");
        destination.publish(first).unwrap();
        assert!(destination.publish(second).is_err() && Destination::new(&out).is_err());
        assert_eq!(
            [out.join("file"), kept].map(|path| fs::read_to_string(path).unwrap()),
            ["first", "second"]
        );
    }
}
