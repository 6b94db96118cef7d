//! Each operation against its plain twin, and the whole model's promises, on every kernel here.

use std::{fs, path::Path};

use safetensors::{Dtype, tensor::TensorView};

use super::*;
use crate::{
    backend::{Activation, Attention, Backend, LinearWeights, NormWeights, Probes, Role, plain::Plain},
    checkpoint::{Checkpoint, Weight},
    model::{Batch, Logits, rotary_table},
};

/// Every instruction set and precision that this CPU has, with the error that one layer may make,
/// as a share of its output's root mean square. Rounding two normal operands to 8 bits costs about
/// 1.2%, to 7.5 bits 1.7%, and to bf16 0.25%; each case below has two or three such layers.
fn all_kernels() -> Vec<(Kernels, f32)> {
    let limits = [(Precision::F32, 1e-5), (Precision::Bf16, 0.008), (Precision::Int8, 0.04)];
    let of_isa = |isa| limits.into_iter().filter_map(move |(p, limit)| Some((Kernels::new(isa, p)?, limit)));
    let all: Vec<_> = Isa::available().flat_map(of_isa).collect();
    eprintln!("kernels here: {:?}", all.iter().map(|(kernels, _)| kernels.name()).collect::<Vec<_>>());
    all
}

fn random(name: &str, shape: &[usize], mean: f32, spread: f32) -> Weight {
    let mut rng = fastrand::Rng::with_seed(crc32fast::hash(name.as_bytes()).into());
    let values: Vec<f32> =
        (0..shape.iter().product()).map(|_| mean + spread * (2.0 * rng.f32() - 1.0)).collect();
    let view = TensorView::new(Dtype::F32, shape.to_vec(), bytemuck::cast_slice(&values)).unwrap();
    let bytes = safetensors::serialize([(name, view)], None).unwrap();
    Weights::from_bytes(name, bytes).unwrap().get(name, shape).unwrap()
}

fn row(len: u32, markers: &[u32], spans_end: Option<u32>) -> Row {
    let ids = (0..len).map(|i| (i * 7 + len) % 300).collect();
    Row { ids, markers: markers.to_vec(), kind: (len % 3) as u8, spans_end }
}

/// Either side of a tile, a vector of queries, a chunk, the window, a chunk of keys and a wave.
fn awkward_rows() -> Vec<Row> {
    let mut rows = [1, 5, 7, 16, 17, 33, 49, 65, 66, 130, 161].map(|len| row(len, &[len / 2], None)).to_vec();
    rows.extend([row(330, &[3, 80, 190], Some(260)), row(12, &[4, 9], Some(15))]);
    rows
}

#[derive(Clone, Copy, Debug)]
enum Case {
    Encoder(Option<usize>),
    Head,
    Picks,
    Mlp(Activation),
}

/// The stream after one half of a layer, and the hidden layer of a scorer on it.
fn run<B: Backend>(backend: &B, case: Case, width: usize, inner: usize) -> [Vec<f32>; 2] {
    let linear = |name: &str, outputs: usize, inputs: usize, role| {
        let weight = random(name, &[outputs, inputs], 0.0, (3.0 / inputs as f32).sqrt());
        let bias = Some(random("bias", &[outputs], 0.0, 0.2));
        let picks_only = matches!(case, Case::Picks) && role != Role::Qkv;
        backend.linear(LinearWeights { weight, bias, role, picks_only }).unwrap()
    };
    let norm = |name: &str, gain: f32, biased: bool| {
        let bias = biased.then(|| random("shift", &[width], 0.0, 0.3));
        backend
            .norm(NormWeights { weight: random(name, &[width], gain, gain / 2.0), bias, eps: 1e-5 })
            .unwrap()
    };
    // The stream starts small, so that the layer's error is not lost in it.
    let (first, faint, second) =
        (norm("first", 1.0, false), norm("faint", 0.01, false), norm("second", 1.0, true));
    let table = backend.table(random("table", &[300, width], 0.5, 1.0)).unwrap();
    let kinds = backend.table(random("kinds", &[3, width], 0.0, 0.01)).unwrap();
    let rotary = backend.rotary(rotary_table(10_000.0, 512)).unwrap();
    let (up, down) = match case {
        Case::Mlp(activation) => {
            let outputs = if activation == Activation::Geglu { 2 * inner } else { inner };
            (linear("up", outputs, width, Role::Up(activation)), linear("down", width, inner, Role::Down))
        }
        _ => (linear("qkv", 3 * width, width, Role::Qkv), linear("out", width, width, Role::AttentionOut)),
    };
    let scorer = linear("scorer", width, width, Role::Up(Activation::Gelu));

    let readout = backend.execute(&Batch::pack(&awkward_rows()), |ops, pass| {
        let x = ops.add_kind(pass, ops.embed(pass, &table, &first)?, &faint, &kinds)?;
        let attend = |attention| ops.attend(pass, &x, Some(&second), &up, attention);
        let hidden = match case {
            Case::Encoder(window) => attend(Attention::Encoder { rotary: &rotary, window })?,
            Case::Head => attend(Attention::Head)?,
            Case::Picks => attend(Attention::Picks)?,
            Case::Mlp(_) => ops.project(pass, &x, &second, &up)?,
        };
        let x = if matches!(case, Case::Picks) { ops.pick(pass, x)? } else { x };
        let x = ops.add_linear(pass, x, hidden, &down)?;
        let scored = ops.project(pass, &x, &first, &scorer)?;
        Ok((x, scored))
    });
    readout.map(|readout| [readout.stream, readout.scorer]).unwrap()
}

