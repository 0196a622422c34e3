"""What an API server does not check: that the files agree with each other and with the product."""

import dataclasses
import json
import re
import sys
import tomllib

import pytest

from slatewise.config.file import load_config
from slatewise.service.options import ServerOptions
from tests.deploy.node import image_env, image_instructions
from tests.deploy.support import (
    DEPLOY,
    KUBERNETES,
    SCORER,
    find,
    literal_env,
    pod_and_container,
    read_yaml,
    render,
    run,
)
from tests.support.programs import ROOT, require

MIB = 2**20
BOTH = pytest.mark.parametrize("resource", ["base", SCORER])


def server_of(*overlay):
    return pod_and_container(find(render(*overlay), "Deployment"))


def selects(selector, labels):
    required = [each["key"] for each in selector.get("matchExpressions", []) if each["operator"] == "Exists"]
    return selector.get("matchLabels", {}).items() <= labels.items() and set(required) <= labels.keys()


def test_the_generated_files_are_current(tmp_path):
    run(sys.executable, "-m", "deploy.generate", tmp_path, cwd=ROOT)
    fresh = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(fresh) == 2
    for path in fresh:
        assert (DEPLOY / path.relative_to(tmp_path)).read_bytes() == path.read_bytes(), "run `make generate`"


def test_the_operator_gets_the_rules_that_prometheus_loads_and_the_dashboard():
    objects = render("base", "monitoring")
    assert find(objects, "PrometheusRule")["spec"] == read_yaml(DEPLOY / "prometheus/rules.yaml")
    for kind in ("PrometheusRule", "PodMonitor"):
        assert "release" in find(objects, kind)["metadata"]["labels"]
    dashboard = find(objects, "ConfigMap", "slatewise-dashboard")
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert json.loads(dashboard["data"]["slatewise.json"])["uid"] == "slatewise"


@BOTH
def test_the_pod_monitor_finds_the_admin_port(resource):
    objects = render(resource, "monitoring")
    monitor, labels = find(objects, "PodMonitor")["spec"], find(objects, "Deployment")["spec"]["template"]
    assert selects(monitor["selector"], labels["metadata"]["labels"])
    assert monitor["jobLabel"] in labels["metadata"]["labels"]
    (endpoint,) = monitor["podMetricsEndpoints"]
    assert {"name": endpoint["port"], "containerPort": 9464} in server_of(resource)[1]["ports"]


def test_selectors_find_the_server_and_leave_a_scorer_alone():
    objects = render("base", "redis")
    server = find(objects, "Deployment")["spec"]["template"]
    scorer = find(render(SCORER), "Deployment")["spec"]["template"]
    selectors = [
        {"matchLabels": find(objects, "Service", "slatewise")["spec"]["selector"]},
        find(objects, "PodDisruptionBudget")["spec"]["selector"],
        find(objects, "NetworkPolicy", "slatewise")["spec"]["podSelector"],
        find(objects, "NetworkPolicy", "slatewise-to-redis")["spec"]["podSelector"],
        *(each["labelSelector"] for each in server["spec"]["topologySpreadConstraints"]),
    ]
    for selector in selectors:
        assert selects(selector, server["metadata"]["labels"])
        assert not selects(selector, scorer["metadata"]["labels"])


def test_the_sidecar_is_native_and_is_the_base_s_container():
    (base_pod, base), (pod, sidecar) = server_of("base"), server_of(SCORER)
    assert pod["initContainers"] == [sidecar]
    assert sidecar["restartPolicy"] == "Always"
    assert [each["name"] for each in pod["containers"]] == ["scorer"]
    assert pod["volumes"] == base_pod["volumes"]
    for field in base.keys() - {"image", "env", "ports", "resources"}:
        assert sidecar[field] == base[field]


def test_every_variable_is_one_that_the_server_reads():
    read = {f"SLATEWISE_{field.name.upper()}" for field in dataclasses.fields(ServerOptions)}
    containers = [server_of("base", "mtls", "decision-log")[1], server_of(SCORER, "decision-log")[1]]
    names = {name for env in (image_env(), *map(literal_env, containers)) for name in env}
    assert {name for name in names if name.startswith("SLATEWISE_")} <= read


