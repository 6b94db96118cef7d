//! Checkpoints in folders, and the built-in one.

use std::{fs, path::Path};

use layad::checkpoint::{Checkpoint, Digests, ExtraModels, FILES, Source, SourceOptions};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ask, assert_mentions, copy_tiny, sha256, tiny};
use crate::support::layad;

/// A folder with a copy of the tiny checkpoint in each of `subfolders`.
fn folder_of(subfolders: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    subfolders.iter().for_each(|subfolder| copy_tiny(&folder.path().join(subfolder)));
    folder
}

fn open(folder: &Path, options: SourceOptions) -> Result<Source, String> {
    Source::open(folder.to_str().unwrap(), options).map_err(|error| error.to_string())
}

fn edit(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    change(&mut value);
    fs::write(path, value.to_string()).unwrap();
}

#[test]
fn tiny_says_that_its_answers_mean_nothing() {
    assert_mentions(&ask(&mut layad(), "tiny", "hello").unwrap().1, &["mean nothing"]);
}

#[test]
fn a_folder_offers_what_it_holds() {
    let all = ["", "multilingual", "typed-decisions"];
    let cases = [
        (&all[..], None, &["english", "multilingual", "typed-decisions"][..]),
        (&all, Some("multilingual/"), &["multilingual"]),
        (&all[..1], None, &["english"]),
        (&all[1..2], None, &["multilingual"]),
        (&["runs/best"], Some("runs/best"), &["english"]),
    ];
    for (held, subfolder, names) in cases {
        let folder = folder_of(held);
        let options = SourceOptions { subfolder: subfolder.map(Into::into), ..SourceOptions::default() };
        let source = open(folder.path(), options).unwrap();
        assert_eq!((source.names(), source.single()), (names.to_vec(), (names.len() == 1).then(|| names[0])));
        assert_eq!(source.load(&format!(" {} ", names[0].to_uppercase())).unwrap().revision, None);
    }
}

#[test]
fn a_bundle_chooses_by_language_in_either_dialect() {
    let folder = folder_of(&["", "multilingual"]);
    let repo = folder.path().to_str().unwrap();
    for (state, usual, upstreams) in [
        ("fix flaky test", "english", "multilingual"),
        ("the export fails every night", "english", "english"),
        ("Konto gesperrt", "multilingual", "multilingual"),
        ("12345", "english", "multilingual"),
    ] {
        assert_eq!(ask(&mut layad(), repo, state).unwrap().0, usual, "{state}");
        let compat =
            layad().run(&["ask", "--repo", repo, "--compat=laya", "--json", "-q", "Ok?", "-s", state], "");
        assert_eq!(compat.json()[0]["routing"]["model"], upstreams, "{state}");
    }
}

#[test]
fn a_repo_that_is_no_checkpoint_is_explained() {
    let folder = folder_of(&["one"]);
    for (path, reason) in [
        ("", "has no rl_agent_config.json"),
        ("two", "does not exist"),
        ("one/model.safetensors", "is a file"),
    ] {
        assert_mentions(
            &open(&folder.path().join(path), SourceOptions::default()).unwrap_err(),
            &[reason, "Hub id"],
        );
    }
}

#[test]
fn a_missing_or_cut_off_file_is_named() {
    for file in FILES {
        let folder = folder_of(&[""]);
        let (path, bytes) = (folder.path().join(file), tiny(file));
        let error = || Checkpoint::open(folder.path()).err().unwrap().to_string();
        for length in [bytes.len() / 2, 0] {
            fs::write(&path, &bytes[..length]).unwrap();
            assert_mentions(&error(), &[file, "Copy the checkpoint again"]);
        }
        fs::remove_file(&path).unwrap();
        assert_mentions(&error(), &[file, "Copy the checkpoint again"]);
    }
}

#[test]
fn a_pointer_left_by_git_is_explained() {
    for file in ["model.safetensors", "tokenizer/tokenizer.json"] {
        let folder = folder_of(&[""]);
        fs::write(
            folder.path().join(file),
            "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
        )
        .unwrap();
        assert_mentions(&Checkpoint::open(folder.path()).err().unwrap().to_string(), &[file, "git lfs pull"]);
    }
}

