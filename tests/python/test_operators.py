"""Results through each kind of client."""

import asyncio

import numpy as np
import pytest

import deformd
from harness.conformance import check_case, each_case
from harness.samples import samples


@each_case
def test_conformance(client, case):
    def run(sample):
        return client.run(sample.op, sample.inputs, **sample.attributes)

    check_case(case, run, deformd.InvalidArgumentError)


def test_every_operator_has_a_sample(client):
    assert client.describe().operators.keys() == samples().keys()


@pytest.mark.parametrize("op", samples())
@pytest.mark.parametrize("side", [8, 360], ids=["one message", "chunks"])
@pytest.mark.parametrize("shared_memory", [False, True], ids=["socket", "shared memory"])
def test_both_clients_give_the_same_bits(server, client, op, side, shared_memory):
    sample = samples(side=side)[op]
    want = client.run(op, sample.inputs, **sample.attributes)
    assert list(want) == list(client.describe().operators[op].outputs)

    async def run_together():
        async with deformd.AsyncClient(server.address, shared_memory=shared_memory) as aio:
            assert await aio.describe() == client.describe()
            calls = [aio.run(op, sample.inputs, **sample.attributes) for _ in range(2)]
            return await asyncio.gather(*calls)

    with deformd.Client(server.address, shared_memory=shared_memory) as blocking:
        alone = blocking.run(op, sample.inputs, **sample.attributes)
    for got in alone, *asyncio.run(run_together()):
        np.testing.assert_equal(dict(got), dict(want))


def test_outputs_can_be_chosen(client):
    sample = samples()["border_align"]
    chosen = client.run(sample.op, sample.inputs, outputs=["argmax"], **sample.attributes)
    assert list(chosen) == ["argmax"]
    assert chosen["argmax"].dtype == np.int32


def test_outputs_carry_the_servers_timing(client):
    timing = client.run("pad", {"input": np.ones(4)}, pads=(1, 1), high_priority=True).timing
    assert timing.batch_size == 1
    assert 0 < timing.compute < timing.total


def test_describe(server, client):
    info = client.describe()
    assert (info.version, info.device) == (deformd.__version__, server.device)
    conv = info.operators["deform_conv2d"]
    assert [name for name, tensor in conv.inputs.items() if tensor.weight] == ["weight", "bias"]
    assert (conv.attributes["stride"].type, conv.attributes["stride"].default) == ("ints", (1,))
    assert conv.attributes["layout"].choices == ("nchw", "nhwc")
    assert info.operators["pad"].attributes["pads"].default is None


@pytest.mark.parametrize("pads", [[1, 2], (np.int64(1), 2), np.array([1, 2]), range(1, 3), "1,2"])
def test_lists_in_any_form(client, pads):
    padded = client.run("pad", {"input": np.ones(1)}, pads=pads, mode=None)["output"]
    assert padded.tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("value", [np.uint64(2**64 - 1), np.int64(-(2**63)), np.float32(0.1)])
def test_numbers_stay_exact(client, value):
    padded = client.run("pad", {"input": np.zeros(0, value.dtype)}, pads=(1, 0), value=value)
    assert padded["output"][0] == value


@pytest.mark.parametrize("pads", [[[1, 1]], [1.5, 1], 2**64, {1: 1}, b"11"])
def test_an_attribute_that_cannot_be_sent_is_named(client, pads):
    with pytest.raises(deformd.InvalidArgumentError, match="attribute 'pads' is "):
        client.run("pad", {"input": np.ones(1)}, pads=pads)