@BOTH
def test_the_decision_log_is_on_its_claim_and_fits_it(resource):
    pod, container = server_of(resource, "decision-log")
    claim, env = find(render(resource, "decision-log"), "PersistentVolumeClaim"), literal_env(container)
    name = claim["metadata"]["name"]
    assert {"name": name, "persistentVolumeClaim": {"claimName": name}} in pod["volumes"]
    assert {"name": name, "mountPath": env["SLATEWISE_DECISION_LOG"].rpartition("/")[0]} in container[
        "volumeMounts"
    ]
    room = int(claim["spec"]["resources"]["requests"]["storage"].removesuffix("Gi")) * 1024 * MIB
    assert int(env["SLATEWISE_DECISION_LOG_BYTES"]) < room


def test_shutdown_fits_in_the_grace_period():
    pod, container = server_of("base")
    env = literal_env(container)
    seconds = float(env["SLATEWISE_SHUTDOWN_DELAY"]) + float(env["SLATEWISE_SHUTDOWN_GRACE"])
    assert seconds < pod["terminationGracePeriodSeconds"]


@BOTH
@pytest.mark.parametrize("config", sorted(KUBERNETES.rglob("config.yaml")), ids=lambda path: path.parent.name)
def test_the_memory_limit_holds_the_worst_load_that_is_allowed(resource, config):
    """The sum under Sizing in docs/deployment.md."""
    container, loaded = server_of(resource)[1], load_config(config)
    limits, caches = loaded.limits, sum(each.cache_bytes for each in loaded.catalogs.values() if each.redis)
    workers, queue = (int(literal_env(container)[f"SLATEWISE_{name}"]) for name in ("WORKERS", "MAX_QUEUE"))
    at_rest, limit = (
        int(container["resources"][kind]["memory"].removesuffix("Mi")) * MIB
        for kind in ("requests", "limits")
    )
    slates = (workers + 1 + max(1, workers // 2) + 1) * limits.max_memory_bytes
    messages = 4 * (workers + queue) * limits.max_message_bytes
    assert at_rest + slates + messages + caches <= limit


def test_the_image_has_the_manifests_user_and_every_tag_is_this_version():
    security = server_of("base")[1]["securityContext"]
    assert image_instructions("USER") == [f"{security['runAsUser']}:{security['runAsGroup']}"]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    files = [*DEPLOY.rglob("*.yaml"), DEPLOY / "Dockerfile", ROOT / "docs/deployment.md"]
    tags = {tag for path in files for tag in re.findall(r"slatewise:(\d+\.[\d.]+)", path.read_text())}
    assert tags == {version}


def test_the_build_sees_and_copies_what_it_needs():
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    sources = {source for line in copies for source in line.split()}
    let_in = re.findall(r"^!(.+)$", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert sources == set(let_in)
    assert [source for source in sources if not (ROOT / source).exists()] == []
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "readme" not in project or project["readme"] in sources, "the wheel cannot be built without it"


def test_the_compose_file_is_valid_mounts_real_files_and_publishes_on_loopback():
    command = [
        require("docker-compose"),
        "--file",
        DEPLOY / "compose/compose.yaml",
        "config",
        "--format=json",
    ]
    services = json.loads(run(*command))["services"]
    assert services.keys() == {"catalog", "slatewise", "traffic", "prometheus", "grafana"}
    build = services["catalog"]["build"]
    assert (ROOT / build["context"] / build["dockerfile"]) == DEPLOY / "Dockerfile"
    assert services["traffic"]["image"] == services["slatewise"]["image"] == services["catalog"]["image"]
    for service in services.values():
        assert all((ROOT / each["source"]).exists() for each in service["volumes"] if each["type"] == "bind")
        assert all(each["host_ip"] == "127.0.0.1" for each in service.get("ports", []))
