"""The blocking and the asyncio client. They differ only in how they wait."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import grpc

from deformd import _wire
from deformd._attributes import Attribute
from deformd._call import Call, Retries
from deformd._connection import Connection, open_channel, own_errors
from deformd._credentials import Credentials
from deformd._errors import Error, timed_out
from deformd._reply import Outputs, Reply
from deformd._server_info import ServerInfo
from deformd._tensors import WeightHandle

T = TypeVar("T")
Inputs: TypeAlias = Mapping[str, T | WeightHandle | None]

_LARGE_CALLS_AT_ONCE = 8


class _ClientBase:
    def __init__(
        self,
        address: str = "127.0.0.1:8001",
        *,
        retry_for: float = 60.0,
        failovers: int = 5,
        credentials: Credentials | None = None,
        shared_memory: bool = False,
    ) -> None:
        """Connects on first use.

        Args:
            address: HOST:PORT, unix:PATH or ipv4:IP:PORT,IP:PORT. Calls take turns over replicas.
            retry_for: How many seconds a call keeps trying a busy server. Zero tries once.
            failovers: How often a call goes to the next replica when a server is unavailable.
            credentials: By default, Credentials.from_environment().
            shared_memory: Passes tensors through shared memory, to a server on this host.
        """
        self._address = address
        self._retries = Retries(retry_for, failovers)
        self._credentials = credentials or Credentials.from_environment()
        self._shared_memory = shared_memory

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self._address, self._credentials, self._shared_memory)


class Client(_ClientBase):
    """Runs operators on one server. Threads may share it."""

    def run(
        self,
        op: str,
        inputs: Inputs[T],
        /,
        *,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
        high_priority: bool = False,
        request_id: str | None = None,
        **attributes: Attribute,
    ) -> Outputs[T]:
        """Runs an operator, and gives torch tensors if an input is one, or else numpy arrays.

        Args:
            op: The operator's name.
            inputs: Arrays, tensors or handles by name. Leave them unchanged until the call ends.
            outputs: The outputs to compute; empty for all.
            timeout: Seconds for the whole call, with its retries.
            high_priority: Queues ahead of normal requests.
            request_id: The call's name in the server's log.
            attributes: The operator's attributes. None, here or as an input, is left out.
        """
        call = Call(
            op, inputs, attributes, outputs, timeout, high_priority, request_id, self._retries
        )
        while True:
            call.begin_try()
            try:
                return call.finish(self._connection.send(call))
            except Error as error:
                time.sleep(call.wait_after(error))

    def describe(self, *, timeout: float | None = None) -> ServerInfo:
        """Gives the server's version, device, size limit and operators."""
        return self._connection.describe(timeout)

    def close(self) -> None:
        """Cancels the calls in flight and closes the connection."""
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(_ClientBase):
    """Client for asyncio. It belongs to the event loop that first uses it."""

    async def run(
        self,
        op: str,
        inputs: Inputs[T],
        /,
        *,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
        high_priority: bool = False,
        request_id: str | None = None,
        **attributes: Attribute,
    ) -> Outputs[T]:
        """As Client.run. Cancelling the task drops the request from the server's queue."""
        call = Call(
            op, inputs, attributes, outputs, timeout, high_priority, request_id, self._retries
        )
        while True:
            call.begin_try()
            try:
                return call.finish(await self._send(call))
            except Error as error:
                await asyncio.sleep(call.wait_after(error))

    async def describe(self, *, timeout: float | None = None) -> ServerInfo:
        """As Client.describe."""
        return await asyncio.to_thread(self._connection.describe, timeout)

    async def close(self) -> None:
        """As Client.close."""
        self._connection.close()
        self._threads.shutdown(wait=False, cancel_futures=True)
        await self._channel.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @cached_property
    def _channel(self) -> Any:
        return open_channel(grpc.aio, self._address, self._credentials)

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(_LARGE_CALLS_AT_ONCE, "deformd")

    async def _send(self, call: Call) -> Reply:
        if call.needs_stream or self._shared_memory:
            return await self._send_from_thread(call)
        with own_errors(self._address):
            run = self._channel.unary_unary(_wire.RUN)
            headers = self._credentials._headers() + call.headers
            wire = await run(call.message(), timeout=call.time_left(), metadata=headers)
        reply = call.new_reply()
        reply.add_message(wire)
        return reply

    async def _send_from_thread(self, call: Call) -> Reply:
        # Large copies would hold up the loop, and grpc.aio loses the status of a refused stream.
        abandoned: Future[None] = Future()
        sent = self._threads.submit(self._connection.send, call, abandoned)
        try:
            return await asyncio.wait_for(asyncio.wrap_future(sent), call.time_left())
        except asyncio.TimeoutError:
            raise timed_out(self._address) from None
        finally:
            abandoned.set_result(None)
