"""The Triton server of NVIDIA's nvidia-pytriton wheel, with a pass-through model called pad."""

import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from harness.server import PROGRAMS

_RELEASE = "0.7.0"
_CONFIG = """
backend: "identity"
input { name: "input" data_type: TYPE_FP32 dims: -1 }
output { name: "output" data_type: TYPE_FP32 dims: -1 }
instance_group { kind: KIND_CPU count: 1 }
"""


def _install() -> Path:
    folder = Path(sys.prefix) / f"pytriton-{_RELEASE}"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
        wheel = ["--no-deps", f"--target={folder}", f"nvidia-pytriton=={_RELEASE}"]
        subprocess.run(pip + wheel, check=True)
    return folder / "pytriton/tritonserver/bin/tritonserver"


@contextmanager
def running_triton(folder: Path) -> Iterator[str]:
    """Gives its address."""
    model = folder / "models/pad"
    (model / "1").mkdir(parents=True)
    (model / "config.pbtxt").write_text(_CONFIG)
    shutil.copy(PROGRAMS.parent / "lib/libtriton_identity.so", model)
    # It does not say which port it takes when given 0.
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    flags = [
        f"--model-repository={model.parent}",
        "--grpc-address=127.0.0.1",
        f"--grpc-port={port}",
    ]
    flags += ["--allow-http=false", "--allow-metrics=false", "--log-info=false"]
    with subprocess.Popen([_install(), *flags], stdout=subprocess.DEVNULL) as process:
        try:
            with grpc.insecure_channel(
                f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]
            ) as channel:
                grpc.channel_ready_future(channel).result(timeout=60)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()