#[test]
fn every_operation_matches_its_plain_twin() {
    let cases = [
        (Case::Encoder(Some(64)), 128),
        (Case::Encoder(None), 64),
        (Case::Head, 64),
        (Case::Picks, 192),
        (Case::Mlp(Activation::Geglu), 128),
        (Case::Mlp(Activation::Relu), 64),
    ];
    let kernels = all_kernels();
    for (case, width) in cases {
        let expected = run(&Plain::reference(candle_core::Device::Cpu), case, width, 320);
        for (kernels, limit) in &kernels {
            let found = run(&kernels.backend(2).unwrap(), case, width, 320);
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(found.len(), expected.len());
                let size = (expected.iter().map(|x| x * x).sum::<f32>() / expected.len() as f32).sqrt();
                let errors = || found.iter().zip(expected).map(|(a, b)| (a - b).abs() / size);
                let error = (errors().map(|e| e * e).sum::<f32>() / found.len() as f32).sqrt();
                let worst = errors().fold(0.0, f32::max);
                let name = kernels.name();
                assert!(
                    error <= *limit && worst <= 12.0 * limit,
                    "{name} {case:?}: {error}, at worst {worst}"
                );
            }
        }
    }
}

fn load(kernels: Kernels, tiny: &Checkpoint, threads: usize, cache: &Cache) -> Model<Cpu> {
    let sample = Probes::int8_sample(tiny).unwrap();
    kernels.load(&tiny.config, &tiny.weights, threads, &sample.rows[..3], cache).unwrap()
}

#[test]
fn a_row_gets_the_same_bits_alone_in_a_batch_and_on_any_number_of_threads() {
    let (tiny, rows) = (Checkpoint::tiny(), awkward_rows());
    for (kernels, _) in all_kernels() {
        let together = load(kernels, &tiny, 1, &Cache::default()).forward(&rows).unwrap();
        let mut model = load(kernels, &tiny, 16, &Cache::default());
        let alone: Vec<Logits> = rows.chunks(1).flat_map(|row| model.forward(row).unwrap()).collect();
        assert_eq!(together, alone, "{}", kernels.name());
    }
}

#[test]
fn prepared_weights_are_reused_and_made_again_when_damaged() {
    let (tiny, rows) = (Checkpoint::tiny(), [row(40, &[3, 9], None)]);
    for kernels in Isa::available().take(2).filter_map(|isa| Kernels::new(isa, Precision::Int8)) {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(Some(root.path()), "tiny");
        let expected = load(kernels, &tiny, 2, &cache).forward(&rows).unwrap();
        let only = |folder: &Path| fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
        let file = only(&only(&root.path().join("prepared")));
        let whole = fs::read(&file).unwrap();

        // Without a sample, int8 could not be fitted again to the same answers.
        let mut reused = kernels.load(&tiny.config, &tiny.weights, 2, &[], &cache).unwrap();
        assert_eq!(reused.forward(&rows).unwrap(), expected);
        drop(reused);

        let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
        let end = whole.len();
        for damaged in
            [flipped(end / 2), flipped(end - 40), flipped(end - 1), whole[..end / 2].to_vec(), vec![]]
        {
            fs::write(&file, damaged).unwrap();
            assert_eq!(load(kernels, &tiny, 2, &cache).forward(&rows).unwrap(), expected);
            assert!(fs::read(&file).unwrap() == whole, "{} was not mended", file.display());
        }
        // A cache folder that cannot be made.
        assert_eq!(
            load(kernels, &tiny, 2, &Cache::new(Some(&file), "tiny")).forward(&rows).unwrap(),
            expected
        );
    }
}
