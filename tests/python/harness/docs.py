"""The examples in the manual, and the building of C++ ones against an installed deformd."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.server import PROGRAMS, ROOT

TOOLCHAIN = (ROOT / ".env").resolve()


@dataclass(frozen=True)
class Example:
    code: str
    output: str | None
    """What it prints, if a block of text follows it."""


def examples(page: str, language: str, address: str = "127.0.0.1:8001") -> list[Example]:
    """A page's fenced blocks in one language, made to use the server at `address`."""
    text = (ROOT / "docs" / page).read_text().replace("127.0.0.1:8001", address)
    pattern = rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return [Example(*found.groups()) for found in re.finditer(pattern, text, re.M | re.S)]


def run(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """What a command prints, if it succeeds."""
    done = subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} ended with status {done.returncode}:\n{done.stdout}")
    return done.stdout


def build_against_install(source: str, target: str, folder: Path) -> Path:
    """Installs the libraries, then builds `source` with the manual's CMakeLists.txt."""
    cmake, prefix = TOOLCHAIN / "bin/cmake", folder / "prefix"
    run(cmake, "--install", PROGRAMS.parent, "--prefix", prefix, "--component", "library")
    (project,) = examples("library.md", "cmake")
    (folder / "CMakeLists.txt").write_text(project.code.replace("deformd::kernels", target))
    (folder / "main.cc").write_text(source)
    environment = os.environ | {"CXX": str(TOOLCHAIN / "bin/x86_64-conda-linux-gnu-g++")}
    search = f"-DCMAKE_PREFIX_PATH={prefix};{TOOLCHAIN}"
    run(cmake, "-G", "Ninja", "-B", "build", search, cwd=folder, env=environment)
    run(cmake, "--build", "build", cwd=folder)
    return folder / "build/example"
