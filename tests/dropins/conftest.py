"""The drop-ins' tests use an installed deformd-kernels, or else make and install its wheel."""

import importlib.util
import os
import sys

import pytest
import torch

from harness.docs import TOOLCHAIN, run
from harness.server import PROGRAMS, ROOT

torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.deterministic = True


@pytest.fixture(scope="session", autouse=True)
def kernels(tmp_path_factory):
    if importlib.util.find_spec("deformd_kernels") is None:
        folder = tmp_path_factory.mktemp("kernels")
        run("scripts/pack-wheels", PROGRAMS.parent, folder, cwd=ROOT)
        (wheel,) = folder.glob("deformd_kernels-*.whl")
        run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, wheel)
        # In place of NVIDIA's wheels, which are a large download.
        (folder / "nvidia/cu13").mkdir(parents=True)
        (folder / "nvidia/cu13/lib").symlink_to(TOOLCHAIN / "targets/x86_64-linux/lib")
        sys.path.append(str(folder))
    return importlib.import_module("deformd_kernels")


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        (pytest.fail if "DEFORMD_REQUIRE_GPU" in os.environ else pytest.skip)("PyTorch has no GPU")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"
