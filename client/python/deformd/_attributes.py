"""Between Python values and the protocol's attribute values."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from deformd import _wire
from deformd._errors import InvalidArgumentError


class ArrayLike(Protocol):
    def tolist(self) -> Any: ...


Attribute: TypeAlias = bool | int | float | str | Sequence[int] | ArrayLike | None


def encode(name: str, value: Any, message: _wire.Message) -> None:
    try:
        _assign(value.tolist() if hasattr(value, "tolist") else value, message)
    except (TypeError, ValueError):
        raise InvalidArgumentError(
            f"attribute {name!r} is {value!r:.64}, expected a bool, a 64-bit number, text "
            "or a flat list of integers"
        ) from None


def _assign(value: Any, message: _wire.Message) -> None:
    if isinstance(value, bool):
        message.bool_value = value
    elif isinstance(value, int):
        setattr(message, "int_value" if value < 2**63 else "uint_value", value)
    elif isinstance(value, float):
        message.float_value = value
    elif isinstance(value, str):
        message.string_value = value
    elif isinstance(value, list | tuple | range):
        message.ints_value.SetInParent()
        message.ints_value.values.extend(value)
    else:
        raise TypeError


def decode(message: _wire.Message) -> Attribute:
    field = message.WhichOneof("value")
    if field == "ints_value":
        return tuple(message.ints_value.values)
    return getattr(message, field) if field else None
