"""A real kube-apiserver, with Pod Security "restricted", judges the rendered manifests."""

import copy
import json
import secrets
import subprocess
import uuid

import pytest

from tests.deploy.support import (
    KUBERNETES,
    SCORER,
    background,
    find,
    free_ports,
    pod_and_container,
    render,
)
from tests.support.certificates import make_certificate
from tests.support.programs import require
from tests.support.server import eventually

NEEDS_CRDS = {"PodMonitor", "PrometheusRule"}
OVERLAYS = [
    ("base",),
    ("base", "catalog"),
    ("base", "redis"),
    ("base", "mtls"),
    ("base", "catalog", "decision-log"),
    (SCORER, "decision-log"),
    ("base", "monitoring"),
    ("examples/production",),
    (SCORER,),
    (SCORER, "catalog"),
    (SCORER, "redis", "monitoring"),
]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Runs kubectl against an API server and an etcd of its own, both on loopback alone."""
    folder = tmp_path_factory.mktemp("cluster")
    store_port, peer_port, port = free_ports(3)
    store, peer = f"http://127.0.0.1:{store_port}", f"http://127.0.0.1:{peer_port}"
    cert, key = make_certificate(folder, "api")
    token = secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "kubeconfig").touch()
    etcd = [
        require("etcd"),
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    api_server = [
        require("kube-apiserver"),
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # the reconciler refuses a loopback address
        f"--secure-port={port}",
        f"--tls-cert-file={cert}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={folder / 'tokens'}",
        "--authorization-mode=RBAC",
        f"--service-account-issuer=https://127.0.0.1:{port}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=10.96.0.0/24",
    ]
    client = [
        require("kubectl"),
        f"--kubeconfig={folder / 'kubeconfig'}",
        f"--cache-dir={folder / 'cache'}",
        f"--server=https://127.0.0.1:{port}",
        f"--certificate-authority={cert}",
        f"--token={token}",
    ]

    def call(*arguments, objects=()):
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})
        return subprocess.run([*client, *arguments], input=document, capture_output=True, text=True)

    with background(etcd, folder / "etcd.log"), background(api_server, folder / "api.log") as process:

        def ready():
            assert process.poll() is None, (folder / "api.log").read_text()
            return call("get", "--raw=/readyz").returncode == 0

        eventually(ready, 180)
        yield call


def apply(kubectl, objects):
    """Apply objects in a new restricted namespace, and a pod of each workload, as its controller would."""
    named = {each["metadata"].get("namespace") for each in objects} - {None}
    namespace = named.pop() if named else uuid.uuid4().hex
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    setting = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
    ]
    pods = [pod_of(each) for each in objects if each["kind"] in ("Deployment", "StatefulSet")]
    flags = [f"--namespace={namespace}", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    return kubectl("apply", *flags, objects=[*setting, *objects, *pods])


def pod_of(workload):
    pod = copy.deepcopy(workload["spec"]["template"])
    pod["metadata"]["name"] = f"{workload['metadata']['name']}-0"
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        pod["spec"].setdefault("volumes", []).append(
            {"name": name, "persistentVolumeClaim": {"claimName": name}}
        )
    return {"apiVersion": "v1", "kind": "Pod", **pod}


@pytest.mark.parametrize("overlay", OVERLAYS, ids="+".join)
def test_it_is_accepted_without_a_warning(kubectl, overlay):
    objects = [each for each in render(*overlay) if each["kind"] not in NEEDS_CRDS]
    done = apply(kubectl, objects)
    assert (done.returncode, done.stderr) == (0, "")
    for each in objects:
        assert f"/{each['metadata']['name']} created" in done.stdout


def test_the_overlays_cover_every_component_and_example():
    named = {part.rpartition("/")[2] for overlay in OVERLAYS for part in overlay} | {"sidecar"}
    assert {path.name for path in KUBERNETES.glob("*/*") if path.is_dir()} <= named


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"securityContext": {}}, "violates PodSecurity"), ({"livenesProbe": {}}, "unknown field")],
)
def test_this_cluster_would_notice_a_fault(kubectl, change, complaint):
    objects = copy.deepcopy(render("base"))
    pod_and_container(find(objects, "Deployment"))[1].update(change)
    done = apply(kubectl, objects)
    assert done.returncode != 0
    assert complaint in done.stderr
