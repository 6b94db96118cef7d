//! The encoder against another implementation of ModernBERT.

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::modernbert;

use super::*;
use crate::{backend::plain::Plain, checkpoint::Checkpoint};

/// Two orders of f32 sums, on outputs of about unit size.
const ROUNDING: f32 = 1e-4;

#[test]
fn the_encoder_agrees_with_candle_transformers() {
    let Checkpoint { config, weights, .. } = Checkpoint::tiny();
    let shape = &config.encoder;
    let theirs = serde_json::from_value(serde_json::json!({
        "vocab_size": shape.vocabulary, "hidden_size": shape.width, "intermediate_size": shape.mlp_width,
        "num_hidden_layers": 3, "num_attention_heads": 2, "max_position_embeddings": 512, "pad_token_id": 0,
        "layer_norm_eps": 1e-5, "global_attn_every_n_layers": 3, "local_attention": 128,
        "global_rope_theta": shape.full_theta, "local_rope_theta": shape.sliding_theta,
    }));
    let file = include_bytes!("../../models/tiny/checkpoint/model.safetensors");
    let tensors = VarBuilder::from_slice_safetensors(file, DType::F32, &Device::Cpu).unwrap();
    let kind = tensors.get((KINDS, shape.width), "type_emb.weight").unwrap().get(1).unwrap();
    let tensors = tensors.rename_f(|name| name.replacen("model.", "encoder.", 1));
    let theirs = modernbert::ModernBert::load(tensors, &theirs.unwrap()).unwrap();
    let mut ours = Model::load(&config, &weights, Plain::reference(Device::Cpu)).unwrap();

    // Either side of the window's reach, and well past it.
    let row = |len: u32| Row {
        ids: (0..len).map(|i| 5 + i * 37 % 400).collect(),
        markers: vec![1],
        kind: 1,
        spans_end: None,
    };
    let rows = [2, 65, 66, 300].map(row);
    let expected = rows.iter().flat_map(|row| {
        let ids = Tensor::new(&row.ids[..], &Device::Cpu).unwrap().unsqueeze(0).unwrap();
        let encoded = theirs.forward(&ids, &ids.ones_like().unwrap()).unwrap();
        encoded.broadcast_add(&kind).unwrap().flatten_all().unwrap().to_vec1::<f32>().unwrap()
    });
    let (found, expected) = (ours.encode(&rows).unwrap(), expected.collect::<Vec<_>>());
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= ROUNDING, "value {index}: {found} against {expected}");
    }
}
