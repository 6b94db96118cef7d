//! A checkpoint of the English one's size with seeded weights, so that timing needs no download.

use half::f16;
use layad::checkpoint::{Checkpoint, Encoder, Weights};
use safetensors::{Dtype, tensor::TensorView};

const WIDTH: usize = 1024;
const MLP_WIDTH: usize = 2624;
const LAYERS: usize = 28;

/// The tiny checkpoint, grown to ModernBERT-large.
pub fn checkpoint() -> Checkpoint {
    let mut checkpoint = Checkpoint::tiny();
    let tiny = checkpoint.config.encoder.clone();
    let sliding = (0..LAYERS).map(|layer| layer % 3 != 0).collect();
    checkpoint.config.encoder = Encoder { width: WIDTH, mlp_width: MLP_WIDTH, sliding, ..tiny };

    let mut shapes = vec![
        ("encoder.embeddings.tok_embeddings.weight".to_owned(), vec![tiny.vocabulary, WIDTH]),
        ("type_emb.weight".to_owned(), vec![3, WIDTH]),
    ];
    let mut layer = |prefix: &str, shape: &[usize]| {
        shapes.push((format!("{prefix}weight"), shape.to_vec()));
        shapes.push((format!("{prefix}bias"), vec![shape[0]]));
    };
    for norm in ["encoder.embeddings.norm.", "encoder.final_norm.", "scorer.0."] {
        layer(norm, &[WIDTH]);
    }
    let encoder = ["attn_norm.", "attn.Wqkv.", "attn.Wo.", "mlp_norm.", "mlp.Wi.", "mlp.Wo."];
    let head = ["norm1.", "self_attn.in_proj_", "self_attn.out_proj.", "norm2.", "linear1.", "linear2."];
    for (part, count, names, up, down) in
        [("encoder", LAYERS, encoder, 2 * MLP_WIDTH, MLP_WIDTH), ("head", 2, head, 4 * WIDTH, 4 * WIDTH)]
    {
        let sizes: [&[usize]; 6] =
            [&[WIDTH], &[3 * WIDTH, WIDTH], &[WIDTH, WIDTH], &[WIDTH], &[up, WIDTH], &[WIDTH, down]];
        for index in 0..count {
            names
                .iter()
                .zip(sizes)
                .for_each(|(name, size)| layer(&format!("{part}.layers.{index}.{name}"), size));
        }
    }
    layer("scorer.1.", &[WIDTH, WIDTH]);
    layer("scorer.3.", &[1, WIDTH]);
    layer("act_head.0.", &[256, WIDTH + 4]);
    layer("act_head.2.", &[checkpoint.config.actions, 256]);

    let mut rng = fastrand::Rng::with_seed(1);
    let noise: Vec<f16> = (0..1 << 23).map(|_| f16::from_f32(0.06 * (rng.f32() - 0.5))).collect();
    let ones = vec![f16::ONE; WIDTH];
    let tensors = shapes.into_iter().map(|(name, shape)| {
        let len: usize = shape.iter().product();
        let is_gain = shape.len() == 1 && name.ends_with("weight");
        let values = if is_gain { &ones } else { &noise[rng.usize(..noise.len() - len)..][..len] };
        (name, TensorView::new(Dtype::F16, shape, bytemuck::cast_slice(values)).expect("sizes agree"))
    });
    let bytes = safetensors::serialize(tensors, None).expect("names are distinct");
    checkpoint.weights = Weights::from_bytes("random weights", bytes).expect("just written");
    checkpoint
}
