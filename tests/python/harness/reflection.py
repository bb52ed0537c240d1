"""A client of the Open Inference Protocol that learns it from the server's reflection."""

from collections.abc import Iterable
from typing import Any

import grpc
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    empty_pb2,
    message_factory,
    unknown_fields,
)

SERVICE = "inference.GRPCInferenceService"
_REFLECT = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"


def _fields(message: bytes) -> Any:
    return unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))


def _first_field(message: bytes, number: int) -> Any:
    return next(field.data for field in _fields(message) if field.field_number == number)


def all_methods(channel: Any, headers: Any = ()) -> list[str]:
    """The path of every method of every service that a server has."""
    reflect = channel.stream_stream(_REFLECT)

    def ask(field: int, text: bytes) -> Any:
        (reply,) = reflect(iter([bytes([field << 3 | 2, len(text)]) + text]), metadata=headers)
        return reply

    # The health service has no descriptor to reflect.
    paths = [f"/grpc.health.v1.Health/{method}" for method in ("Check", "Watch")]
    for entry in _fields(_first_field(ask(7, b""), 6)):
        name = _first_field(entry.data, 1)
        if name == b"grpc.health.v1.Health":
            continue
        file = descriptor_pb2.FileDescriptorProto.FromString(
            _first_field(_first_field(ask(4, name), 4), 1)
        )
        (service,) = [s for s in file.service if f"{file.package}.{s.name}" == name.decode()]
        paths += [f"/{name.decode()}/{method.name}" for method in service.method]
    return paths


class ReflectedClient:
    def __init__(self, address: str) -> None:
        # Without probing, gRPC reads little ahead, so a test can be a slow reader.
        options = {"enable_http_proxy": 0, "http2.bdp_probe": 0, "max_receive_message_length": -1}
        self.channel: Any = grpc.insecure_channel(
            address, [(f"grpc.{name}", value) for name, value in options.items()]
        )
        reflect: Any = self.channel.stream_stream(_REFLECT)
        file_containing_symbol = bytes([4 << 3 | 2, len(SERVICE)]) + SERVICE.encode()
        (reply,) = reflect(iter([file_containing_symbol]))
        self.file: Any = descriptor_pool.DescriptorPool().AddSerializedFile(
            _first_field(_first_field(reply, 4), 1)
        )

    def message(self, kind: str, /, **fields: Any) -> Any:
        return message_factory.GetMessageClass(self.file.message_types_by_name[kind])(**fields)

    def call(self, method: str, /, **fields: Any) -> Any:
        return self.send(method, self.message(f"{method}Request", **fields).SerializeToString())

    def send(self, method: str, wire: bytes) -> Any:
        reply = self.channel.unary_unary(f"/{SERVICE}/{method}")(wire)
        return self.message(f"{method}Response").FromString(reply)

    def stream(self, requests: Iterable[dict[str, Any]], **options: Any) -> Any:
        method = self.channel.stream_stream(
            f"/{SERVICE}/ModelStreamInfer",
            lambda fields: self.message("ModelInferRequest", **fields).SerializeToString(),
            self.message("ModelStreamInferResponse").FromString,
        )
        return method(iter(requests), **options)
