"""TLS and bearer tokens."""

import contextlib
import os
import time
from pathlib import Path
from typing import TypeAlias

import grpc

File: TypeAlias = str | os.PathLike[str] | None
Headers: TypeAlias = tuple[tuple[str, str], ...]

_RELOAD_SECONDS = 1.0


def _read_first_token(file: Path) -> str:
    for line in file.read_text("utf-8-sig", "replace").splitlines():
        if (fields := line.split()) and not fields[0].startswith("#"):
            if fields[0].isascii() and fields[0].isprintable():
                return fields[0]
            break
    raise ValueError(f"{file} holds no token of printable ASCII characters")


def _read_pem(file: File) -> bytes | None:
    if file is None:
        return None
    text = Path(file).read_bytes().removeprefix(b"\xef\xbb\xbf")
    if b"-----BEGIN " not in text:
        raise ValueError(f"{file} is not in PEM")
    return text


class Credentials:
    """How a client proves itself and checks its servers. With no arguments, it does neither."""

    def __init__(
        self,
        *,
        tls: bool = False,
        ca_file: File = None,
        certificate_file: File = None,
        key_file: File = None,
        server_name: str | None = None,
        token_file: File = None,
    ) -> None:
        """Reads the files. The token's is read again when it changes.

        Args:
            tls: Uses TLS, as each of the next four does.
            ca_file: Who may sign the server's certificate; by default, gRPC's public list.
            certificate_file: The client's own certificate, for mutual TLS.
            key_file: That certificate's key.
            server_name: The name on the server's certificate, if not the address's host.
            token_file: Its first token goes with every call; without TLS, only within this host.
        """
        if (certificate_file is None) != (key_file is None):
            raise ValueError("a client's certificate and key are needed together")
        pems = [_read_pem(file) for file in (ca_file, key_file, certificate_file)]
        self._tls = grpc.ssl_channel_credentials(*pems) if tls or server_name or any(pems) else None
        self._options = [("grpc.ssl_target_name_override", server_name)] if server_name else []
        self._token_file = None if token_file is None else Path(token_file)
        self._token = self._token_file and _read_first_token(self._token_file)
        self._read_at = time.monotonic()

    @classmethod
    def from_environment(cls) -> "Credentials":
        """From the variables that deformctl reads too."""
        given = {name: value for name, value in os.environ.items() if value}
        return cls(
            ca_file=given.get("DEFORMD_TLS_CA"),
            certificate_file=given.get("DEFORMD_TLS_CERT"),
            key_file=given.get("DEFORMD_TLS_KEY"),
            server_name=given.get("DEFORMD_TLS_SERVER_NAME"),
            token_file=given.get("DEFORMD_TOKEN_FILE"),
        )

    def _for_channel(self, address: str) -> grpc.ChannelCredentials | None:
        if self._tls or not self._token:
            return self._tls
        # Local credentials are plaintext, and drop a connection that turns out not to be local.
        kinds = grpc.LocalConnectionType
        unix = address.startswith("unix:")
        return grpc.local_channel_credentials(kinds.UDS if unix else kinds.LOCAL_TCP)

    # gRPC's call credentials would start a thread for each call.
    def _headers(self) -> Headers:
        if self._token_file is None:
            return ()
        if time.monotonic() >= self._read_at + _RELOAD_SECONDS:
            self._read_at = time.monotonic()
            with contextlib.suppress(OSError, ValueError):
                self._token = _read_first_token(self._token_file)
        return (("authorization", f"Bearer {self._token}"),)
