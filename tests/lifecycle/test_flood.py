"""Far more bytes in whole messages than the server has room for, all at once."""

import signal

import grpc
import pytest

from deformd import _wire
from harness.probes import connect, eventually
from harness.reflection import SERVICE, ReflectedClient
from harness.server import Server

SIZE = 7 << 20
CALLS = 96
ELEMENTS = b"a" + bytes(SIZE - 1)
CROP = f"0,{1 - SIZE}"

RUN = {
    "op": "pad",
    "inputs": [{"name": "input", "dtype": "DATA_TYPE_UINT8", "shape": [SIZE], "data": ELEMENTS}],
    "attributes": {"pads": {"string_value": CROP}},
}
INFER = {
    "model_name": "pad",
    "inputs": [{"name": "input", "datatype": "UINT8", "shape": [SIZE]}],
    "raw_input_contents": [ELEMENTS],
    "parameters": {"pads": {"string_param": CROP}},
}


def serve():
    return Server("--device", "cpu", "--host-memory", "256MiB", "--max-message", "8MiB")


def flood(server, send, wire):
    server.process.send_signal(signal.SIGSTOP)
    calls = [send.future(wire, timeout=120) for _ in range(CALLS)]
    server.process.send_signal(signal.SIGCONT)
    return calls


def exchange(method, address):
    """The method's path, a message for it, and how to get the output from its answer."""
    if method == "Run":
        message, answer = _wire.RunRequest(**RUN), _wire.RunResponse
        return _wire.RUN, message, lambda wire: answer.FromString(wire).outputs[0].data
    if method == "Stream":
        message, answer = _wire.StreamRequest(header={"request": RUN}), _wire.StreamResponse
        return (
            _wire.STREAM,
            message,
            lambda wire: answer.FromString(wire).result.response.outputs[0].data,
        )
    stock = ReflectedClient(address)
    answer = stock.message("ModelInferResponse")
    return (
        f"/{SERVICE}/{method}",
        stock.message("ModelInferRequest", **INFER),
        lambda wire: answer.FromString(wire).raw_output_contents[0],
    )


@pytest.mark.parametrize("method", ["Run", "Stream", "ModelInfer"])
def test_a_flood_is_shed_with_retry_hints_and_the_next_call_is_served(method):
    with serve() as server, connect(server.address) as channel:
        path, message, output_of = exchange(method, server.address)
        wire, send = message.SerializeToString(), channel.unary_unary(path)
        assert output_of(send(wire)) == b"a"

        calls = flood(server, send, wire)
        refused = [call for call in calls if call.exception()]
        assert 0 < len(refused) < CALLS
        for call in refused:
            assert call.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
            assert "the server is busy" in call.details()
            assert "grpc-retry-pushback-ms" in dict(call.trailing_metadata())
        assert {output_of(call.result()) for call in calls if call not in refused} == {b"a"}
        assert server.metric("deformd_requests_total", status="RESOURCE_EXHAUSTED") == len(refused)

        assert output_of(send(wire)) == b"a"
        with connect(server.address) as newcomer:
            assert output_of(newcomer.unary_unary(path)(wire)) == b"a"


def test_a_flood_that_cannot_be_shed_is_reset_and_the_server_recovers():
    with serve() as server, connect(server.address) as channel:
        send = channel.unary_unary(_wire.DESCRIBE)
        send(b"")
        codes = {
            call.code() for call in flood(server, send, _wire.RunRequest(**RUN).SerializeToString())
        }
        assert grpc.StatusCode.RESOURCE_EXHAUSTED in codes
        eventually(lambda: send.future(b"").code() is grpc.StatusCode.OK)
