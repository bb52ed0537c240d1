"""examples/warp.py, run as a user runs it."""

import os
import runpy
import subprocess
import sys

import numpy as np
import torch
from PIL import Image

from harness.server import ROOT

EXAMPLE = ROOT / "examples/warp.py"


def run_example(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "client/python")}
    command = [sys.executable, EXAMPLE, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_it_saves_the_warp_with_its_sampling_points(server, tmp_path):
    assert run_example(tmp_path, "--server", server.address).stdout == "Saved warped.png\n"
    original, warped = np.hsplit(np.asarray(Image.open(tmp_path / "warped.png")), 2)

    example = runpy.run_path(str(EXAMPLE))
    picture = torch.tensor(np.asarray(example["checkerboard"]()), dtype=torch.float64)
    points = np.indices((384, 512)).transpose(1, 2, 0) + example["swirl"](384, 512, 90)
    grid = torch.tensor(points / [383, 511] * 2 - 1).flip(-1)[None]
    want = torch.nn.functional.grid_sample(picture.permute(2, 0, 1)[None], grid, align_corners=True)
    marks = (warped == (255, 0, 0)).all(-1) | (warped == 255).all(-1)
    assert 0 < marks.mean() < 0.1
    assert np.abs(warped - want[0].permute(1, 2, 0).numpy())[~marks].max() < 0.6
    assert tuple(original[tuple(points[204, 300].round().astype(int))]) == (255, 0, 0)


def test_it_takes_a_picture_and_reports_a_missing_server(server, tmp_path):
    Image.new("LA", (30, 20), (200, 255)).save(tmp_path / "grey.png")
    run_example(tmp_path, "grey.png", "--server", server.address, "--out", "out.jpg")
    assert Image.open(tmp_path / "out.jpg").size == (60, 20)
    failed = run_example(tmp_path, "--server", "unix:none")
    assert failed.returncode == 1
    assert failed.stderr.startswith("warp.py: the server at unix:none is unavailable")
