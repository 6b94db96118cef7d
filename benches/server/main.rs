//! What the server costs beside the forward pass, and how it behaves under strain, through the real binary.
//!
//!     cargo bench --bench server [-- cost | limits | memory | fairness]
//!
//! `LAYAD_BENCH_REPO` names the checkpoint; without it, `tiny`. `limits` and `memory` need Linux.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/support/mod.rs"]
mod support;

mod client;
mod cost;
mod strain;

use support::Server;

fn main() {
    let parts: [(&str, fn()); _] = [
        ("cost", cost::run),
        #[cfg(target_os = "linux")]
        ("limits", strain::limits),
        #[cfg(target_os = "linux")]
        ("memory", strain::memory),
        ("fairness", strain::fairness),
    ];
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, run) in parts {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n## {name}\n");
            run();
        }
    }
}

/// A server on the checkpoint being measured.
fn start(flags: &[&str]) -> Server {
    let repo = std::env::var_os("LAYAD_BENCH_REPO").map(|folder| std::path::absolute(folder).unwrap());
    let repo = repo.as_deref().map_or("tiny", |folder| folder.to_str().unwrap());
    Server::start(&[&["--repo", repo, "--models", "english"], flags].concat(), &[])
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
