#!/usr/bin/env python3
"""Times the PyTorch drop-ins by the wall clock, beside torchvision and deformd-bench."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

import deformd.torch
import deformd.torchvision
from compare import BENCH, ROOT
from deformd import dcnv2, mmcv
from peers.deform_conv import Layer
from peers.pad import TORCH_MODES
from peers.peer import Row, Run

DEVICE = "cuda"
IMAGES = (2, 3, 800, 1344)
LIBRARIES = (torchvision.ops.deform_conv2d, deformd.torchvision.deform_conv2d)
LAYOUTS = {"NCHW": torch.contiguous_format, "Channels-last": torch.channels_last}
ROUNDS = 7
ROUND_SECONDS = 0.01
PASS_LENGTH = 8


def seconds_per_call(run: Run, calls: int) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(calls):
        run()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / calls


def in_a_row(run: Run) -> float:
    """Microseconds for each of many calls, with one wait at the end, as in a model."""
    run()
    calls = max(3, round(ROUND_SECONDS / seconds_per_call(run, 2)))
    return 1e6 * statistics.median(seconds_per_call(run, calls) for _ in range(ROUNDS))


def alone(run: Run) -> float:
    """Microseconds from a call on an idle device to the end of a wait for it."""
    return 1e6 * statistics.median(seconds_per_call(run, 1) for _ in range(3 * ROUNDS))


def print_table(title: str, heads: list[str], rows: Iterable[list[Any]]) -> None:
    """Columns called Ratio get their geometric mean."""

    def show(cells: list[Any]) -> None:
        texts = [
            f"{cell:.{1 if head == 'Ratio' else 0}f}" if isinstance(cell, float) else cell
            for head, cell in zip(heads, cells, strict=True)
        ]
        print(f"| {' | '.join(texts)} |", flush=True)

    print(f"\n{title}\n")
    show(heads)
    show(["---"] * len(heads))
    shown = []
    for row in rows:
        show(row)
        shown.append(row)
    if "Ratio" in heads:
        columns = list(zip(heads, zip(*shown, strict=True), strict=True))[1:]
        means = [statistics.geometric_mean(v) if head == "Ratio" else "" for head, v in columns]
        show(["Geometric mean", *means])


def compare(runs: list[Run], timer: Callable[[Run], float] = in_a_row) -> list[float]:
    theirs, ours = map(timer, runs)
    return [theirs, ours, theirs / ours]


def convolutions(row: Row, half: Iterable[str]) -> tuple[list[Run], list[Tensor]]:
    layer = Layer.of(row)
    with torch.device(DEVICE):
        tensors = {
            name: torch.rand(shape) if name == "mask" else torch.randn(shape) * layer.sigma(name)
            for name, shape in layer.shapes().items()
        }
    tensors |= {name: tensors[name].half() for name in half if name in tensors}
    window = {"stride": layer.stride, "padding": layer.pad, "dilation": layer.dilation}
    return [partial(convolve, **tensors, **window) for convolve in LIBRARIES], [*tensors.values()]


def forward_row(row: Row) -> list[Any]:
    runs, _ = convolutions(row, half=["input", "offset", "mask", "weight", "bias"])
    return [row["name"], *compare(runs), *compare(runs, alone)]


def with_backward(forward: Run, leaves: list[Tensor]) -> Run:
    def run_forward() -> Any:
        with torch.autocast(DEVICE, torch.float16):
            return forward()

    for leaf in leaves:
        leaf.requires_grad_()
    gradient = torch.randn_like(run_forward())
    return lambda: torch.autograd.grad(run_forward(), leaves, gradient)


def training_row(row: Row) -> list[Any]:
    cells = [row["name"]]
    for half in (["input", "offset", "mask"], []):
        runs, leaves = convolutions(row, half)
        cells += compare([with_backward(run, leaves) for run in runs])
    return cells


class Deformable(nn.Module):
    """A DCNv2 layer as projects write it around torchvision's function."""

    def __init__(self, plain: nn.Conv2d, convolve: Callable[..., Tensor]) -> None:
        super().__init__()
        self.weight, self.stride, self.convolve = plain.weight, plain.stride, convolve
        self.derive = nn.Conv2d(plain.in_channels, 27, 3, plain.stride, 1)

    def forward(self, x: Tensor) -> Tensor:
        offset, logits = self.derive(x).split([18, 9], 1)
        return self.convolve(x, offset, self.weight, None, self.stride, 1, mask=logits.sigmoid())


