"""Bare gRPC calls and health checks, and waiting for what a server does in its own time."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc

T = TypeVar("T")

_OPTIONS = (("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1))
_SERVING = b"\x08\x01"


def connect(address: str, tls: grpc.ChannelCredentials | None = None) -> Any:
    """A channel with a socket of its own."""
    if tls is None:
        return grpc.insecure_channel(address, _OPTIONS)
    return grpc.secure_channel(address, tls, _OPTIONS)


def first_answer(channel: Any, method: str, headers: Any = ()) -> tuple[str, str]:
    """The code and message with which any kind of method meets an empty message."""
    call = channel.stream_stream(method)(iter([b""]), timeout=60, metadata=headers)
    try:
        next(call, None)
    except grpc.RpcError:
        return call.code().name, call.details()
    finally:
        call.cancel()
    return "OK", ""


def watch_health(address: str, service: str) -> Iterator[bool]:
    """Whether it is serving now, and then after each change."""
    with connect(address) as channel:
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")
        for reply in watch(bytes([10, len(service)]) + service.encode(), timeout=120):
            yield reply == _SERVING


def is_serving(address: str, service: str) -> bool:
    """As the kubelet asks."""
    with connect(address) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        return bool(check(bytes([10, len(service)]) + service.encode(), timeout=60) == _SERVING)


def eventually(attempt: Callable[[], T], seconds: float = 120) -> T:
    """The first result that is true."""
    give_up = time.monotonic() + seconds
    while not (result := attempt()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"still {result!r} after {seconds} s")
        time.sleep(0.02)
    return result