#[test]
fn files_that_do_not_belong_together_are_refused() {
    for (file, key, value, part) in [
        ("encoder/config.json", "intermediate_size", json!(128), "encoder.layers.0.mlp.Wi.weight"),
        ("encoder/config.json", "vocab_size", json!(300), "512 tokens"),
        ("encoder/config.json", "num_attention_heads", json!(4), "num_attention_heads"),
        ("rl_agent_config.json", "head_layers", json!(3), "head.layers.2"),
        ("rl_agent_config.json", "head_layers", json!(1), "head.layers.1"),
        ("rl_agent_config.json", "option_layout", json!("diagonal"), "option_layout"),
        ("rl_agent_config.json", "max_len", json!(0), "max_len"),
        ("tokenizer/tokenizer_config.json", "mask_token", json!("<mask>"), "<mask>"),
    ] {
        let folder = folder_of(&[""]);
        edit(&folder.path().join(file), |config| config[key] = value);
        assert_mentions(&ask(&mut layad(), folder.path().to_str().unwrap(), "hello").unwrap_err(), &[part]);
    }
}

#[test]
fn a_checkpoint_saved_by_other_tools_reads_the_same() {
    let folder = folder_of(&[""]);
    edit(&folder.path().join("tokenizer/tokenizer.json"), |tokenizer| {
        tokenizer["truncation"] =
            json!({"direction": "Right", "max_length": 48, "strategy": "LongestFirst", "stride": 0});
    });
    edit(&folder.path().join("encoder/config.json"), |config| {
        (config["rope_parameters"], config["layer_types"]) = (Value::Null, Value::Null);
        (config["global_rope_theta"], config["local_rope_theta"]) = (json!(160000), json!(10000.0));
    });
    for file in FILES.into_iter().filter(|file| file.ends_with(".json")) {
        let text = fs::read_to_string(folder.path().join(file)).unwrap();
        fs::write(folder.path().join(file), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    let (saved, original) = (Checkpoint::open(folder.path()).unwrap(), Checkpoint::tiny());
    assert_eq!(format!("{:?}", saved.config), format!("{:?}", original.config));
    let text = "longer than the stored limit ".repeat(20);
    assert_eq!(saved.tokenizer.encode(&text).unwrap(), original.tokenizer.encode(&text).unwrap());
}

#[test]
fn digests_are_demanded_of_all_checkpoints_or_of_those_named() {
    let folder = folder_of(&["", "multilingual"]);
    let (right, wrong) = (sha256(&tiny("model.safetensors")).to_uppercase(), sha256(b"other"));
    let source = |digests: Value| {
        open(
            folder.path(),
            SourceOptions { digests: digests.to_string().parse().unwrap(), ..SourceOptions::default() },
        )
    };
    for (digests, loads) in [
        (json!({}), [true, true]),
        (json!({"model.safetensors": right}), [true, true]),
        (json!({"model.safetensors": wrong}), [false, false]),
        (json!({"absent.json": right}), [false, false]),
        (json!({"EN": {"model.safetensors": right}, "ml": {"model.safetensors": wrong}}), [true, false]),
        (json!({"english": {"model.safetensors": wrong}}), [false, true]),
    ] {
        let source = source(digests.clone()).unwrap();
        assert_eq!(["english", "multilingual"].map(|name| source.load(name).is_ok()), loads, "{digests}");
    }
    assert_mentions(&source(json!({"englsh": {}})).unwrap_err(), &["LAYA_SHA256_DIGESTS", "englsh"]);
    for malformed in [
        json!([]),
        json!({"model.safetensors": "abc"}),
        json!({"../model.safetensors": right}),
        json!({"/model.safetensors": right}),
        json!({"english": {}, "model.safetensors": right}),
        json!({"english": {}, "en": {}}),
    ] {
        assert!(malformed.to_string().parse::<Digests>().is_err(), "{malformed}");
    }
}

#[test]
fn extra_models_add_names_and_replace_built_in_ones() {
    let (base, more) = (folder_of(&[""]), folder_of(&["", "a"]));
    let source = |extra: Value| {
        open(
            base.path(),
            SourceOptions { extra: extra.to_string().parse().unwrap(), ..SourceOptions::default() },
        )
    };
    let added = source(json!({"Papers": [more.path(), "a"], "en": more.path()})).unwrap();
    assert_eq!((added.names(), added.single()), (vec!["english", "papers"], Some("english")));
    assert_eq!(added.pull("papers").unwrap().folder, Some(more.path().join("a")));
    assert_eq!(added.pull("english").unwrap().folder.as_deref(), Some(more.path()));

    assert_eq!(source(json!({"multi": more.path()})).unwrap().single(), None);
    assert_mentions(
        &source(json!({"x": [more.path(), "b"]})).unwrap_err(),
        &["LAYA_EXTRA_MODELS", "/b has no"],
    );
    for malformed in
        [json!([]), json!({"a/b": "x/y"}), json!({"auto": "x/y"}), json!({"a": 1}), json!({"a": []})]
    {
        assert!(malformed.to_string().parse::<ExtraModels>().is_err(), "{malformed}");
    }
}
