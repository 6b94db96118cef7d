"""Run upstream one way: `peer.py f32|eager|tilelang|compile CHECKPOINT REQUESTS cuda|cpu`.

Each result is printed as a line of JSON as soon as it is known, so a run that is cut short still counts.
Upstream is timed in process, so unlike layad it pays nothing for HTTP.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import laya
import torch

# A compiled model records a CUDA graph on its second call with a shape, and replays it from the third.
WARM_UP_CALLS = 2
BATCH_SIZES = (16, 64, 256)


def load(mode: str, checkpoint: str, device: str) -> Any:
    if mode == "compile":
        return laya.Agent(checkpoint, device=device, compile=True, compile_mode="reduce-overhead")
    agent = laya.Agent(checkpoint, device=device)
    if mode == "tilelang":
        agent.accelerate(strict=True)
    if mode == "f32":
        agent.amp_enabled, agent.dtype = False, torch.float32
        torch.set_float32_matmul_precision("highest")
    return agent


def seconds(call: Callable[[], object]) -> float:
    """Upstream returns Python numbers, so the GPU has finished by then."""
    for _ in range(WARM_UP_CALLS):
        call()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def emit(name: str, value: object) -> None:
    print(json.dumps({name: value}), flush=True)


def main(mode: str, checkpoint: str, requests: str, device: str) -> None:
    shapes: dict[str, list[dict[str, Any]]] = json.loads(Path(requests).read_bytes())
    agent = load(mode, checkpoint, device)
    if agent.device.type != device:
        sys.exit(f"upstream fell back to {agent.device}")
    calls = {
        shape: [partial(agent.system_one, request["state"], request["questions"]) for request in requests]
        for shape, requests in shapes.items()
    }
    if mode != "f32":
        for shape, own in calls.items():
            emit(shape, 1000 * statistics.median(map(seconds, own)))
    emit("replies", [call() for own in calls.values() for call in own])
    if mode != "f32":
        route, best = shapes["route"], 0.0
        for size in BATCH_SIZES if device == "cuda" else BATCH_SIZES[:1]:
            states = [route[index % len(route)]["state"] for index in range(size)]
            best = max(best, size / seconds(partial(agent.predict_batch, states, route[0]["questions"])))
            emit("load", best)


if __name__ == "__main__":
    main(*sys.argv[1:])
