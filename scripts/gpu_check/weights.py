"""Write a bundle of three checkpoints with seeded random weights: `weights.py FOLDER TOKENIZER full|small`.

At full size they have the published checkpoints' shapes, so they take the same time and memory. Their answers
mean nothing.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from laya.common import build_model
from safetensors.torch import save_file

TINY = Path(__file__).resolve().parents[2] / "models/tiny/checkpoint"
# Layers, width, MLP width and vocabulary, by subfolder.
FULL = {"": (28, 1024, 2624, 50_368), "multilingual": (22, 768, 1152, 256_000)}
SMALL = {"": (4, 128, 192, 50_368), "multilingual": (3, 64, 96, 50_368)}
# A matrix keeps the size of its input, times this. Branches stay small beside the stream, as in a trained
# model, and the scorer spreads the logits enough that a wrong pass moves the answers.
GAINS = {"Wqkv.weight": 1.3, "Wo.weight": 0.25, "scorer.3.weight": 5.0}


def random_tensor(name: str, shape: torch.Size) -> torch.Tensor:
    noise = torch.randn(shape)
    if len(shape) == 1:
        return noise / 10 + (0 if name.endswith("bias") else 1)
    gain = max((gain for ending, gain in GAINS.items() if name.endswith(ending)), default=1.0)
    return noise.mul_(gain / shape[1] ** 0.5)


def write_checkpoint(folder: Path, tokenizer: Path, size: tuple[int, int, int, int]) -> None:
    layers, width, mlp_width, vocabulary = size
    shutil.copytree(TINY, folder, dirs_exist_ok=True)
    shutil.copyfile(tokenizer, folder / "tokenizer/tokenizer.json")
    encoder = json.loads((TINY / "encoder/config.json").read_bytes()) | {
        "num_hidden_layers": layers,
        "layer_types": ["sliding_attention" if layer % 3 else "full_attention" for layer in range(layers)],
        "hidden_size": width,
        "num_attention_heads": width // 64,
        "intermediate_size": mlp_width,
        "vocab_size": vocabulary,
    }
    (folder / "encoder/config.json").write_text(json.dumps(encoder))
    # Rows long enough that upstream cuts no request, and the published precision on a GPU.
    agent = json.loads((TINY / "rl_agent_config.json").read_bytes()) | {"max_len": 2048, "amp_dtype": "bf16"}
    (folder / "rl_agent_config.json").write_text(json.dumps(agent))
    shapes = build_model(agent, encoder_dir=str(folder / "encoder"), pretrained=False).state_dict()
    tensors = {name: random_tensor(name, tensor.shape).half() for name, tensor in shapes.items()}
    save_file(tensors, folder / "model.safetensors")


def main(folder: str, tokenizer: str, size: str) -> None:
    torch.manual_seed(0)
    bundle = Path(folder)
    for subfolder, sizes in (FULL if size == "full" else SMALL).items():
        write_checkpoint(bundle / subfolder, Path(tokenizer), sizes)
    (bundle / "typed-decisions").mkdir()
    for entry in TINY.iterdir():
        (bundle / "typed-decisions" / entry.name).symlink_to(bundle / entry.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
