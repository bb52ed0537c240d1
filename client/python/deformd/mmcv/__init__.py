"""Drop-ins for mmcv.ops."""

from deformd.mmcv._convolution import (
    DeformConv2d,
    DeformConv2dPack,
    ModulatedDeformConv2d,
    ModulatedDeformConv2dPack,
    deform_conv2d,
    modulated_deform_conv2d,
)
from deformd.mmcv._pooling import (
    BorderAlign,
    DeformRoIPool,
    DeformRoIPoolPack,
    ModulatedDeformRoIPoolPack,
    border_align,
    deform_roi_pool,
)

__all__ = [
    "BorderAlign",
    "DeformConv2d",
    "DeformConv2dPack",
    "DeformRoIPool",
    "DeformRoIPoolPack",
    "ModulatedDeformConv2d",
    "ModulatedDeformConv2dPack",
    "ModulatedDeformRoIPoolPack",
    "border_align",
    "deform_conv2d",
    "deform_roi_pool",
    "modulated_deform_conv2d",
]
