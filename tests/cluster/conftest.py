import json
import os
import socket
import subprocess
from contextlib import contextmanager

import pytest

from harness.docs import run
from harness.image import Image
from harness.pki import Authority
from harness.probes import eventually
from harness.server import ROOT


class Namespace:
    """Under the restricted pod security level."""

    def __init__(self, name):
        self.name = name
        run("kubectl", "create", "namespace", name)
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        run("kubectl", "label", "namespace", name, *levels)
        self.kubectl("create", "serviceaccount", "default")

    def kubectl(self, *arguments, stdin=None):
        return self._run("kubectl", "--warnings-as-errors", *arguments, stdin=stdin)

    def helm(self, *arguments):
        return self._run("helm", *arguments)

    def install(self, *settings):
        flags = [f"--set={setting}" for setting in settings]
        return self.helm("upgrade", "--install", "deformd", ROOT / "deploy/deformd", *flags)

    def get(self, what):
        return json.loads(self.kubectl("get", what, "--output=json"))

    def dry_run(self, manifest):
        """What the API server would store."""
        flags = "--dry-run=server", "--output=json", "--filename=-"
        return json.loads(self.kubectl("apply", *flags, stdin=manifest))

    def secret(self, name):
        return self.get(f"secret/{name}")["data"]

    def server_pod(self):
        return self.get("deployment/deformd")["spec"]["template"]["spec"]

    def load_pod(self):
        return self.dry_run(self.helm("get", "hooks", "deformd"))["spec"]["template"]["spec"]

    def _run(self, program, *arguments, stdin=None):
        command = [program, f"--namespace={self.name}", *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        # Helm prints a pod security warning, and succeeds.
        if done.returncode or (program == "helm" and done.stderr):
            raise RuntimeError(done.stderr)
        return done.stdout


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    # scripts/cluster sees to this.
    assert [name for _, name in socket.if_nameindex() if name.startswith(("en", "eth", "wl"))] == []
    logs = tmp_path_factory.mktemp("logs")

    @contextmanager
    def start(program, *flags):
        with (logs / program).open("w") as log:
            process = subprocess.Popen([program, *flags], stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    return start


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory, daemon):
    folder = tmp_path_factory.mktemp("control")
    ca = Authority(folder)
    pair, token = ca.issue("apiserver"), os.urandom(16).hex()
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": str(ca.certificate)}
    config = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    (folder / "config").touch(0o600)
    (folder / "config").write_text(json.dumps(config))
    os.environ |= {"KUBECONFIG": str(folder / "config"), "KUBECACHEDIR": str(folder / "cache")}
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "tls-cert-file": pair.certificate,
        "tls-private-key-file": pair.key,
        "token-auth-file": folder / "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": pair.certificate,
        "service-account-signing-key-file": pair.key,
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    with (
        daemon("etcd", f"--data-dir={folder}/etcd"),
        daemon("kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())) as api,
    ):
        ready = ["kubectl", "get", "--raw=/readyz"]
        eventually(lambda: api.poll() or not subprocess.run(ready, capture_output=True).returncode)
        assert api.returncode is None, f"see the logs in {folder.parent}"
        yield


@pytest.fixture
def namespace(control_plane):
    return Namespace(f"test-{os.urandom(4).hex()}")


@pytest.fixture
def operator_kinds(namespace):
    """Stand-ins for the Prometheus operator's CRDs, which accept any fields."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = []
    for kind in "ServiceMonitor", "PrometheusRule":
        names.append(f"{kind.lower()}s.monitoring.coreos.com")
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": names[-1]},
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
            },
        }
        namespace.kubectl("apply", "--filename=-", stdin=json.dumps(definition))
    namespace.kubectl("wait", "--for=condition=Established", "crd", *names)
    yield
    run("kubectl", "delete", "crd", *names)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))
