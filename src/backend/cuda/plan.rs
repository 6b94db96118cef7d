//! The sizes of a pass on the fused CUDA backend: which bucket a batch runs in, how it is padded for
//! its one upload, and how much memory that takes. Nothing here needs a GPU or the toolkit.

use std::ops::Range;

use crate::{
    backend::splitting::TOKENS_PER_PICK,
    model::{Batch, Extent},
};

/// The most tokens that are put in one pass, and the largest bucket that gets a graph.
pub const BATCH_TOKENS: usize = 8192;
/// cuBLAS's scratch memory: what NVIDIA recommends for Hopper, and more than older cards need.
pub const BLAS_WORKSPACE_BYTES: usize = 32 << 20;
/// The queries of one attention tile, as in `kernels/attention.cuh`.
pub const TILE_QUERIES: usize = 32;
/// The words of `Tile` in `kernels/attention.cuh`.
const TILE_WORDS: usize = 5;

/// The padded size of a pass. Every shape and address in the pass follows from it, so one graph
/// serves all batches of a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    /// Lines of the stream.
    pub tokens: usize,
    /// Its lines once it is cut down to the picks.
    pub picks: usize,
}

impl Bucket {
    /// The smallest bucket with room for `tokens`: steps of 32 up to 256, then four to each doubling.
    pub fn of(tokens: usize) -> Self {
        let step = (tokens.next_power_of_two() / 8).max(32);
        let tokens = tokens.max(1).next_multiple_of(step);
        Self { tokens, picks: tokens / TOKENS_PER_PICK }
    }

    /// The smallest bucket with room for the tokens and the picks of `batch`.
    pub fn holding(batch: &Batch) -> Self {
        if batch.encoder_only {
            let tokens = Self::of(batch.ids.len()).tokens;
            return Self { tokens, picks: tokens };
        }
        Self::of(batch.ids.len().max(batch.picks.len() * TOKENS_PER_PICK))
    }

    /// The smallest size whose buffers serve both.
    pub fn or(self, other: Self) -> Self {
        Self { tokens: self.tokens.max(other.tokens), picks: self.picks.max(other.picks) }
    }

    /// Where each part of the upload starts, in words.
    pub fn input(self) -> Input {
        let mut words = 0;
        let mut take = |count: usize| {
            words += count;
            words - count
        };
        // A row has at least one pick, and at most one tile that is not full.
        let tiles = |queries: usize| 1 + TILE_WORDS * (queries / TILE_QUERIES + self.picks);
        Input {
            ids: take(self.tokens),
            positions: take(self.tokens),
            options: take(self.tokens),
            kinds: take(self.tokens),
            picks: take(self.picks),
            token_tiles: take(tiles(self.tokens)),
            pick_tiles: take(tiles(self.picks)),
            words: take(0),
        }
    }

    /// `batch` as it is uploaded. Padding is zeros, which are a valid id, kind and pick, and no
    /// tile covers it.
    pub fn pad(self, batch: &Batch) -> Vec<u32> {
        let input = self.input();
        let mut words = Vec::with_capacity(input.words);
        let mut put = |values: &[u32], end: usize| {
            words.extend(values);
            assert!(words.len() <= end, "a batch must fit its bucket");
            words.resize(end, 0);
        };
        put(&batch.ids, input.positions);
        put(&batch.positions, input.options);
        put(&batch.options, input.kinds);
        put(&batch.kinds, input.picks);
        put(&batch.picks, input.token_tiles);
        put(&tiles(batch, |row| row.tokens.clone()), input.pick_tiles);
        put(&tiles(batch, |row| row.picks.clone()), input.words);
        words
    }
}

/// Offsets into the upload, in words. The first five parts are those of [`Batch`].
#[derive(Clone, Copy)]
pub struct Input {
    pub ids: usize,
    pub positions: usize,
    pub options: usize,
    pub kinds: usize,
    pub picks: usize,
    /// Attention tiles for when every token is a query.
    pub token_tiles: usize,
    /// Attention tiles for when only the picks are.
    pub pick_tiles: usize,
    /// The whole length.
    pub words: usize,
}

