import os
import subprocess

import grpc
import pytest

from harness.pki import Authority
from harness.probes import connect
from harness.server import PROGRAMS, Server


class Site:
    """A server's and its clients' credential files."""

    token = "valid-token-0123456789"
    expired_token = "expired-token-0123456789"

    def __init__(self, folder):
        self.folder = folder
        self.log = folder / "log"
        self.ca = Authority(folder)
        self.own, self.client = self.ca.issue("server"), self.ca.issue("client")
        self.tokens = folder / "tokens"
        self.tokens.write_text(f"{self.token}\n{self.expired_token} 2020-01-01T00:00:00Z\n")
        self.tls = ["--tls-cert", self.own.certificate, "--tls-key", self.own.key]
        self.mutual = [*self.tls, "--tls-client-ca", self.ca.certificate]
        self.token_file = ["--token-file", self.tokens]

    def serve(self, *flags, **options):
        return Server("--device", "cpu", "--threads", "1", *flags, log=self.log, **options)

    def connect(self, server, pair=None, ca=None):
        files = [(ca or self.ca).certificate, *((pair.key, pair.certificate) if pair else ())]
        return connect(
            server.address, grpc.ssl_channel_credentials(*(f.read_bytes() for f in files))
        )

    def bearer(self, token=token):
        return [("authorization", f"Bearer {token}")]

    def replace(self, file, contents):
        """At one stroke, as the kubelet does."""
        (self.folder / "next").write_text(contents)
        (self.folder / "next").replace(file)

    def run(self, program, *arguments, under=(), **environment):
        command = [*under, PROGRAMS / program, *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, env=os.environ | environment, timeout=120
        )


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
