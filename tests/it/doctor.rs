//! `layad doctor`, and the choice of device, where there is no GPU.

use crate::support::{Server, layad};

#[test]
fn it_shows_what_serve_runs_on() {
    let flags = ["--repo", "tiny", "--device", "cpu", "--precision", "int8", "--threads", "1"];
    let mut doctor = layad();
    let findings = doctor.run(&[&["doctor", "--json"], &flags[..]].concat(), "").json().remove(0);
    let english = &findings["checkpoints"][0];
    assert_eq!(findings["threads"], 1);
    assert_eq!(findings["cache"], doctor.home.path().join("cache/layad").to_str().unwrap());
    assert_eq!(
        [&english["device"], &english["reason"], &english["precision"]],
        ["cpu", "it was asked for", "int8"]
    );
    assert_eq!(english["self_check"][0]["passed"], true);
    assert_eq!(Server::start(&flags, &[]).get("/health").json()["paths"]["english"], english["path"]);

    let text = layad().run(&[&["doctor"], &flags[..]].concat(), "").stdout;
    assert!(text.contains(english["self_check"][0]["verdict"].as_str().unwrap()), "{text}");
}

#[test]
fn the_instruction_set_can_be_chosen_among_those_that_the_cpu_has() {
    let run = |isa| layad().run(&["doctor", "--json", "--repo=tiny", "--device=cpu", "--cpu-isa", isa], "");
    assert_eq!(run("Baseline").json()[0]["checkpoints"][0]["hardware"], "baseline");
    let foreign = run(if cfg!(target_arch = "x86_64") { "neon" } else { "avx2" });
    assert!(foreign.code == Some(1) && foreign.stderr.contains("lacks the instruction set"), "{foreign:#?}");
}

#[test]
fn it_still_describes_the_machine_when_no_checkpoint_loads() {
    let output = layad().run(&["doctor", "--repo", "./nowhere"], "");
    assert!(output.code == Some(1) && output.stderr.contains("nowhere"), "{output:#?}");
    assert!(
        ["CPU threads", "cuda:0", "metal"].iter().all(|label| output.stdout.contains(label)),
        "{output:#?}"
    );
}

#[test]
#[cfg(not(any(feature = "cuda", target_os = "macos")))]
fn a_gpu_that_this_build_lacks_stops_start_up_with_the_remedy() {
    let cases = [
        (["--device", "cuda"], "cargo build --release --features cuda"),
        (["--device", "mps"], "only on macOS"),
    ];
    for (flags, remedy) in cases {
        let output = layad().run(&[&["serve", "--repo", "tiny", "--port", "0"], &flags[..]].concat(), "");
        assert!(output.code == Some(1) && output.stderr.contains(remedy), "{output:#?}");
    }
    let output = layad().run(&["doctor", "--repo", "tiny", "--kernels"], "");
    assert!(output.code == Some(1) && output.stderr.contains("there is no GPU"), "{output:#?}");
}
