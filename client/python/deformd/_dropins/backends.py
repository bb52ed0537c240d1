"""The two ways to run an operator on torch tensors: in this process, or on a server.

A small layer's kernels take less time than a few dozen lines of Python, so `run` does little.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from deformd._client import Client
from deformd._dropins.arguments import from_nhwc, to_nhwc
from deformd._dropins.signature import Attributes, Names, Signature
from deformd._errors import InvalidArgumentError, UnavailableError

Spec: TypeAlias = tuple[torch.dtype, torch.Size, torch.device]

_CACHED_PLANS = 4096

server: Client | None = None


class _Plan(NamedTuple):
    """It holds no weights."""

    operation: Any
    formats: list[tuple[int, torch.memory_format]]  # Of each input that is given, by its place.
    allocations: list[tuple[Sequence[int], dict[str, Any]]]  # The outputs, then the workspace.
    order: list[int]  # In which the operation takes all of those.


def run(
    op: Signature,
    tensors: Sequence[Any],
    attributes: Attributes,
    outputs: Names,
    check_values: bool,
) -> list[Tensor]:
    """Gives new, dense tensors on the device of the first input. An optional input may be None."""
    if server is not None:
        return _run_remotely(server, op, tensors, attributes, outputs)
    gpu = tensors[0].get_device() if tensors[0].is_cuda else None
    threads = torch.get_num_threads() if gpu is None else 0
    specs = [None if t is None else (t.dtype, t.shape, t.device) for t in tensors]
    try:
        operation, formats, allocations, order = _plan(op, threads, attributes, outputs, *specs)
        made = [torch.empty(shape, **options) for shape, options in allocations]
        memory = [tensors[place].contiguous(memory_format=form) for place, form in formats] + made
        # torch.cuda.current_stream would take as long as all of the above.
        stream = 0 if gpu is None else torch._C._cuda_getCurrentRawStream(gpu)
        # The plan's key has settled what DLPack would check, at a fraction of its cost.
        fault_at = operation.run_at([memory[index].data_ptr() for index in order], stream)
        workspace = made.pop()
        if check_values and fault_at is not None:
            if gpu is None:
                operation.finish(to_dlpack(workspace))
            else:
                _assert_on_gpu(op, workspace[fault_at // 8])
    except ValueError as error:
        raise InvalidArgumentError(str(error)) from None
    return made


def _run_remotely(
    client: Client, op: Signature, tensors: Sequence[Any], attributes: Attributes, outputs: Names
) -> list[Tensor]:
    given = {name: t for name, t in zip(op.inputs, tensors, strict=True) if t is not None}
    named = op.named(attributes, {name: t.dtype for name, t in given.items()})
    inputs = {
        name: to_nhwc(t) if op.is_permuted(name, attributes) else t for name, t in given.items()
    }
    results = client.run(op.name, inputs, outputs=outputs, **named)
    return [
        from_nhwc(results[name]) if op.is_permuted(name, attributes) else results[name]
        for name in outputs
    ]


def _assert_on_gpu(op: Signature, fault: Tensor) -> None:
    """Reading the word would stall the stream, and cannot be captured in a CUDA graph."""
    torch._assert_async(
        fault.logical_not(),
        f"{op.name}: a RoI is not finite, is too large or names a missing image, or an argmax "
        "is out of range. Run it on the CPU to learn which",
    )


@lru_cache(_CACHED_PLANS)
def _plan(
    op: Signature, threads: int, attributes: Attributes, outputs: Names, *specs: Spec | None
) -> _Plan:
    given = {name: spec for name, spec in zip(op.inputs, specs, strict=True) if spec is not None}
    device = given[op.inputs[0]][2]
    inputs = {}
    for name, (dtype, shape, place) in given.items():
        if place != device:
            raise ValueError(f"{op.name}: input '{name}' is on another device, expected {device}")
        permuted = op.is_permuted(name, attributes) and len(shape) == 4
        axes = [shape[0], *shape[2:], shape[1]] if permuted else shape
        inputs[name] = (str(dtype).removeprefix("torch."), axes)
    named = op.named(attributes, {name: spec[0] for name, spec in given.items()})
    # Planning makes its GPU the current one.
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        operation = _kernels().Operation(str(device), op.name, inputs, named, outputs, threads)

    allocations, planned = [], operation.outputs
    for name in outputs:
        type_name, axes = planned[name]
        if op.is_permuted(name, attributes):
            axes = [axes[0], axes[3], *axes[1:3]]
        options = {"dtype": getattr(torch, type_name), "device": device}
        allocations.append((axes, options | {"memory_format": op.memory_format(name, attributes)}))
    words = (operation.workspace_bytes + 7) // 8
    allocations.append(([words], {"dtype": torch.int64, "device": device}))
    formats = [(op.inputs.index(name), op.memory_format(name, attributes)) for name in given]
    places = [*given, *outputs]
    order = [places.index(name) for name in (*sorted(given), *sorted(outputs))]
    return _Plan(operation, formats, allocations, [*order, len(places)])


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
