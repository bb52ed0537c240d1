"""Padding in PyTorch and numpy."""

from typing import Any

import numpy as np

from peers.peer import Case, Peer, Run, same_types, torch_backward

TORCH_MODES = {"edge": "replicate", "wrap": "circular"}


def _torch_pad(case: Case, requires_grad: bool) -> tuple[Any, Run]:
    import torch

    torch.set_num_threads(case.threads)
    data = torch.ones(case.row["input"], dtype=getattr(torch, case.dtype), device=case.device)
    data.requires_grad_(requires_grad)
    # PyTorch lists the axes from the last, and leaves out those in front that have no pads.
    pairs = case.row["pads"][::-1]
    while len(pairs) > 1 and not any(pairs[-1]):
        pairs.pop()
    pads = [pad for pair in pairs for pad in pair]
    mode = case.row.get("mode", "constant")
    return data, lambda: torch.nn.functional.pad(data, pads, TORCH_MODES.get(mode, mode))


def _torch(case: Case) -> Run:
    return _torch_pad(case, requires_grad=False)[1]


def _torch_backward(case: Case) -> Run:
    return torch_backward(*_torch_pad(case, requires_grad=True))


def _numpy(case: Case) -> Run:
    data = np.ones(case.row["input"], case.dtype)
    return lambda: np.pad(data, case.row["pads"], case.row.get("mode", "constant"))


_FLOATS = same_types("float16", "bfloat16", "float32", "float64")
_INTEGERS = same_types("uint8", "int8", "int16", "int32", "int64")

PEERS = [
    Peer("pytorch", "pad", ("cpu", "cuda"), _FLOATS | _INTEGERS, _torch),
    Peer("pytorch", "pad", ("cpu", "cuda"), _FLOATS, _torch_backward, direction="backward"),
    Peer("numpy", "pad", ("cpu",), _FLOATS | _INTEGERS | {"bfloat16": "float16"}, _numpy),
]
