"""Certificates for tests, from the openssl command."""

import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

SERVER_NAME = "deformd.test"
_DAY = 86400


@dataclass(frozen=True)
class Pair:
    certificate: Path
    key: Path


def _make(stem: Path, seconds: float, *options: str | Path) -> Pair:
    pair = Pair(stem.with_suffix(".crt"), stem.with_suffix(".key"))
    start, end = (
        time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + offset))
        for offset in (-_DAY, seconds)
    )
    command: list[str | Path] = [
        *("openssl", "req", "-x509", "-subj", f"/CN={stem.name}"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"),
        *("-not_before", start, "-not_after", end),
        *("-out", pair.certificate, "-keyout", pair.key),
    ]
    subprocess.run([*command, *options], check=True, capture_output=True)
    return pair


class Authority:
    def __init__(self, folder: Path, name: str = "ca") -> None:
        self._stem = folder / name
        self._pair = _make(self._stem, _DAY)
        self.certificate = self._pair.certificate

    def issue(self, name: str, seconds: float = _DAY) -> Pair:
        """For SERVER_NAME and 127.0.0.1. It expires after `seconds`, which may be negative."""
        return _make(
            self._stem.with_name(f"{self._stem.name}-{name}"),
            seconds,
            *("-CA", self.certificate, "-CAkey", self._pair.key),
            *("-addext", "basicConstraints=CA:FALSE"),
            *("-addext", f"subjectAltName=DNS:{SERVER_NAME},IP:127.0.0.1"),
        )
