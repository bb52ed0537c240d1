"""What other clients may send: typed contents, bad messages, slow streams and CUDA regions."""

import ctypes
import queue
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
import pytest

from harness.reflection import SERVICE, ReflectedClient
from harness.server import Server


@pytest.fixture(scope="module")
def raw(server):
    return ReflectedClient(server.address)


def pad(datatype="UINT8", size=1, pads="0,0", data=None, **tensor):
    return {
        "model_name": "pad",
        "parameters": {"pads": {"string_param": pads}},
        "inputs": [{"name": "input", "datatype": datatype, "shape": [size], **tensor}],
        "raw_input_contents": data,
    }


ECHO = pad(data=[b"\7"])


@contextmanager
def fails(code, cause):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code
    assert cause in caught.value.details()


@pytest.mark.parametrize(
    ("datatype", "field", "values"),
    [
        ("BOOL", "bool", np.array([True, False])),
        ("INT8", "int", np.array([-128, 127], np.int8)),
        ("INT16", "int", np.array([-(2**15), 2**15 - 1], np.int16)),
        ("INT32", "int", np.array([-(2**31), 2**31 - 1], np.int32)),
        ("INT64", "int64", np.array([-(2**63), 2**63 - 1], np.int64)),
        ("UINT8", "uint", np.array([0, 255], np.uint8)),
        ("UINT16", "uint", np.array([0, 2**16 - 1], np.uint16)),
        ("UINT32", "uint", np.array([0, 2**32 - 1], np.uint32)),
        ("UINT64", "uint64", np.array([0, 2**64 - 1], np.uint64)),
        ("FP32", "fp32", np.linspace(-1, 1, 200_000, dtype=np.float32)),
        ("FP64", "fp64", np.array([0.1, np.inf])),
        ("FP64", "fp64", np.array([])),
    ],
)
def test_typed_contents(raw, datatype, field, values):
    contents = {f"{field}_contents": values.tolist()}
    response = raw.call("ModelInfer", **pad(datatype, values.size, contents=contents))
    assert (response.outputs[0].datatype, response.outputs[0].shape) == (datatype, [values.size])
    assert response.raw_output_contents == [values.tobytes()]


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (pad("INT8", contents={"int_contents": [128]}), "holds 128, expected a value of INT8"),
        (pad("INT8", contents={"int_contents": [-129]}), "holds -129"),
        (pad("UINT8", contents={"uint_contents": [256]}), "holds 256"),
        (pad("FP32", contents={"fp64_contents": [1]}), "in packed fp32_contents"),
        (pad("FP16", contents={"fp32_contents": [1]}), "elements in raw_input_contents"),
        (pad("FP32", 2, contents={"fp32_contents": [1]}), "has 4 bytes, expected 8"),
        (pad(contents={"uint_contents": [1]}, data=[b"1"]), "beside raw_input_contents"),
        (pad(), "has 0 bytes, expected 1"),
        (pad(data=[b"1", b"2"]), "has 2 entries, expected 1"),
        (pad("BYTES", data=[b"1"]), "has the datatype 'BYTES'"),
        (pad(size=-1, data=[b"1"]), "input 'input'"),
        (pad(data=[b""] * 100_000), "too many fields"),
        (ECHO | {"id": "x" * 70_000}, "too many names"),
        (ECHO | {"parameters": {"pads": {}}}, "attribute 'pads' has no value"),
    ],
)
def test_bad_requests(raw, request_, cause):
    with fails("INVALID_ARGUMENT", cause):
        raw.call("ModelInfer", **request_)


def test_a_weight_without_its_bytes_is_not_taken_for_a_cached_one(raw):
    inputs = [{"name": name, "datatype": "FP32", "shape": [1, size, 1, 1]} for name, size in
              [("input", 1), ("offset", 2), ("weight", 1)]]  # fmt: skip
    with fails("INVALID_ARGUMENT", "input 'weight' has 0 bytes, expected 4"):
        data = [bytes(4), bytes(8), b""]
        raw.call("ModelInfer", model_name="deform_conv2d", inputs=inputs, raw_input_contents=data)


def test_a_message_cut_anywhere_is_refused(raw):
    wire = raw.message("ModelInferRequest", **ECHO).SerializeToString()
    for size in range(len(wire)):
        with pytest.raises(grpc.RpcError) as caught:
            raw.send("ModelInfer", wire[:size])
        assert caught.value.code().name in ("INVALID_ARGUMENT", "NOT_FOUND")
    assert raw.send("ModelInfer", wire).raw_output_contents == [b"\7"]


def test_a_streams_failure_keeps_its_id_or_on_request_ends_the_stream(raw):
    requests = [ECHO, pad() | {"id": "bad"}, ECHO]
    answers = [(each.infer_response.id, bool(each.error_message)) for each in raw.stream(requests)]
    assert answers == [("", False), ("bad", True), ("", False)]
    strict = raw.stream(requests, metadata=[("triton_grpc_error", "true")])
    assert next(strict).infer_response.raw_output_contents == [b"\7"]
    with fails("INVALID_ARGUMENT", "has 0 bytes"):
        next(strict)


def test_a_long_stream_keeps_its_order(raw):
    ids = [str(number) for number in range(3000)]
    answers = raw.stream(ECHO | {"id": each} for each in ids)
    assert [answer.infer_response.id for answer in answers] == ids


