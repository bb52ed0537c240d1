"""What mmcv's and DCNv2's pooling layers share."""

from itertools import pairwise

from torch import Tensor, nn

from deformd._dropins.convolution import zero


def shifts_or_none(offset: Tensor | None) -> Tensor | None:
    """Both libraries also take an empty vector for no shifts."""
    return None if offset is None or (offset.dim() == 1 and offset.numel() == 0) else offset


def zeroed_head(*widths: int) -> nn.Sequential:
    """Linear layers with ReLUs between them, whose output starts as zero."""
    layers = []
    for features in pairwise(widths):
        layers += [nn.Linear(*features), nn.ReLU(inplace=True)]
    zero(layers[-2])
    return nn.Sequential(*layers[:-1])
