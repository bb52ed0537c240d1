"""Deformable convolution in torchvision, ONNX Runtime and OpenVINO, and cuDNN's ordinary one."""

import math
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peers.peer import Case, Peer, Row, Run, same_types, torch_backward

OP = "deform_conv2d"
PACK_OP = "deform_conv2d_pack"


@dataclass(frozen=True)
class Layer:
    """A row's fields, with the defaults that deformd-bench gives them."""

    input: list[int]
    out_channels: int
    kernel: int
    stride: int = 1
    pad: int = 0
    dilation: int = 1
    groups: int = 1
    offset_groups: int = 1
    mask: bool = True
    offset_sigma: float = 2
    offsets: str = "normal"

    @classmethod
    def of(cls, row: Row) -> "Layer":
        return cls(**{field.name: row[field.name] for field in fields(cls) if field.name in row})

    def shapes(self) -> dict[str, tuple[int, ...]]:
        images, channels, *plane = self.input
        reach = self.dilation * (self.kernel - 1) + 1
        out_plane = [(size + 2 * self.pad - reach) // self.stride + 1 for size in plane]
        points = self.offset_groups * self.kernel**2
        return {
            "input": tuple(self.input),
            "weight": (self.out_channels, channels // self.groups, self.kernel, self.kernel),
            "offset": (images, 2 * points, *out_plane),
            "bias": (self.out_channels,),
            **({"mask": (images, points, *out_plane)} if self.mask else {}),
        }

    def sigma(self, name: str) -> float:
        """Of a normal input, which is any but the mask."""
        fan_in = math.prod(self.shapes()["weight"][1:])
        offset = {"zero": 0, "huge": 1e4}.get(self.offsets, self.offset_sigma)
        return {"weight": 1 / math.sqrt(fan_in), "offset": offset}.get(name, 1)

    def aimed_offsets(self) -> NDArray[np.float32] | None:
        """Those that take each point to the middle of the map, or to anywhere on it."""
        if self.offsets not in ("scattered", "one-pixel"):
            return None
        shape = self.shapes()["offset"]
        i, j, u, v = np.ogrid[: self.kernel, : self.kernel, : shape[2], : shape[3]]
        bases = np.broadcast_arrays(
            u * self.stride + i * self.dilation, v * self.stride + j * self.dilation
        )
        base = (np.stack(bases, axis=2) - self.pad).astype(np.float32)
        sizes = np.array(self.input[2:], np.float32).reshape(2, 1, 1)
        points = (shape[0], self.offset_groups, *base.shape)
        if self.offsets == "scattered":
            targets = np.random.default_rng(1).random(points, np.float32) * sizes
        else:
            targets = np.broadcast_to(sizes // 2 + 0.5, points)
        return np.asarray(targets - base, np.float32).reshape(shape)


def _arrays(layer: Layer) -> dict[str, NDArray[np.float32]]:
    random = np.random.default_rng(1)
    arrays = {
        name: random.random(shape, np.float32)
        if name == "mask"
        else random.standard_normal(shape, np.float32) * np.float32(layer.sigma(name))
        for name, shape in layer.shapes().items()
    }
    if (aimed := layer.aimed_offsets()) is not None:
        arrays["offset"] = aimed
    return arrays


def _tensors(layer: Layer, case: Case) -> dict[str, Any]:
    import torch

    torch.set_num_threads(case.threads)
    torch.manual_seed(1)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    options = {"dtype": getattr(torch, case.dtype), "device": case.device}
    tensors = {
        name: torch.rand(shape, **options)
        if name == "mask"
        else torch.randn(shape, **options) * layer.sigma(name)
        for name, shape in layer.shapes().items()
    }
    if (aimed := layer.aimed_offsets()) is not None:
        tensors["offset"] = torch.from_numpy(aimed).to(**options)
    return tensors


def _deform(layer: Layer, tensors: dict[str, Any]) -> Any:
    from torchvision.ops import deform_conv2d

    return deform_conv2d(**tensors, stride=layer.stride, padding=layer.pad, dilation=layer.dilation)


def _torchvision(case: Case) -> Run:
    layer = Layer.of(case.row)
    return partial(_deform, layer, _tensors(layer, case))


def _torchvision_backward(case: Case) -> Run:
    layer = Layer.of(case.row)
    tensors = _tensors(layer, case)
    leaves = [tensor.requires_grad_() for tensor in tensors.values()]
    return torch_backward(leaves, partial(_deform, layer, tensors))


def _torchvision_pack(case: Case) -> Run:
    from torch import conv2d

    layer = Layer.of(case.row)
    tensors = _tensors(layer, case)
    features = tensors["input"]
    offsets = tensors["offset"].shape[1]
    channels = offsets * 3 // 2 if layer.mask else offsets
    sigma = layer.sigma("offset")
    weight = features.new_empty(channels, layer.input[1], layer.kernel, layer.kernel)
    weight.normal_().mul_(sigma / math.sqrt(weight[0].numel()))
    bias = features.new_empty(channels).normal_().mul_(sigma / 10)

    def run() -> Any:
        derived = conv2d(features, weight, bias, layer.stride, layer.pad, layer.dilation)
        tensors["offset"] = derived[:, :offsets]
        if layer.mask:
            tensors["mask"] = derived[:, offsets:].sigmoid()
        return _deform(layer, tensors)

    return run


def _cudnn(case: Case) -> Run:
    import torch

    layer = Layer.of(case.row)
    tensors = _tensors(layer, case)
    features, weight = (
        tensors[name].contiguous(memory_format=torch.channels_last) for name in ("input", "weight")
    )
    # No bias, which PyTorch would add in a second pass.
    return lambda: torch.nn.functional.conv2d(
        features, weight, None, layer.stride, layer.pad, layer.dilation, layer.groups
    )


def _onnxruntime(case: Case) -> Run:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    layer = Layer.of(case.row)
    arrays = _arrays(layer)
    node = helper.make_node(
        "DeformConv",
        list(arrays),
        ["output"],
        strides=[layer.stride] * 2,
        pads=[layer.pad] * 4,
        dilations=[layer.dilation] * 2,
        group=layer.groups,
        offset_group=layer.offset_groups,
    )
    constants = [numpy_helper.from_array(arrays.pop(name), name) for name in ("weight", "bias")]
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape)
        for name, array in arrays.items()
    ]
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], OP, inputs, [output], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda: session.run(None, arrays)


