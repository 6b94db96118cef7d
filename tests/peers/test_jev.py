"""layad in Jev's place: the conformance suite and TypeSafe's own SDKs."""

import json
import os
import subprocess
from pathlib import Path

import httpx2
import pytest
import typesafe_sdk as sdk
from generated import ENGLISH
from harness import call
from jevcompat import runner

STATE = {"ticket": " ".join(ENGLISH * 3)}
QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": "Who takes this?",
        "criteria": {"billing": None, "support": "bugs"},
    },
    "mood": {"type": "score", "instructions": "How upset?", "criteria": ["calm", "annoyed", "furious"]},
    "urgent": {"type": "noul", "criteria": {"true": "it cannot wait"}},
}


def unmet(url, key):
    report = runner.run(url, key=key)
    assert report.verdict == "conformant", [result for result in report.results if result.findings]
    return {result.id: result.status for result in report.results if result.status != "pass"}


def test_jevcompat_without_a_key(url):
    assert unmet(url, None) == dict.fromkeys(["auth.bearer", "auth.missing", "auth.invalid"], "skip")


def test_jevcompat_with_a_key(locked):
    assert unmet(*locked) == {"auth.ignored-when-off": "skip"}


@pytest.fixture(scope="module")
def plain(url):
    """The answers that plain HTTP gets."""
    return call(url, "/v1/systemone", {"state": STATE, "questions": QUESTIONS})[1]["answers"]


def test_python_sdk_sends_zstd_and_reads_every_answer(locked, plain):
    url, key = locked
    sent = []
    http = httpx2.Client(event_hooks={"request": [sent.append]}, trust_env=False)
    with sdk.TypeSafeClient(base_url=url, api_key=key, http_client=http) as client:
        reply = client.system_one(state=STATE, questions=QUESTIONS)
        names = [model.name for model in client.models.list().models]
    assert sent[0].headers["content-encoding"] == "zstd"
    assert reply.choices["team"].probabilities == plain["team"]["probabilities"]
    assert reply.scores["mood"].score == plain["mood"]["score"]
    assert reply.nouls["urgent"].noul == plain["urgent"]["noul"]
    assert reply.request_id
    assert sorted(names) == ["english", "jev-latest", "multilingual", "typed-decisions"]


def test_python_sdk_shows_what_to_change(locked):
    url, key = locked
    with sdk.TypeSafeClient(base_url=url, api_key=key) as client:
        with pytest.raises(sdk.TypeSafeBadRequestError, match="multilingual"):
            client.system_one(state="text", questions=QUESTIONS, model="multilingal")
        with pytest.raises(sdk.TypeSafeUnprocessableEntityError, match=r"mood.*32"):
            client.system_one(state="text", questions={"mood": {"type": "score", "criteria": ["level"] * 33}})
    with (
        sdk.TypeSafeClient(base_url=url, api_key="wrong") as stranger,
        pytest.raises(sdk.TypeSafeAuthenticationError, match="LAYA_API_KEY"),
    ):
        stranger.system_one(state="text", questions=QUESTIONS)


def test_node_sdk_needs_only_its_two_variables(locked, plain):
    url, key = locked
    variables = {"PATH": os.environ["PATH"], "TYPESAFE_BASE_URL": url, "TYPESAFE_API_KEY": key}
    command = ["node", Path(__file__).with_name("node_sdk.mjs"), json.dumps(STATE)]
    run = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert run.returncode == 0, f"{run.stderr}\nHas `npm install` been run in tests/peers?"
    seen = json.loads(run.stdout)
    assert seen["answers"] == plain
    assert seen["requestId"]
    assert "jev-latest" in seen["models"]
    assert seen["refusal"]["name"] == "BadRequestError"
    assert "multilingual" in seen["refusal"]["message"]
