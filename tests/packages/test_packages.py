"""Each package runs a convolution from outside the checkout.

The CMake package does so in tests/docs, where the manual's C++ examples are built against it.
"""

import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from harness.docs import TOOLCHAIN, examples, run
from harness.server import PROGRAMS, ROOT, Server

GLIBC = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|resolv|util)\.so")


def convolve_after_installing(server, folder, *requirements):
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *requirements)
    example = examples("python.md", "python", server.address)[0]
    assert run(python, "-I", "-c", example.code, cwd=folder) == example.output


def test_the_wheel_with_its_oldest_dependencies(server, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("deformd-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as files:
        assert "deformd/py.typed" in files.namelist()
        (metadata,) = (files.read(name) for name in files.namelist() if name.endswith("METADATA"))
    oldest = re.findall(r"^Requires-Dist: (\S+)>=(\S+)", metadata.decode(), re.MULTILINE)
    convolve_after_installing(server, tmp_path, wheel, *map("==".join, oldest))


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_pip_installs_from_git(server, tmp_path):
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    convolve_after_installing(server, tmp_path, f"git+{ROOT.as_uri()}@{commit}")


def test_the_tarball_needs_only_the_c_library(tmp_path):
    run("scripts/pack", PROGRAMS.parent, tmp_path / "deformd.tar", cwd=ROOT)
    run("tar", "xf", "deformd.tar", cwd=tmp_path)
    bundle = tmp_path / "deformd"
    programs = sorted((bundle / "bin").iterdir())
    assert [program.name for program in programs] == ["deformctl", "deformd", "deformd-load"]
    for program in programs:
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", program)):
            assert GLIBC.match(name) or Path(path).resolve().is_relative_to(bundle), (name, path)

    arrays = {"input": (1, 2, 3, 3), "offset": (1, 2, 3, 3), "weight": (1, 2, 1, 1)}
    for name, shape in arrays.items():
        np.save(tmp_path / f"{name}.npy", np.ones(shape, np.float32))
    with Server(programs=bundle / "bin") as server:
        command = [bundle / "bin/deformctl", "run", "deform_conv2d", "--server", server.address]
        run(
            *command,
            *(f"--in={name}={name}.npy" for name in arrays),
            "--out=.",
            cwd=tmp_path,
            env={},
        )
        loaded = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert str(TOOLCHAIN) not in loaded and str(ROOT) not in loaded
    assert np.load(tmp_path / "output.npy")[0, 0].tolist() == [[2, 2, 0], [2, 2, 0], [0, 0, 0]]
