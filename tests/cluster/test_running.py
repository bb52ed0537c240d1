"""The image's programs with the chart's arguments, and a real Prometheus watching them."""

import itertools
import json
import math
import re
import subprocess
import threading
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import pytest

import deformd
from deformd import _wire
from harness.docs import run
from harness.probes import connect, eventually, first_answer, is_serving
from harness.server import ROOT, Server

LOAD = "loadTest.args={--only=centernet-deep,--concurrency=4,--duration=3s}"


def passes(probe):
    return is_serving("127.0.0.1:{port}".format(**probe["grpc"]), probe["grpc"]["service"])


@contextmanager
def serving(namespace, image):
    pod = namespace.server_pod()
    image.mount_secrets(pod, namespace.secret)
    image.mount_secrets(namespace.load_pod(), namespace.secret)
    image.path("/etc/hosts").write_text(
        f"127.0.0.1 deformd-headless.{namespace.name}.svc.cluster.local\n"
    )
    with image.start(pod) as server:
        assert server.stdout.readline().startswith("deformd ready")
        yield server


def run_load_test(namespace, image):
    with image.start(namespace.load_pod()) as load:
        print(load.stdout.read())
        assert load.wait() == 0


@pytest.mark.parametrize("mutual", ["false", "true"])
def test_one_install_gives_a_secured_service(namespace, image, mutual):
    namespace.install(
        "device=cpu", "rollout.drainDelaySeconds=3", f"credentials.mutualTls={mutual}", LOAD
    )
    container = namespace.server_pod()["containers"][0]
    with serving(namespace, image) as server:
        status = Path(f"/proc/{server.pid}/status").read_text()
        assert "Uid:\t65532\t65532" in status
        assert "CapEff:\t0000000000000000" in status
        assert all(
            passes(container[f"{kind}Probe"]) for kind in ("startup", "readiness", "liveness")
        )
        assert first_answer(connect("127.0.0.1:8001"), "/any.Service/Method")[0] == "UNAVAILABLE"
        with (
            client(image, token_file=None) as stranger,
            pytest.raises(deformd.UnauthenticatedError),
        ):
            stranger.describe()
        run_load_test(namespace, image)

        server.terminate()
        eventually(lambda: not passes(container["readinessProbe"]))
        assert passes(container["livenessProbe"])
        assert server.wait() == 0


def test_the_gpu_arguments_are_accepted_and_never_fall_back_to_the_cpu(namespace, image, capfd):
    namespace.install()
    with image.start(namespace.server_pod()) as server:
        assert server.wait() == 1
    assert "no GPU is usable" in json.loads(capfd.readouterr().err)["message"]


def test_the_sidecar_passes_tensors_through_shared_memory(namespace, image):
    pod = namespace.dry_run((ROOT / "deploy/sidecar.yaml").read_text())["spec"]
    (sidecar,) = pod["initContainers"]
    sidecar["args"] = [argument.replace("=cuda", "=cpu") for argument in sidecar["args"]]
    for mount in sidecar["volumeMounts"]:
        image.path(mount["mountPath"]).mkdir()
        image.path(mount["mountPath"]).chmod(0o777)
    with image.start(pod | {"containers": [sidecar]}) as server:
        assert server.stdout.readline().startswith("deformd ready")
        assert passes(sidecar["startupProbe"])
        with image.start(pod) as load:
            assert load.wait() == 0


def test_an_insecure_server_beyond_loopback_is_sent_no_token(image, tmp_path):
    """It is here for the network namespace, in which such an address reaches nobody else."""
    run("ip", "address", "add", "198.51.100.1/32", "dev", "lo")
    programs = image.path("/opt/deformd/bin")
    (token := tmp_path / "token").write_text("token-0123456789abcdef")
    with Server("--insecure", listen="198.51.100.1:0", programs=programs) as server:
        command = [programs / "deformctl", "ops", "--server", server.address]
        assert "deform_conv2d" in run(*command)
        refused = subprocess.run([*command, "--token-file", token], capture_output=True, text=True)
        assert "a token needs TLS" in refused.stderr
        with pytest.raises(deformd.UnavailableError, match="a token needs TLS"):
            deformd.Client(
                server.address, credentials=deformd.Credentials(token_file=token)
            ).describe()


def client(image, **changes):
    names = {
        "ca_file": "ca.crt",
        "certificate_file": "tls.crt",
        "key_file": "tls.key",
        "token_file": "token",
    }
    files = {role: image.path(f"/etc/deformd/client/{name}") for role, name in names.items()}
    credentials = deformd.Credentials(server_name="deformd", **files | changes)
    return deformd.Client("127.0.0.1:8001", credentials=credentials, retry_for=0)


def ask_prometheus(path, **parameters):
    url = f"http://127.0.0.1:9090/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
        return json.load(answer)["data"]


def values_of(query):
    return [float(series["value"][1]) for series in ask_prometheus("query", query=query)["result"]]


def is_scraped():
    with suppress(OSError):
        return values_of("deformd_info")