/// The number of tiles that cover each row's `queries`, then the tiles.
fn tiles(batch: &Batch, queries: impl Fn(&Extent) -> Range<usize>) -> Vec<u32> {
    let mut words = vec![0];
    for row in &batch.rows {
        let all = queries(row);
        for first in all.clone().step_by(TILE_QUERIES) {
            let count = TILE_QUERIES.min(all.end - first);
            let tile: [usize; TILE_WORDS] = [first, count, row.tokens.start, row.tokens.end, row.slack];
            words.extend(tile.map(|word| word as u32));
            words[0] += 1;
        }
    }
    words
}

/// The widths that size the buffers of a pass.
#[derive(Clone, Copy, Debug)]
pub struct Widths {
    /// Of the residual stream.
    pub stream: usize,
    /// The most outputs of any linear layer.
    pub widest: usize,
}

impl Widths {
    /// Those of an encoder and of its head, which has an MLP four times as wide as the stream.
    pub fn new(width: usize, mlp_width: usize) -> Self {
        Self { stream: width, widest: (4 * width).max(2 * mlp_width) }
    }

    /// The bytes of each buffer that passes up to `bucket` need.
    pub fn buffers(self, bucket: Bucket) -> Buffers<usize> {
        let (half, single) = (size_of::<half::f16>(), size_of::<f32>());
        Buffers {
            input: bucket.input().words * size_of::<u32>(),
            stream: bucket.tokens * self.stream * single,
            narrow: bucket.tokens * self.stream * half,
            wide: bucket.tokens * self.widest * half,
            picked: bucket.picks * self.stream * single,
            readout: bucket.picks * 2 * self.stream * single,
        }
    }
}

/// One `T` for each of the fixed buffers of a pass.
#[derive(Clone, Copy)]
pub struct Buffers<T> {
    /// The upload.
    pub input: T,
    /// The residual stream.
    pub stream: T,
    /// A norm's result, and once that has been multiplied, attention's.
    pub narrow: T,
    /// A product, which its activation overwrites.
    pub wide: T,
    /// The residual stream of the picks.
    pub picked: T,
    /// The download.
    pub readout: T,
}

