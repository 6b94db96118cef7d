"""Servers that the tests share."""

from collections.abc import Iterator

import pytest
from harness import layad


@pytest.fixture(scope="session")
def url() -> Iterator[str]:
    """A server with default settings."""
    with layad() as address:
        yield address


@pytest.fixture(scope="session")
def locked() -> Iterator[tuple[str, str]]:
    """A server that needs a key, and the key."""
    key = "a-key-for-tests"
    with layad(LAYA_API_KEY=key) as address:
        yield address, key
