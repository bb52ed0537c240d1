"""Padding, with the conventions of torch.nn.functional.pad."""

from collections.abc import Sequence

from torch import Tensor, nn

from deformd._dropins import operators
from deformd._dropins.arguments import from_nhwc, is_channels_last, to_nhwc
from deformd._errors import InvalidArgumentError


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """torch.nn.functional.pad, with every mode on any axes and for pads of any size.

    Args:
        input: Of rank 1 to 8.
        pad: Before and after, for each axis from the last. A negative one crops.
        mode: constant, reflect, replicate, circular or symmetric.
        value: What the constant mode fills with. Default: 0.
    """
    rank = input.dim()
    if len(pad) % 2 or len(pad) > 2 * rank:
        raise InvalidArgumentError(
            f"pad: 'pad' has {len(pad)} values, expected a pair for each of up to {rank} axes"
        )
    if value is None:
        value = 0
    elif mode != "constant" and value != 0:
        raise InvalidArgumentError(f"pad: 'value' is {value}, expected none with mode '{mode}'")
    elif isinstance(value, bool):
        value = int(value)
    elif not isinstance(value, (int, float)):
        value = value.item()

    pads = [0] * (2 * rank - len(pad))
    for index in range(len(pad) - 2, -1, -2):
        pads += [int(size) if type(size) is Tensor else size for size in pad[index : index + 2]]
    if mode == "circular":
        input, pads = _crop(input, pads)
    if not is_channels_last(input):
        return operators.pad(input, tuple(pads), mode, value)
    return from_nhwc(operators.pad(to_nhwc(input), (*pads[:2], *pads[4:], *pads[2:4]), mode, value))


def _crop(input: Tensor, pads: list[int]) -> tuple[Tensor, list[int]]:
    """PyTorch wraps around what is left after cropping, where the operator would crop last."""
    for axis in range(input.dim()):
        start, end = max(-pads[2 * axis], 0), max(-pads[2 * axis + 1], 0)
        if start > 0 or end > 0:
            input = input.narrow(axis, start, input.shape[axis] - start - end)
    return input, [max(size, 0) for size in pads]


class Pad(nn.Module):
    """What `convert` makes of nn.ReflectionPad2d and its kin."""

    def __init__(
        self, padding: Sequence[int], mode: str = "constant", value: float | None = None
    ) -> None:
        super().__init__()
        self.padding, self.mode, self.value = tuple(padding), mode, value

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self.mode, self.value)

    def extra_repr(self) -> str:
        return f"{self.padding}, mode={self.mode!r}, value={self.value}"
