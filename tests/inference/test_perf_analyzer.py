"""Triton's own load generator, unchanged."""

import csv
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.skipif(
    not shutil.which("perf_analyzer"), reason="perf_analyzer is not installed"
)

SHAPES = ["input:1,8,8,8", "offset:1,18,8,8", "weight:8,8,3,3", "mask:1,9,8,8", "bias:8"]


@pytest.mark.parametrize("mode", ["--sync", "--async", "--streaming", "--shared-memory=system"])
def test_it_completes_a_run(server, tmp_path, mode):
    def answered():
        return server.metric("deformd_requests_total", op="deform_conv2d", status="OK")

    before = answered()
    command = [
        *("perf_analyzer", "-i", "grpc", "-u", server.address, "-m", "deform_conv2d", mode),
        *(f"--shape={shape}" for shape in SHAPES),
        *("--request-parameter", "padding:1,1:string", "--concurrency-range", "4"),
        *("--request-count", "2000", "-f", tmp_path / "report.csv"),
    ]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120)
    (row,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert "Successful request count: " in printed.stdout
    assert answered() - before >= 2000
