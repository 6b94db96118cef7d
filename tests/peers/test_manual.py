"""The README and docs/: their shell examples run, their flags exist and their links lead somewhere.

A page's `sh` blocks run in order, in one shell and a folder that holds examples/. Before a block,
`<!-- not run: REASON -->` leaves it out, and `<!-- file: NAME -->` saves it for the blocks that follow.
"""

import os
import re
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from harness import PATIENCE_SECONDS, standin
from nginx import free_port
from provider import provider

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- (not run|file): ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SERVER = "http://127.0.0.1:8000"


def script(page):
    parts = []
    for marker, value, language, text in BLOCK.findall(page.read_text()):
        if marker == "file":
            parts.append(f"printf %s {shlex.quote(text)} > {shlex.quote(value)}\n")
        elif language == "sh" and not marker:
            assert set(re.findall(r"https?://[\w.:-]+", text)) <= {SERVER}, (
                f"it calls another server:\n{text}"
            )
            parts.append(text)
    return "".join(parts)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each([page for page in PAGES if script(page)])
def test_examples_run(page, tmp_path):
    port = free_port()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    prelude = Path(__file__).with_name("manual.sh").read_text()
    with provider() as llm:
        variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "1",
            "LAYA_PORT": str(port),
            "LAYAD_BIN": str(Path(os.environ["LAYAD_BIN"]).resolve()),
            "STANDIN": standin(),
            "PROVIDER": llm.url,
        }
        text = prelude + script(page).replace(SERVER, f"http://127.0.0.1:{port}")
        subprocess.run(
            ["bash", "-c", text],
            cwd=tmp_path,
            env=variables,
            stdin=subprocess.DEVNULL,
            timeout=PATIENCE_SECONDS,
            check=True,
        )


@cache
def flags_of(command):
    text = subprocess.check_output([os.environ["LAYAD_BIN"], command, "--help"], text=True)
    return set(re.findall(r"--[a-z][\w-]*", text))


@each(PAGES)
def test_commands_and_flags_exist(page):
    text = page.read_text().replace("\\\n", "")
    for command, rest in re.findall(r"(?:^|`|\| )layad ([a-z]+)\b([^`|#\n]*)", text, re.MULTILINE):
        if flags := set(re.findall(r"(?<!\S)--[a-z][\w-]*", rest)):
            assert flags <= flags_of(command), f"layad {command}{rest}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the repository, as a file and an anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text()))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@each(PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in links(PAGES[0])}
