//! Each operation against its plain twin, and the whole model's promises, on every kernel here.

use std::{fs, path::Path};

use super::{
    block::{BLOCK, Block},
    *,
};
use crate::{
    backend::{
        Probes,
        plain::Plain,
        twins::{OPERATIONS, Trial},
    },
    checkpoint::Checkpoint,
    model::Logits,
};

/// Every instruction set and precision that this CPU has, with the error that one layer may make,
/// as a share of its output's root mean square. Rounding two normal operands to 8 bits costs about
/// 1.2%, to AVX2's 7.8 bits 1.4%, and to bf16 0.25%; each trial has two or three such layers.
fn all_kernels() -> Vec<(Kernels, f32)> {
    let limits = [(Precision::F32, 1e-5), (Precision::Bf16, 0.008), (Precision::Int8, 0.04)];
    let of_isa = |isa| limits.into_iter().filter_map(move |(p, limit)| Some((Kernels::new(isa, p)?, limit)));
    let all: Vec<_> = Isa::available().flat_map(of_isa).collect();
    eprintln!("kernels here: {:?}", all.iter().map(|(kernels, _)| kernels.name()).collect::<Vec<_>>());
    all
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

#[test]
fn every_operation_matches_its_plain_twin() {
    let kernels = all_kernels();
    // One block, and widths that take two overlapping rotations.
    for (size, (name, operation)) in
        [(64, 128, 12), (192, 320, 3)].into_iter().flat_map(|size| OPERATIONS.map(|it| (size, it)))
    {
        let trial = Trial::new(operation, size);
        let expected = trial.run(&Plain::reference()).unwrap();
        let scale = (expected.iter().map(|x| x * x).sum::<f32>() / expected.len() as f32).sqrt();
        for (kernels, limit) in &kernels {
            let found = trial.run(&kernels.backend(2).unwrap()).unwrap();
            assert_eq!(found.len(), expected.len());
            let errors = || found.iter().zip(&expected).map(|(a, b)| (a - b).abs() / scale);
            let error = (errors().map(|e| e * e).sum::<f32>() / found.len() as f32).sqrt();
            let (worst, path) = (errors().fold(0.0, f32::max), kernels.name());
            assert!(error <= *limit && worst <= 12.0 * limit, "{path}, {name}: {error}, at worst {worst}");
        }
    }
}

#[test]
fn refined_tokens_have_under_half_the_error_of_the_others() {
    let Checkpoint { mut config, weights, .. } = Checkpoint::tiny();
    // One layer in which each token sees only itself, so that no error passes between tokens.
    (config.encoder.sliding, config.encoder.window) = (vec![true], 0);
    let rows = [Row { ids: (10..70).collect(), markers: vec![5, 20, 40], kind: 0, spans_end: None }];
    let expected = Model::load(&config, &weights, Plain::reference()).unwrap().encode(&rows).unwrap();
    for kernels in Isa::available().filter_map(|isa| Kernels::new(isa, Precision::Int8)) {
        let found =
            kernels.load(&config, &weights, 2, &rows, &Cache::default()).unwrap().encode(&rows).unwrap();
        let errors: Vec<f32> = found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).collect();
        let error = |tokens: [usize; 4]| {
            tokens
                .iter()
                .flat_map(|&token| errors.chunks(config.encoder.width).nth(token).unwrap())
                .sum::<f32>()
        };
        let (refined, others) = (error([4, 5, 20, 40]), error([3, 6, 21, 41]));
        assert!(refined <= 0.5 * others, "{}: {refined} against {others}", kernels.name());
    }
}

#[test]
fn the_largest_inputs_do_not_overflow_narrow_weights() {
    const INPUTS: usize = 4 * BLOCK;
    let (levels, mut random) = (int8::Levels::NARROW, fastrand::Rng::with_seed(1));
    let mut weights = [[0; INPUTS]; BLOCK];
    for (index, out) in weights.iter_mut().enumerate() {
        // The rotation turns a lone weight into equal ones, which make the largest pairs.
        let mut line = block::zeros(INPUTS);
        (0..=index).for_each(|at| line[at % 4].0[at] = random.f32() - 0.5);
        int8::quantise_weights(rten_simd::isa::GenericIsa::new(), &mut line, levels, out);
    }
    let matrix = library::Matrix::pack(&library::INT8, weights.as_flattened(), INPUTS, INPUTS / 4);
    let (largest, mut sums) = (2 * levels.input, [Block::ZERO]);
    let line = [u32::from_ne_bytes([largest; 4]); INPUTS / 4];
    matrix.multiply(&matrix.pack_lines(&line, line.len()), 0, &mut sums);
    for (line, sum) in weights.iter().zip(sums[0].0) {
        let products = line.map(|weight| i32::from(weight as i8) * i32::from(largest));
        assert!(products.chunks(2).all(|pair| i16::try_from(pair[0] + pair[1]).is_ok()));
        assert_eq!(sum.to_bits() as i32, products.iter().sum::<i32>());
    }
}

#[test]
fn squeezed_residues_give_the_exact_sums_for_any_input() {
    const INPUTS: usize = 9 * BLOCK;
    let mut random = fastrand::Rng::with_seed(2);
    let mut residue = || [-96, -32, 32, 96][random.usize(..4)];
    let residues: Vec<i8> = (0..BLOCK * INPUTS).map(|_| residue()).collect();
    let squeezed = int8::squeeze(&bytemuck::pod_collect_to_vec(&residues));
    let panel = [&[0; BLOCK * INPUTS], bytemuck::cast_slice::<_, u8>(&squeezed)].concat();
    let matrix = library::Matrix::pack(&library::INT8, &panel, INPUTS, panel.len() / (4 * BLOCK));
    let lines = [[u8::MAX; INPUTS], [0; INPUTS].map(|_| random.u8(..))];
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(lines.as_flattened());
    for vectors in Isa::available().filter_map(Isa::vectors) {
        let mut sums = [Block::ZERO; 2];
        matrix.multiply_residues(vectors, &words, INPUTS / 4, 0, &mut sums);
        for (line, sums) in lines.iter().zip(sums) {
            let dot =
                |output: &[i8]| output.iter().zip(line).map(|(&r, &x)| i32::from(r) * i32::from(x)).sum();
            let expected: Vec<i32> = residues.chunks(INPUTS).map(dot).collect();
            assert_eq!(sums.0.map(|sum| sum.to_bits() as i32), *expected);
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
