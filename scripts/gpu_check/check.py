"""Check layad's CUDA backend against f32, and time it beside upstream. `scripts/gpu-check` starts this.

The exit status says whether the checks of correctness and memory passed. Speed is reported against its goals.
"""

import argparse
import contextlib
import importlib.util
import json
import lzma
import os
import re
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SHAPES = ("route", "signals", "full")
CHECKPOINTS = ("english", "multilingual", "typed-decisions")
# The slowest to start goes last, and gets whatever time is left.
PEERS = {"eager": 90, "tilelang": 120, "compile": 480}
BUDGET_SECONDS = 460
GAP_LIMIT = 0.003
MEMORY_LIMIT_BYTES = 4e9
H100_ROUTE_MS, H100_QUESTIONS_PER_SECOND = 1.5, 3000


@dataclass
class Run:
    """What every step needs, and the verdicts so far."""

    work: Path
    layad: list[str]
    dry: bool
    started: float = field(default_factory=time.monotonic)
    verdicts: dict[str, bool] = field(default_factory=dict)

    def seconds_left(self) -> float:
        return max(1, self.started + BUDGET_SECONDS - time.monotonic())

    def say(self, text: str) -> None:
        print(f"[{time.monotonic() - self.started:3.0f} s] {text}", flush=True)

    def judge(self, passed: bool, claim: str) -> None:
        self.verdicts[claim] = passed
        self.say(f"{'pass' if passed else 'FAIL'}: {claim}")

    def model_flags(self) -> list[str]:
        return ["--repo", str(self.work / "bundle"), "--device", "auto" if self.dry else "cuda"]

    def json_lines(self, command: list[str], seconds: float = BUDGET_SECONDS) -> tuple[list[Json], str]:
        """The JSON that a command printed before it ended or ran out of time, and any failure."""
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
            # In a group of its own, so that a compiler's workers end with it.
            process = subprocess.Popen(command, stdout=out, stderr=log, start_new_session=True)
            try:
                status = process.wait(min(seconds, self.seconds_left()))
                log.seek(0)
                failure = f"status {status}: " + " ".join(log.read().splitlines()[-2:]) if status else ""
            except subprocess.TimeoutExpired:
                failure = "out of time"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            out.seek(0)
            return [json.loads(line) for line in out if line.startswith("{")], failure

    def require(self, *command: str) -> list[Json]:
        lines, failure = self.json_lines(list(command))
        if failure:
            sys.exit(f"{shlex.join(command)} failed: {failure}")
        return lines


def unpack(kit: Path, work: Path) -> list[str]:
    """Makes upstream importable, and returns the command that runs the kit's binary."""
    if not (kit / "layad.xz").exists():
        sys.exit(f"{kit} holds no kit: run `scripts/gpu-check pack` where there is Rust, and copy it here")
    binary = work / "layad"
    binary.write_bytes(lzma.decompress((kit / "layad.xz").read_bytes()))
    binary.chmod(0o755)
    with zipfile.ZipFile(next(kit.glob("laya-*.whl"))) as wheel:
        wheel.extractall(work / "site")
    os.environ["PYTHONPATH"] = ":".join(filter(None, [str(work / "site"), os.environ.get("PYTHONPATH")]))
    # A machine without the toolkit still has its libraries, in PyTorch's `nvidia` packages.
    packages = importlib.util.find_spec("nvidia")
    roots = (packages.submodule_search_locations or []) if packages else []
    folders = [
        os.environ.get("LD_LIBRARY_PATH"),
        *(str(lib) for root in roots for lib in Path(root).glob("*/lib")),
    ]
    return ["env", "LD_LIBRARY_PATH=" + ":".join(filter(None, folders)), str(binary)]


