"""From the types and layouts that models have to those that the operators take."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from deformd._errors import InvalidArgumentError

Size: TypeAlias = int | Sequence[int]

HALVES = (torch.float16, torch.bfloat16)


def pair(size: Any) -> tuple[int, ...]:
    return tuple(size) if isinstance(size, (tuple, list)) else (size, size)


def cast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def autocast_dtype(input: Tensor) -> torch.dtype | None:
    """The type that nn.Conv2d would cast `input` to, if any."""
    device = "cuda" if input.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and input.dtype in (torch.float32, *HALVES):
        return torch.get_autocast_dtype(device)
    return None


def geometry(tensor: Tensor | None, data: torch.dtype) -> Tensor | None:
    """Widens coordinates or a mask until they can go with the data. It never narrows them."""
    if tensor is None or tensor.dtype == data or tensor.dtype not in (torch.float32, *HALVES):
        return tensor
    return cast(tensor, torch.float64 if data == torch.float64 else torch.float32)


def is_channels_last(input: Tensor) -> bool:
    if input.is_contiguous():
        return False
    return bool(input.dim() == 4 and input.is_contiguous(memory_format=torch.channels_last))


def to_nhwc(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor


def from_nhwc(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2)


def check_channels(op: str, name: str, tensor: Tensor, expected: int, reason: str) -> None:
    """For an argument that the operator infers from shapes. It checks ranks itself."""
    if tensor.dim() == 4 and tensor.shape[1] != expected:
        raise InvalidArgumentError(
            f"{op}: input '{name}' has {tensor.shape[1]} channels, expected {expected} for {reason}"
        )
