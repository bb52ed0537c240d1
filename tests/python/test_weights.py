"""Weight handles, and weights that change."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import deformd
from harness.samples import samples
from harness.server import Server

LAYER = samples(channels=64, side=4)["deform_conv2d"]
WEIGHT = LAYER.inputs["weight"]


def convolve(client, weight):
    inputs = LAYER.inputs | {"weight": weight, "bias": None}
    return np.asarray(client.run(LAYER.op, inputs, **LAYER.attributes)["output"])


def test_a_handle_travels_once_and_again_after_a_restart(tmp_path):
    address = f"unix:{tmp_path}/socket"
    handle = deformd.WeightHandle(WEIGHT)
    for _ in range(2):
        with Server("--device", "cpu", listen=address) as server:
            client = deformd.Client(address)
            results = [convolve(client, handle) for _ in range(3)]
            assert WEIGHT.nbytes < server.received_bytes() < 2 * WEIGHT.nbytes
            np.testing.assert_array_equal(results, [convolve(client, WEIGHT)] * 3)


@pytest.mark.parametrize("kind", [np.array, lambda array: torch.nn.Parameter(torch.tensor(array))])
def test_weights_changed_in_place_are_never_stale(client, kind):
    weight = kind(WEIGHT)
    old_handle = deformd.WeightHandle(weight)
    before = convolve(client, weight)
    np.testing.assert_array_equal(convolve(client, old_handle), before)

    # Through .data, torch's version counter does not move.
    elements = weight.data if torch.is_tensor(weight) else weight
    elements *= 2
    np.testing.assert_array_equal(convolve(client, weight), 2 * before)
    np.testing.assert_array_equal(convolve(client, deformd.WeightHandle(weight)), 2 * before)
    np.testing.assert_array_equal(convolve(client, old_handle), before)


def test_a_handle_is_a_copy_even_before_its_first_use(client):
    weight = 3 * WEIGHT
    handle = deformd.WeightHandle(weight)
    weight[:] = 0
    np.testing.assert_array_equal(convolve(client, handle), convolve(client, 3 * WEIGHT))


def test_threads_share_a_client_and_handles_that_are_evicted():
    handles = [deformd.WeightHandle(WEIGHT * 2**power) for power in range(8)]
    with Server("--device", "cpu", "--cache", "1MiB") as server, ThreadPoolExecutor(4) as threads:
        client = deformd.Client(server.address)
        first = convolve(client, WEIGHT)
        results = threads.map(lambda handle: convolve(client, handle), handles * 5)
        np.testing.assert_array_equal(list(results), [first * 2**power for power in range(8)] * 5)
        assert server.metric("deformd_cache_evictions_total", cache="tensors") > 0
