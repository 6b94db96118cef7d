"""The cases that the project keeps beside the repository, in ../shared."""

import subprocess
import sys
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")
@pytest.mark.parametrize("name", ["protocol.jsonl", "reports.jsonl"])
def test_every_case_passes(url, name):
    cases = SHARED / "cases" / name
    command = [sys.executable, SHARED / "reference/cases.py", url, cases]
    report = subprocess.run(command, capture_output=True, text=True, check=False)
    count = len(cases.read_bytes().splitlines())
    assert report.stdout == f"{count} passed, 0 failed\n", report.stdout + report.stderr
