//! NVIDIA GPUs: the fused backend, with graphs and without, and the plain one to step down to.

mod args;
mod driver;
mod fused;
mod plan;

use candle_core::{DType, cuda::cudarc};

pub use self::driver::Card;
use self::{
    fused::{Fused, Launch},
    plan::{BATCH_TOKENS, Widths},
};
use super::{
    Device, Precision, Report, Result,
    check::Candidate,
    gpu::{Gpu, candidate},
    plain::Plain,
    twins::{self, Twin},
};
use crate::checkpoint::Checkpoint;

/// The plain backend allocates as it goes, about 100 kB a token, so its passes are kept shorter.
const PLAIN_BATCH_TOKENS: usize = 2048;

impl Gpu for Card {
    fn hardware(&self) -> String {
        self.description.clone()
    }

    fn candidates<'a>(&self, checkpoint: &'a Checkpoint) -> Vec<Candidate<'a>> {
        let (device, encoder) = (Device::Cuda(self.ordinal()), &checkpoint.config.encoder);
        let fused = |path, launch| {
            let (card, widths) = (self.clone(), Widths::new(encoder.width, encoder.mlp_width));
            let report = Report::new(device, Precision::F16, path, BATCH_TOKENS);
            candidate(report, checkpoint, move || Fused::new(&card, widths, launch))
        };
        let plain = |precision, dtype| {
            let card = self.clone();
            candidate(
                Report::new(device, precision, "cuda-plain", PLAIN_BATCH_TOKENS),
                checkpoint,
                move || {
                    let _lock = driver::whole_card();
                    // Its own stream: the default is one for each thread, and a model changes threads.
                    Ok(Plain::new(candle_core::Device::new_cuda_with_stream(card.ordinal())?, dtype))
                },
            )
        };
        vec![
            fused("cuda-fused-graphs", Launch::Graphs),
            fused("cuda-fused", Launch::Direct),
            plain(Precision::F16, DType::F16),
            plain(Precision::F32, DType::F32),
        ]
    }

    fn check_kernels(&self) -> Result<Vec<Twin>> {
        twins::compare(|width, mlp_width| Fused::new(self, Widths::new(width, mlp_width), Launch::Graphs))
    }
}
