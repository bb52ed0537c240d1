"""The log, and the names that requests have in it."""

import json
import subprocess

import numpy as np
import pytest
import tritonclient.grpc as triton

import deformd
from deformd import _wire
from harness.probes import connect
from harness.server import PROGRAMS, Server

HOSTILE = 'a"}\n{"message":"forged"}\x1b[2J\u2028'
SMALL, LARGE = np.ones(4, np.uint8), np.ones(5 << 20, np.uint8)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def serve(log, *flags):
    return Server("--device", "cpu", "--threads", "1", *flags, log=log)


def requests_in(log):
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert all({"time", "severity", "message"} <= entry.keys() for entry in entries)
    return {entry["request_id"]: entry for entry in entries if entry["message"] == "request"}


def test_each_request_is_logged_under_its_id_with_its_own_times(log):
    with serve(log, "--log-format", "json", "--log-requests", "all") as server:
        with deformd.Client(server.address) as client:
            timing = client.run("pad", {"input": SMALL}, pads=(0, 0), request_id="one").timing
            client.run("pad", {"input": LARGE}, pads=(0, 0), request_id="streamed")
        with connect(server.address) as channel:
            # An id that is not plain is replaced, and the trailer says by what.
            call = channel.unary_unary(_wire.RUN).future(b"", metadata=[("x-request-id", "a b")])
            given = dict(call.trailing_metadata())["x-request-id"]
    entries = requests_in(log)
    assert entries.keys() == {"one", "streamed/0", given}
    assert entries["one"]["total_us"] == pytest.approx(timing.total * 1e6, abs=1)
    assert entries["streamed/0"]["received_bytes"] == LARGE.size
    assert (entries[given]["status"], entries[given]["op"]) == ("INVALID_ARGUMENT", "unknown")
    assert "unknown operator" in entries[given]["error"]


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_clients_text_stays_text(log, form):
    with serve(log, "--log-format", form) as server:
        with deformd.Client(server.address) as client, pytest.raises(ValueError, match="forged"):
            client.run(HOSTILE, {})
        stock = triton.InferenceServerClient(server.address)
        with pytest.raises(triton.InferenceServerException):
            stock.infer("pad", [], request_id=HOSTILE, headers={"x-request-id": "stock"})
        stock.close()
    lines = log.read_text().split("\n")
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert sum("forged" in line for line in lines) == 2
    if form == "json":
        assert f"stock/{HOSTILE}" in requests_in(log)


def test_by_default_only_failures_are_logged_and_few_of_them(log):
    with serve(log, "--log-format", "json") as server, connect(server.address) as channel:
        with deformd.Client(server.address) as client:
            client.run("pad", {"input": SMALL}, pads=(0, 0))
        results = channel.stream_stream(_wire.STREAM)(
            _wire.StreamRequest(id=number, header={}).SerializeToString() for number in range(1000)
        )
        assert len(list(results)) == 1000
    entries = requests_in(log).values()
    assert {entry["status"] for entry in entries} == {"INVALID_ARGUMENT"}
    assert 10 <= len(entries) < 1000


def test_a_failure_to_start_is_json_too():
    command = [PROGRAMS / "deformd", "--log-format", "json", "--device", "abacus"]
    entry = json.loads(subprocess.run(command, capture_output=True).stderr)
    assert entry["severity"] == "ERROR"
    assert "abacus" in entry["message"]
