"""A realistic request of each client that layad stands in for. The shapes are theirs and the words ours.

Run it to time them on the bundle that LAYAD_TEST_STANDIN names, with the binary that LAYAD_BIN names.
"""

import statistics
import time
from dataclasses import dataclass
from typing import Any

from harness import call, layad

Json = dict[str, Any]

PROMPT = (
    "The nightly export drops about one row in 500 since we moved to the new queue. Find out why and fix it."
)
REPLY = (
    "I read the worker and the queue client. The worker acknowledges a message before the row is written, "
    "so a restart between the two loses it. I can move the acknowledgement after the commit and add a test."
)
LISTING = "".join(f"src/export/worker_{i}.rs:{40 + i}: queue.ack(message.id)?;\n" for i in range(14))[:600]
VERBS = ["read", "write", "search", "list", "delete", "compare", "watch", "restore"]
THINGS = ["files", "issues", "branches", "tables", "logs"]


@dataclass(frozen=True)
class Client:
    """What a client sends, and how long it waits; `None` if that is not known."""

    name: str
    timeout_seconds: float | None
    body: Json
    path: str = "/v1/systemone"


def noul(instructions: str) -> Json:
    return {"type": "noul", "instructions": instructions}


def score(instructions: str, *levels: str) -> Json:
    return {"type": "score", "instructions": instructions, "criteria": list(levels)}


def choice(instructions: str, **criteria: Any) -> Json:
    return {"type": "choice", "instructions": instructions, "criteria": criteria}


def jev(state: Any, model: str = "jev-latest", /, **questions: Json) -> Json:
    return {"model": model, "state": state, "questions": questions}


def agent_step(tools: int) -> Json:
    catalogue = {
        f"{VERBS[i % 8]}_{THINGS[i // 8 % 5]}_{i // 40}": {
            "description": f"Use this to {VERBS[i % 8]} the {THINGS[i // 8 % 5]} of workspace {i // 40}.",
            "arguments": ["path", "limit"],
        }
        for i in range(tools)
    }
    return jev(
        {"goal": PROMPT, "steps": [{"tool": "search_files_0", "result": LISTING}]},
        tool=choice("Which tool should run next?", **catalogue),
        done=noul("Has the goal been reached?"),
    )


def compaction(calls: int) -> Json:
    questions = {}
    for i in range(calls):
        questions[f"call_{i}"] = noul(f"Will it matter later that tool call {i} was made?")
        questions[f"result_{i}"] = noul(f"Is the full result of tool call {i} still needed?")
        questions[f"stale_{i}"] = score(f"How out of date is result {i}?", "current", "partly", "superseded")
    history = [{"call": i, "tool": "grep", "result": LISTING} for i in range(calls)]
    return jev({"goal": PROMPT, "history": history}, **questions)


EFFORT = choice(
    "How much will this ask of a coding agent?",
    trivial="one lookup, a rename or a short reply, with nothing to explore",
    standard="an ordinary edit or inquiry of several steps within a file or two",
    hard="a wide refactor, a design across modules, or a long hunt for a bug",
)
DIFFICULTY = score("How hard is this to get right?", "a routine step", "some judgement", "deep reasoning")
RISK = score("What would a mistake cost?", "nothing", "a little rework", "broken compatibility", "lost data")
TURNS = [{"role": role, "text": text} for role, text in [("user", PROMPT), ("assistant", REPLY)] * 2]

CLIENTS = [
    Client(
        "TypeSafe's SDKs",
        10,
        jev({"ticket": PROMPT}, effort=EFFORT, risk=RISK, urgent={"type": "noul", "instructions": None}),
    ),
    Client("pi-classifier-router", 3, {"state": PROMPT, "questions": {"task_complexity": EFFORT}}),
    Client(
        "pi-jev-response-router",
        5,
        jev(
            {"request": "Go ahead, and check that the import has the same fault.", "history": TURNS},
            decompose=noul("Does the request have parts that are better answered one at a time?"),
            verify=noul("Does the request rest on a claim that a quick check would settle?"),
            premise=score("How wrong is its premise?", "sound", "doubtful", "partly false", "plainly false"),
        ),
    ),
    Client(
        "pi-jev, routing", None, jev(PROMPT, "typesafe/jev-1.13", level=DIFFICULTY), "/api/alpha/decisions"
    ),
    Client("pi-jev, compaction of 4 tool calls", None, compaction(4)),
    Client("pi-jev-agent, 8 tools", 1.5, agent_step(8)),
    Client("pi-jev-agent, 255 tools", 1.5, agent_step(255)),
    Client(
        "pi-jev-router",
        1.5,
        jev(
            {"role": "implementer", "objective": PROMPT, "context": REPLY, "files": ["src/export/worker.rs"]},
            "typesafe/jev-1.13",
            category=choice(
                "What kind of work is this, above all?",
                lookup="finding or explaining what is already there",
                edit="a change that is spelt out in full",
                build="new code that needs some design",
                debug="working out why something misbehaves",
                design="reshaping several components",
                review="judging work that someone has done",
                unclear="too little is said to tell",
            ),
            brief=choice(
                "Is enough said to begin?",
                yes="the aim and the test of success are given",
                inspect="the aim is clear, but the code must be read first",
                ask="someone has to decide something first",
            ),
            difficulty=DIFFICULTY,
            risk=RISK,
            split=noul("Could separate sessions each deliver a part of this?"),
        ),
    ),
]


def main() -> None:
    """Prints each client's median of three requests as a row of a Markdown table."""
    with layad("--cache-size", "0", LAYA_MODELS="english") as url:
        for client in CLIENTS:
            seconds = []
            for _ in range(3):
                start = time.perf_counter()
                status, reply = call(url, client.path, client.body)
                seconds.append(time.perf_counter() - start)
                if status != 200:
                    raise SystemExit(f"{client.name}: {reply}")
            tokens, median = reply["usage"]["input_tokens"], statistics.median(seconds)
            waits = f"{client.timeout_seconds} s" if client.timeout_seconds else "Not known"
            print(f"| {client.name} | {tokens:,} | {median:.2f} s | {waits} |", flush=True)


if __name__ == "__main__":
    main()
