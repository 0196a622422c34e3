"""What the deployment tests share: running programs, and rendering Kustomizations."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import yaml

from tests.support.programs import ROOT, require

DEPLOY = ROOT / "deploy"
KUBERNETES = DEPLOY / "kubernetes"
SCORER = "examples/scorer-with-sidecar"
# By hand, at λ = 0.5 on min-max scores: action-1 is best; then comedy-1 gains 0.25 and documentary-1
# 0.125, while the other action videos, with cosines above 0.97, gain less than 0.
SIX_VIDEO_SLATE = ["action-1", "comedy-1", "documentary-1"]


def run(*command, **options):
    """The output of a program that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def background(command, log, **options):
    """A program that runs until the block ends, writing to the file `log`."""
    with log.open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):  # a sandbox's child runs as another user, and outlives it
            for child in psutil.Process(process.pid).children() if process.poll() is None else ():
                child.kill()
        process.kill()
        process.wait()


def free_ports(count):
    """Distinct loopback ports, for programs that cannot choose their own."""
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def read_yaml(path):
    return yaml.safe_load(path.read_text(encoding="utf-8"))


@cache
def render(resource, *components):
    """The objects of a Kustomization under deploy/kubernetes, with some components added."""
    with tempfile.TemporaryDirectory() as folder:

        def relative(path):
            return os.path.relpath(KUBERNETES / path, Path(folder).resolve())

        overlay = {
            "resources": [relative(resource)],
            "components": [relative(f"components/{name}") for name in components],
        }
        Path(folder, "kustomization.yaml").write_text(yaml.safe_dump(overlay))
        return list(yaml.safe_load_all(run(require("kubectl"), "kustomize", folder)))


def find(objects, kind, name=None):
    """The one object of a kind, or of a kind and a name."""
    (found,) = [each for each in objects if each["kind"] == kind and name in (None, each["metadata"]["name"])]
    return found


def pod_and_container(workload, name="slatewise"):
    """A workload's pod spec, and its container or sidecar of that name."""
    pod = workload["spec"]["template"]["spec"]
    (container,) = [
        each for each in pod["containers"] + pod.get("initContainers", []) if each["name"] == name
    ]
    return pod, container


def literal_env(container):
    return {each["name"]: each["value"] for each in container.get("env", []) if "value" in each}
