"""Shared memory, through which tensors reach a server on this host without crossing its socket."""

import os
import queue
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deformd import _wire

# A client cannot know an output's size, so each gets more room than any needs. Only the pages that
# are written take memory.
_ROOM = 1 << 40
_ROOMS = 64
_MAX_SEGMENTS = 8


class Segment:
    """A registered region, for one call at a time.

    It is read and written, never mapped, so a full /dev/shm is an error and not a SIGBUS.
    """

    def __init__(self, share: Callable[[Iterator[bytes]], Any]) -> None:
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._descriptor, path = tempfile.mkstemp(prefix="deformd-", dir="/dev/shm")
        try:
            os.ftruncate(self._descriptor, _ROOM * _ROOMS)
            request = _wire.ShareRequest(shm_name="/" + Path(path).name, bytes=_ROOM * _ROOMS)
            self._requests.put(request.SerializeToString())
            self._registration = share(iter(self._requests.get, None))
            self._name = _wire.ShareResponse.FromString(next(self._registration)).region
        except BaseException:
            self.close()
            raise
        finally:
            Path(path).unlink()  # So it ends with its two users, however they end.

    @property
    def registered(self) -> bool:
        return not self._registration.done()

    def place(self, room: int, target: _wire.Message) -> None:
        """Makes the RegionRange `target` name a room."""
        target.name, target.offset, target.bytes = self._name, room * _ROOM, _ROOM

    def write(self, source: _wire.Message, data: memoryview) -> None:
        done = 0
        while done < len(data):
            done += os.pwrite(self._descriptor, data[done:], source.offset + done)

    def read(self, source: _wire.Message, data: memoryview) -> None:
        done = 0
        while done < len(data):
            done += os.preadv(self._descriptor, [data[done:]], source.offset + done)

    def close(self) -> None:
        self._requests.put(None)
        os.close(self._descriptor)


class SegmentPool:
    """Thread-safe."""

    def __init__(self, share: Callable[[Iterator[bytes]], Any]) -> None:
        self._share = share
        self._idle: list[Segment] = []
        self._vacancies = threading.Semaphore(_MAX_SEGMENTS)

    @contextmanager
    def lend(self) -> Iterator[Segment | None]:
        """Gives None while all are in use."""
        if not self._vacancies.acquire(blocking=False):
            yield None
            return
        try:
            segment = self._take_idle() or Segment(self._share)
            try:
                yield segment
            except BaseException:
                segment.close()  # The server may yet write a result that nobody waits for.
                raise
            self._idle.append(segment)
        finally:
            self._vacancies.release()

    def close(self) -> None:
        while segment := self._take_idle():
            segment.close()

    def _take_idle(self) -> Segment | None:
        try:
            while not (segment := self._idle.pop()).registered:
                segment.close()
        except IndexError:
            return None
        return segment