impl<T> Buffers<T> {
    /// Turns each `T` into a `U`, up to the first failure.
    pub fn try_map<U, E>(&self, mut change: impl FnMut(&T) -> Result<U, E>) -> Result<Buffers<U>, E> {
        Ok(Buffers {
            input: change(&self.input)?,
            stream: change(&self.stream)?,
            narrow: change(&self.narrow)?,
            wide: change(&self.wide)?,
            picked: change(&self.picked)?,
            readout: change(&self.readout)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::Row;

    fn row(tokens: usize, markers: usize) -> Row {
        Row { ids: vec![7; tokens], markers: (1..=markers as u32).collect(), kind: 2, spans_end: None }
    }

    #[test]
    fn a_few_buckets_hold_every_batch_with_little_padding() {
        let mut sizes = BTreeSet::new();
        for tokens in 1..=BATCH_TOKENS {
            let bucket = Bucket::of(tokens);
            assert!((tokens..tokens + (tokens / 4).max(32)).contains(&bucket.tokens), "{tokens}: {bucket:?}");
            assert_eq!(Bucket::of(bucket.tokens), bucket);
            sizes.insert(bucket.tokens);
        }
        assert_eq!((sizes.len(), sizes.last()), (28, Some(&BATCH_TOKENS)));
    }

    #[test]
    fn many_options_take_a_larger_bucket_and_an_encoder_pass_does_not() {
        let batch = Batch::pack(&[row(60, 29)]);
        assert_eq!(Bucket::holding(&batch), Bucket { tokens: 128, picks: 32 });
        let encoder = Bucket::holding(&batch.for_encoder());
        assert_eq!(encoder, Bucket { tokens: 64, picks: 64 });
        assert_eq!(encoder.or(Bucket::of(128)), Bucket { tokens: 128, picks: 64 });
    }

    #[test]
    fn the_upload_holds_the_batch_then_zeros_and_tiles_that_stay_in_their_rows() {
        let batch = Batch::pack(&[row(3, 1), row(33, 2)]);
        let bucket = Bucket::holding(&batch);
        let (input, words) = (bucket.input(), bucket.pad(&batch));
        assert_eq!(words.len(), input.words);
        assert_eq!(words[input.ids..input.positions], [[7; 36].as_slice(), &[0; 28]].concat());
        assert_eq!(words[input.positions..][..6], [0, 1, 2, 0, 1, 2]);
        assert_eq!(words[input.kinds..][35..37], [2, 0]);
        assert_eq!(words[input.picks..][..6], [0, 1, 3, 4, 5, 0]);
        assert_eq!(words[input.token_tiles..][..16], [3, 0, 3, 0, 3, 0, 3, 32, 3, 36, 0, 35, 1, 3, 36, 0]);
        assert_eq!(words[input.pick_tiles..][..11], [2, 0, 2, 0, 3, 0, 2, 3, 3, 36, 0]);
    }

    #[test]
    fn any_batch_fits_its_bucket_with_each_query_in_one_tile() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let longest = [2, 5, 34, 300][random.usize(..4)];
            let mut any_row = |_| {
                let tokens = random.usize(1..=longest);
                row(tokens, random.usize(..tokens).min([2, 300][random.usize(..2)]))
            };
            let rows: Vec<Row> = (0..1 + 600 / longest).map(&mut any_row).collect();
            for batch in [Batch::pack(&rows), Batch::pack(&rows).for_encoder()] {
                let bucket = Bucket::holding(&batch);
                let (input, words) = (bucket.input(), bucket.pad(&batch));
                for (start, queries) in
                    [(input.token_tiles, batch.ids.len()), (input.pick_tiles, batch.picks.len())]
                {
                    let tiles = words[start + 1..].chunks(TILE_WORDS).take(words[start] as usize);
                    assert!(tiles.flat_map(|tile| tile[0]..tile[0] + tile[1]).eq(0..queries as u32));
                }
            }
        }
    }

    /// The self-check adds nothing: its f32 reference runs on the CPU, and its rows in these buffers.
    #[test]
    fn the_three_published_checkpoints_fit_in_4_gb() {
        // Left for what cannot be counted here: the driver's context, cuBLAS's code and 84 graphs.
        const UNCOUNTED_BYTES: usize = 800_000_000;
        // The driver hands out large allocations in pages of 2 MiB.
        let paged = |bytes: usize| bytes.next_multiple_of(if bytes > 1 << 20 { 2 << 20 } else { 512 });
        let footprint = |layers: usize, width: usize, mlp_width: usize, vocabulary: usize| {
            let matrices =
                |lines: &[usize]| lines.iter().map(|lines| paged(2 * lines * width)).sum::<usize>();
            let encoder = layers * matrices(&[3 * width, width, 2 * mlp_width, mlp_width]);
            let head = 2 * matrices(&[3 * width, width, 4 * width, 4 * width]) + matrices(&[width]);
            let tables = matrices(&[vocabulary, 3]) + 2 * paged(8192 * 64 * 4);
            // Two norms a layer, and the head's 29 widths of norms and biases.
            let vectors = (2 * layers + 1 + 29) * paged(4 * width);
            let mut buffers = BLAS_WORKSPACE_BYTES;
            let widths = Widths::new(width, mlp_width);
            let count = |&bytes: &usize| {
                buffers += paged(bytes);
                Ok::<_, ()>(())
            };
            widths.buffers(Bucket::of(BATCH_TOKENS)).try_map(count).unwrap();
            encoder + head + tables + vectors + buffers
        };
        let (english, multilingual) = (footprint(28, 1024, 2624, 50_368), footprint(22, 768, 1152, 256_000));
        assert_eq!([english, multilingual].map(|bytes| bytes.div_ceil(1 << 20)), [1069, 817]);
        assert!(2 * english + multilingual + UNCOUNTED_BYTES <= 4_000_000_000);
    }
}
