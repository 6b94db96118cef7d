//! One run of the binary.

use std::{
    io::Write,
    ops::{Deref, DerefMut},
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

/// A command for the binary, with a scratch home that lasts as long as this does.
pub struct Layad {
    command: Command,
    pub home: TempDir,
}

/// What a finished run left.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// The binary with a clean environment. The Hub is off unless a test removes `HF_HUB_OFFLINE`.
pub fn layad() -> Layad {
    let home = TempDir::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_layad"));
    command.env_clear().env("HOME", home.path()).env("HF_HUB_OFFLINE", "1").current_dir(home.path());
    for (name, folder) in [("XDG_CACHE_HOME", "cache"), ("XDG_STATE_HOME", "state"), ("HF_HOME", "hub")] {
        command.env(name, home.path().join(folder));
    }
    // A CUDA build cannot start without its libraries.
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    Layad { command, home }
}

impl Layad {
    /// Runs to the end with `args` added and `stdin` as its input.
    pub fn run(&mut self, args: &[&str], stdin: impl AsRef<[u8]>) -> Output {
        let command = self.command.args(args).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut pipe, bytes) = (child.stdin.take().unwrap(), stdin.as_ref());
        let output = std::thread::scope(|scope| {
            // A command may rightly exit without reading its input.
            scope.spawn(move || pipe.write_all(bytes).ok());
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Output {
    /// The JSON values on stdout of a run that succeeded.
    pub fn json(&self) -> Vec<Value> {
        assert_eq!(self.code, Some(0), "{self:#?}");
        serde_json::Deserializer::from_str(&self.stdout).into_iter().map(Result::unwrap).collect()
    }
}

impl Deref for Layad {
    type Target = Command;

    fn deref(&self) -> &Command {
        &self.command
    }
}

impl DerefMut for Layad {
    fn deref_mut(&mut self) -> &mut Command {
        &mut self.command
    }
}
