"""A valid request for each operator, at any size."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt


@dataclass(frozen=True)
class Sample:
    op: str
    inputs: dict[str, npt.NDArray[Any]]
    attributes: dict[str, Any]


def samples(channels: int = 8, side: int = 8) -> dict[str, Sample]:
    """Each works on a float32 map of one image, whose channels are a multiple of 4."""
    random = np.random.default_rng(1)

    def normal(*shape: int) -> npt.NDArray[np.float32]:
        return random.standard_normal(shape, np.float32)

    def boxes(count: int) -> npt.NDArray[np.float32]:
        corner = random.uniform(0, side - 4, (count, 2))
        return np.hstack([corner, corner + random.uniform(1, 3, (count, 2))]).astype(np.float32)

    image = normal(1, channels, side, side)
    source = {"input": image}
    weights = {"weight": normal(channels, channels, 3, 3) / channels}
    bias = {"bias": normal(channels)}
    points = {"offset": normal(1, 18, side, side), "mask": normal(1, 9, side, side)}
    offset_layer = {"offset_weight": normal(27, channels, 3, 3) / channels}
    gradient = {"grad_output": normal(*image.shape)}
    padding = {"padding": (1, 1)}

    regions = source | {"rois": np.pad(boxes(side), ((0, 0), (1, 0)))}
    shifts = normal(side, 2, 7, 7)
    pooled = {"grad_output": normal(side, channels, 7, 7)}
    roi = {"output_size": 7, "spatial_scale": 0.5}
    psroi = {"pooled_size": 7, "trans_std": 0.1}

    borders = {"boxes": boxes(side * side // 4)[None]}
    sides = normal(1, channels // 4, side * side // 4, 4)
    maxima = {"grad_output": sides, "argmax": random.integers(0, 5, sides.shape, np.int32)}
    pads = {"pads": (0, 0, 0, 0, 1, 1, 1, 1), "mode": "reflect"}

    every = [
        Sample("deform_conv2d", source | points | weights | bias, padding),
        Sample("deform_conv2d_backward", gradient | source | points | weights, padding),
        Sample("deform_conv2d_pack", source | weights | bias | offset_layer, padding),
        Sample("deform_psroi_pool", regions | {"trans": shifts}, psroi),
        Sample("deform_psroi_pool_backward", regions | {"trans": shifts} | pooled, psroi),
        Sample("deform_roi_pool", regions | {"offset": shifts}, roi),
        Sample("deform_roi_pool_backward", regions | {"offset": shifts} | pooled, roi),
        Sample("border_align", source | borders, {"pool_size": 4}),
        Sample("border_align_backward", borders | maxima, {"pool_size": 4, "input_size": side}),
        Sample("pad", source, pads),
        Sample("pad_backward", gradient, pads),
    ]
    return {sample.op: sample for sample in every}


def as_text(attribute: Any) -> str:
    return ",".join(map(str, np.atleast_1d(attribute)))
