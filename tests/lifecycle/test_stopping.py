"""What clients and probes see of a server that stops, ages or hangs."""

import json
import queue
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import deformd
from deformd import _wire
from harness.probes import connect, eventually, is_serving, watch_health
from harness.reflection import ReflectedClient
from harness.samples import samples
from harness.server import PROGRAMS, Server

PAD = {
    "op": "pad",
    "inputs": [{"name": "input", "dtype": "DATA_TYPE_UINT8", "shape": [2], "data": b"ab"}],
    "attributes": {"pads": {"string_value": "0,0"}},
}
INFER = {
    "model_name": "pad",
    "inputs": [{"name": "input", "datatype": "UINT8", "shape": [2]}],
    "raw_input_contents": [b"ab"],
    "parameters": {"pads": {"string_param": "0,0"}},
}


def serve(*flags):
    return Server("--device", "cpu", "--threads", "1", "--health", "127.0.0.1:0", *flags)


class Stream:
    """A native stream that has sent request 1 but for its last byte."""

    def __init__(self, address):
        self._frames = queue.SimpleQueue()
        self._channel = connect(address)
        call = self._channel.stream_stream(_wire.STREAM, None, _wire.StreamResponse.FromString)
        self.results = call(iter(self._frames.get, None))
        chunked = PAD | {"inputs": [PAD["inputs"][0] | {"data": b"", "chunked": True}]}
        self.send(id=1, header={"request": chunked})
        self.send(id=1, chunk={"data": b"a"})
        assert self.ask() == ""

    def send(self, **frame):
        self._frames.put(_wire.StreamRequest(**frame).SerializeToString())

    def ask(self):
        """The error that a new request meets."""
        self.send(id=2, header={"request": PAD})
        return next(self.results).result.message

    def expect_handback(self, reason):
        assert reason in eventually(self.ask)
        self.send(id=1, chunk={"data": b"b"})
        assert next(self.results).result.response.outputs[0].data == b"ab"
        expect_end(self.results, reason)
        self._frames.put(None)


def expect_end(results, reason):
    with pytest.raises(grpc.RpcError, match=reason) as caught:
        next(results)
    assert caught.value.code() is grpc.StatusCode.UNAVAILABLE


def idle_inference_stream(client):
    requests = queue.SimpleQueue()
    requests.put(INFER)
    results = client.stream(iter(requests.get, None))
    results.add_callback(lambda: requests.put(None))
    assert next(results).infer_response.raw_output_contents == [b"ab"]
    return results


def test_a_stop_turns_unready_serves_on_and_finishes_what_it_accepted():
    with serve("--drain-delay-seconds", "3600") as server:
        stream, stock = Stream(server.address), ReflectedClient(server.address)
        idle = idle_inference_stream(stock)
        server.process.terminate()
        eventually(lambda: not is_serving(server.health, "readiness"))
        eventually(lambda: not stock.call("ServerReady").ready)
        assert not is_serving(server.address, "")
        assert is_serving(server.health, "liveness")
        assert stream.ask() == ""
        assert ReflectedClient(server.address).call("ModelInfer", **INFER).raw_output_contents

        server.process.send_signal(signal.SIGINT)  # In place of the hour.
        stream.expect_handback("shutting down")
        expect_end(idle, "shutting down")
        assert server.process.wait() == 0


def test_calls_that_race_a_stop_get_only_a_status_that_clients_retry():
    def call_until_refused(address):
        with connect(address) as channel:
            while True:
                try:
                    channel.unary_unary(_wire.RUN)(_wire.RunRequest(**PAD).SerializeToString())
                except grpc.RpcError as error:
                    return error.code()

    for _ in range(3):
        with ThreadPoolExecutor(16) as threads, serve() as server:
            ends = threads.map(call_until_refused, [server.address] * 16)
            eventually(lambda: server.metric("deformd_requests_total") > 100)
        assert set(ends) == {grpc.StatusCode.UNAVAILABLE}


def test_old_streams_are_handed_back_with_no_request_lost():
    with serve("--max-connection-seconds", "2") as server:
        stock = ReflectedClient(server.address)
        idle = idle_inference_stream(stock)
        Stream(server.address).expect_handback("greatest age")
        expect_end(idle, "greatest age")
        assert stock.call("ModelInfer", **INFER).raw_output_contents == [b"ab"]


def test_a_hung_replica_fails_its_probes_and_its_request_goes_elsewhere():
    slow = samples(channels=512, side=48)["deform_conv2d"]
    with serve() as sound, ThreadPoolExecutor() as threads:
        hung = serve("--hang-seconds", "0.01")
        liveness = watch_health(hung.health, "liveness")
        assert next(liveness)
        later = threads.submit(next, liveness)
        with deformd.Client(f"ipv4:{hung.address},{sound.address}") as client:
            answered = 0
            while hung.process.poll() is None:
                client.run(slow.op, slow.inputs, **slow.attributes)
                answered += 1
        assert not later.result()
        assert hung.process.wait() == 3
        assert sound.metric("deformd_requests_total", status="OK") == answered


def call_from_python(address):
    sample = samples()["deform_conv2d"]
    inputs = sample.inputs | {"weight": deformd.WeightHandle(sample.inputs["weight"])}
    with deformd.Client(address) as client:
        for _ in range(300):
            client.run(sample.op, inputs, **sample.attributes)


def call_from_cpp(address):
    rows = [
        {"name": "a", "op": "deform_conv2d", "input": [1, 4, 4, 4], "out_channels": 4, "kernel": 1}
    ]
    traffic = ["--workloads", "/dev/stdin", "--warmup", "0s", "--duration", "2s", "--check", "0"]
    command = [PROGRAMS / "deformd-load", "--server", address, *traffic]
    subprocess.run(command, input=json.dumps(rows), text=True, check=True)


@pytest.mark.parametrize("call", [call_from_python, call_from_cpp])
def test_every_replica_comes_to_have_a_lone_callers_weights(call):
    with serve() as one, serve() as two, serve() as three:
        replicas = one, two, three

        def counts(status):
            return [server.metric("deformd_requests_total", status=status) for server in replicas]

        call("ipv4:" + ",".join(server.address for server in replicas))
        assert min(counts("OK")) > sum(counts("OK")) / 5
        assert sum(counts("FAILED_PRECONDITION")) < 12
