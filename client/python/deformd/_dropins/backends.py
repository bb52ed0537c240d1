"""The two ways to run an operator on torch tensors: in this process, or on a server.

A small layer's kernels take less time than a few dozen lines of Python, so `run` does little.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from deformd._client import Client
from deformd._errors import InvalidArgumentError, UnavailableError

Attributes: TypeAlias = tuple[Any, ...]
Names: TypeAlias = tuple[str, ...]

_CACHED_PLANS = 4096

server: Client | None = None


@dataclass(frozen=True, eq=False)
class Signature:
    """An operator's names for its arguments, which come by position. None leaves one out."""

    name: str
    inputs: Names
    attributes: Names


def run(
    op: Signature,
    tensors: Sequence[Tensor | None],
    attributes: Attributes,
    outputs: Names,
    check_values: bool,
) -> list[Tensor]:
    """Gives new, contiguous tensors on the device of the first input."""
    if server is not None:
        inputs = dict(zip(op.inputs, tensors, strict=True))
        results = server.run(op.name, inputs, outputs=outputs, **_named(op, attributes))
        return [results[name] for name in outputs]

    first: Tensor = tensors[0]
    on_gpu = first.is_cuda
    specs, arrays = [], {}
    for name, tensor in zip(op.inputs, tensors, strict=True):
        if tensor is not None:
            specs.append((name, tensor.dtype, tensor.shape))
            arrays[name] = tensor
    device = first.device
    threads = 0 if on_gpu else torch.get_num_threads()
    try:
        operation, allocations, words = _plan(op, device, threads, attributes, outputs, *specs)
        for name, tensor in arrays.items():
            arrays[name] = to_dlpack(tensor.contiguous())
        made, capsules = [], {}
        for name, dtype, shape in allocations:
            made.append(tensor := torch.empty(shape, dtype=dtype, device=device))
            capsules[name] = to_dlpack(tensor)
        workspace = torch.empty(words, dtype=torch.int64, device=device)
        # torch.cuda.current_stream would take as long as all of the above.
        stream = torch._C._cuda_getCurrentRawStream(device.index) if on_gpu else 0
        fault_at = operation.run(arrays, capsules, to_dlpack(workspace), stream)
        if check_values and fault_at is not None:
            if on_gpu:
                _assert_on_gpu(op, workspace[fault_at // 8])
            else:
                operation.finish(to_dlpack(workspace))
    except ValueError as error:
        raise InvalidArgumentError(str(error)) from None
    return made


def _assert_on_gpu(op: Signature, fault: Tensor) -> None:
    """Reading the word would stall the stream, and cannot be captured in a CUDA graph."""
    torch._assert_async(
        fault.logical_not(),
        f"{op.name}: a RoI is not finite, is too large or names a missing image, or an argmax "
        "is out of range. Run it on the CPU to learn which",
    )


def _named(op: Signature, attributes: Attributes) -> dict[str, Any]:
    pairs = zip(op.attributes, attributes, strict=True)
    return {name: value for name, value in pairs if value is not None}


@lru_cache(_CACHED_PLANS)
def _plan(
    op: Signature,
    device: torch.device,
    threads: int,
    attributes: Attributes,
    outputs: Names,
    *specs: tuple[str, torch.dtype, torch.Size],
) -> tuple[Any, list[tuple[str, torch.dtype, tuple[int, ...]]], int]:
    """The operation, its outputs in order, and its workspace in words. It holds no weights."""
    inputs = {name: (str(dtype).removeprefix("torch."), shape) for name, dtype, shape in specs}
    # Planning makes its GPU the current one.
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        operation = _kernels().Operation(
            str(device), op.name, inputs, _named(op, attributes), outputs, threads
        )
    planned = operation.outputs
    allocations = [
        (name, getattr(torch, planned[name][0]), tuple(planned[name][1])) for name in outputs
    ]
    return operation, allocations, (operation.workspace_bytes + 7) // 8


def _kernels() -> Any:
    try:
        import deformd_kernels
    except ImportError as error:
        raise UnavailableError(
            f"deformd has nowhere to run ({error}). To run in this process, install the "
            "deformd-kernels wheel, which `./dev bundle --wheels` builds. To use a server, start "
            "`deformd` and call deformd.torch.use_server('HOST:PORT')"
        ) from error
    return deformd_kernels
