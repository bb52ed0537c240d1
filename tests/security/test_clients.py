"""The clients and tools, with a server that wants both a certificate and a token."""

import asyncio
import json
import subprocess

import numpy as np
import pytest
import tritonclient.grpc as triton

import deformd
from harness.pki import SERVER_NAME, Authority
from harness.probes import eventually
from harness.server import PROGRAMS

SMALL, LARGE = np.arange(4, dtype=np.uint8), np.ones(5 << 20, np.uint8)


@pytest.fixture
def server(site):
    with site.serve(*site.mutual, *site.token_file, "--shared-memory") as running:
        yield running


@pytest.fixture
def variables(site):
    return {
        "DEFORMD_TLS_CA": str(site.ca.certificate),
        "DEFORMD_TLS_CERT": str(site.client.certificate),
        "DEFORMD_TLS_KEY": str(site.client.key),
        "DEFORMD_TOKEN_FILE": str(site.tokens),
    }


def pad(client, array=SMALL):
    return client.run("pad", {"input": array}, pads=(0, 0))


def load_flags(site, server, array):
    np.save(site.folder / "input.npy", array)
    traffic = ["--op", "pad", "--in", f"input={site.folder}/input.npy", "--attr", "pads=0,0"]
    return ["--server", server.address, *traffic, "--warmup", "0s", "--json", site.folder / "json"]


def test_deformctl(site, server, variables):
    def ops(*flags, **changes):
        return site.run(
            "deformctl", "ops", "--server", server.address, *flags, **variables | changes
        )

    assert "deform_conv2d" in ops().stdout
    assert "deform_conv2d" in ops("--tls-server-name", SERVER_NAME).stdout
    (wrong := site.folder / "wrong").write_text("wrong-token-0123456789")
    expired = site.ca.issue("expired", seconds=-60)
    failures = {
        "refused the call: the bearer token is wrong": ops("--token-file", wrong),
        "the bearer token is missing": ops(DEFORMD_TOKEN_FILE=""),
        "TLS handshake failed: Hostname Verification": ops("--tls-server-name", "another.test"),
        "TLS handshake failed: self-signed certificate": ops(
            "--tls-ca", Authority(site.folder, "other").certificate
        ),
        "the certificate expired at": ops(
            "--tls-cert", expired.certificate, "--tls-key", expired.key
        ),
        "No such file": ops("--tls-ca", site.folder / "none"),
        "are needed together": ops(DEFORMD_TLS_KEY=""),
        "it may need TLS or a client certificate": ops(**dict.fromkeys(variables, "")),
    }
    for cause, ended in failures.items():
        assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
        assert cause in ended.stderr


@pytest.mark.parametrize(
    ("array", "memory"), [(SMALL, "socket"), (LARGE, "socket"), (SMALL, "system")]
)
def test_deformd_load(site, server, variables, array, memory):
    flags = [*load_flags(site, server, array), "--memory", memory, "--concurrency", "8"]
    ended = site.run("deformd-load", *flags, "--duration", "50ms", "--check", "1", **variables)
    assert ended.returncode == 0, ended.stderr
    assert json.loads((site.folder / "json").read_text())["checked"] > 0


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:{}/socket"])
def test_a_token_needs_no_tls_within_a_host(site, listen):
    with site.serve(*site.token_file, listen=listen.format(site.folder)) as server:
        assert site.run("deformctl", "ops", "--server", server.address, *site.token_file).stdout
        credentials = deformd.Credentials(token_file=site.tokens)
        with deformd.Client(server.address, credentials=credentials) as client:
            pad(client)


def test_running_clients_follow_their_token_file(site, server, variables, monkeypatch):
    fresh, own = "fresh-token-0123456789", site.folder / "own-token"
    own.write_text(fresh)
    for name, value in (variables | {"DEFORMD_TOKEN_FILE": str(own)}).items():
        monkeypatch.setenv(name, value)

    def succeeds():
        try:
            return pad(client)
        except deformd.UnauthenticatedError:
            return None

    with deformd.Client(server.address) as client:
        assert not succeeds()
        own.write_text(site.token)
        eventually(succeeds)

    def served():
        return server.metric("deformd_requests_total", status="OK")

    command = [PROGRAMS / "deformd-load", *load_flags(site, server, SMALL), "--rate", "50"]
    before = served()
    with subprocess.Popen([*command, "--duration", "5m"], stdout=subprocess.DEVNULL) as load:
        try:
            eventually(lambda: served() > before + 5)
            refused = server.metric("deformd_unauthenticated_calls_total")
            site.replace(site.tokens, fresh)
            eventually(lambda: server.metric("deformd_unauthenticated_calls_total") > refused)
            before = served()
            site.replace(own, fresh)
            eventually(lambda: served() > before + 5)
        finally:
            load.kill()


@pytest.mark.parametrize("shared_memory", [False, True])
@pytest.mark.parametrize("array", [SMALL, LARGE], ids=["one message", "chunks"])
def test_python(site, server, array, shared_memory):
    files = {
        "ca_file": site.ca.certificate,
        "certificate_file": site.client.certificate,
        "key_file": site.client.key,
    }
    good = deformd.Credentials(**files, server_name=SERVER_NAME, token_file=site.tokens)

    def blocking(credentials):
        with deformd.Client(
            server.address, credentials=credentials, shared_memory=shared_memory
        ) as client:
            return pad(client, array)

    async def awaited(credentials):
        async with deformd.AsyncClient(
            server.address, credentials=credentials, shared_memory=shared_memory
        ) as client:
            return await pad(client, array)

    for run in blocking, lambda credentials: asyncio.run(awaited(credentials)):
        np.testing.assert_array_equal(run(good)["output"], array)
        with pytest.raises(deformd.UnauthenticatedError, match="the bearer token is missing"):
            run(deformd.Credentials(**files))


def test_the_stock_triton_client(site, server):
    client = triton.InferenceServerClient(
        server.address,
        ssl=True,
        root_certificates=str(site.ca.certificate),
        private_key=str(site.client.key),
        certificate_chain=str(site.client.certificate),
    )
    tensor = triton.InferInput("input", SMALL.shape, "UINT8").set_data_from_numpy(SMALL)
    call = {"model_name": "pad", "inputs": [tensor], "parameters": {"pads": "1,0"}}
    assert client.infer(**call, headers=dict(site.bearer())).as_numpy("output").shape == (5,)
    with pytest.raises(triton.InferenceServerException, match="the bearer token is missing"):
        client.infer(**call)
