"""Runs a manifest's containers as a kubelet would, with this checkout in place of the image.

Each gets the image's entry point and variables, the manifest's user, a read-only root and only its
declared volumes. They share a private network that has nothing but loopback, so fixed ports are safe.
"""

import json
import re
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.deploy.support import DEPLOY, background, find, literal_env, pod_and_container, run
from tests.support.programs import ROOT, require
from tests.support.server import eventually

POD_ADDRESS = "127.0.0.2"
"""Like a pod's own address, it does not reach a port that is bound to 127.0.0.1."""

_IMAGE_FOLDERS = [
    "/usr",
    "/bin",
    "/lib",
    "/lib64",
    sys.base_prefix,
    sys.prefix,
    ROOT / "server",
    ROOT / "client",
]
_PROBE = """
import http.client, sys
try:
    connection = http.client.HTTPConnection(sys.argv[1], int(sys.argv[2]), timeout=30)
    connection.request("GET", sys.argv[3])
    print(connection.getresponse().status)
except OSError:
    print(0)
"""


def image_instructions(name):
    """The arguments of each instruction of one kind in the Dockerfile's last stage."""
    last_stage = (DEPLOY / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    return re.findall(rf"^{name} (.+)$", last_stage, re.MULTILINE)


def image_env():
    return dict(pair.split("=") for line in image_instructions("ENV") for pair in line.split())


class Node:
    """`objects` are rendered manifests. `secrets` is {name: {key: text}}, `folders` is {volume: path}."""

    def __init__(self, scratch, network_pid, objects, secrets, folders):
        self.scratch, self.objects, self.secrets, self.folders = scratch, objects, secrets, folders
        self.in_network = [require("nsenter"), f"--net=/proc/{network_pid}/ns/net"]

    @contextmanager
    def start(self, workload, name="slatewise"):
        """Run one container of a workload until the block ends."""
        pod, spec = pod_and_container(workload, name)
        env = {**image_env(), "PATH": f"{Path(sys.executable).parent}:/usr/bin", **self._env(spec)}
        words = spec.get("command", json.loads(*image_instructions("ENTRYPOINT"))) + spec["args"]
        words = [re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], word) for word in words]
        security = spec["securityContext"]
        user = [f"--reuid={security['runAsUser']}", f"--regid={security['runAsGroup']}", "--clear-groups"]
        command = [
            *self.in_network,
            *(require("bwrap"), "--unshare-pid", "--as-pid-1", "--chdir", "/"),
            *self._mounts(pod, spec),
            *(("--remount-ro", "/") if security["readOnlyRootFilesystem"] else ()),
            *(require("setpriv"), *user, "--no-new-privs", "--pdeathsig=KILL"),
            *words,
        ]
        log = self.scratch / f"{name}.log"
        with background(command, log, env=env) as sandbox:
            yield Container(self, spec, sandbox, log)

    def call(self, *command, **options):
        """The output of a program that runs in the pods' network."""
        return run(*self.in_network, *command, **options)

    def _env(self, spec):
        references = {
            each["name"]: each["valueFrom"]["secretKeyRef"] for each in spec["env"] if "valueFrom" in each
        }
        return literal_env(spec) | {
            name: self.secrets[at["name"]][at["key"]] for name, at in references.items()
        }

    def _mounts(self, pod, spec):
        services = [each["metadata"]["name"] for each in self.objects if each["kind"] == "Service"]
        hosts = self._files("etc", {"hosts": f"127.0.0.1 localhost {' '.join(services)}\n"})
        flags = [
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            "--dir",
            "/etc",
            "--ro-bind",
            hosts / "hosts",
            "/etc/hosts",
        ]
        for folder in _IMAGE_FOLDERS:
            flags += ["--dir", Path(folder).parent, "--ro-bind-try", folder, folder]
        volumes = {each["name"]: each for each in pod.get("volumes", [])}
        for mount in spec["volumeMounts"]:
            source, target = self._volume(mount["name"], volumes.get(mount["name"], {})), mount["mountPath"]
            flags += ["--dir", target, "--ro-bind" if mount.get("readOnly") else "--bind", source, target]
        return flags

    def _volume(self, name, volume):
        if "configMap" in volume:
            return self._files(name, find(self.objects, "ConfigMap", volume["configMap"]["name"])["data"])
        if "secret" in volume:
            return self._files(name, self.secrets[volume["secret"]["secretName"]])
        folder = self.folders.get(name) or self._files(name, {})
        folder.chmod(0o777 if "persistentVolumeClaim" not in volume else 0o755)
        return folder

    def _files(self, name, contents):
        folder = self.scratch / name
        folder.mkdir(exist_ok=True)
        for file, text in contents.items():
            (folder / file).write_text(text, encoding="utf-8")
        return folder


class Container:
    """A running container."""

    def __init__(self, node, spec, sandbox, log):
        self.node, self.spec, self.sandbox, self.log = node, spec, sandbox, log

    @property
    def process(self):
        return child_of(self.sandbox)

    def probe(self, kind):
        """Whether the manifest's probe of that kind succeeds now."""
        assert self.sandbox.poll() is None, self.log.read_text()
        get = self.spec[f"{kind}Probe"]["httpGet"]
        (port,) = [each["containerPort"] for each in self.spec["ports"] if each["name"] == get["port"]]
        return 200 <= int(self.node.call(sys.executable, "-c", _PROBE, POD_ADDRESS, port, get["path"])) < 400

    def wait_until_started(self):
        """Probe as often, and as many times, as the manifest says."""
        probe = self.spec["startupProbe"]
        for _ in range(probe["failureThreshold"]):
            if self.probe("startup"):
                return
            time.sleep(probe["periodSeconds"])
        raise AssertionError(f"the startup probe gave up: {self.log.read_text()}")

    def writable_mounts(self):
        mounts = [line.split() for line in Path(f"/proc/{self.process.pid}/mounts").read_text().splitlines()]
        writable = {path for _, path, _, options, *_ in mounts if "rw" in options.split(",")}
        return {path for path in writable if not path.startswith(("/proc", "/dev"))}


def child_of(process):
    return eventually(lambda: psutil.Process(process.pid).children())[0]


@contextmanager
def running_node(scratch, objects, secrets=None, folders=None):
    pause = [require("bwrap"), "--unshare-net", "--die-with-parent", "--ro-bind", "/", "/", "sleep", "1800"]
    with background(pause, scratch / "network.log") as network:
        holder = child_of(network)
        eventually(lambda: holder.cmdline()[0] == "sleep")
        yield Node(scratch, holder.pid, objects, secrets or {}, folders or {})
