"""A client of the Open Inference Protocol that learns it from the server's reflection."""

from collections.abc import Iterable
from typing import Any

import grpc
from google.protobuf import descriptor_pool, empty_pb2, message_factory, unknown_fields

SERVICE = "inference.GRPCInferenceService"


def _first_field(message: bytes, number: int) -> Any:
    fields: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return next(field.data for field in fields if field.field_number == number)


class ReflectedClient:
    def __init__(self, address: str) -> None:
        # Without probing, gRPC reads little ahead, so a test can be a slow reader.
        options = {"enable_http_proxy": 0, "http2.bdp_probe": 0, "max_receive_message_length": -1}
        self.channel: Any = grpc.insecure_channel(
            address, [(f"grpc.{name}", value) for name, value in options.items()]
        )
        reflect: Any = self.channel.stream_stream(
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        )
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