def check_backend(run: Run) -> Json:
    """Each kernel against its twin, then the fastest path and the plain one against f32 on the CPU."""
    doctor = [*run.layad, "doctor", "--json", "--models", "english", *run.model_flags()]
    (report,) = run.require(*doctor)
    english = report["checkpoints"][0]
    run.say(f"{english['device']}: {english['hardware']}")
    for check in english["self_check"]:
        run.say(check["verdict"])
    if english["device"] == "cpu":
        return dict(report)
    run.judge(english["path"] == "cuda-fused-graphs", f"the fastest path serves ({english['path']})")
    reports, failure = run.json_lines([*doctor, "--kernels"])
    for twin in reports[0]["kernels"] if reports else []:
        run.judge(twin["passed"], f"{twin['operation']} agrees with its twin (error {twin['error']})")
    run.judge(not failure, f"every kernel was checked {failure}".strip())
    if not run.dry:
        _, failure = run.json_lines([*doctor, "--precision", "f32"])
        run.judge(not failure, f"the plain path in f32 agrees with the CPU {failure}".strip())
    return dict(report)


@contextlib.contextmanager
def serving(run: Run) -> Iterator[str]:
    """A server with all three checkpoints and no answer cache; yields its address."""
    log = run.work / "serve.log"
    flags = ["--port", "0", "--cache-size", "0", "--models", ",".join(CHECKPOINTS), *run.model_flags()]
    with log.open("w") as file, subprocess.Popen([*run.layad, "serve", *flags], stderr=file) as server:
        try:
            while not (ready := re.search(r"listening on (\S+).*ready after", log.read_text(), re.DOTALL)):
                if server.poll() is not None or run.seconds_left() <= 1:
                    sys.exit(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield ready[1]
        finally:
            server.kill()


def ask(url: str, request: Json) -> Json:
    body = json.dumps(request | {"model": "english"}).encode()
    call = urllib.request.Request(f"{url}/v1/systemone", body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(call, timeout=60) as reply:
        return dict(json.load(reply))


def gpu_bytes_in_use() -> float:
    """Over all cards and processes, so only a difference means anything."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(float, subprocess.check_output(query, text=True).split())) * 2**20


def measure_layad(run: Run, requests: dict[str, list[Json]]) -> Json:
    before = 0 if run.dry else gpu_bytes_in_use()
    with serving(run) as url:

        def bench(model: str, shapes: str, clients: str, seconds: int) -> list[Json]:
            flags = ["--model", model, "--shape", shapes, "--concurrency", clients]
            duration = str(0.1 if run.dry else seconds)
            return run.require(*run.layad, "bench", "--json", "--url", url, *flags, "--seconds", duration)

        result: Json = {"replies": [ask(url, request) for own in requests.values() for request in own]}
        result |= {row["shape"]: row["p50_ms"] for row in bench("english", ",".join(SHAPES), "1", 2)}
        loads = {name: bench(name, "route", "2" if run.dry else "16,64,192", 3) for name in CHECKPOINTS}
        result["load"] = max(row["questions_per_second"] for row in loads["english"])
        if not run.dry:
            used = gpu_bytes_in_use() - before
            run.judge(used <= MEMORY_LIMIT_BYTES, f"three checkpoints fit in 4 GB ({used / 1e9:.2f} GB)")
        return result | {"under_load": loads}


def measure_peer(run: Run, mode: str, seconds: float) -> Json:
    arguments = [
        mode,
        str(run.work / "bundle"),
        str(run.work / "requests.json"),
        "cpu" if run.dry else "cuda",
    ]
    lines, failure = run.json_lines([sys.executable, str(HERE / "peer.py"), *arguments], seconds)
    run.say(f"upstream {mode}: {failure or 'done'}")
    return {name: value for line in lines for name, value in line.items()}


def probabilities(replies: list[Json]) -> list[float]:
    answers = [answer for reply in replies for answer in reply["answers"].values()]
    return [p for answer in answers for p in answer.get("probabilities", {"": answer.get("noul")}).values()]


def report(run: Run, results: dict[str, Json], hardware: str) -> None:
    columns = {"route": ".2f", "signals": ".2f", "full": ".2f", "load": ".0f", "gap": ".4f"}
    titles = ("route ms", "signals ms", "full ms", "questions/s", "gap to f32")
    print(f"\n{hardware}{' (dry run: these times mean nothing)' if run.dry else ''}")
    print(f"{'':18}" + "".join(f"{title:>13}" for title in titles))
    for name, result in results.items():
        cells = (format(result[key], form) if key in result else "-" for key, form in columns.items())
        print(f"{name:18}" + "".join(f"{cell:>13}" for cell in cells))

    ours, *peers = results.values()
    goals = {}
    for key in (*SHAPES, "load"):
        ratios = [
            ours[key] / peer[key] if key == "load" else peer[key] / ours[key] for peer in peers if key in peer
        ]
        if ratios:
            goals[f"{key}: twice the best peer that ran ({min(ratios):.2f} times)"] = min(ratios) >= 2
    if "H100" in hardware:
        goals[f"route in {H100_ROUTE_MS} ms"] = ours["route"] <= H100_ROUTE_MS
        goals[f"{H100_QUESTIONS_PER_SECOND} questions a second"] = ours["load"] >= H100_QUESTIONS_PER_SECOND
    print()
    for goal, met in goals.items():
        print(f"{'met' if met else 'missed'}: {goal}")
    print(f"{sum(run.verdicts.values())} of {len(run.verdicts)} checks passed")


def check(run: Run, tokenizer: Path, peers: list[str]) -> Json:
    size = "small" if run.dry else "full"
    run.require(sys.executable, str(HERE / "weights.py"), str(run.work / "bundle"), str(tokenizer), size)
    run.say(f"made {size}-size random weights")
    count = "2" if run.dry else "16"
    requests = {
        shape: run.require(*run.layad, "bench", "--shape", shape, "--print", count) for shape in SHAPES
    }
    (run.work / "requests.json").write_text(json.dumps(requests))

    doctor = check_backend(run)
    expected = probabilities(measure_peer(run, "f32", 120).get("replies", []))
    if not expected:
        sys.exit("there is no f32 reference to compare with")

    def with_gap(result: Json) -> Json:
        if "replies" in result:
            pairs = zip(probabilities(result.pop("replies")), expected, strict=True)
            result["gap"] = statistics.fmean(abs(found - wanted) for found, wanted in pairs)
        return result

    results = {"layad over HTTP": with_gap(measure_layad(run, requests))}
    gap, spread = results["layad over HTTP"]["gap"], statistics.pstdev(expected)
    claim = (
        f"the mean gap to upstream's f32 is at most {GAP_LIMIT} ({gap:.4f} over {len(expected)} probabilities"
    )
    run.judge(gap <= GAP_LIMIT, f"{claim}, which have a deviation of {spread:.2f})")
    results |= {f"upstream {mode}": with_gap(measure_peer(run, mode, PEERS[mode])) for mode in peers}
    report(run, results, doctor["checkpoints"][0]["hardware"])
    return {"doctor": doctor, "checks": run.verdicts, "results": results}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--kit", type=Path, default=ROOT / "target/gpu-kit", help="what `pack` made")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--report", type=Path, help="also write every figure to this file, as JSON")
    parser.add_argument("--dry-run", metavar="LAYAD", type=shlex.split, help="the command that runs layad")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.environ |= {"XDG_CACHE_HOME": str(work / "cache"), "HF_HUB_OFFLINE": "1"}
        for name in [name for name in os.environ if name.startswith(("LAYA_", "LAYAD_"))]:
            del os.environ[name]
        run = Run(work, options.dry_run or unpack(options.kit, work), dry=bool(options.dry_run))
        tokenizers = ROOT / "models/tiny/checkpoint/tokenizer" if run.dry else options.kit
        figures = check(run, tokenizers / "tokenizer.json", options.peers)
    if options.report:
        options.report.write_text(json.dumps(figures, indent=2))
    return 0 if all(run.verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
