#!/usr/bin/env python3
"""Times System-One servers side by side: `race.py [--only CASE] NAME=URL...`.

Each request goes to every server in turn, so that all meet the same noise, and no two requests are
alike, so that no cache can answer. Speed-ups and gaps are against the first server. Cases that
only layad can serve whole run on the last server, and are there for their cost per token.
"""

import argparse
import json
import random
import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
# Long enough for the previous server's spinning threads to go to sleep.
PAUSE_SECONDS = 0.25
# One token each, after a space, in the English vocabulary.
WORDS = (
    "the old job fails when a user saves this file so move it to our new host and check "
    "each test before you change any table page or log line that they still need"
)


@dataclass(frozen=True)
class Case:
    words: int
    runs: int
    questions: int = 1
    options: int = 3
    states: int = 1
    clients: int = 1
    terse: bool = False
    layad_only: bool = False
    fields: Json = field(default_factory=dict)


WHOLE = {"max_len": 8192}
CASES = {
    "16 tokens": Case(words=2, runs=15, options=2, terse=True),
    "512 tokens": Case(words=470, runs=5),
    "2,048 tokens": Case(words=2006, runs=2, fields=WHOLE),
    # OpenVINO takes over 23 GB for this.
    "8,192 tokens": Case(words=8140, runs=1, fields=WHOLE, layad_only=True),
    "1 question": Case(words=60, runs=9),
    "5 questions": Case(words=110, runs=5, questions=5),
    "64 questions": Case(words=60, runs=1, questions=64),
    "255 options": Case(words=60, runs=3, options=255, layad_only=True),
    "25,000-token scan": Case(words=25_000, runs=1, layad_only=True, fields={"x_overflow": "scan"}),
    "batch of 32": Case(words=110, runs=2, states=32, layad_only=True),
    "16 clients": Case(words=110, runs=2, clients=16, layad_only=True),
}


def make_request(case: Case, rng: random.Random) -> Json:
    def text(words: int) -> str:
        return " ".join(rng.choices(WORDS.split(), k=words))

    def question() -> Json:
        criteria = {f"{index}": None if case.terse else text(5) for index in range(case.options)}
        return {"type": "choice", "instructions": text(2 if case.terse else 10), "criteria": criteria}

    states = [text(case.words) for _ in range(case.states)]
    request: Json = {"states": states} if case.states > 1 else {"state": states[0]}
    return request | case.fields | {"questions": {f"q{i}": question() for i in range(case.questions)}}


def ask(url: str, request: Json) -> list[Json]:
    """The reply for each state."""
    path = "/v1/systemone/batch" if "states" in request else "/v1/systemone"
    with urllib.request.urlopen(url + path, json.dumps(request).encode(), timeout=900) as reply:
        body = json.load(reply)
    return list(body.get("results", [body]))


@dataclass
class Lane:
    """What one server did in one case."""

    seconds: list[float] = field(default_factory=list)
    tokens: int = 0
    probabilities: list[float] = field(default_factory=list)

    def run(self, url: str, requests: list[Json]) -> None:
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        with ThreadPoolExecutor(len(requests)) as clients:
            replies = [reply for part in clients.map(lambda one: ask(url, one), requests) for reply in part]
        self.seconds.append(time.perf_counter() - start)
        for reply in replies:
            self.tokens += reply["usage"]["input_tokens"]
            for answer in reply["answers"].values():
                self.probabilities += answer["probabilities"].values()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="+", metavar="NAME=URL")
    parser.add_argument("--only", action="append", choices=CASES, help="a case; may be repeated")
    parser.add_argument("--model", default="english", help="the checkpoint that layad is asked for")
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    servers = dict(server.split("=", 1) for server in arguments.servers)
    rng, model = random.Random(arguments.seed), {"model": arguments.model}
    for url in servers.values():
        ask(url, make_request(CASES["1 question"], rng) | model)

    print(f"{'case':19}{'server':12}{'tokens':>8}{'p50 ms':>10}{'ms/token':>10}{'speed-up':>10}{'gap':>8}")
    for title in arguments.only or CASES:
        case = CASES[title]
        lanes = {name: Lane() for name in list(servers)[-1 if case.layad_only else 0 :]}
        for _ in range(case.runs):
            requests = [make_request(case, rng) | model for _ in range(case.clients)]
            for name, lane in lanes.items():
                lane.run(servers[name], requests)
        first = next(iter(lanes.values()))
        for name, lane in lanes.items():
            tokens, median = lane.tokens / case.runs, 1000 * statistics.median(lane.seconds)
            line = f"{title:19}{name:12}{tokens:8.0f}{median:10.1f}{median / tokens:10.3f}"
            if lane is not first:
                ratios = (theirs / ours for theirs, ours in zip(first.seconds, lane.seconds, strict=True))
                gaps = (abs(a - b) for a, b in zip(first.probabilities, lane.probabilities, strict=True))
                line += f"{statistics.median(ratios):10.2f}{statistics.mean(gaps):8.4f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
