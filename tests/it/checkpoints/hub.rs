//! Downloads and the cache, against a Hub on loopback.

use std::fs;

use layad::checkpoint::{DEFAULT_REPO, FILES};
use serde_json::json;

use super::{
    ask, assert_mentions, copy_tiny,
    mock::{COMMIT, Fault, Hub, REPO},
    sha256, tiny,
};

const ENGLISH: &str = "the export fails";
const SPANISH: &str = "la impresora no funciona";
const NEWER: &str = "2222222222222222222222222222222222222222";
const REVIEWED: &str = "55cf4c4ebb4ebe31b2550e8bdf3bd21b99753851";
const WAYS_OUT: [&str; 3] = ["HF_ENDPOINT", "folder", "--repo tiny"];

#[test]
fn only_the_checkpoint_in_use_is_downloaded_and_only_once() {
    let hub = Hub::start();
    let (model, log) = ask(&mut hub.layad(), REPO, ENGLISH).unwrap();
    assert_eq!((model.as_str(), hub.downloads()), ("english", FILES.map(String::from).to_vec()));
    assert_mentions(&log, &["downloading acme/bundle/model.safetensors"]);

    ask(&mut hub.layad(), REPO, ENGLISH).unwrap();
    assert_eq!(hub.requests(), [""; 0]);

    // The branch moves on, and the second checkpoint still comes from the commit of the first.
    hub.contents().commit = NEWER;
    assert_eq!(ask(&mut hub.layad(), REPO, SPANISH).unwrap().0, "multilingual");
    assert!(hub.downloads().iter().all(|file| file.starts_with("multilingual/")));
    assert!(hub.snapshot(REPO, COMMIT).join("multilingual/model.safetensors").is_file());
}

#[test]
fn a_repo_of_one_checkpoint_answers_in_any_language() {
    let hub = Hub::start();
    hub.contents().folders = vec![""];
    for _ in ["from the Hub", "from the cache"] {
        assert_eq!(ask(&mut hub.layad(), "acme/tuned", SPANISH).unwrap().0, "english");
    }
}

#[test]
fn pull_follows_a_branch_and_leaves_a_cache_that_works_offline() {
    let hub = Hub::start();
    let pull =
        |more: &[&str]| hub.layad().run(&[&["pull", "--json", "--repo", REPO], more].concat(), "").json();
    let pulled = |name: &str, commit, folder| json!({"name": name, "revision": commit, "folder": folder});
    let root = hub.snapshot(REPO, COMMIT);
    let usual =
        [pulled("english", COMMIT, root.clone()), pulled("multilingual", COMMIT, root.join("multilingual"))];
    assert_eq!(pull(&[]), usual);
    assert!(!hub.downloads().iter().any(|file| file.starts_with("typed-decisions/")));
    assert_eq!(pull(&[]), usual);
    assert_eq!(hub.downloads(), [""; 0]);

    hub.contents().commit = NEWER;
    assert_eq!(pull(&["ml", "--prepare"])[0]["revision"], NEWER);
    assert_eq!(pull(&["--all"]).len(), 3);
    assert!(
        !hub.downloads().iter().any(|file| file.ends_with(".safetensors")),
        "the weights have not changed"
    );

    let mut offline = hub.layad();
    offline.env("HF_HUB_OFFLINE", "1");
    assert_eq!(ask(&mut offline, REPO, SPANISH).unwrap().0, "multilingual");
    assert_eq!(hub.requests(), [""; 0]);
}

#[test]
fn pull_checks_every_name_before_it_downloads() {
    let hub = Hub::start();
    let output = hub.layad().run(&["pull", "--repo", REPO, "english", "multilingal"], "");
    assert_eq!((output.code, hub.downloads()), (Some(1), vec![]));
    assert_mentions(&output.stderr, &["multilingal", "english, multilingual, typed-decisions"]);
}

#[test]
fn pull_repairs_what_was_damaged_in_the_cache() {
    let hub = Hub::start();
    ask(&mut hub.layad(), REPO, ENGLISH).unwrap();
    for file in ["model.safetensors", "tokenizer/tokenizer.json"] {
        let path = hub.snapshot(REPO, COMMIT).join(file);
        fs::write(&path, &tiny(file)[..5000]).unwrap();
        assert_mentions(&ask(&mut hub.layad(), REPO, ENGLISH).unwrap_err(), &[file, "layad pull"]);

        let mut offline = hub.layad();
        offline.env("HF_HUB_OFFLINE", "1");
        assert_mentions(&offline.run(&["pull", "--repo", REPO, "en"], "").stderr, &[file, "cannot be used"]);

        hub.requests();
        assert_eq!(hub.layad().run(&["pull", "--repo", REPO, "en"], "").code, Some(0));
        assert_eq!(hub.downloads(), [file]);
        assert!(fs::read(path).unwrap() == tiny(file));
    }
}

