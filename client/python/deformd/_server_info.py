"""What a server says of itself."""

from dataclasses import dataclass

from deformd import _attributes, _wire

_ATTRIBUTE_TYPES = _wire.enum_names("AttributeType", "ATTRIBUTE_TYPE_")


@dataclass(frozen=True)
class TensorInfo:
    shape: str
    """For people, as "(N,C,H,W)"."""
    doc: str
    optional: bool
    weight: bool
    """A layer's parameter, best sent as a WeightHandle."""


@dataclass(frozen=True)
class AttributeInfo:
    type: str
    """One of bool, int, float, number, ints and choice."""
    doc: str
    default: _attributes.Attribute
    required: bool
    choices: tuple[str, ...]


@dataclass(frozen=True)
class OperatorInfo:
    doc: str
    inputs: dict[str, TensorInfo]
    attributes: dict[str, AttributeInfo]
    outputs: dict[str, TensorInfo]


@dataclass(frozen=True)
class ServerInfo:
    version: str
    device: str
    """Either "cpu" or "cuda:N"."""
    device_model: str
    max_request_bytes: int
    """For one request's inputs and outputs together."""
    operators: dict[str, OperatorInfo]


def decode(wire: bytes) -> ServerInfo:
    server = _wire.DescribeResponse.FromString(wire)
    return ServerInfo(
        version=server.version,
        device=server.device.id,
        device_model=server.device.model,
        max_request_bytes=server.limits.max_request_bytes,
        operators={op.name: _operator(op) for op in server.operators},
    )


def _operator(op: _wire.Message) -> OperatorInfo:
    attributes = {
        info.name: AttributeInfo(
            type=_ATTRIBUTE_TYPES.get(info.type, "unknown"),
            doc=info.doc,
            default=_attributes.decode(info.default_value),
            required=info.required,
            choices=tuple(info.choices),
        )
        for info in op.attributes
    }
    return OperatorInfo(op.doc, _tensors(op.inputs), attributes, _tensors(op.outputs))


def _tensors(infos: _wire.Message) -> dict[str, TensorInfo]:
    return {
        info.name: TensorInfo(info.shape, info.doc, info.optional, info.weight) for info in infos
    }
