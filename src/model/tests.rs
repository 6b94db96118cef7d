//! The forward pass against upstream's recorded logits, and against another ModernBERT.

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::modernbert;
use serde::Deserialize;
use serde_json::Value;

use super::*;
use crate::{
    backend::{
        Precision,
        cpu::{Isa, Kernels},
        plain::Plain,
    },
    checkpoint::Checkpoint,
};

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
    let mut ours = Model::load(&config, &weights, Plain::reference()).unwrap();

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
    assert_close(&ours.encode(&rows).unwrap(), &expected.collect::<Vec<_>>());
}

fn assert_close(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= ROUNDING, "value {index}: {found} against {expected}");
    }
}

/// Every row that upstream ran on the tiny checkpoint, under both layouts, with its logits.
fn recorded(separator: u32) -> (Vec<Row>, Vec<Logits>) {
    let files = [
        (include_str!("../../models/tiny/sequential.jsonl"), false),
        (include_str!("../../models/tiny/parallel.jsonl"), true),
    ];
    let (mut rows, mut logits) = (Vec::new(), Vec::new());
    for (line, parallel) in
        files.iter().flat_map(|(file, parallel)| file.lines().map(|line| (line, *parallel)))
    {
        let case: Value = serde_json::from_str(line).unwrap();
        for row in case["rows"].as_array().unwrap() {
            let kind = &case["request"]["questions"][row["question"].as_str().unwrap()]["type"];
            let kind = ["choice", "score", "noul"].iter().position(|name| kind == name).unwrap() as u8;
            let [ids, markers] = ["ids", "markers"].map(|key| Vec::<u32>::deserialize(&row[key]).unwrap());
            let [options, act] = ["logits", "act_logits"].map(|key| Vec::deserialize(&row[key]).unwrap());
            let second_separator = (0..).zip(&ids).filter(|(_, id)| **id == separator).nth(1);
            let spans_end = second_separator.filter(|_| parallel).map(|(index, _)| index);
            rows.push(Row { ids, markers, kind, spans_end });
            logits.push(Logits { options, act });
        }
    }
    (rows, logits)
}

#[test]
fn the_plain_and_the_tuned_f32_give_upstreams_logits() {
    let Checkpoint { config, weights, tokenizer, .. } = Checkpoint::tiny();
    let (rows, expected) = recorded(tokenizer.sep);
    assert!(rows.iter().any(|row| row.spans_end.is_some()) && rows.iter().any(|row| row.ids.len() > 512));
    let tuned = Kernels::new(Isa::available().next().unwrap(), Precision::F32).unwrap().backend(2).unwrap();
    let models: [Box<dyn Forward>; 2] = [
        Box::new(Model::load(&config, &weights, Plain::new(Device::Cpu, DType::F32)).unwrap()),
        Box::new(Model::load(&config, &weights, tuned).unwrap()),
    ];
    let flat = |rows: &[Logits]| {
        rows.iter().flat_map(|row| [&row.options[..], &row.act].concat()).collect::<Vec<_>>()
    };
    for mut model in models {
        assert_close(&flat(&model.forward(&rows).unwrap()), &flat(&expected));
    }
}

#[test]
fn a_row_that_would_index_past_a_table_is_refused() {
    let Checkpoint { config, weights, .. } = Checkpoint::tiny();
    let mut model = Model::load(&config, &weights, Plain::reference()).unwrap();
    let sound = Row { ids: vec![7; 4], markers: vec![1, 2], kind: 0, spans_end: None };
    for (row, cause) in [
        (Row { ids: vec![7; 8193], ..sound.clone() }, "more than 8192 tokens"),
        (Row { ids: vec![1 << 20; 4], ..sound.clone() }, "no embedding"),
        (Row { markers: vec![1, 4], ..sound.clone() }, "markers"),
        (Row { markers: vec![], ..sound.clone() }, "markers"),
        (Row { spans_end: Some(2), ..sound.clone() }, "markers"),
        (Row { kind: 3, ..sound.clone() }, "type"),
    ] {
        let error = model.forward(&[sound.clone(), row]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
