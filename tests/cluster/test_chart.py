"""The chart, as a real API server takes it."""

import json

import pytest

VARIANTS = {
    "default": [],
    "cpu": ["device=cpu", "networkPolicy.enabled=false", "rollout.maxConnectionSeconds=0"],
    "everything": [
        "autoscaling.enabled=true",
        "credentials.mutualTls=true",
        "extraArgs={--lanes=2}",
    ],
    "own secrets": ["credentials.serverSecret=a", "credentials.clientSecret=b"],
}


def as_pod(spec):
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec})


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_installs_with_no_warning_under_the_restricted_level(namespace, variant):
    namespace.install(*VARIANTS[variant])
    manifest = namespace.helm("get", "manifest", "deformd")
    namespace.kubectl("replace", "--dry-run=server", "--filename=-", stdin=manifest)
    for pod in namespace.server_pod(), namespace.load_pod():
        namespace.dry_run(as_pod(pod))
    limits = namespace.server_pod()["containers"][0]["resources"]["limits"]
    assert limits.get("nvidia.com/gpu") == (None if variant == "cpu" else "1")
    assert ("kind: Secret" in manifest) == (variant != "own secrets")
    assert "ServiceMonitor" not in manifest


def test_the_level_is_really_enforced(namespace):
    namespace.install()
    with pytest.raises(RuntimeError, match="violates PodSecurity"):
        namespace.dry_run(as_pod(namespace.server_pod() | {"securityContext": {}}))


def test_every_selector_picks_the_servers_and_not_the_load_test(namespace, operator_kinds):
    namespace.install()
    servers = namespace.get("deployment/deformd")["spec"]["template"]["metadata"]["labels"]
    for selector in (
        namespace.get("service/deformd")["spec"]["selector"],
        namespace.get("service/deformd-headless")["spec"]["selector"],
        namespace.get("pdb/deformd")["spec"]["selector"]["matchLabels"],
        namespace.get("networkpolicy/deformd")["spec"]["podSelector"]["matchLabels"],
    ):
        assert selector == servers
    scraped = namespace.get("servicemonitor/deformd")["spec"]["selector"]["matchLabels"]
    assert (
        scraped.items() <= namespace.get("service/deformd-headless")["metadata"]["labels"].items()
    )
    job = namespace.dry_run(namespace.helm("get", "hooks", "deformd"))
    assert not servers.items() <= job["spec"]["template"]["metadata"]["labels"].items()


def test_an_upgrade_keeps_the_credentials_and_renews_only_what_was_deleted(namespace):
    def secrets():
        return [namespace.secret(f"deformd-{role}") for role in ("ca", "client", "server")]

    namespace.install()
    first = secrets()
    namespace.install("replicas=3", "credentials.mutualTls=true")
    assert secrets() == first

    namespace.kubectl("delete", "secret/deformd-server")
    namespace.install()
    *others, server = secrets()
    assert others == first[:2]
    assert server["tls.key"] != first[2]["tls.key"]
    assert server["ca.crt"] == first[2]["ca.crt"]


def test_the_grace_period_follows_the_drain(namespace):
    namespace.install("rollout.drainSeconds=100")
    assert namespace.server_pod()["terminationGracePeriodSeconds"] > 10 + 100 + 10


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("device=tpu", "cuda or cpu"), ("credentials.serverSecret=a", "name both")],
)
def test_mistakes_are_named(namespace, setting, cause):
    with pytest.raises(RuntimeError, match=cause):
        namespace.install(setting)
