"""The metrics against scikit-learn, and tuned checkpoints and calibration files against upstream."""

import csv
import json
import os
import shutil
import subprocess
import warnings
from pathlib import Path

import laya
import numpy as np
import pytest
from laya.common import ece_score
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier
from transformers import ModernBertConfig, ModernBertForMaskedLM

ROOT = Path(__file__).resolve().parents[2]
TINY = ROOT / "models/tiny/checkpoint"
TIERS = ["trivial", "standard", "hard"]
QUESTIONS = {
    **json.loads((ROOT / "examples/tuning/questions.json").read_text()),
    "size": {"type": "score", "instructions": "How large is it?", "criteria": ["small", "medium", "large"]},
    "plan": {"type": "noul", "instructions": "Does it need a plan?"},
}
with (ROOT / "examples/tuning/prompts.csv").open(newline="") as sheet:
    ROWS = [(row["text"], TIERS.index(row["label"])) for row in csv.DictReader(sheet)]
# Both sides round to four decimals, after f32 sums in another order.
SAME_ANSWER = 1e-3


def run(desk, *arguments, stdin=""):
    """The JSON lines that the binary prints in the folder `desk`, computing in f32."""
    command = [Path(os.environ["LAYAD_BIN"]).resolve(), *arguments, "--json", "--precision", "f32"]
    environment = {"HOME": str(desk), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        command, cwd=desk, env=environment, input=stdin, text=True, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with labelled rows, a copy of `tiny`, and its encoder as transformers saves one."""
    desk = tmp_path_factory.mktemp("tuning")
    with (desk / "rows.jsonl").open("w") as file:
        for state, tier in ROWS:
            expected = {"effort": TIERS[tier], "size": tier, "plan": tier == 2}
            print(json.dumps({"state": state, "questions": QUESTIONS, "expected": expected}), file=file)
    shutil.copytree(TINY, desk / "laya")
    masked = ModernBertForMaskedLM(ModernBertConfig.from_pretrained(TINY / "encoder"))
    masked.model.load_state_dict(laya.load(str(desk / "laya"), device="cpu").model.encoder.state_dict())
    masked.save_pretrained(desk / "bare")
    shutil.copytree(TINY / "tokenizer", desk / "bare", dirs_exist_ok=True)
    for base, rate in (("laya", "1e-3"), ("bare", "1e-4")):
        flags = ["--data", "rows.jsonl", "--epochs", "2", "--learning-rate", rate]
        run(desk, "tune", "--repo", base, "--out", f"tuned-{base}", *flags)
    return desk


def probabilities(answer):
    return [answer["noul"]] if answer["type"] == "noul" else list(answer["probabilities"].values())


def assert_same_answers(agent, desk, *flags):
    states = [state for state, _ in ROWS[:12]]
    requests = "\n".join(json.dumps({"state": state, "questions": QUESTIONS}) for state in states)
    for state, reply in zip(states, run(desk, "ask", *flags, stdin=requests), strict=True):
        for name, theirs in agent.predict(state, QUESTIONS)["answers"].items():
            ours = reply["answers"][name]
            assert probabilities(ours) == pytest.approx(probabilities(theirs), abs=SAME_ANSWER)
            assert ours["x_answer_confidence"] == pytest.approx(theirs["answer_confidence"], abs=SAME_ANSWER)


def columns(question):
    """The labels, the answers and the probabilities in one question's report."""
    place = question["options"].index
    rows = [(place(row["label"]), place(row["answer"]), row["probabilities"]) for row in question["answers"]]
    return tuple(np.array(column) for column in zip(*rows, strict=True))


@pytest.mark.filterwarnings("ignore:The y_prob values do not sum to one")
@pytest.mark.parametrize("repo", ["laya", "tuned-bare"])
def test_the_metrics_are_scikit_learns(desk, repo):
    [report] = run(desk, "eval", "--repo", repo, "--data", "rows.jsonl", "--accuracy", "0.4")
    assert [question["id"] for question in report["questions"]] == list(QUESTIONS)
    for question in report["questions"]:
        labels, answers, p = columns(question)
        assert list(labels) == [int(tier == 2) if question["id"] == "plan" else tier for _, tier in ROWS]
        assert list(answers) == list(p.argmax(axis=1))
        is_right, top = labels == answers, p.max(axis=1)
        interval = binomtest(int(is_right.sum()), len(labels)).proportion_ci(method="wilson")
        majority = DummyClassifier(strategy="most_frequent").fit(p, labels)
        assert question["accuracy"] == pytest.approx(metrics.accuracy_score(labels, answers))
        assert question["interval"] == pytest.approx(list(interval))
        assert question["baseline"] == pytest.approx(majority.score(p, labels))
        assert question["confusion"] == metrics.confusion_matrix(labels, answers).tolist()
        assert question["log_loss"] == pytest.approx(metrics.log_loss(labels, p.clip(5e-5)))
        assert question["brier"] == pytest.approx(metrics.brier_score_loss(labels, p, scale_by_half=False))

        accuracies, means = calibration_curve(is_right, top, n_bins=15)
        assert [part["accuracy"] for part in question["bins"]] == pytest.approx(accuracies)
        assert [part["probability"] for part in question["bins"]] == pytest.approx(means)
        assert question["calibration_error"] == pytest.approx(ece_score(top, is_right))
        if question["type"] == "score":
            assert question["level_error"] == pytest.approx(
                metrics.mean_absolute_error(labels, p @ [0, 1, 2])
            )

        precisions, _, thresholds = metrics.precision_recall_curve(
            is_right, np.floor(top * 1000 + 1e-6) / 1000
        )
        cuts = zip(thresholds, precisions, strict=False)
        sound = [(least, share) for least, share in cuts if share >= 0.4 and (top >= least).sum() >= 10]
        cut = question["thresholds"]["top_probability"]
        assert ([cut["threshold"], cut["accuracy"]] if cut else []) == pytest.approx(
            sound[0] if sound else []
        )


@pytest.mark.parametrize("repo", ["tuned-laya", "tuned-bare"])
def test_upstream_gives_the_same_answers_from_a_tuned_checkpoint(desk, repo):
    assert_same_answers(laya.load(str(desk / repo), device="cpu"), desk, "--repo", repo)


def test_temperatures_have_the_least_loss_and_upstream_loads_them_without_complaint(desk):
    repo = str(desk / "laya")
    [result] = run(desk, "calibrate", "--repo", repo, "--data", "rows.jsonl", "--out", "fitted.json")
    agent = laya.load(repo, device="cpu")
    labels, _, p = columns(result["before"]["questions"][2])
    logits = agent.temperature[2] * np.log(p)

    def loss(temperature):
        return metrics.log_loss(labels, softmax(logits / temperature, axis=1))

    best = minimize_scalar(loss, bounds=(0.5, 5), method="bounded").x
    assert result["calibration"]["temperature"][2] == pytest.approx(best, rel=0.01)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        agent.load_calibration(str(desk / "fitted.json"))
    assert_same_answers(agent, desk, "--repo", repo, "--calibration", "fitted.json")


def test_a_file_that_upstream_saved_applies_with_its_bins(desk):
    agent = laya.load(str(desk / "laya"), device="cpu")
    agent.temperature = [0.5, 0.7, 3.0]
    agent.binning_map = {"choice:3-5": {"bins": 15, "values": [part / 20 for part in range(15)]}}
    agent.save_calibration(str(desk / "theirs.json"))
    assert_same_answers(agent, desk, "--repo", "laya", "--calibration", "theirs.json")
