"""`--compat laya` against upstream's own server, on generated requests.

LAYAD_TEST_STANDIN may be a full-size bundle; LAYAD_TEST_REQUESTS then lowers the count from 300.
"""

import json
import os
import random
import sys
from collections import Counter
from contextlib import contextmanager

import pytest
from generated import MISTAKES, mistaken, request
from harness import call, layad, running, standin

COUNT = int(os.environ.get("LAYAD_TEST_REQUESTS", "300"))
# The same f32 arithmetic in another order, then rounded to four decimals.
TOLERANCE = 0.002


@contextmanager
def servers(**variables):
    """Upstream's URL and layad's, on the same checkpoints and with the same variables."""
    sources = {name: [standin(), name] for name in ("multilingual", "typed-decisions")}
    repointed = {"LAYA_EXTRA_MODELS": json.dumps({"english": standin(), **sources})}
    variables |= {"LAYA_DEVICE": "cpu", "LAYA_MAX_LOADED": "3"}
    uvicorn = [sys.executable, "-m", "uvicorn", "--factory", "laya.serve:create_app", "--port", "0"]
    with (
        running(uvicorn, variables | repointed) as theirs,
        layad("--compat", "laya", "--precision", "f32", **variables) as ours,
    ):
        yield theirs, ours


@pytest.fixture(scope="module")
def pair():
    with servers() as urls:
        yield urls


def differences(ours, theirs, gaps, path=""):
    """Where two replies differ in keys, order, types or values. Adds each fraction's gap to `gaps`."""
    if type(ours) is not type(theirs):
        yield f"{path}: {ours!r:.200} is not {theirs!r:.200}"
    elif isinstance(theirs, dict):
        if list(ours) != list(theirs):
            yield f"{path}: keys {list(ours)} are not {list(theirs)}"
        for key in theirs.keys() & ours.keys():
            if not may_differ(theirs, key, ours[key]):
                yield from differences(ours[key], theirs[key], gaps, f"{path}/{key}")
    elif isinstance(theirs, list) and len(ours) == len(theirs):
        for index, items in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*items, gaps, f"{path}/{index}")
    elif isinstance(theirs, float):
        gaps.append(abs(ours - theirs))
        if not gaps[-1] <= TOLERANCE:
            yield f"{path}: {ours} is not {theirs}"
    elif ours != theirs:
        yield f"{path}: {ours!r:.200} is not {theirs!r:.200}"


def may_differ(theirs, key, ours):
    """The known exceptions. None of them changes the checkpoint or a number."""
    if key == "choice" and theirs.get("type") == "choice":
        odds = theirs["probabilities"]
        return odds.get(ours) == max(odds.values())
    # The two count different function words, so in a mix of foreign languages each may name another.
    if key == "language" and not theirs["is_english"]:
        return not {ours, theirs[key]} & {None, "en"}
    # Why detected text is not sent to `english` is prose, which layad words itself.
    detection = theirs.get("detection")
    return key == "reason" and detection is not None and detection["language"] != "en"


def compare(urls, requests):
    """Sends each request to both servers, and gives how many replies each checkpoint gave."""
    faults, gaps, answered = [], [], Counter()
    for body in requests:
        path = "/v1/systemone/batch" if "states" in body else "/v1/systemone"
        (their_status, theirs), (our_status, ours) = (call(url, path, body) for url in urls)
        if our_status != their_status:
            found = [f"status {our_status} is not {their_status}: {ours!r:.300} and {theirs!r:.300}"]
        elif their_status == 200:
            found = list(differences(ours, theirs, gaps))
            answered.update(
                reply.get("routing", {}).get("model") for reply in theirs.get("results", [theirs])
            )
        else:
            found = [] if isinstance(ours["detail"], str) else [f"the error is not a string: {ours}"]
        faults += [f"{found[:3]}\n    for {json.dumps(body, ensure_ascii=False):.300}"] if found else []
    print(f"{dict(answered)}; {len(gaps)} numbers, the widest gap {max(gaps, default=0):.4f}")
    if faults:
        pytest.fail(f"{len(faults)} requests differ:\n" + "\n".join(faults[:12]))
    return answered


def test_replies_equal_upstreams(pair):
    rng = random.Random(1)
    answered = compare(pair, (request(rng) for _ in range(COUNT)))
    assert set(answered) == {"english", "multilingual", "typed-decisions"}
    assert answered.total() >= COUNT * 0.8


def test_mistakes_get_upstreams_status(pair):
    compare(pair, (mistaken(mistake) for mistake in MISTAKES))


@pytest.mark.parametrize(
    "variables",
    [
        {"LAYA_TOURNAMENT_GROUP": "4", "LAYA_DEFAULT_MODEL": "english", "LAYA_MAX_TOKEN_BUDGET": "600"},
        {"LAYA_JEV_STRICT": "1"},
    ],
    ids=["tournament", "strict"],
)
def test_variables_have_upstreams_effect(variables):
    rng = random.Random(2)
    count = max(COUNT // 6, 3)
    with servers(**variables) as urls:
        assert compare(urls, (request(rng) for _ in range(count))).total() >= count / 2