def dashboard_queries(namespace):
    dashboard = namespace.get("configmap/deformd-dashboard")["data"]["deformd.json"]
    for name, value in {
        "namespace": namespace.name,
        "job": "deformd",
        "__rate_interval": "5m",
    }.items():
        dashboard = dashboard.replace(f"${name}", value)
    return {
        panel["title"]: panel["targets"][0]["expr"] for panel in json.loads(dashboard)["panels"]
    }


def autoscaling_queries(namespace):
    # kubectl reads the YAML.
    values = (
        "apiVersion: v1\nkind: Values\n" + (ROOT / "deploy/prometheus-adapter.yaml").read_text()
    )
    parsed = namespace.kubectl(
        "label", "--local", "--filename=-", "--output=json", "a=b", stdin=values
    )
    rules = {rule["name"]["as"]: rule for rule in json.loads(parsed)["rules"]["custom"]}
    queries = {}
    for metric in namespace.get("hpa/deformd")["spec"]["metrics"]:
        if metric["type"] == "Pods":
            name = metric["pods"]["metric"]["name"]
            series = ask_prometheus("series", **{"match[]": rules[name]["seriesQuery"]})[0]
            fields = {"Series": series["__name__"], "GroupBy": "pod", "LabelMatchers": 'pod="a"'}
            queries[name] = re.sub(r"<<\.(\w+)>>", "%(\\1)s", rules[name]["metricsQuery"]) % fields
    return queries


def cause_trouble(image):
    """Once each: a refused call, a timeout and a full budget."""
    with client(image, token_file=None) as stranger, suppress(deformd.UnauthenticatedError):
        stranger.describe()
    with client(image) as caller:
        head = {
            "op": "pad",
            "inputs": [
                {"name": "input", "dtype": "DATA_TYPE_UINT8", "shape": [24 << 20], "chunked": True}
            ],
            "attributes": {"pads": {"string_value": "0,0"}},
        }
        header = {"request": head, "timeout": {"nanos": 100_000_000}}
        frames = [_wire.StreamRequest(id=n, header=header).SerializeToString() for n in range(8)]
        ended = threading.Event()
        connection = caller._connection
        results = connection._stream(
            itertools.chain(frames, iter(ended.wait, True)), metadata=connection._headers()
        )
        codes = {_wire.StreamResponse.FromString(next(results)).result.code for _ in frames}
        ended.set()
    assert codes == {
        grpc.StatusCode.DEADLINE_EXCEEDED.value[0],
        grpc.StatusCode.RESOURCE_EXHAUSTED.value[0],
    }


def test_prometheus_can_evaluate_every_query(namespace, operator_kinds, image, daemon, tmp_path):
    namespace.install(
        "device=cpu", "autoscaling.enabled=true", "extraArgs={--host-memory=256MiB}", LOAD
    )
    rules = namespace.get("prometheusrule/deformd")["spec"]
    (endpoint,) = namespace.get("servicemonitor/deformd")["spec"]["endpoints"]
    ports = namespace.get("service/deformd-headless")["spec"]["ports"]
    (port,) = (port["port"] for port in ports if port["name"] == endpoint["port"])
    target = {"targets": [f"127.0.0.1:{port}"], "labels": {"namespace": namespace.name, "pod": "a"}}
    job = {"job_name": endpoint["relabelings"][0]["replacement"], "static_configs": [target]}
    intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (tmp_path / "rules").write_text(json.dumps(rules))
    (tmp_path / "config").write_text(
        json.dumps({"global": intervals, "rule_files": ["rules"], "scrape_configs": [job]})
    )
    flags = f"--config.file={tmp_path}/config", f"--storage.tsdb.path={tmp_path}/data"

    def raised():
        return {alert["labels"]["alertname"] for alert in ask_prometheus("alerts")["alerts"]}

    with daemon("prometheus", "--web.listen-address=127.0.0.1:9090", *flags):
        with serving(namespace, image):
            eventually(is_scraped)
            run_load_test(namespace, image)
            eventually(lambda: not raised() & {"DeformdDown", "DeformdRequestsFailing"})
            image.path("/etc/deformd/server/tls.key").write_text("spoilt")
            expected = {"RequestsFailing", "Overloaded", "CallsRefused", "CredentialsStale"}
            eventually(
                lambda: cause_trouble(image) or {f"Deformd{x}" for x in expected} <= raised()
            )

            # Without its threshold, an alert that is quiet must still have something to measure.
            alerts = {rule["alert"]: rule["expr"] for rule in rules["groups"][0]["rules"]}
            queries = {
                name: re.fullmatch(r"(.*) [<>] [\d.]+", expr)[1] for name, expr in alerts.items()
            }
            autoscaling = autoscaling_queries(namespace)
            for name, query in (queries | dashboard_queries(namespace) | autoscaling).items():
                values = [value for value in values_of(query) if math.isfinite(value)]
                print(f"{name}: {values}")
                assert values, query
                assert max(values) > 0 or name not in autoscaling
            assert len(autoscaling) == 2
        eventually(lambda: {"DeformdDown", "DeformdReplicaDown"} <= raised())
        loaded = ask_prometheus("rules")["groups"][0]["rules"]
        assert {rule["name"]: rule["health"] for rule in loaded} == dict.fromkeys(alerts, "ok")
