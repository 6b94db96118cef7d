//! NVIDIA GPUs: the fused backend, with graphs and without, and the plain one to step down to.

mod args;
mod driver;
mod fused;
mod plan;

use candle_core::{DType, cuda::cudarc};

use self::{
    driver::Card,
    fused::{Fused, Launch},
    plan::{BATCH_TOKENS, Widths},
};
use super::{
    Precision, Result,
    gpu::{Gpu, Path},
    plain::Plain,
    twins::{self, Twin},
};
use crate::checkpoint::Checkpoint;

/// The plain backend allocates as it goes, about 100 kB a token, so its passes are kept shorter.
const PLAIN_BATCH_TOKENS: usize = 2048;

/// Card number `ordinal` and the ways to run `checkpoint` on it, fastest first.
pub fn open(ordinal: usize, checkpoint: &Checkpoint) -> Result<Gpu<'_>> {
    let card = Card::open(ordinal)?;
    let fused = |name, launch| {
        let (card, config) = (card.clone(), &checkpoint.config);
        let backend =
            move || Fused::new(&card, Widths::new(config.encoder.width, config.encoder.mlp_width), launch);
        Path::new(name, Precision::F16, BATCH_TOKENS, checkpoint, backend)
    };
    let plain = |precision, dtype| {
        let card = card.clone();
        let backend = move || {
            let _lock = driver::whole_card();
            // Its own stream: the default is one for each thread, and a model changes threads.
            Ok(Plain::new(candle_core::Device::new_cuda_with_stream(card.ordinal())?, dtype))
        };
        Path::new("cuda-plain", precision, PLAIN_BATCH_TOKENS, checkpoint, backend)
    };
    let paths = vec![
        fused("cuda-fused-graphs", Launch::Graphs),
        fused("cuda-fused", Launch::Direct),
        plain(Precision::F16, DType::F16),
        plain(Precision::F32, DType::F32),
    ];
    Ok(Gpu { hardware: card.description, paths })
}

/// Each fused operation on card number `ordinal`, against its plain twin.
pub fn check_kernels(ordinal: usize) -> Result<Vec<Twin>> {
    let card = Card::open(ordinal)?;
    twins::compare(|width, mlp_width| Fused::new(&card, Widths::new(width, mlp_width), Launch::Graphs))
}
