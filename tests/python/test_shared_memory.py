"""Tensors that pass through shared memory."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import deformd
from harness.samples import samples
from harness.server import Server


def echo(client, array):
    return client.run("pad", {"input": array}, pads=(0, 0))["output"]


def open_segments():
    links = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            links.append(os.fspath(descriptor.readlink()))
    return [link for link in links if link.startswith("/dev/shm/deformd-")]


def test_no_element_crosses_the_socket_and_nothing_is_left(server):
    def moved():
        return server.received_bytes() + server.metric(
            "deformd_tensor_bytes_total", direction="sent"
        )

    before = moved()
    with deformd.Client(server.address, shared_memory=True) as client:
        first = echo(client, np.arange(2**20))
        second = echo(client, np.ones(5))
        (segment,) = open_segments()
        assert segment.endswith("(deleted)")
    assert (moved(), open_segments()) == (before, [])
    np.testing.assert_array_equal(first, np.arange(2**20))
    np.testing.assert_array_equal(second, np.ones(5))


def test_a_client_that_is_dropped_lets_its_memory_go(server):
    echo(deformd.Client(server.address, shared_memory=True), np.ones(1))
    assert open_segments() == []


def test_a_forked_process_cannot_use_its_parents_memory(server, monkeypatch):
    with deformd.Client(server.address, shared_memory=True) as client:
        echo(client, np.ones(1))
        monkeypatch.setattr(os, "getpid", os.getppid)
        with pytest.raises(RuntimeError, match="before a fork"):
            echo(client, np.ones(1))


def test_more_threads_than_segments(server):
    arrays = [np.full(100_000, value) for value in range(96)]
    with deformd.Client(server.address, shared_memory=True) as client:
        with ThreadPoolExecutor(24) as threads:
            results = list(threads.map(lambda array: echo(client, array), arrays))
        assert len(open_segments()) <= 8
    np.testing.assert_array_equal(results, arrays)


def test_handles_optional_outputs_and_errors(server, client):
    layer, pool = samples()["deform_conv2d"], samples()["deform_roi_pool_backward"]
    requests = [
        (layer, layer.inputs | {"weight": deformd.WeightHandle(5 * layer.inputs["weight"])}, []),
        (pool, pool.inputs | {"offset": None}, []),
        (pool, pool.inputs, ["grad_offset"]),
    ]
    with deformd.Client(server.address, shared_memory=True) as shared:
        with pytest.raises(deformd.InvalidArgumentError, match="unknown operator 'blur'"):
            shared.run("blur", layer.inputs)
        with pytest.raises(deformd.InvalidArgumentError, match="'image'"):
            shared.run("pad", {"image": np.ones(1)}, pads=(0, 0))
        for sample, inputs, outputs in requests * 2:
            got, want = (
                dict(each.run(sample.op, inputs, outputs=outputs, **sample.attributes))
                for each in (shared, client)
            )
            np.testing.assert_equal(got, want)


def test_a_restarted_server_is_given_new_memory(tmp_path):
    address = f"unix:{tmp_path}/socket"
    with deformd.Client(address, shared_memory=True) as client:
        for value in 1, 2:
            with Server("--device", "cpu", "--shared-memory", listen=address):
                assert echo(client, np.array([value])).tolist() == [value]


def test_a_server_without_it_says_how_to_turn_it_on():
    with Server("--device", "cpu") as server, pytest.raises(deformd.Error, match="--shared-memory"):
        echo(deformd.Client(server.address, shared_memory=True), np.ones(1))
    assert open_segments() == []
