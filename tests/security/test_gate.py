"""Which calls a server admits."""

import shutil
import socket
import time

import pytest

from harness.pki import Authority
from harness.probes import connect, eventually, first_answer, is_serving
from harness.reflection import all_methods

DESCRIBE = "/deformd.v1.OperatorService/Describe"
OK = ("OK", "")


def refusal(credential, verdict):
    return "UNAUTHENTICATED", f"the {credential} is {verdict}"


def every_method(channel, headers=()):
    methods = all_methods(channel, headers)
    assert {DESCRIBE, "/inference.GRPCInferenceService/ModelStreamInfer"} < set(methods)
    return [*methods, "/a.FutureService/Method"]


@pytest.mark.parametrize("transport", ["tls", "mutual tls", "plaintext", "unix socket"])
def test_every_method_needs_a_valid_token(site, transport):
    flags = {"tls": site.tls, "mutual tls": site.mutual}.get(transport, [])
    listen = f"unix:{site.folder}/socket" if transport == "unix socket" else "127.0.0.1:0"
    attempts = [
        ("missing", []),
        ("missing", [("authorization", f"Basic {site.token}")]),
        ("wrong", site.bearer(site.token[:-1])),
        ("wrong", site.bearer(site.token + "0")),
        ("expired", site.bearer(site.expired_token)),
    ]
    with site.serve(*flags, *site.token_file, "--log-requests", "all", listen=listen) as server:
        channel = site.connect(server, site.client) if flags else connect(server.address)
        methods = every_method(channel, site.bearer())
        for method in methods:
            # First, since a connection must not stay trusted after one good call.
            code, _ = first_answer(channel, method, site.bearer())
            assert code not in ("UNAUTHENTICATED", "UNAVAILABLE"), method
            for verdict, headers in attempts:
                assert first_answer(channel, method, headers) == refusal("bearer token", verdict)
        assert server.metric("deformd_unauthenticated_calls_total") == len(methods) * len(attempts)
        channel.close()
    assert "token-0123" not in site.log.read_text()


def test_every_method_needs_a_valid_certificate(site):
    stranger = Authority(site.folder, "stranger").issue("client")
    with site.serve(*site.mutual) as server:
        with site.connect(server, site.client) as channel:
            methods = every_method(channel)
            assert first_answer(channel, DESCRIBE) == OK
        pairs = [None, stranger, site.ca.issue("expired", seconds=-60)]
        for channel in [connect(server.address), *(site.connect(server, pair) for pair in pairs)]:
            # The handshake fails, so no call gets as far as a status of the server's.
            assert {first_answer(channel, method)[0] for method in methods} == {"UNAVAILABLE"}
        assert server.metric("deformd_requests_total") == 0


def test_a_certificate_that_expires_loses_its_open_connection(site):
    expired = refusal("client certificate", "expired")
    with site.serve(*site.mutual) as server:
        methods = every_method(site.connect(server, site.client))
        with site.connect(server, site.ca.issue("brief", seconds=4)) as channel:
            assert first_answer(channel, DESCRIBE) == OK
            eventually(lambda: first_answer(channel, DESCRIBE) == expired)
            assert {first_answer(channel, method) for method in methods} == {expired}


def test_tokens_rotate_and_can_all_be_revoked(site):
    fresh = "fresh-token-0123456789"
    with site.serve(*site.token_file) as server, connect(server.address) as channel:

        def admits(token):
            return first_answer(channel, DESCRIBE, site.bearer(token)) == OK

        # As an editor on Windows saves it.
        site.replace(site.tokens, f"\ufeff# Team A\r\n\r\n  {fresh}\t2999-01-01T00:00:00Z \r\n")
        eventually(lambda: admits(fresh))
        assert not admits(site.token)

        site.replace(site.tokens, f"{site.token}\nshort-secret\n")
        eventually(lambda: server.metric("deformd_credentials_stale"))
        assert admits(fresh)
        assert not admits(site.token)

        site.replace(site.tokens, "")
        eventually(lambda: not admits(fresh))
    assert "line 2: expected a token" in site.log.read_text()
    assert "short-secret" not in site.log.read_text()


