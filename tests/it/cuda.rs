//! The CUDA backend, whole. Without a GPU, `tests/cuda/on-host` stands in for one; the ignored tests
//! need it, since they set its memory and its faults. `.ci/gpu` shows how to run them.

use std::{collections::BTreeSet, fs};

use layad::{
    backend::{self, Device, Options, Precision},
    checkpoint::{Checkpoint, OptionLayout},
    model::{Forward, Row},
    prompt,
    protocol::{Dialect, Request},
};
use serde_json::{Value, json};

use crate::support::{Server, layad, many, mixed, question, with};

const ANSWER: &str = "/v1/systemone";
/// What f16 operands may move a logit or a value of the stream by. Both are of order 1.
const F16_TOLERANCE: f32 = 0.01;
/// Bytes that hold cuBLAS's workspace, `tiny`, and buffers for 1,024 tokens but not for 2,048.
const CRAMPED: &str = "43500000";

fn load(checkpoint: &Checkpoint, device: Device, precision: Precision) -> backend::Loaded {
    backend::load(checkpoint, &Options { device, precision, cache: None, ..Options::default() }).unwrap()
}

fn assert_close(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() <= F16_TOLERANCE, "{found} for {expected}");
    }
}

/// The rows of upstream's recordings, and its logits for each.
fn recorded(checkpoint: &Checkpoint, recordings: &str) -> (Vec<Row>, Vec<Vec<f32>>) {
    let cases = recordings.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows = cases.flat_map(|case| {
        let request = Request::parse(case["request"].to_string().as_bytes(), Dialect::Laya).unwrap();
        let own =
            case["rows"].as_array().unwrap().iter().zip(request.questions.values()).map(|(row, question)| {
                // Only the state is ever cut, so the recorded ids fit this row's markers and layout.
                let ids = serde_json::from_value(row["ids"].clone()).unwrap();
                let built = prompt::row(checkpoint, &request.state, question).unwrap();
                (Row { ids, ..built }, serde_json::from_value::<Vec<f32>>(row["logits"].clone()).unwrap())
            });
        own.collect::<Vec<_>>()
    });
    rows.unzip()
}

fn logits(model: &mut dyn Forward, rows: &[Row]) -> Vec<f32> {
    model.forward(rows).unwrap().into_iter().flat_map(|logits| logits.options).collect()
}

#[test]
fn it_gives_upstreams_logits_in_both_layouts_alone_and_in_a_batch() {
    let layouts = [
        (OptionLayout::Sequential, include_str!("../../models/tiny/sequential.jsonl")),
        (OptionLayout::Parallel, include_str!("../../models/tiny/parallel.jsonl")),
    ];
    for (layout, recordings) in layouts {
        let mut tiny = Checkpoint::tiny();
        tiny.config.option_layout = layout;
        let backend::Loaded { mut model, report } = load(&tiny, Device::Auto, Precision::Auto);
        assert_eq!((report.device, &*report.path), (Device::Cuda(0), "cuda-fused-graphs"), "{report:?}");
        let (rows, expected) = recorded(&tiny, recordings);
        assert_close(&logits(&mut *model, &rows), &expected.concat());
        // In the same buffers as the graphs, which must neither serve this pass nor suffer from it.
        let encoded = load(&tiny, Device::Cpu, Precision::F32).model.encode(&rows[..3]).unwrap();
        assert_close(&model.encode(&rows[..3]).unwrap(), &encoded);
        for (row, expected) in rows.chunks(1).zip(&expected) {
            assert_close(&logits(&mut *model, row), expected);
        }
    }
}

/// `settings`, and what puts the stand-in into a process.
fn on_host<'a>(settings: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let preload = std::env::var("LD_PRELOAD").expect("this test runs through tests/cuda/on-host");
    [settings, &[("LD_PRELOAD", preload.leak())]].concat()
}

/// The exit status and the findings of `layad doctor` on `tiny`.
fn doctor(flags: &[&str], env: &[(&str, &str)]) -> (Option<i32>, Value, String) {
    let mut doctor = layad();
    doctor.envs(env.iter().copied());
    let output = doctor.run(&[&["doctor", "--json", "--repo", "tiny"], flags].concat(), "");
    (
        output.code,
        serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}")),
        output.stderr,
    )
}

fn failing_operations(findings: &Value) -> Vec<&Value> {
    let twins = findings["kernels"].as_array().unwrap();
    twins.iter().filter(|twin| twin["passed"] != true).map(|twin| &twin["operation"]).collect()
}

#[test]
#[ignore = "needs tests/cuda/on-host"]
fn every_kernel_in_the_source_is_run_and_agrees_with_its_twin() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let env = on_host(&[("HOST_CUDA_TRACE", trace.path().to_str().unwrap())]);
    // On the CPU, so that only the comparison with the twins launches kernels.
    let (code, findings, log) = doctor(&["--kernels", "--device", "cpu"], &env);
    assert_eq!((code, failing_operations(&findings)), (Some(0), vec![]), "{findings:#} {log}");

    let ptx = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));
    let compiled: BTreeSet<_> =
        ptx.split(".entry ").skip(1).filter_map(|rest| rest.split('(').next()).collect();
    let trace = fs::read_to_string(trace.path()).unwrap();
    assert_eq!(
        trace.lines().filter_map(|line| line.strip_prefix("kernel ")).collect::<BTreeSet<_>>(),
        compiled
    );
}

