"""The convolution and the Pack layer, which every library's namespace shares."""

from typing import Any

import torch
from torch import Tensor, nn

from deformd._dropins import backends, operators
from deformd._dropins.arguments import (
    HALVES,
    Size,
    autocast_dtype,
    cast,
    check_channels,
    geometry,
    is_channels_last,
    pair,
)
from deformd._dropins.signature import CHANNELS_LAST
from deformd._errors import InvalidArgumentError


def convolve(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    stride: Size,
    padding: Size,
    dilation: Size,
    boundary_slope: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Outside autocast, the data is cast to `dtype` if that is given."""
    dtype = autocast_dtype(input) or dtype
    if dtype is None:
        dtype = input.dtype
        _check_weight_type(weight, dtype)
    else:
        kept = _weight_type(weight, dtype)
        input, bias = cast(input, dtype), cast(bias, kept)
        if weight.dtype != kept:
            weight = weight.to(kept, memory_format=torch.contiguous_format)
    offset, mask = geometry(offset, dtype), geometry(mask, dtype)
    layer = (pair(stride), pair(padding), pair(dilation))
    layout, memory_format = "nchw", torch.contiguous_format
    if is_channels_last(input) and offset.dim() == 4:
        layout, memory_format = CHANNELS_LAST, torch.channels_last
    # The operator would copy these in both passes. Offsets are often a slice.
    offset, weight = offset.contiguous(memory_format=memory_format), weight.contiguous()
    return operators.deform_conv2d(
        input, offset, weight, mask, bias, *layer, layout, boundary_slope
    )


def _weight_type(weight: Tensor, data: torch.dtype) -> torch.dtype:
    """The kernels round float32 weights as they repack them, but half as much should travel."""
    stays = weight.dtype == torch.float32 and data in HALVES and backends.server is None
    return weight.dtype if stays else data


def _check_weight_type(weight: Tensor, data: torch.dtype) -> None:
    """The operators would take float32 beside half precision, which PyTorch's layers refuse."""
    if weight.dtype != data:
        given, expected = (str(dtype).removeprefix("torch.") for dtype in (weight.dtype, data))
        raise InvalidArgumentError(
            f"deform_conv2d: input 'weight' has type {given}, expected {expected}"
        )


def check_groups(
    input: Tensor, offset: Tensor, weight: Tensor, groups: int, offset_groups: int
) -> None:
    if weight.dim() == 4:
        _, channels, rows, columns = weight.shape
        check_channels("deform_conv2d", "input", input, groups * channels, "the weight's groups")
        offsets = 2 * offset_groups * rows * columns
        check_channels("deform_conv2d", "offset", offset, offsets, "the deformable groups")


def define_layer(
    layer: nn.Module,
    in_channels: int,
    out_channels: int,
    kernel_size: Size,
    stride: Size,
    padding: Size,
    dilation: Size,
    groups: int,
) -> None:
    """Sets the attributes that all the libraries agree on, and an uninitialised weight."""
    for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
        if groups < 1 or channels % groups:
            raise InvalidArgumentError(f"{name} is {channels}, expected {groups} equal groups")
    layer.in_channels, layer.out_channels = in_channels, out_channels
    layer.kernel_size, layer.stride = pair(kernel_size), pair(stride)
    layer.padding, layer.dilation = pair(padding), pair(dilation)
    layer.weight = nn.Parameter(
        torch.empty(out_channels, in_channels // groups, *pair(kernel_size))
    )


def define_bias(layer: nn.Module, wanted: bool | str) -> None:
    bias = nn.Parameter(torch.empty(layer.out_channels)) if wanted else None
    layer.register_parameter("bias", bias)


def describe(layer: nn.Module) -> str:
    names = ["kernel_size", "stride", "padding", "dilation"]
    names += ["groups", "deform_groups", "deformable_groups"]
    settings = [f"{name}={getattr(layer, name)}" for name in names if hasattr(layer, name)]
    bias = getattr(layer, "bias", None) is not None
    return f"{layer.in_channels}, {layer.out_channels}, {', '.join(settings)}, bias={bias}"


def initialise_modulated(layer: nn.Module) -> None:
    """As DCNv2 and mmcv do. The bound takes no account of groups."""
    bound = (layer.in_channels * layer.kernel_size[0] * layer.kernel_size[1]) ** -0.5
    nn.init.uniform_(layer.weight, -bound, bound)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


def zero(module: nn.Module) -> None:
    nn.init.zeros_(module.weight)
    nn.init.zeros_(module.bias)


def offset_convolution(layer: nn.Module, channels_per_tap: int) -> nn.Conv2d:
    channels = channels_per_tap * layer.kernel_size[0] * layer.kernel_size[1]
    return nn.Conv2d(
        layer.in_channels, channels, layer.kernel_size, layer.stride, layer.padding, layer.dilation
    )


def run_pack(layer: nn.Module, derive: nn.Module, input: Tensor, modulated: bool) -> Tensor:
    """The layer, with the offsets and any mask that `derive` makes of the input."""
    weight, bias = layer.weight, layer.bias if modulated else None
    window = (pair(layer.stride), pair(layer.padding), pair(layer.dilation))
    if _is_plain_convolution(derive, weight, window):
        tensors = [input, weight, bias, derive.weight, derive.bias]
        if not (
            torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
        ):
            return _fused(tensors, window, modulated)
    offset, mask = derive(input), None
    if modulated:
        points = offset.shape[1] // 3
        offset, logits = offset.split([2 * points, points], 1)
        mask = logits.sigmoid()
    return convolve(input, offset, weight, mask, bias, *window, dtype=offset.dtype)


def _is_plain_convolution(derive: nn.Module, weight: Tensor, window: tuple[Any, ...]) -> bool:
    """False if someone has replaced it, or hooked it to see or change the offsets."""
    return (
        type(derive) is nn.Conv2d
        and not (derive._forward_hooks or derive._forward_pre_hooks or "forward" in derive.__dict__)
        and not nn.modules.module._global_forward_hooks
        and not nn.modules.module._global_forward_pre_hooks
        and (derive.stride, derive.padding, derive.dilation) == window
        and (derive.groups, derive.padding_mode) == (1, "zeros")
        and derive.kernel_size == tuple(weight.shape[2:])
    )


def _fused(tensors: list[Tensor | None], window: tuple[Any, ...], modulated: bool) -> Tensor:
    input: Tensor = tensors[0]
    lowered = autocast_dtype(input)
    if lowered is None:
        weights = [cast(tensor, input.dtype) for tensor in tensors[1:3]] + tensors[3:]
    else:
        kept = _weight_type(tensors[1], lowered)
        input, weights = cast(input, lowered), [cast(tensor, kept) for tensor in tensors[1:]]
    layout = CHANNELS_LAST if is_channels_last(input) else "nchw"
    return operators.deform_conv2d_pack(input, *weights, *window, layout, modulated)
