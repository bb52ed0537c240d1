"""Fixtures for every suite, and the sharding and summary that scripts/run-tests expects."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pytest

import deformd
from harness.server import Server


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    with Server("--device-memory", "4GiB", "--shared-memory", "--cuda-ipc") as running:
        yield running


@pytest.fixture(scope="session")
def client(server: Server) -> Iterator[deformd.Client]:
    with deformd.Client(server.address) as connected:
        yield connected


@pytest.fixture
def gpu(server: Server) -> None:
    """For a test that needs the server to have a GPU."""
    if server.device == "cpu":
        (pytest.fail if "DEFORMD_REQUIRE_GPU" in os.environ else pytest.skip)("no GPU is usable")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    shards = int(os.environ.get("GTEST_TOTAL_SHARDS", 1))
    items[:] = items[int(os.environ.get("GTEST_SHARD_INDEX", 0)) :: shards]


def pytest_terminal_summary(terminalreporter: Any) -> None:
    passed, failed, errors, skipped = (
        terminalreporter.stats.get(outcome, [])
        for outcome in ("passed", "failed", "error", "skipped")
    )
    print(f"\npytest: {len(passed)} passed, {len(failed + errors)} failed, {len(skipped)} skipped")
    for reason, count in Counter(report.longrepr[2] for report in skipped).items():
        print(f"  skipped {count}: {reason.removeprefix('Skipped: ')}")
