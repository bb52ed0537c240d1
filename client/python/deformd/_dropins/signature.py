"""How a torch operator's arguments become those of deformd's operator."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from deformd._dropins.arguments import HALVES

Attributes: TypeAlias = tuple[Any, ...]
Names: TypeAlias = tuple[str, ...]

# A convolution's layout for maps that are nhwc in memory but have PyTorch's order of axes.
# Permuting them instead would add seven nodes to autograd's graph.
CHANNELS_LAST = "channels_last"


@dataclass(frozen=True, eq=False)
class Signature:
    """An operator's names for its arguments, which come by position. None leaves one out."""

    name: str
    inputs: Names
    attributes: Names

    def named(self, attributes: Attributes, types: dict[str, torch.dtype]) -> dict[str, Any]:
        """The attributes as deformd takes them, for inputs of these types."""
        pairs = zip(self.attributes, attributes, strict=True)
        named = {name: value for name, value in pairs if value is not None}
        if named.get("layout") == CHANNELS_LAST:
            named["layout"] = "nhwc"
        if types.get("weight") == torch.float32 and types["input"] in HALVES:
            named["master_weights"] = True
        return named

    def is_permuted(self, tensor: str, attributes: Attributes) -> bool:
        """Whether deformd sees this input's or output's second axis as its last."""
        layout = dict(zip(self.attributes, attributes, strict=False)).get("layout")
        return layout == CHANNELS_LAST and not tensor.endswith(("weight", "bias"))

    def memory_format(self, tensor: str, attributes: Attributes) -> torch.memory_format:
        permuted = self.is_permuted(tensor, attributes)
        return torch.channels_last if permuted else torch.contiguous_format
