"""Each client's request is read whole and gets the fields that the client relies on."""

import pytest
from clients import CLIENTS, compaction
from harness import call


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_request_is_answered(url, client):
    status, reply = call(url, client.path, client.body)
    assert status == 200, reply
    assert (reply["model"], reply["usage"]["truncated"]) == ("english", False)
    assert list(reply["answers"]) == list(client.body["questions"])
    for name, question in client.body["questions"].items():
        answer = reply["answers"][name]
        assert answer["type"] == question["type"]
        if question["type"] == "noul":
            assert 0 <= answer["noul"] <= 1
            continue
        odds = answer["probabilities"]
        assert 0 <= answer["confidence"] <= 1
        assert all(0 <= p <= 1 for p in odds.values())
        assert sum(odds.values()) == pytest.approx(1, abs=5e-5 * len(odds))
        if question["type"] == "score":
            assert answer["score"] == pytest.approx(
                sum(int(level) * p for level, p in odds.items()), abs=1e-3
            )
        else:
            assert list(odds) == list(question["criteria"])
            assert odds[answer["choice"]] == max(odds.values())
            # pi-jev-agent falls back on the runner-up, so a tournament's losers need a rank too.
            assert sum(p > 0 for p in odds.values()) > len(odds) / 2


def test_compaction_past_the_ceiling_is_refused_rather_than_cut(url):
    status, reply = call(url, "/v1/systemone", compaction(80))
    assert (status, reply["detail"]["error_type"]) == (400, "max_tokens_exceeded")
