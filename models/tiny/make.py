"""Write the tiny checkpoint beside this file, and record what upstream computes with it.

Needs `pip install laya==0.4.15`. The weights are seeded noise: the answers test arithmetic, and mean nothing.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import laya
import numpy as np
from cases import PARALLEL, REQUESTS, SENTENCES, Json
from laya.common import build_model
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

HERE = Path(__file__).resolve().parent
CHECKPOINT = HERE / "checkpoint"
SEED = 7
VOCABULARY = 512
SPECIALS = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"}

AGENT: Json = {
    "encoder": "tiny",
    "head_layers": 2,
    "max_len": 512,
    "head_max_len": 192,
    "act_costs": {"escalate": 0.5},
    "temperature": [1.25, 1.5, 1.75],
    "temperature_by_options": {"choice:2": 2.0, "choice:6-10": 1.0, "score:3-5": 1.125},
}
ENCODER: Json = {
    "model_type": "modernbert",
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "num_attention_heads": 2,
    "intermediate_size": 192,
    "num_hidden_layers": 3,
    "layer_types": ["full_attention", "sliding_attention", "sliding_attention"],
    "global_attn_every_n_layers": 3,
    "local_attention": 128,
    "max_position_embeddings": 8192,
    "hidden_activation": "gelu",
    "norm_eps": 1e-05,
    "attention_bias": False,
    "mlp_bias": False,
    "norm_bias": False,
    "rope_parameters": {
        "full_attention": {"rope_theta": 160000.0, "rope_type": "default"},
        "sliding_attention": {"rope_theta": 10000.0, "rope_type": "default"},
    },
    "pad_token_id": 0,
    "bos_token_id": 1,
    "cls_token_id": 1,
    "eos_token_id": 2,
    "sep_token_id": 2,
}

# A matrix's deviation is its gain over the root of its input width; one not listed has a gain of 1.
# Attention is sharp enough that positions and masks move the logits, while 8-bit rounding barely does.
GAINS = {"Wqkv.weight": 1.4, "mlp.Wo.weight": 0.4, "out_proj.weight": 0.6, "linear2.weight": 0.4}


def write_json(path: Path, value: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2) + "\n")


def write_tokenizer() -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=list(SPECIALS.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    frames = "choice score noul question: level false: true: no, yes, the statement holds does not hold"
    tokenizer.train_from_iterator([*SENTENCES, *[frames] * 3], trainer)
    config = SPECIALS | {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 8192}
    write_json(CHECKPOINT / "tokenizer/tokenizer_config.json", config)
    tokenizer.save(str(CHECKPOINT / "tokenizer/tokenizer.json"), pretty=False)


def draw(rng: np.random.Generator, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name.endswith("bias"):
        return rng.normal(0, 0.1, shape)
    if len(shape) == 1:
        return rng.normal(1, 0.1, shape)
    if "emb" in name:
        return rng.normal(0, 0.5, shape)
    gain = next((gain for suffix, gain in GAINS.items() if name.endswith(suffix)), 1.0)
    return rng.normal(0, gain / np.sqrt(shape[1]), shape)


def write_weights() -> None:
    """Upstream's own model supplies the tensor names and shapes."""
    model = build_model(AGENT, encoder_dir=str(CHECKPOINT / "encoder"), pretrained=False)
    rng = np.random.default_rng(SEED)
    tensors = {
        name: draw(rng, name, tuple(tensor.shape)).astype(np.float16)
        for name, tensor in sorted(model.state_dict().items())
    }
    save_file(tensors, CHECKPOINT / "model.safetensors")


def record(agent: Any, name: str) -> Json:
    request = REQUESTS[name]
    rows: list[Json] = []

    def keep(_model: Any, inputs: Any, outputs: Any) -> None:
        ids, present, markers, used = inputs[:4]
        for row, question in enumerate(request["questions"]):
            rows.append(
                {
                    "question": question,
                    "ids": ids[row][present[row].bool()].tolist(),
                    "markers": markers[row][used[row]].tolist(),
                    "logits": outputs[0][row][used[row]].tolist(),
                    "act_logits": outputs[1][row].tolist(),
                }
            )

    with agent.model.register_forward_hook(keep):
        reply = agent.system_one(**request)
    return {
        "id": name,
        "request": request,
        "rows": rows,
        "answers": reply["answers"],
        "input_tokens": reply["usage"]["input_tokens"],
        "usage": reply["usage"],
    }


def write_recording(layout: str, names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(CHECKPOINT, Path(scratch) / "checkpoint")
        write_json(folder / "rl_agent_config.json", AGENT | {"option_layout": layout})
        agent = laya.load(str(folder), device="cpu")
        lines = [json.dumps(record(agent, name), ensure_ascii=False, separators=(",", ":")) for name in names]
    (HERE / f"{layout}.jsonl").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_json(CHECKPOINT / "rl_agent_config.json", AGENT)
    write_json(CHECKPOINT / "encoder/config.json", ENCODER)
    write_tokenizer()
    write_weights()
    write_recording("sequential", list(REQUESTS))
    write_recording("parallel", PARALLEL)
