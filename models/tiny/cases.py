"""The requests whose answers `make.py` records, and the text that the tokenizer is trained on."""

from typing import Any

Json = dict[str, Any]

SENTENCES = [
    "The nightly build failed again after the database driver was updated.",
    "Please rename this function and update the tests that call it.",
    "A customer says that the invoice shows the wrong address and wants a refund.",
    "We need a plan for moving every service to the new message queue.",
    "Why does the request time out when the cache is empty?",
    "Thanks, that fixed it, and the page now loads in under a second.",
    "The error appears only in production, about once in a thousand runs.",
    "Add a short note to the documentation about the default settings.",
]

EFFORT: Json = {
    "type": "choice",
    "instructions": "How much work is this?",
    "criteria": {"trivial": "one small edit", "standard": "everyday work", "hard": "needs a design"},
}
RISK: Json = {
    "type": "score",
    "instructions": "How costly is a mistake?",
    "criteria": ["low", "medium", "high"],
}
PLAN: Json = {"type": "noul", "instructions": "Is a plan needed first?"}


def story(sentences: int) -> list[str]:
    """Numbered sentences, so that no two stretches of a long state are alike."""
    return [f"{index}. {SENTENCES[index * 3 % len(SENTENCES)]}" for index in range(sentences)]


def choice(criteria: Any, **extra: Any) -> Json:
    return {"type": "choice", "instructions": "Which fits best?", "criteria": criteria, **extra}


def case(state: Any, questions: Json, **extra: Any) -> Json:
    return {"state": state, "questions": questions, **extra}


REQUESTS: dict[str, Json] = {
    "all-types": case(SENTENCES[0], {"effort": EFFORT, "risk": RISK, "plan": PLAN}),
    "empty-state": case("", {"plan": PLAN}),
    "option-counts": case(
        SENTENCES[2],
        {
            "one": choice(["only"]),
            "two": choice(["keep", "drop"]),
            "seven": choice(["mon", "tue", "wed", "thu", "fri", "sat", "sun"]),
            "twelve": choice([f"team {index}" for index in range(12)]),
            "levels": {"type": "score", "instructions": "Rate it.", "criteria": list("abcdef")},
        },
    ),
    "structured": case(
        {"user": 'Zoë "Z"\n', "tries": 3, "ratio": 1e-05, "big": 1e16, "tags": [True, None, 1.5, {}]},
        {
            "kind": {
                "type": "choice",
                "instructions": {"ask": "What is it?"},
                "criteria": {"bug": {"signs": ["error"]}, "idea": None, "spam": "", "zero": 0},
            },
            "size": {
                "type": "score",
                "instructions": "How big?",
                "criteria": [{"max": 1}, ["a", "b"], "huge"],
            },
        },
    ),
    "other-scripts": case("¿Cómo estás? 你好，世界 🙂 Cafe\u0301 Привет", {"effort": EFFORT}),
    "special-strings": case(
        "Fill the [MASK] before the [SEP] token.", {"q": choice(["a [MASK] b", "[CLS]"])}
    ),
    "noul-wording": case(
        SENTENCES[5],
        {
            "criteria": PLAN | {"criteria": {"True": "it is large", "false": "it is small"}},
            "labels": PLAN | {"labels": {"true": " agree ", "false": "differ"}},
        },
    ),
    "option-order": case(
        SENTENCES[3],
        {
            "effort": EFFORT | {"option_order": [2, 0, 1]},
            "risk": RISK | {"option_order": [1, 2, 0]},
            "plan": PLAN | {"option_order": [1, 0]},
        },
    ),
    "long-option": case(SENTENCES[1], {"q": choice({"long": " ".join(SENTENCES[:4]), "short": "no"})}),
    "squeezed-head": case(
        SENTENCES[4],
        {"q": choice({f"o{index}": text for index, text in enumerate(story(10))}, instructions=SENTENCES[6])},
    ),
    "past-the-window": case(" ".join(story(8)), {"risk": RISK}),
    "cut-text": case(" ".join(story(30)), {"effort": EFFORT}),
    "cut-list": case(story(30), {"plan": PLAN}),
    "long-row": case(" ".join(story(55)), {"effort": EFFORT}, max_len=2048),
}

# The layout changes only positions and the mask, so the cases about wording are left out.
PARALLEL = ["all-types", "option-counts", "option-order", "long-option", "past-the-window", "cut-text"]
