//! Reads the files that people hand to a command.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, ensure};

/// The text of the file at `path`, or of standard input for `-`: UTF-8, or UTF-16 with its byte-order mark.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    match path == Path::new("-") {
        true => std::io::stdin().read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    }
    .with_context(|| format!("cannot read {}", name(path)))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed && !text.contains('\0'), "{} is not UTF-8 text; save it as UTF-8", name(path));
    Ok(text.into_owned())
}

/// What messages call the file at `path`.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}
