"""The Dockerfile's steps and a pod's container, without a container engine."""

import base64
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.docs import run
from harness.server import ROOT

# In place of the base image: its C library, and nothing else.
C_LIBRARY = [
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
]


class Image:
    def __init__(self, folder: Path) -> None:
        self.root = folder / "root"
        self.environment: dict[str, str] = {}
        self._stage = folder / "stage"
        for line in (ROOT / "Dockerfile").read_text().splitlines():
            if line and not line.startswith("#"):
                instruction, _, rest = line.partition(" ")
                self._follow(instruction, rest)
        shutil.rmtree(self._stage)
        libraries = Path(os.path.realpath("/lib64/ld-linux-x86-64.so.2")).parent
        for file in Path("/lib64/ld-linux-x86-64.so.2"), *(libraries / name for name in C_LIBRARY):
            shutil.copy(file, self.path(file))
        # Every container has these.
        for device in Path("/dev/null"), Path("/dev/urandom"):
            os.mknod(self.path(device), device.stat().st_mode, device.stat().st_rdev)

    def path(self, inside: str | Path) -> Path:
        """Its folder is made."""
        path = self.root / Path(inside).relative_to("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _follow(self, instruction: str, rest: str) -> None:
        match instruction, rest.split():
            case "WORKDIR", [folder]:
                self._workdir = self._stage / folder.lstrip("/")
            case "COPY", [".", "."]:
                ignored = (ROOT / ".dockerignore").read_text().split()
                shutil.copytree(ROOT, self._workdir, ignore=shutil.ignore_patterns(*ignored))
                (self._workdir / ".env").symlink_to(
                    (ROOT / ".env").resolve()
                )  # Saves installing it.
            case "COPY", ["--from=build", source, target]:
                (self._stage / source.lstrip("/")).rename(self.path(target))
            case "RUN", [program, *_] if program != "apt-get":
                variables = {k: v for k, v in os.environ.items() if k != "DEFORMD_BUILD_DIR"}
                run("sh", "-c", rest, cwd=self._workdir, env=variables)
            case "ENV", settings:
                self.environment |= dict(setting.split("=") for setting in settings)
            case "USER", [user]:
                self.user = user
            case "ENTRYPOINT", _:
                self.entrypoint = json.loads(rest)
            case _:
                assert instruction in ("FROM", "ARG", "EXPOSE", "RUN"), instruction

    def mount_secrets(self, pod: Any, secret_data: Callable[[str], dict[str, str]]) -> None:
        """As the kubelet does: owned by root and the pod's group."""
        volumes = {volume["name"]: volume.get("secret") for volume in pod["volumes"]}
        for mount in pod["containers"][0]["volumeMounts"]:
            if secret := volumes[mount["name"]]:
                data = secret_data(secret["secretName"])
                for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                    file = self.path(f"{mount['mountPath']}/{item['path']}")
                    file.write_bytes(base64.b64decode(data[item["key"]]))
                    os.chown(file, 0, pod["securityContext"]["fsGroup"])
                    file.chmod(secret["defaultMode"])

    @contextmanager
    def start(self, pod: Any) -> Iterator[subprocess.Popen[str]]:
        """Nothing in the root belongs to the pod's user."""
        (container,) = pod["containers"]
        assert self.user == "{runAsUser}:{runAsGroup}".format(**pod["securityContext"])
        variables = self.environment | {
            each["name"]: each["value"] for each in container.get("env", [])
        }
        proc = self.path("/proc/self").parent
        command: list[Any] = [
            *(shutil.which("unshare"), f"--mount-proc={proc}"),
            *(shutil.which("chroot"), f"--userspec={self.user}", "--groups=", self.root),
            *container.get("command", self.entrypoint),
            *container["args"],
        ]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()
