"""What the comparison needs to know about another library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]  # One of a workloads file.
Result = dict[str, Any]  # One of deformd-bench's JSON.
Run = Callable[[], object]


@dataclass(frozen=True)
class Case:
    row: Row
    dtype: str
    device: str
    threads: int


@dataclass(frozen=True, eq=False)
class Peer:
    """One library's version of one operator."""

    name: str
    op: str
    devices: tuple[str, ...]
    # For each of deformd's types, the one that the peer is timed in.
    dtypes: Mapping[str, str]
    # Imports the library and makes the inputs. Only the call that it returns is timed.
    prepare: Callable[[Case], Run]
    direction: str = "forward"
    # It does an easier job, and shows how fast the operator could possibly be.
    is_limit: bool = False


def same_types(*dtypes: str) -> dict[str, str]:
    return {dtype: dtype for dtype in dtypes}


def torch_backward(data: Any, forward: Run) -> Run:
    """The backward pass of a PyTorch call, with respect to `data`: a tensor or a list of them."""
    import torch

    output = forward()
    gradient = torch.randn_like(output)
    return lambda: torch.autograd.grad(output, data, gradient, retain_graph=True)
