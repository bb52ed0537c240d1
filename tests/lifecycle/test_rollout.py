"""Replicas under deformd-load, with TLS and a token, found through DNS as in a cluster.

DEFORMD_ROLLOUT_REQUESTS is how many requests each replica must serve between two events.
"""

import itertools
import json
import os
import signal
import subprocess
from contextlib import ExitStack

import pytest

from harness.dns import NameServer
from harness.pki import SERVER_NAME, Authority
from harness.probes import eventually
from harness.server import PROGRAMS, Server

STAGE = int(os.environ.get("DEFORMD_ROLLOUT_REQUESTS", 50))
WORKLOADS = [
    {"name": "small", "op": "deform_conv2d", "input": [1, 8, 8, 8], "out_channels": 8, "kernel": 3},
    {
        "name": "large",
        "op": "deform_conv2d",
        "input": [1, 32, 48, 48],
        "out_channels": 32,
        "kernel": 3,
    },
    {"name": "chunked", "op": "pad", "input": [1_100_000], "pads": [[1, 1]]},
]


class Cluster(ExitStack):
    """Each new replica has a new loopback address, and is in DNS while it is ready."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._dns = self.enter_context(NameServer())
        self._hosts = (f"127.0.0.{number}" for number in itertools.count(2))
        self._port = 0
        ca = Authority(folder)
        own = ca.issue("server")
        (folder / "tokens").write_text("token-0123456789abcdef")
        token = ["--token-file", folder / "tokens"]
        self._server_flags = ["--tls-cert", own.certificate, "--tls-key", own.key, *token]
        self._client_flags = ["--tls-ca", ca.certificate, *token]
        self.replicas = []

    def add(self):
        host = next(self._hosts)
        replica = Server(
            *("--device", "cpu", "--threads", "1", "--health", "127.0.0.1:0", *self._server_flags),
            *("--drain-delay-seconds", "0.5", "--max-connection-seconds", "2"),
            listen=f"{host}:{self._port}",
            log=self._folder / host,
        )
        self._port = int(replica.address.split(":")[1])
        self.replicas.append(self.enter_context(replica))
        self._publish()

    def stop_oldest(self):
        replica = self.replicas.pop(0)
        replica.process.terminate()
        self._publish()
        assert replica.process.wait() == 0

    def kill_oldest(self):
        """It stays in DNS, as until a probe fails."""
        replica = self.replicas.pop(0)
        replica.process.kill()
        replica.process.wait()

    def start_load(self):
        (self._folder / "workloads").write_text(json.dumps(WORKLOADS))
        self._load = subprocess.Popen(
            [
                *(PROGRAMS / "deformd-load", *self._client_flags),
                *("--server", self._dns.target(SERVER_NAME, self._port), "--concurrency", "12"),
                *(
                    "--workloads",
                    self._folder / "workloads",
                    "--only",
                    "small=90,large=9,chunked=1",
                ),
                *("--check", "1", "--warmup", "0s", "--duration", "30m", "--timeout", "2m"),
                *("--json", self._folder / "json"),
            ],
        )
        self.callback(self._load.kill)

    def end_load(self):
        self._load.send_signal(signal.SIGINT)
        self._load.wait()
        return json.loads((self._folder / "json").read_text())

    def serve_a_stage(self, requests=STAGE):
        """Gives each replica's share of it."""

        def totals():
            return [each.metric("deformd_requests_total", status="OK") for each in self.replicas]

        def served():
            assert self._load.poll() is None
            counts = [now - then for now, then in zip(totals(), before, strict=True)]
            return counts if min(counts) >= requests else None

        before = totals()
        counts = eventually(served, seconds=300)
        shares = [count / sum(counts) for count in counts]
        print("shares:", *(f"{share:.0%}" for share in shares))
        return shares

    def _publish(self):
        self._dns.addresses = [replica.address.split(":")[0] for replica in self.replicas]


def test_no_request_is_lost_to_a_rolling_restart_or_a_kill(tmp_path):
    with Cluster(tmp_path) as cluster:
        for _ in range(3):
            cluster.add()
        cluster.start_load()
        cluster.serve_a_stage()
        # One goes before the next comes, as with no spare GPU.
        for _ in range(3):
            cluster.stop_oldest()
            cluster.add()
            cluster.serve_a_stage()
        cluster.kill_oldest()
        cluster.serve_a_stage()

        # Nothing but the connections' age tells the client of these.
        for _ in range(2):
            cluster.add()
            cluster.serve_a_stage()
        # Each connection is renewed in its own time.
        even = pytest.approx([0.25] * 4, abs=0.1)
        eventually(lambda: cluster.serve_a_stage(10 * STAGE) == even)
        report = cluster.end_load()
    print({key: report[key] for key in ("succeeded", "resent", "failed", "checked", "wrong")})
    assert (report["failed"], report["wrong"]) == (0, 0)
    assert report["checked"] > report["succeeded"] / 2
