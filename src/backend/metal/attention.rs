//! Attention through candle's Metal kernel, kept within what that kernel really supports.

use candle_core::Tensor;

use crate::{
    backend::{Result, plain},
    model::HEAD_DIM,
};

/// The signature of `candle_nn::ops::sdpa`: Q, K, V, the mask, whether causal, the scale, the cap.
type Sdpa = fn(&Tensor, &Tensor, &Tensor, Option<&Tensor>, bool, f32, f32) -> candle_core::Result<Tensor>;

/// The soft cap that means none.
const UNCAPPED: f32 = 1.0;

/// [`plain::mix`] through `sdpa`.
pub fn mix_with(sdpa: Sdpa, q: &Tensor, k: &Tensor, v: &Tensor, mask: Option<Tensor>) -> Result<Tensor> {
    let (heads, queries, _) = q.dims3()?;
    // candle sends a single query to another kernel, which ignores the mask and Q's strides.
    if queries == 1 {
        return plain::mix(&q.contiguous()?, &k.contiguous()?, &v.contiguous()?, mask);
    }
    // The kernel follows the mask's strides, so the heads can share one copy.
    let mask = mask.map(|mask| mask.broadcast_as((1, heads, queries, k.dim(1)?))).transpose()?;
    let (q, k, v) = (q.unsqueeze(0)?, k.unsqueeze(0)?, v.unsqueeze(0)?);
    Ok(sdpa(&q, &k, &v, mask.as_ref(), false, (HEAD_DIM as f32).sqrt().recip(), UNCAPPED)?.squeeze(0)?)
}

#[cfg(test)]
mod tests {
    use candle_core::{DType, Device};

    use super::*;
    use crate::backend::{plain::Plain, twins};

    /// What the kernel computes, on the CPU, and what it takes for granted or refuses.
    fn kernel(
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        mask: Option<&Tensor>,
        causal: bool,
        scale: f32,
        cap: f32,
    ) -> candle_core::Result<Tensor> {
        let ((batch, heads, queries, _), keys) = (q.dims4()?, k.dim(2)?);
        assert!(queries > 1 && !causal && cap == 1.0);
        assert!([q, k, v].iter().all(|x| x.stride()[3] == 1 && x.dtype() == q.dtype()));
        let mut scores = (q.contiguous()?.matmul(&k.t()?.contiguous()?)? * f64::from(scale))?;
        if let Some(mask) = mask {
            assert!(queries <= keys && mask.dims() == [batch, heads, queries, keys]);
            assert_eq!((mask.layout().start_offset(), mask.stride()[3], mask.dtype()), (0, 1, q.dtype()));
            scores = (scores + mask)?;
        }
        candle_nn::ops::softmax_last_dim(&scores)?.matmul(&v.contiguous()?)
    }

    #[test]
    fn the_kernel_gets_only_what_it_supports_and_f16_agrees_with_f32() {
        let attention: plain::Mix = |q, k, v, mask| mix_with(kernel, q, k, v, mask);
        let backend = |_, _| Ok(Plain::new(Device::Cpu, DType::F16).with_attention(attention));
        for twin in twins::compare(backend).unwrap() {
            assert!(twin.passed(), "{twin:?}");
        }
    }
}
