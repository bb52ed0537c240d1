#!/usr/bin/env python3
"""Makes a pretrained ResNet-50 deformable, and teaches its offsets to see through a distortion.

With zero offsets it must give the original's logits, in this process and through a server. It needs
timm, and both of deformd's wheels.
"""

import argparse
import sys
from pathlib import Path

import timm
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

import deformd
from deformd.mmcv import DeformConv2dPack
from deformd.torch import use_server


def make_deformable(model: nn.Module) -> list[nn.Module]:
    """Swaps each 3x3 convolution for one with the same weight and zero offsets."""
    layers = []
    for name, plain in list(model.named_modules()):
        if isinstance(plain, nn.Conv2d) and plain.kernel_size == (3, 3):
            sizes = (plain.in_channels, plain.out_channels, 3)
            layer = DeformConv2dPack(*sizes, plain.stride, plain.padding, plain.dilation)
            layer.weight = plain.weight
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, layer.to(plain.weight.device))
            layers.append(layer)
    return layers


def check(where: str, logits: Tensor, original: Tensor) -> None:
    difference = (logits - original).abs().max().item()
    print(f"{where}: class {logits.argmax()}, logits within {difference:.1e} of the original's")
    if not difference < 1e-3:
        sys.exit("the logits differ")


def train_offsets(
    model: nn.Module, layers: list[nn.Module], image: Tensor, original: Tensor, steps: int
) -> None:
    shear = torch.tensor([[[1, 0.4, 0], [0.1, 1, 0]]], device=image.device)
    grid = nn.functional.affine_grid(shear, image.shape, align_corners=False)
    sheared = nn.functional.grid_sample(image, grid, "bilinear", "reflection", align_corners=False)
    offsets = nn.ModuleList(layer.conv_offset for layer in layers).requires_grad_()
    optimizer = torch.optim.Adam(offsets.parameters(), lr=2e-5)
    losses = []
    for step in range(steps):
        loss = nn.functional.mse_loss(model(sheared), original)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        print(f"step {step}: loss {losses[-1]:.4f}")
    if steps > 1 and not losses[-1] < losses[0]:
        sys.exit("the loss did not fall")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, help="default: a fractal")
    parser.add_argument("--server", default="127.0.0.1:8001")
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False  # Or the original is the less exact of the two.
    try:
        fractal = Image.effect_mandelbrot((256, 256), (-1.0, -0.1, -0.5, 0.4), 40)
        picture = ImageOps.exif_transpose(
            Image.open(options.picture) if options.picture else fractal
        )
        model = timm.create_model("resnet50.a1_in1k", pretrained=True)
        model.to(device).eval().requires_grad_(False)
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        image = prepare(picture.convert("RGB"))[None].to(device)
        original = model(image)

        layers = make_deformable(model)
        print(f"{len(layers)} convolutions are now deformable")
        with torch.no_grad():
            check("in-process", model(image), original)
            with use_server(options.server):
                check("on the server", model(image), original)
        train_offsets(model, layers, image, original, options.steps)
    except (deformd.Error, OSError) as error:
        sys.exit(f"deformable_resnet.py: {error}")


if __name__ == "__main__":
    main()
