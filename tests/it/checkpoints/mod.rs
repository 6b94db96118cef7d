//! Finding, downloading and verifying checkpoints.

mod folders;
mod hub;
mod mock;

use std::{fs, path::Path};

use layad::checkpoint::FILES;
use sha2::{Digest, Sha256};

use crate::support::Layad;

/// The bytes of one of the tiny checkpoint's files.
fn tiny(file: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("models/tiny/checkpoint").join(file)).unwrap()
}

fn copy_tiny(folder: &Path) {
    for file in FILES {
        fs::create_dir_all(folder.join(file).parent().unwrap()).unwrap();
        fs::write(folder.join(file), tiny(file)).unwrap();
    }
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Asks one question, and gives the checkpoint that answered with the log, or else the error.
fn ask(command: &mut Layad, repo: &str, state: &str) -> Result<(String, String), String> {
    let output =
        command.run(&["ask", "--repo", repo, "--precision=f32", "--json", "-q", "Urgent?", "-s", state], "");
    if output.code == Some(0) {
        Ok((output.json()[0]["model"].as_str().unwrap().into(), output.stderr))
    } else {
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""), "{}", output.stderr);
        Err(output.stderr)
    }
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}
