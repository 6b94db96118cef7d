"""Seeded requests that range over all that upstream's server accepts, and mistakes that it refuses."""

from random import Random
from typing import Any

Json = dict[str, Any]

ENGLISH = [
    "The invoice for March was charged twice, and nobody has answered my emails.",
    "Please rename parse_args() in src/cli.rs and update its callers.",
    "Since the upgrade the dashboard takes 40 seconds to load.",
    "Thanks, that fixed it! 🎉",
    "Is there a way to export all of our data as CSV?",
    'He wrote: "use [MASK] or <mask>, then [SEP]"\n\tand left.',
    "fix flaky test",
    "See https://example.com/a?b=1&c=%20 or write to help@example.com.",
]
OTHER = [
    "El pedido llegó roto y quiero que me devuelvan el dinero.",
    "Die Rechnung für März ist doppelt abgebucht worden.",
    "Je n'arrive pas à me connecter depuis hier soir.",
    "Приложение закрывается сразу после запуска.",
    "注文した商品がまだ届いていません。",
    "मेरा भुगतान दो बार कट गया है।",
    "لم أستلم رسالة التأكيد بعد.",
    "Esqueci minha senha",
]
NUMBERS = [0, -7, 2**40, 1.0, 0.1, 1e-5, 1e-7, 1e16, 1e22, -2.5e-10, 123456.789]
WORDS = ["billing", "bug", "refund", "how-to", "Sales Lead", "other", "été", "配送", "a/b", "7"]
MODELS = ["english", "multilingual", "typed-decisions", "EN", " typed ", "jev-latest", "auto", "gpt"]


def prose(rng: Random, sentences: list[str]) -> str:
    """Mostly a sentence or three, and now and then more than any checkpoint was trained on."""
    count = rng.choice([1, 1, 1, 2, 2, 3, 3, 8, 45, 90])
    return " ".join(rng.choices(sentences, k=count))


def state(rng: Random) -> Any:
    sentences = rng.choice([ENGLISH, ENGLISH, ENGLISH, OTHER, [rng.choice(OTHER)], ENGLISH + OTHER])
    text = prose(rng, sentences)
    turns = [{"role": rng.choice(["user", "assistant"]), "content": line} for line in text.split(". ")]
    record = {
        "subject": rng.choice(sentences),
        "body": text,
        "n": rng.sample(NUMBERS, 3),
        "open": True,
        "by": None,
    }
    return rng.choice([text] * 8 + [turns, turns, record, record, [text], rng.choice(["", 42, "12 + 5", {}])])


def description(rng: Random) -> Any:
    line = rng.choice(ENGLISH + OTHER[:2])
    return rng.choice(
        [line[:20], line[:20], line, line * 6, {"means": line, "weight": 0.5}, [line[:9], "more"]]
    )


def question(rng: Random) -> Json:
    kind = rng.choice(["choice", "score", "noul"])
    asked = rng.choice(["Which fits best?", "How urgent is `body`?", "¿Está enfadado?", description(rng)])
    built: Json = {"type": kind, "instructions": asked}
    size = 2
    if kind == "choice":
        size = rng.choice([1, 2, 3, 3, 4, 5, 7, 12, 30])
        names = rng.sample(WORDS, size) if size <= len(WORDS) else [f"topic {i}" for i in range(size)]
        described = {name: rng.choice([None, "", description(rng), description(rng)]) for name in names}
        built["criteria"] = rng.choice([described, described, names])
    elif kind == "score":
        size = rng.choice([1, 2, 3, 3, 4, 5, 10])
        built["criteria"] = [description(rng) for _ in range(size)]
    else:
        sides = rng.sample([rng.choice(["true", "True"]), "false"], rng.randint(0, 2))
        if sides:
            built["criteria"] = {side: description(rng) for side in sides}
        if rng.random() < 0.2:
            built["labels"] = {"true": "agreed", "false": "denied"}
    if rng.random() < 0.15:
        built["option_order"] = rng.sample(range(size), size)
    return built


def request(rng: Random) -> Json:
    """A request for one state or, with `states`, for a batch."""
    ids = rng.sample(["q", "team", "risk level", "質問", "0", "a.b"], rng.choice([1, 1, 2, 3]))
    body: Json = {"questions": {name: question(rng) for name in ids}}
    body |= (
        {"states": [state(rng) for _ in range(rng.randint(1, 3))]}
        if rng.random() < 0.1
        else {"state": state(rng)}
    )
    options: list[tuple[str, float, list[Any]]] = [
        ("model", 0.5, MODELS),
        ("task", 0.06, ["typed_decisions", "english", "multilingual"]),
        ("lang", 0.08, ["en", "de", "en-GB", "pt_BR", "und"]),
        ("lang_guess", 0.08, ["en", "fr", "C"]),
        ("max_len", 0.12, [64, 128, 300, 700, 1500]),
        ("head_max_len", 0.12, [32, 64, 300]),
        ("min_confidence", 0.15, [0, 0.45, 0.9, {"default": 0.5, "choice:3-5": 0.3}, {"noul:2": 0.8}]),
        ("trace", 0.05, ["unknown fields are ignored"]),
    ]
    return body | {name: rng.choice(values) for name, share, values in options if rng.random() < share}


def asking(**fields: Any) -> Json:
    return {"questions": {"q": {"instructions": "Which?", **fields}}}


MISTAKES: list[Json] = [
    {"state": None},
    {"questions": None},
    {"questions": []},
    {"questions": {}},
    {"questions": {"q": None}},
    {"questions": {" ": {"type": "noul", "instructions": "Is it?"}}},
    {"states": []},
    {"states": "one"},
    {"states": ["one", None]},
    {"states": ["one"] * 257},
    {"states": ["one"], "batch_size": 0},
    {"states": ["one"], "sort_by_length": "yes"},
    {"model": "../weights"},
    {"model": 3},
    {"task": "poetry"},
    {"lang": 1},
    {"max_len": 0},
    {"max_len": 8193},
    {"max_len": "512"},
    {"head_max_len": 1.5},
    {"min_confidence": 1.5},
    {"min_confidence": {"choice:4": 0.5}},
    {"hooks": []},
    asking(type="box"),
    asking(type="choice"),
    asking(type="choice", criteria={}),
    asking(type="choice", criteria=["a", "a"]),
    asking(type="choice", criteria=[f"o{i}" for i in range(256)]),
    asking(type="choice", criteria=[f"o{i}" for i in range(90)]) | {"max_len": 40},
    asking(type="choice", criteria=["a", "b"], option_order=[0, 0]),
    asking(type="choice", criteria=["a", "b"], labels={"true": "x", "false": "y"}),
    asking(type="score", criteria={"low": "a"}),
    asking(type="score", criteria=["a", None]),
    asking(type="score", criteria=["a"] * 33),
    asking(type="noul", criteria=["a", "b"]),
    asking(type="noul", criteria={"maybe": "a"}),
    asking(type="noul", labels={"true": "same", "false": "same"}),
]


def mistaken(mistake: Json) -> Json:
    """A good request, with `mistake` written over it."""
    return {"state": ENGLISH[0], **asking(type="noul")} | mistake