#[test]
#[ignore = "needs tests/cuda/on-host"]
fn doctor_names_the_kernel_that_is_broken() {
    let (code, findings, _) = doctor(&["--kernels"], &on_host(&[("HOST_CUDA_FAULT", "geglu")]));
    assert_eq!((code, failing_operations(&findings)), (Some(1), vec![&json!("GeGLU and residual")]));
}

#[test]
#[ignore = "needs tests/cuda/on-host"]
fn a_batch_is_one_upload_one_replay_and_one_download() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let server = Server::start(&[], &on_host(&[("HOST_CUDA_TRACE", trace.path().to_str().unwrap())]));
    assert_eq!(server.get("/health").json()["paths"], json!({"english": "cuda-fused-graphs"}));
    let ask = |state: &str| server.post(ANSWER, &with(many(1, 1), json!({"state": state}))).json();
    let first = ask("Job 17 is late.");
    let before = fs::read_to_string(trace.path()).unwrap().len();
    assert_ne!(ask("Job 42 is late.")["answers"], first["answers"]);
    assert_eq!(&fs::read_to_string(trace.path()).unwrap()[before..], "upload\nreplay\ndownload\n");
}

#[test]
#[ignore = "needs tests/cuda/on-host"]
fn graphs_that_fail_or_are_wrong_are_stepped_past() {
    for (fault, verdict) in [("record", "could not record a graph"), ("replay", "fails the self-check")] {
        let (code, findings, log) = doctor(&[], &on_host(&[("HOST_CUDA_FAULT", fault)]));
        assert_eq!((code, &findings["checkpoints"][0]["path"]), (Some(0), &json!("cuda-fused")), "{log}");
        assert!(
            log.lines().any(|line| line.contains("cuda-fused-graphs") && line.contains(verdict)),
            "{log}"
        );
    }
}

#[test]
#[ignore = "needs tests/cuda/on-host"]
fn an_unusable_gpu_sends_auto_to_the_cpu_and_stops_a_start_that_asked_for_it() {
    let cases = [
        (on_host(&[("HOST_CUDA_FAULT", "relu")]), "cuda-fused in f16 fails the self-check"),
        (on_host(&[("HOST_CUDA_MEMORY", "34000000")]), "CUDA_ERROR_OUT_OF_MEMORY"),
        (on_host(&[("HOST_CUDA_CAPABILITY", "70")]), "has compute capability 7.0"),
        // The toolkit's stub alone, which refuses every call.
        (Vec::new(), "could not start the NVIDIA driver"),
    ];
    for (env, cause) in cases {
        let (code, findings, log) = doctor(&[], &env);
        let english = &findings["checkpoints"][0];
        assert_eq!((code, &english["device"]), (Some(0), &json!("cpu")), "{log}");
        assert!(
            english["reason"].as_str().unwrap().contains(cause) && log.contains(cause),
            "{english} {log}"
        );

        let mut serve = layad();
        serve.envs(env);
        let output = serve.run(&["serve", "--repo", "tiny", "--port", "0", "--device", "cuda"], "");
        assert!(
            output.code == Some(1) && output.stderr.lines().last().unwrap().contains(cause),
            "{output:#?}"
        );
    }
    let (code, _, log) = doctor(&["--device", "cuda:1"], &on_host(&[]));
    assert!(code == Some(1) && log.contains("the driver shows 1 GPU"), "{log}");
}

#[test]
#[ignore = "needs tests/cuda/on-host"]
fn short_of_memory_a_batch_is_split_and_only_a_row_that_cannot_fit_is_refused() {
    let (roomy, cramped) =
        (Server::start(&[], &on_host(&[])), Server::start(&[], &on_host(&[("HOST_CUDA_MEMORY", CRAMPED)])));
    let refusal = cramped.post(ANSWER, &many(1, 200));
    assert!(
        refusal.status == 400 && refusal.text.contains("too little free memory for a row of"),
        "{refusal:?}"
    );

    let request = many(12, 20);
    assert_eq!(
        cramped.post(ANSWER, &request).json()["answers"],
        roomy.post(ANSWER, &request).json()["answers"]
    );
    assert!(cramped.log().contains("running them in halves"), "{}", cramped.log());
    assert_eq!(cramped.get("/health").json()["paths"]["english"], "cuda-fused-graphs");
}

/// The stand-in aborts if one thread's load or unload disturbs another's recording.
#[test]
#[ignore = "needs tests/cuda/on-host"]
fn checkpoints_come_and_go_while_another_records_its_graphs() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/models/tiny/checkpoint");
    let extra = json!({"second": folder, "third": folder}).to_string();
    let server = Server::start(&["--extra-models", &extra, "--max-loaded", "2"], &on_host(&[]));
    std::thread::scope(|scope| {
        for model in ["english", "second", "third"] {
            let server = &server;
            scope.spawn(move || {
                for seed in 1..8 {
                    let reply = server.post(ANSWER, &with(mixed(seed), json!({"model": model})));
                    assert_eq!(reply.status, 200, "{reply:?} {}", server.log());
                }
            });
        }
    });
    assert_eq!(server.post(ANSWER, &question()).status, 200);
}