class Placeholder(torch.autograd.Function):
    """Only allocates its results, which is the least that a layer written in Python can do."""

    @staticmethod
    def convolve(x: Tensor, offset: Tensor, weight: Tensor, *_: Any, mask: Tensor) -> Tensor:
        return Placeholder.apply(x, offset, weight, mask)

    @staticmethod
    def forward(ctx: Any, x: Tensor, offset: Tensor, weight: Tensor, mask: Tensor) -> Tensor:
        ctx.save_for_backward(x, offset, weight, mask)
        layout = torch.contiguous_format if x.is_contiguous() else torch.channels_last
        shape = x.shape[:2] + offset.shape[2:]
        return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.empty_like(tensor) for tensor in ctx.saved_tensors)


def captured(work: Run) -> Run:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    # A graph does not keep its inputs alive, and `work` does.
    return lambda _=work: graph.replay()  # type: ignore[misc]


def training_step(convolve: Callable[..., Tensor] | None, layout: Any, graph: bool) -> Run:
    torch.manual_seed(1)
    with torch.device(DEVICE):
        model, images = torchvision.models.resnet50(), torch.randn(IMAGES)
        labels = torch.arange(len(images))
        if convolve:
            for block in (*model.layer2, *model.layer3, *model.layer4):
                block.conv2 = Deformable(block.conv2, convolve)
    model, images = model.to(memory_format=layout), images.to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=128)

    def find_gradients() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.float16):
            loss = nn.functional.cross_entropy(model(images), labels)
        scaler.scale(loss).backward()

    def step(passes: Run) -> None:
        passes()
        scaler.step(optimizer)
        scaler.update()

    return partial(step, captured(find_gradients) if graph else find_gradients)


def resnet_row(layout: str) -> list[Any]:
    # torchvision's kernels ignore the current stream, so a graph would leave them out.
    steps = [(LIBRARIES[0], False), (LIBRARIES[1], False), (LIBRARIES[1], True)]
    steps += [(Placeholder.convolve, False), (None, False)]
    theirs, ours, graphed, *floors = (
        in_a_row(training_step(convolve, LAYOUTS[layout], graph)) for convolve, graph in steps
    )
    return [layout, theirs, ours, theirs / ours, graphed, theirs / graphed, *floors]


def other_operator(row: Row) -> tuple[partial[Tensor], list[Tensor]]:
    """A row's call, and the inputs that have gradients."""
    input = torch.randn(row["input"]).to(getattr(torch, row.get("dtype", "float32")))
    if row["op"] == "pad":
        pads = [pad for pair in reversed(row["pads"]) for pad in pair]
        mode = TORCH_MODES.get(row["mode"]) or row["mode"]
        return partial(deformd.torch.pad, input, pads, mode), [input]
    images, _, height, width = input.shape
    room = torch.tensor([width - 1.0, height - 1.0])
    if row["op"] == "border_align":
        centres = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
        low, high = torch.empty(2, images, height * width, 2).uniform_(*row["box_half_extent"])
        boxes = torch.cat([(centres - low).clamp(min=0), (centres + high).minimum(room)], 2)
        return partial(mmcv.border_align, input, boxes, row["pool_size"]), [input]
    count, scale = row["rois"], row["spatial_scale"]
    sides = torch.empty(count, 2).uniform_(*row["roi_side_cells"]).minimum(room)
    starts = torch.rand(count, 2) * (room - sides)
    rois = torch.cat(
        [torch.randint(images, (count, 1)), starts / scale, (starts + sides) / scale], 1
    )
    if row["op"] == "deform_roi_pool":
        shifts = torch.randn(count, 2, row["output_size"], row["output_size"])
        layer: nn.Module = mmcv.DeformRoIPool(
            row["output_size"], scale, row["sampling_ratio"], row["gamma"]
        )
    else:
        shifts = torch.randn(count, 2 * row["trans_classes"], row["part_size"], row["part_size"])
        parts = (row[key] for key in ("group_size", "part_size", "sample_per_part", "trans_std"))
        layer = dcnv2.DCNv2Pooling(scale, row["pooled_size"], row["output_dim"], False, *parts)
    return partial(layer, input, rois, shifts), [input, shifts]


