#!/usr/bin/env python3
"""Warps a picture through a deformd server, and shows where its pixels were sampled.

A deformable convolution whose 1x1 filter copies each colour is an image warp: the offsets say where
each output pixel looks.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw, ImageOps

import deformd

Floats = npt.NDArray[np.float32]


def checkerboard(height: int = 384, width: int = 512) -> Image.Image:
    rows, columns = np.indices((height, width))
    colours = np.stack([columns / width, np.full(rows.shape, 0.7), rows / height], axis=-1)
    shade = np.where((rows // 32 + columns // 32) % 2, 250, 150)
    return Image.fromarray((colours * shade[..., None]).astype(np.uint8))


def swirl(height: int, width: int, degrees: float) -> Floats:
    """Each pixel's row and column shift, as (H,W,2). The centre turns most."""
    rows, columns = np.indices((height, width))
    position = (rows - height / 2) + 1j * (columns - width / 2)
    angle = np.radians(degrees) * np.exp(-((3.5 * np.abs(position) / min(height, width)) ** 2))
    shift = position * np.exp(1j * angle) - position
    return np.stack([shift.real, shift.imag], axis=-1).astype(np.float32)


def warp(client: deformd.Client, picture: Image.Image, offsets: Floats) -> Image.Image:
    inputs = {
        "input": np.asarray(picture, np.float32)[None],
        "offset": offsets[None],
        "weight": np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1),
    }
    warped = client.run("deform_conv2d", inputs, layout="nhwc")["output"][0]
    return Image.fromarray(warped.round().clip(0, 255).astype(np.uint8))


def side_by_side(picture: Image.Image, warped: Image.Image, offsets: Floats) -> Image.Image:
    """Marks a grid of pixels on the warped picture, and their sampling points on the original."""
    width, height = picture.size
    sheet = Image.new("RGB", (2 * width, height))
    sheet.paste(picture, (0, 0))
    sheet.paste(warped, (width, 0))
    pen = ImageDraw.Draw(sheet)
    step = max(min(width, height) // 16, 8)
    for y in range(step // 2, height, step):
        for x in range(step // 2, width, step):
            sampled = (x + float(offsets[y, x, 1]), y + float(offsets[y, x, 0]))
            pen.line([(x, y), sampled], "white")
            pen.circle(sampled, step / 8, "red", "white")
            pen.circle((width + x, y), step / 8, "red", "white")
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, help="default: a checkerboard")
    parser.add_argument("--server", default="127.0.0.1:8001")
    parser.add_argument("--degrees", type=float, default=90, help="the turn at the centre")
    parser.add_argument("--out", type=Path, default="warped.png")
    options = parser.parse_args()
    try:
        picture = Image.open(options.picture) if options.picture else checkerboard()
        picture = ImageOps.exif_transpose(picture).convert("RGB")
        offsets = swirl(picture.height, picture.width, options.degrees)
        with deformd.Client(options.server) as client:
            warped = warp(client, picture, offsets)
        side_by_side(picture, warped, offsets).save(options.out)
    except (deformd.Error, OSError, ValueError) as error:
        sys.exit(f"warp.py: {error}")
    print(f"Saved {options.out}")


if __name__ == "__main__":
    main()