def test_certificates_rotate_without_dropping_a_connection(site):
    new = Authority(site.folder, "new")
    own, client = new.issue("server", seconds=7200), new.issue("client")
    trusted = shutil.copy(site.ca.certificate, site.folder / "trusted.crt")
    with site.serve(*site.tls, "--tls-client-ca", trusted) as server:

        def admits(pair, ca):
            with site.connect(server, pair, ca) as channel:
                return first_answer(channel, DESCRIBE) == OK

        earlier = site.connect(server, site.client)
        assert first_answer(earlier, DESCRIBE) == OK

        # Halfway, the certificate is not the key's.
        site.replace(site.own.certificate, own.certificate.read_text())
        eventually(lambda: server.metric("deformd_credentials_stale"))
        assert admits(site.client, site.ca)

        site.replace(site.own.key, own.key.read_text())
        site.replace(trusted, new.certificate.read_text())
        eventually(lambda: admits(client, new))
        assert not admits(site.client, new)
        assert first_answer(earlier, DESCRIBE) == OK
        expiry = server.metric("deformd_certificate_expiry_timestamp_seconds")
        assert expiry == pytest.approx(time.time() + 7200, abs=600)


def test_the_health_port_needs_no_credentials_and_offers_nothing_else(site):
    with site.serve(*site.mutual, *site.token_file, "--health", "127.0.0.1:0") as server:
        assert all(is_serving(server.health, name) for name in ("", "liveness", "readiness"))
        with site.connect(server, site.client) as main, connect(server.health) as channel:
            for method in every_method(main, site.bearer()):
                expected = "OK" if method.startswith("/grpc.health.") else "UNIMPLEMENTED"
                assert first_answer(channel, method)[0] == expected, method


def test_unsound_files_stop_the_start(site):
    expired = site.ca.issue("expired", seconds=-60)
    (empty := site.folder / "empty").write_text("# Nobody\n")
    (prefixed := site.folder / "prefixed").write_text(f"{site.token} {site.token}\n")
    cases = {
        "needs both --tls-cert and --tls-key": site.tls[:2],
        "TLS needs both": ["--tls-client-ca", site.ca.certificate],
        "is not the key of": [*site.tls[:3], site.client.key],
        "expected a private key in PEM": [*site.tls[:3], site.tokens],
        "expected a certificate in PEM": [*site.tls, "--tls-client-ca", empty],
        "the certificate expired at": ["--tls-cert", expired.certificate, "--tls-key", expired.key],
        "No such file": ["--token-file", site.folder / "none"],
        "expected a file": ["--token-file", ""],
        "holds no token": ["--token-file", empty],
        "line 1: expected nothing after the token": ["--token-file", prefixed],
    }
    for cause, flags in cases.items():
        ended = site.run("deformd", "--device", "cpu", "--listen", "127.0.0.1:0", *flags)
        assert ended.returncode != 0
        assert cause in ended.stderr
        assert site.token not in ended.stderr


def test_listening_beyond_loopback_needs_tls_with_authentication(site):
    # No host has this address, which is for documentation. So a server that is allowed to listen
    # fails one step later, and nothing is ever exposed.
    def message(*flags):
        return site.run("deformd", "--device", "cpu", "--listen", "203.0.113.7:0", *flags).stderr

    for flags in [], site.tls, site.token_file:
        assert "is beyond loopback, which needs --tls-cert" in message(*flags)
    for flags in site.mutual, [*site.tls, *site.token_file], ["--insecure"]:
        assert "cannot listen on '203.0.113.7:0'" in message(*flags)


@pytest.mark.parametrize("flag", ["--listen", "--health", "--metrics"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_taken_port_is_not_shared(site, flag, host):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        ports = {"--listen": "127.0.0.1:0", "--metrics": "127.0.0.1:0"}
        ports[flag] = f"{host}:{taken.getsockname()[1]}"
        ended = site.run("deformd", "--device", "cpu", *(f"{k}={v}" for k, v in ports.items()))
    assert ended.returncode == 1
    assert "it is in use" in ended.stderr
