"""Finds other libraries' layers in a model, without importing those libraries."""

import re
from dataclasses import dataclass, field

from torch import nn

from deformd import dcnv2, mmcv, torchvision
from deformd._dropins.arguments import pair
from deformd._dropins.padding import Pad

# By the module that defines the originals. Projects keep DCNv2's file in any package.
_NAMESPACES = {
    r"torchvision\.ops\.deform_conv": torchvision,
    r"mmcv\.ops\.(deform_conv|modulated_deform_conv|deform_roi_pool|border_align)": mmcv,
    r"(.+\.)?dcn_v2": dcnv2,
}
_PAD_MODES = {
    getattr(nn, f"{kind}Pad{axes}d"): mode
    for kind, mode in {
        "Constant": "constant",
        "Zero": "constant",
        "Reflection": "reflect",
        "Replication": "replicate",
        "Circular": "circular",
    }.items()
    for axes in (1, 2, 3)
}


@dataclass
class Conversion:
    """What `convert` did, by each layer's name in the model."""

    swapped: dict[str, str] = field(default_factory=dict)
    """The class that each had."""
    left: dict[str, str] = field(default_factory=dict)
    """Why each was left, of those that look like a layer that deformd has."""

    def __str__(self) -> str:
        lines = [f"{len(self.swapped)} swapped, {len(self.left)} left"]
        for verb, layers in (("swapped", self.swapped), ("left", self.left)):
            lines += [f"  {verb} {name or 'the model'}: {text}" for name, text in layers.items()]
        return "\n".join(lines)


def convert(model: nn.Module) -> Conversion:
    """Makes the layers that deformd knows run on it, in place.

    Only their classes change, so parameters, hooks, optimisers and checkpoints stay valid.
    """
    report = Conversion()
    for name, layer in model.named_modules():
        kind = type(layer)
        known = next((base for base in kind.__mro__ if _replacement(base)), None)
        if known is None:
            continue
        if obstacle := _obstacle(layer, known):
            report.left[name] = obstacle
            continue
        if kind in _PAD_MODES:
            layer.mode, layer.value = _PAD_MODES[kind], getattr(layer, "value", None)
        layer.__class__ = _replacement(kind)
        report.swapped[name] = f"{kind.__module__}.{kind.__name__}"
    return report


def _replacement(kind: type) -> type | None:
    if kind in _PAD_MODES:
        return Pad
    for pattern, namespace in _NAMESPACES.items():
        if re.fullmatch(pattern, kind.__module__) and kind.__name__ in namespace.__all__:
            found: type = getattr(namespace, kind.__name__)
            return found
    return None


def _obstacle(layer: nn.Module, known: type) -> str | None:
    kind = type(layer)
    if kind is not known:
        return f"{kind.__name__} is a subclass of {known.__name__}; change its import"
    if "forward" in vars(layer):
        return "its forward method has been replaced"
    ours = _replacement(known)
    if ours is dcnv2.DCN and pair(layer.dilation) != layer.conv_offset_mask.dilation:
        return "its offset convolution lacks its dilation"
    if ours is dcnv2.DCNPooling and not (layer.no_trans or hasattr(layer, "offset_mask_fc")):
        return "it is DCNv2's older form, with no offset_mask_fc"
    return None
