"""The native protocol's messages.

They are built from deformd.binpb, the compiled form of deformd.proto. Unlike generated modules, it
suits any version of protobuf, and cannot clash with a program's own copy of the protocol.
"""

from collections.abc import Iterator
from importlib import resources
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, duration_pb2, message_factory

Message: TypeAlias = Any
Bytes: TypeAlias = bytes | memoryview

RUN = "/deformd.v1.OperatorService/Run"
STREAM = "/deformd.v1.OperatorService/Stream"
SHARE = "/deformd.v1.OperatorService/Share"
DESCRIBE = "/deformd.v1.OperatorService/Describe"

CHUNK_BYTES = 1 << 20


def _load_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(duration_pb2.DESCRIPTOR.serialized_pb)
    compiled = resources.files("deformd").joinpath("deformd.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    return pool


_POOL = _load_pool()


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"deformd.v1.{name}"))


def enum_names(name: str, prefix: str) -> dict[int, str]:
    """An enumeration's values by number, as "float32" for DATA_TYPE_FLOAT32."""
    values = _POOL.FindEnumTypeByName(f"deformd.v1.{name}").values
    return {
        value.number: value.name.removeprefix(prefix).lower() for value in values if value.number
    }


Chunk = message_class("Chunk")
DescribeResponse = message_class("DescribeResponse")
RunRequest = message_class("RunRequest")
RunResponse = message_class("RunResponse")
ShareRequest = message_class("ShareRequest")
ShareResponse = message_class("ShareResponse")
StreamRequest = message_class("StreamRequest")
StreamResponse = message_class("StreamResponse")


def seconds(duration: Message) -> float:
    return float(duration.seconds + duration.nanos * 1e-9)


# Chunks are framed here, since protobuf would copy their bytes twice more in each direction.


def _tag(message: Any, field: str) -> bytes:
    """The one byte that starts a length-delimited field."""
    return bytes([message.DESCRIPTOR.fields_by_name[field].number << 3 | 2])


_SENT_CHUNK_TAG = _tag(StreamRequest, "chunk")
_RECEIVED_CHUNK_TAG = _tag(StreamResponse, "chunk")
_DATA_TAG = _tag(Chunk, "data")


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def _chunk_prefix(tag: bytes, tensor: int, size: int) -> bytes:
    """What comes before the bytes in a chunk's frame, for the request whose id is 0."""
    fields: bytes = Chunk(tensor=tensor).SerializeToString() + _DATA_TAG + _varint(size)
    return tag + _varint(len(fields) + size) + fields


def chunk_frames(tensor: int, data: memoryview) -> Iterator[bytes]:
    for start in range(0, len(data), CHUNK_BYTES):
        piece = data[start : start + CHUNK_BYTES]
        yield _chunk_prefix(_SENT_CHUNK_TAG, tensor, len(piece)) + piece


def full_chunk(frame: bytes, tensor: int) -> memoryview | None:
    """The bytes of a frame, if it is a chunk of that tensor and of the usual size."""
    prefix = _chunk_prefix(_RECEIVED_CHUNK_TAG, tensor, CHUNK_BYTES)
    if len(frame) == len(prefix) + CHUNK_BYTES and frame.startswith(prefix):
        return memoryview(frame)[len(prefix) :]
    return None