def _openvino(case: Case) -> Run:
    import openvino
    from openvino import opset8

    layer = Layer.of(case.row)
    arrays = _arrays(layer)
    weight, bias = arrays.pop("weight"), arrays.pop("bias")
    inputs = {name: opset8.parameter(array.shape, np.float32) for name, array in arrays.items()}
    convolved = opset8.deformable_convolution(
        inputs["input"],
        inputs["offset"],
        opset8.constant(weight),
        strides=[layer.stride] * 2,
        pads_begin=[layer.pad] * 2,
        pads_end=[layer.pad] * 2,
        dilations=[layer.dilation] * 2,
        mask=inputs.get("mask"),
        group=layer.groups,
        deformable_group=layer.offset_groups,
        bilinear_interpolation_pad=True,
    )
    output = opset8.add(convolved, opset8.constant(bias.reshape(1, -1, 1, 1)))
    # Left alone, it computes in bfloat16 where the CPU can.
    settings = {"INFERENCE_NUM_THREADS": case.threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Model([output], list(inputs.values()))
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(list(arrays.values()), share_inputs=True, share_outputs=True)


_FLOATS = same_types("float16", "bfloat16", "float32", "float64")

# Its float16 is the yardstick for both half-precision types.
_TORCHVISION_TYPES = {
    "cuda": _FLOATS | {"bfloat16": "float16"},
    "cpu": same_types("float32", "float64"),
}

PEERS = [
    *(
        Peer("torchvision", op, (device,), dtypes, prepare, direction)
        for device, dtypes in _TORCHVISION_TYPES.items()
        for op, prepare, direction in [
            (OP, _torchvision, "forward"),
            (OP, _torchvision_backward, "backward"),
            (PACK_OP, _torchvision_pack, "forward"),
        ]
    ),
    Peer("cudnn", OP, ("cuda",), _FLOATS, _cudnn, is_limit=True),
    Peer("onnxruntime", OP, ("cpu",), same_types("float32"), _onnxruntime),
    Peer("openvino", OP, ("cpu",), same_types("float32"), _openvino),
]