def kernel_times(options: argparse.Namespace, rows: list[Row], direction: str) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("r") as output:
        command = [options.bench, "--device", DEVICE, "--direction", direction]
        command += ["--workloads", options.workloads, "--json", output.name, "--only"]
        subprocess.run([*command, *(row["name"] for row in rows)], check=True, capture_output=True)
        return {result["name"]: result["microseconds"] for result in json.load(output)}


def backward_of(call: partial[Tensor], leaves: list[Tensor], count: int) -> Run:
    """One backward pass through `count` such calls, each with leaves of its own."""
    outputs: list[Tensor] = []
    all_leaves: list[Tensor] = []
    for _ in range(count):
        own = {id(leaf): leaf.detach().requires_grad_() for leaf in leaves}
        outputs.append(call.func(*(own.get(id(value), value) for value in call.args)))
        all_leaves += own.values()
    gradients = [torch.randn_like(output) for output in outputs]
    return partial(torch.autograd.grad, outputs, all_leaves, gradients, retain_graph=True)


def other_row(row: Row, kernels: list[dict[str, Any]]) -> list[Any]:
    with torch.device(DEVICE):
        run, leaves = other_operator(row)
    cells = [row["name"], float(kernels[0][row["name"]]), in_a_row(run), alone(run)]
    if not leaves[0].is_floating_point():
        return [*cells, "", "", "", ""]
    one = backward_of(run, leaves, 1)
    among_others = in_a_row(backward_of(run, leaves, PASS_LENGTH)) / PASS_LENGTH
    return [*cells, float(kernels[1][row["name"]]), among_others, in_a_row(one), alone(one)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tables = ["forward", "training", "others", "resnet"]
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--workloads", type=Path, default=ROOT / "client/workloads/workloads.json")
    parser.add_argument("--bench", type=Path, default=BENCH, help="default: %(default)s")
    options = parser.parse_args()
    rows = json.loads(options.workloads.read_text())
    layers = [row for row in rows if row["op"] == "deform_conv2d"]
    others = [row for row in rows if row not in layers]
    sides = ["torchvision", "deformd", "Ratio"]

    if "forward" in options.tables:
        title = "Forward in float16, in microseconds: calls in a row, then one call alone"
        print_table(title, ["Row", *sides * 2], (forward_row(row) for row in layers))
    if "training" in options.tables:
        title = "Both passes under autocast, in microseconds: float16 maps, then float32 maps"
        print_table(title, ["Row", *sides * 2], (training_row(row) for row in layers))
    if "others" in options.tables:
        kernels = [kernel_times(options, others, way) for way in ("forward", "backward")]
        title = "The other operators, in microseconds: forward, then backward"
        heads = ["Row", "deformd-bench", "In a row", "Alone"]
        heads += ["deformd-bench", f"{PASS_LENGTH} in a pass", "In a row", "Alone"]
        print_table(title, heads, (other_row(row, kernels) for row in others))
        one = torch.ones(1, device=DEVICE, requires_grad=True)
        negate = partial(torch.autograd.grad, -one, one, one.detach(), retain_graph=True)
        print(f"\nThe gradient of -x: {in_a_row(negate):.0f} in a row, {alone(negate):.0f} alone")
    if "resnet" in options.tables:
        heads = ["Layout", *sides, "deformd in a graph", "Ratio", "Empty layers", "Not deformable"]
        title = "A training step of ResNet-50, in microseconds"
        print_table(title, heads, map(resnet_row, LAYOUTS))


if __name__ == "__main__":
    main()