@contextmanager
def open_stream(client, *first):
    requests = queue.SimpleQueue()
    for request in first:
        requests.put(request)
    try:
        yield client.stream(iter(requests.get, None))
    finally:
        requests.put(None)


def test_streams_are_limited_and_do_not_hold_up_a_stop():
    with Server("--device", "cpu", "--max-streams", "1", "--drain-seconds", "600") as server:
        client = ReflectedClient(server.address)
        with open_stream(client, ECHO) as idle:
            next(idle)
            with fails("RESOURCE_EXHAUSTED", "streams are open"):
                next(client.stream([ECHO]))
            assert server.stop() == 0
            with fails("UNAVAILABLE", "shutting down"):
                next(idle)


def wait_until_nothing_is_held(server):
    give_up = time.monotonic() + 60
    while not server.metric("deformd_requests_total") or server.metric("deformd_budget_used_bytes"):
        assert time.monotonic() < give_up


def test_a_stream_that_is_not_read_loses_its_memory():
    with Server("--device", "cpu", "--stall-seconds", "1") as server:
        large = pad(pads="0,30000000", data=[b"1"])
        with open_stream(ReflectedClient(server.address), *[large] * 8) as unread:
            wait_until_nothing_is_held(server)
            with fails("CANCELLED", ""):
                list(unread)


def test_calls_that_are_given_up_leave_nothing_behind():
    with Server("--device", "cpu") as server:
        client, large = ReflectedClient(server.address), pad(pads="0,1000000", data=[b"1"])
        infer = client.channel.unary_unary(f"/{SERVICE}/ModelInfer")
        wire = client.message("ModelInferRequest", **large).SerializeToString()
        for turn in range(40):
            calls = [infer.future(wire) for _ in range(8)]
            stream = client.stream([large, ECHO, pad()] * 4)
            for _ in range(turn % 5):
                next(stream)
            for call in stream, *calls:
                call.cancel()
        wait_until_nothing_is_held(server)
        assert client.call("ModelInfer", **ECHO).raw_output_contents == [b"\7"]


@contextmanager
def system_region(contents):
    with tempfile.NamedTemporaryFile(dir="/dev/shm", buffering=0) as file:
        file.write(contents)
        yield {"key": "/" + Path(file.name).name}, Path(file.name).read_bytes


@contextmanager
def cuda_region(contents):
    def cuda(function, *arguments):
        assert getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments) == 0, function

    def read():
        copy = ctypes.create_string_buffer(len(contents))
        cuda("cuMemcpyDtoH_v2", copy, memory, size)
        return copy.raw

    context, memory, size = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_size_t(len(contents))
    handle = ctypes.create_string_buffer(64)
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    cuda("cuCtxSetCurrent", context)
    cuda("cuMemAlloc_v2", ctypes.byref(memory), size)
    cuda("cuMemcpyHtoD_v2", memory, contents, size)
    cuda("cuCtxSynchronize")
    cuda("cuIpcGetMemHandle", handle, memory)
    yield {"raw_handle": handle.raw}, read
    cuda("cuMemFree_v2", memory)


def in_region(offset, size):
    return {
        "shared_memory_region": {"string_param": "mine"},
        "shared_memory_offset": {"int64_param": offset},
        "shared_memory_byte_size": {"int64_param": size},
    }


@pytest.mark.parametrize(("kind", "other"), [("System", "Cuda"), ("Cuda", "System")])
def test_a_regions_life(request, raw, kind, other):
    if kind == "Cuda":
        request.getfixturevalue("gpu")
    infer = pad(size=3, pads="1,1", parameters=in_region(0, 3))
    infer["outputs"] = [{"name": "output", "parameters": in_region(3, 5)}]
    with (cuda_region if kind == "Cuda" else system_region)(b"abc......") as (memory, read):
        raw.call(f"{kind}SharedMemoryRegister", name="mine", byte_size=9, **memory)
        with fails("ALREADY_EXISTS", "'mine'"):
            raw.call(f"{kind}SharedMemoryRegister", name="mine", byte_size=9, **memory)
        raw.call(f"{other}SharedMemoryUnregister")
        assert not raw.call(f"{other}SharedMemoryStatus").regions
        assert raw.call(f"{kind}SharedMemoryStatus", name="mine").regions["mine"].byte_size == 9

        assert raw.call("ModelInfer", **infer).raw_output_contents == [b""]
        assert read() == b"abc\0abc\0."
        with fails("INVALID_ARGUMENT", "within its region"):
            raw.call("ModelInfer", **pad(size=3, parameters=in_region(7, 3)))

        raw.call(f"{kind}SharedMemoryUnregister", name="mine")
    with fails("NOT_FOUND", "'mine'"):
        raw.call(f"{kind}SharedMemoryStatus", name="mine")


@pytest.mark.parametrize(("kind", "flag"), [("System", "--shared-memory"), ("Cuda", "--cuda-ipc")])
def test_regions_are_off_by_default(kind, flag):
    with Server("--device", "cpu") as server:
        client = ReflectedClient(server.address)
        assert not any("memory" in name for name in client.call("ServerMetadata").extensions)
        with fails("UNIMPLEMENTED", flag):
            client.call(f"{kind}SharedMemoryRegister", name="mine")
