"""A real `slatewise serve` process on free ports."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

START_SECONDS = 400  # a cold start compiles every kernel, perhaps on a busy machine


def eventually(probe, seconds=60):
    """Poll until `probe()` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return result


def write_config(path, config):
    """Replace a config file in one step. `config` is a mapping or YAML text."""
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(config if isinstance(config, str) else yaml.safe_dump(config), encoding="utf-8")
    draft.replace(path)


class Metrics:
    """One scrape. `metrics(name, **labels)` is the sum of the samples that match; 0 if none does."""

    def __init__(self, text):
        self.text = text
        self.samples = [
            sample for family in text_string_to_metric_families(text) for sample in family.samples
        ]

    def __call__(self, name, **labels):
        return sum(s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items())


class Server:
    """A running server: `address` for gRPC, `admin_url` for HTTP, and its `process` and `config_path`."""

    def __init__(self, process, log_path, config_path):
        self.process, self.log_path, self.config_path = process, log_path, config_path

    def wait_for(self, event):
        """Wait until the server logs `event` with its ports, and note them."""

        def logged():
            assert self.process.poll() is None, f"the server exited: {self.log_path.read_text()}"
            return self.logs(event)

        entry = eventually(logged, START_SECONDS)[0]
        self.port, self.admin_port = entry["port"], entry["admin_port"]
        self.address, self.admin_url = f"127.0.0.1:{self.port}", f"http://127.0.0.1:{self.admin_port}"

    def logs(self, event=None):
        """The log entries so far, or those of one event."""
        lines = self.log_path.read_text(encoding="utf-8").split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if event in (None, entry["event"])]

    def get(self, path):
        """The status and the body of a page on the admin port."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(self.admin_url + path, timeout=60) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metrics(self):
        """Scrape the server."""
        return Metrics(self.get("/metrics")[1])


@contextmanager
def running_server(config=None, *args, env=None, until="ready"):
    """Run a server with `config` (a mapping, YAML text or a Path), more flags and more variables."""
    with tempfile.TemporaryDirectory() as folder:
        log_path, config_path = Path(folder, "log"), config
        if config is not None and not isinstance(config, Path):
            config_path = Path(folder, "config.yaml")
            write_config(config_path, config)
        flags = ["--port", 0, "--admin-port", 0, *(["--config", config_path] if config_path else []), *args]
        command = [sys.executable, "-m", "slatewise", "serve", *map(str, flags)]
        with log_path.open("wb") as log:
            process = subprocess.Popen(command, stderr=log, env={**os.environ, **(env or {})})
        try:
            server = Server(process, log_path, config_path)
            server.wait_for(until)
            yield server
        finally:
            process.kill()
            process.wait()
