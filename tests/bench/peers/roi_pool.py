"""torchvision's RoIAlign, which is deform_roi_pool without offsets."""

from typing import Any

from peers.peer import Case, Peer, Run, same_types, torch_backward

OP = "deform_roi_pool"


def _roi_align(case: Case, requires_grad: bool) -> tuple[Any, Run]:
    import torch
    from torchvision.ops import roi_align

    torch.set_num_threads(case.threads)
    torch.manual_seed(1)
    row = case.row
    images, _, height, width = row["input"]
    scale = row.get("spatial_scale", 1)
    room = torch.tensor([width - 1.0, height - 1.0])
    sides = torch.empty(row["rois"], 2).uniform_(*row["roi_side_cells"]).minimum(room)
    starts = torch.rand_like(sides) * (room - sides)
    indices = torch.randint(images, (row["rois"], 1))
    options = {"dtype": getattr(torch, case.dtype), "device": case.device}
    rois = torch.cat([indices, starts / scale, (starts + sides) / scale], 1).to(**options)
    features = torch.randn(row["input"], **options, requires_grad=requires_grad)
    samples = row.get("sampling_ratio", 0)
    return features, lambda: roi_align(features, rois, row["output_size"], scale, samples, True)


def _forward(case: Case) -> Run:
    return _roi_align(case, requires_grad=False)[1]


def _backward(case: Case) -> Run:
    return torch_backward(*_roi_align(case, requires_grad=True))


_FLOATS = same_types("float32", "float64")

PEERS = [
    Peer("roi_align", OP, ("cpu", "cuda"), _FLOATS, _forward),
    Peer("roi_align", OP, ("cpu", "cuda"), _FLOATS, _backward, direction="backward"),
]
