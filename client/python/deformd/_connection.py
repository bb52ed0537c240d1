"""One try of a call, on a blocking channel."""

import os
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import grpc
import numpy as np

from deformd import _server_info, _wire
from deformd._call import Call
from deformd._credentials import Credentials
from deformd._errors import from_grpc
from deformd._reply import Reply
from deformd._shared_memory import SegmentPool

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Otherwise clients of one address share one socket.
    ("grpc.use_local_subchannel_pool", 1),
    # A web proxy named in the environment would be sent the tensors, even those for loopback.
    ("grpc.enable_http_proxy", 0),
    # gRPC's retries keep a copy of each request, and give up on large ones. Call has its own.
    ("grpc.enable_retries", 0),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5000),
    # A server that comes back is found within a second, not gRPC's two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Calls take turns over all of a name's addresses. It is looked up again when a connection ends.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # A host that vanishes closes no connection.
    ("grpc.keepalive_time_ms", 10_000),
)


def open_channel(api: Any, address: str, credentials: Credentials) -> Any:
    """`api` is grpc or grpc.aio."""
    # Until a process has freed one large block, glibc returns each message's buffers to the system.
    # Faulting them in again doubles the time of a call of about a megabyte.
    np.empty(16 << 20, np.uint8)
    if secured := credentials._for_channel(address):
        return api.secure_channel(address, secured, [*_CHANNEL_OPTIONS, *credentials._options])
    return api.insecure_channel(address, _CHANNEL_OPTIONS)


@contextmanager
def own_errors(address: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as failure:
        raise from_grpc(failure, address) from None


class Connection:
    """Thread-safe."""

    def __init__(self, address: str, credentials: Credentials, shared_memory: bool) -> None:
        self._address = address
        self._channel = open_channel(grpc, address, credentials)
        self._headers = credentials._headers
        self._run = self._channel.unary_unary(_wire.RUN)
        self._stream = self._channel.stream_stream(_wire.STREAM)
        self._shared_memory = shared_memory
        share = self._channel.stream_stream(_wire.SHARE)
        self._segments = SegmentPool(lambda sent: share(sent, metadata=credentials._headers()))
        weakref.finalize(self, self._segments.close)
        self._process = os.getpid()
        self._operators: dict[str, _server_info.OperatorInfo] = {}

    def describe(self, timeout: float | None) -> _server_info.ServerInfo:
        with own_errors(self._address):
            wire = self._channel.unary_unary(_wire.DESCRIBE)(b"", timeout, self._headers())
        return _server_info.decode(wire)

    def send(self, call: Call, abandoned: Future[None] | None = None) -> Reply:
        """The try is cancelled once `abandoned` is done."""
        if os.getpid() != self._process:
            # Two processes would overwrite each other's tensors in the same segments.
            raise RuntimeError(
                "this client connected before a fork; make a new one in each process"
            )
        with own_errors(self._address):
            if not self._shared_memory:
                return self._exchange(call, abandoned)
            if call.op not in self._operators:
                self._operators = self.describe(call.time_left()).operators
            with self._segments.lend() as segment:
                if segment and call.op in self._operators:
                    call.use_segment(segment, self._operators[call.op])
                return self._exchange(call, abandoned)

    def close(self) -> None:
        self._segments.close()
        self._channel.close()

    def _exchange(self, call: Call, abandoned: Future[None] | None) -> Reply:
        reply = call.new_reply()
        headers = self._headers() + call.headers
        # A blocking unary call cannot be cancelled.
        if not call.needs_stream and abandoned is None:
            reply.add_message(self._run(call.message(), call.time_left(), headers))
            return reply
        stream = self._stream(call.frames(), call.time_left(), headers)
        if abandoned:
            abandoned.add_done_callback(lambda _: stream.cancel())
        try:
            for frame in stream:
                reply.add_frame(frame)
        finally:
            stream.cancel()  # A refused request's remaining chunks stay unsent.
        return reply