#[test]
fn a_failed_download_says_why_and_leaves_nothing_that_would_be_trusted() {
    let cases = [
        (Fault::Forbidden, None, ["rl_agent_config.json", "403"]),
        (Fault::Silent, Some("HF_HUB_ETAG_TIMEOUT"), ["rl_agent_config.json", "sent nothing"]),
        (Fault::Stall, Some("HF_HUB_DOWNLOAD_TIMEOUT"), ["model.safetensors", "sent nothing"]),
        (Fault::WrongBit, None, ["model.safetensors", "SHA-256"]),
        (Fault::ErrorAsFile, None, ["tokenizer.json", "and sent 20"]),
    ];
    for (fault, deadline, parts) in cases {
        let hub = Hub::start();
        hub.contents().fault = Some(fault);
        let mut command = hub.layad();
        command.envs(deadline.map(|name| (name, "1")));
        let error = ask(&mut command, REPO, ENGLISH).unwrap_err();
        assert_mentions(&error, &parts);
        assert_mentions(&error, &WAYS_OUT);

        hub.contents().fault = None;
        ask(&mut hub.layad(), REPO, ENGLISH).unwrap();
        for file in FILES {
            assert!(
                fs::read(hub.snapshot(REPO, COMMIT).join(file)).unwrap() == tiny(file),
                "{fault:?}: {file}"
            );
        }
    }
}

#[cfg(unix)]
#[test]
fn weights_that_arrived_but_were_never_checked_are_not_trusted() {
    let hub = Hub::start();
    ask(&mut hub.layad(), REPO, ENGLISH).unwrap();
    let weights = hub.snapshot(REPO, COMMIT).join("model.safetensors");
    let blob = weights.canonicalize().unwrap();
    fs::remove_file(&weights).and_then(|()| fs::remove_file(&blob)).unwrap();

    hub.contents().fault = Some(Fault::Stall);
    let mut command = hub.layad();
    command.env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
    ask(&mut command, REPO, ENGLISH).unwrap_err();
    // As that download would have left it, had it ended badly and the process died before looking.
    let mut damaged = tiny("model.safetensors");
    *damaged.last_mut().unwrap() ^= 1;
    fs::write(&blob, damaged).and_then(|()| std::os::unix::fs::symlink(&blob, &weights)).unwrap();

    hub.contents().fault = None;
    ask(&mut hub.layad(), REPO, ENGLISH).unwrap();
    assert!(fs::read(weights).unwrap() == tiny("model.safetensors"));
}

#[test]
fn the_default_repo_is_held_to_its_reviewed_commit_and_digests() {
    let hub = Hub::start();
    let error = ask(&mut hub.layad(), "ConvaiInnovations/Laya", ENGLISH).unwrap_err();
    assert_mentions(&error, &["rl_agent_config.json", "reviewed commit", "ae287b56bbcf5f8c"]);
    assert!(
        hub.requests().iter().all(|path| path.starts_with(&format!("/{DEFAULT_REPO}/resolve/{REVIEWED}/")))
    );

    let mut command = hub.layad();
    command.env("LAYA_REVISION", "main");
    assert_eq!(ask(&mut command, DEFAULT_REPO, SPANISH).unwrap().0, "multilingual");
}

#[test]
fn without_the_hub_any_complete_snapshot_serves_unless_a_revision_was_chosen() {
    for (repo, offline) in [(DEFAULT_REPO, "1"), (DEFAULT_REPO, "0"), (REPO, "1"), (REPO, "0")] {
        let hub = Hub::start();
        hub.contents().fault = Some(Fault::Forbidden);
        copy_tiny(&hub.snapshot(repo, COMMIT));
        copy_tiny(&hub.snapshot(repo, NEWER));
        fs::remove_file(hub.snapshot(repo, NEWER).join("model.safetensors")).unwrap();
        let run = |revision| {
            let mut command = hub.layad();
            command.env("HF_HUB_OFFLINE", offline).env("LAYA_REVISION", revision);
            ask(&mut command, repo, ENGLISH)
        };
        assert_mentions(&run("").unwrap().1, &[COMMIT]);
        assert_mentions(&run(NEWER).unwrap_err(), &["model.safetensors", "not in the cache"]);
        assert_eq!(hub.requests().is_empty(), offline == "1");
    }
}

#[test]
fn an_empty_cache_offline_names_the_file_and_never_falls_back_on_tiny() {
    let error = ask(&mut crate::support::layad(), DEFAULT_REPO, ENGLISH).unwrap_err();
    assert_mentions(&error, &["rl_agent_config.json", "HF_HUB_OFFLINE"]);
    assert_mentions(&error, &WAYS_OUT);
}

#[test]
fn a_revision_that_cannot_be_had_is_refused() {
    let hub = Hub::start();
    for (revision, reason) in
        [("reviewed", "no reviewed commit"), ("v9", "revision v9"), ("../x", "not a commit")]
    {
        let mut command = hub.layad();
        command.env("LAYA_REVISION", revision);
        assert_mentions(&ask(&mut command, REPO, ENGLISH).unwrap_err(), &[reason]);
    }
}

#[test]
fn demanded_digests_hold_for_the_cache_too() {
    let hub = Hub::start();
    ask(&mut hub.layad(), REPO, ENGLISH).unwrap();
    let mut command = hub.layad();
    command.env("LAYA_SHA256_DIGESTS", json!({"model.safetensors": sha256(b"other")}).to_string());
    assert_mentions(
        &ask(&mut command, REPO, ENGLISH).unwrap_err(),
        &["model.safetensors", "LAYA_SHA256_DIGESTS"],
    );
}

#[test]
fn processes_that_start_together_download_once() {
    let hub = Hub::start();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| ask(&mut hub.layad(), REPO, ENGLISH).unwrap());
        }
    });
    assert_eq!(hub.downloads(), FILES);
}
