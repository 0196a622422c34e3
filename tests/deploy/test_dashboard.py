"""The dashboard keeps dashboard-linter's rules, and has data from a real Prometheus under demo traffic."""

import json
import math
import re
import sys
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress

import pytest
import yaml

from tests.deploy.support import DEPLOY, background, free_ports, read_yaml, run
from tests.support.programs import require
from tests.support.server import eventually, running_server

COMPOSE = DEPLOY / "compose"
SERVICES = read_yaml(COMPOSE / "compose.yaml")["services"]
BUILD_CATALOG, SEND_TRAFFIC = (
    [sys.executable, *SERVICES[name]["entrypoint"][1:]] for name in ("catalog", "traffic")
)
DASHBOARD = json.loads((DEPLOY / "grafana/slatewise.json").read_text(encoding="utf-8"))
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
METRIC = r"\b(?:slatewise|grpc_server|process)_\w+"
EACH_PANEL = pytest.mark.parametrize("title", PANELS)


class Prometheus:
    def __init__(self, port):
        self.port = port

    def get(self, path, **parameters):
        url = f"http://127.0.0.1:{self.port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as reply:
            return json.load(reply)["data"]

    def query(self, expression, **chosen):
        """The series of a dashboard's expression, with variables at All unless `chosen`."""
        values = {name: variable.get("allValue") for name, variable in VARIABLES.items()}
        values |= {"__rate_interval": "5m", **chosen}
        expanded = re.sub(r"\$(\w+)", lambda match: values[match[1]], expression)
        return [
            (each["metric"], float(each["value"][1])) for each in self.get("query", query=expanded)["result"]
        ]

    def by_policy(self, title, target=0, **chosen):
        expression = PANELS[title]["targets"][target]["expr"]
        return {labels["policy"]: value for labels, value in self.query(expression, **chosen)}

    def sees_both_replicas(self):
        with suppress(OSError):
            return len(self.query("up == 1")) == 2


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Compose's catalog, config, traffic and Prometheus settings, on two replicas; one has a namespace."""
    folder, (port,) = tmp_path_factory.mktemp("demo"), free_ports(1)
    program = require("prometheus")
    config = read_yaml(COMPOSE / "demo/config.yaml")
    config["catalogs"]["videos"]["path"] = str(folder / "videos")
    run(*BUILD_CATALOG, folder / "videos", cwd=COMPOSE)
    with ExitStack() as stack:
        replicas = [
            stack.enter_context(running_server(config, "--decision-log", folder / "decisions"))
            for _ in range(2)
        ]
        settings = read_yaml(COMPOSE / "prometheus.yaml")
        settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        settings["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in settings["rule_files"]]
        settings["scrape_configs"][0]["static_configs"] = [
            {"targets": [f"127.0.0.1:{each.admin_port}"], "labels": labels}
            for each, labels in zip(replicas, [{}, {"namespace": "staging"}], strict=True)
        ]
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(settings))
        command = [program, "--config.file=prometheus.yaml", f"--web.listen-address=127.0.0.1:{port}"]
        stack.enter_context(background([*command, "--storage.tsdb.path=data"], folder / "log", cwd=folder))
        both = "ipv4:" + ",".join(each.address for each in replicas)
        traffic = [*SEND_TRAFFIC, both, "--rate=100", "--seconds=300"]
        sender = stack.enter_context(background(traffic, folder / "traffic.log", cwd=COMPOSE))
        client = Prometheus(port)

        def has_enough_slates():
            assert sender.poll() is None, (folder / "traffic.log").read_text()
            return len(client.query("sum by (instance) (increase(slatewise_slates_total[5m])) > 400")) == 2

        eventually(client.sees_both_replicas, 120)
        eventually(has_enough_slates, 120)
        yield client


def test_the_frame_keeps_the_linter_s_rules():
    assert (DASHBOARD["uid"], DASHBOARD["editable"]) == ("slatewise", False)
    assert "__inputs" not in DASHBOARD
    source = VARIABLES["datasource"]
    assert (source["type"], source["query"], source["label"]) == ("datasource", "prometheus", "Data source")
    for name in ("job", "instance"):
        wanted = {
            "label": name.title(),
            "datasource": DATASOURCE,
            "multi": True,
            "allValue": ".+",
            "refresh": 2,
        }
        assert {key: VARIABLES[name][key] for key in wanted} == wanted


@EACH_PANEL
def test_a_panel_keeps_the_linter_s_rules(title):
    panel = PANELS[title]
    assert panel["description"]
    assert panel["datasource"] == DATASOURCE
    assert panel["fieldConfig"]["defaults"]["unit"] in {"none", "short", "percentunit", "s", "reqps"}
    assert panel["targets"]
    for target in panel["targets"]:
        for metric, matchers, window in re.findall(rf"({METRIC})(\{{.*?\}})?(\[.*?\])?", target["expr"]):
            assert matchers.startswith('{job=~"$job", instance=~"$instance"')
            counts = metric.endswith(("_total", "_sum", "_count", "_bucket"))
            assert window == ("[$__rate_interval]" if counts else "")


def test_panels_tile_the_page_with_the_answer_first():
    cells = [
        (box["x"] + x, box["y"] + y)
        for box in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x in range(box["w"])
        for y in range(box["h"])
    ]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    assert list(PANELS)[:2] == ["Diversity gained over score order", "Relevance retained"]


@EACH_PANEL
def test_every_query_returns_data_that_its_legend_tells_apart(prometheus, title):
    for target in PANELS[title]["targets"]:
        series = eventually(lambda target=target: prometheus.query(target["expr"]), 30)
        named = re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
        assert len({tuple(labels[name] for name in named) for labels, _ in series}) == len(series)
        assert all(math.isfinite(value) for _, value in series)
        counts_losses = title == "Shedding" or target["legendFormat"].startswith("lost")
        assert counts_losses or any(value > 0 for _, value in series)


@pytest.mark.parametrize(("name", "count"), [("job", 1), ("instance", 2), ("policy", 4)])
def test_a_variable_offers_its_choices(prometheus, name, count):
    selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", VARIABLES[name]["query"]).groups()
    assert len({labels[label] for labels, _ in prometheus.query(selector)}) == count


def test_a_namespace_can_be_seen_alone(prometheus):
    cpu = PANELS["CPU by replica"]["targets"][0]["expr"]
    assert (len(prometheus.query(cpu)), len(prometheus.query(cpu, namespace="staging"))) == (2, 1)
    expressions = [target["expr"] for panel in PANELS.values() for target in panel["targets"]]
    assert [each for each in expressions if prometheus.query(each, namespace="elsewhere")] == []


def test_the_figures_are_those_of_the_demo(prometheus):
    """Score order gains and loses nothing; arms weigh 5:3:2; one video in a hundred has no vector."""
    gained, retained = map(prometheus.by_policy, ["Diversity gained over score order", "Relevance retained"])
    assert gained["control"] == pytest.approx(0, abs=1e-3)
    assert retained["control"] == pytest.approx(1)
    assert gained["default"] > 0.05
    assert 0.9 < retained["default"] < 1
    shares = {"default": 0.5, "calibrated": 0.3, "control": 0.2}
    assert prometheus.by_policy("Share of traffic") == pytest.approx(shares, abs=0.1)
    assert prometheus.by_policy("Share of traffic", policy="control") == pytest.approx(
        {"control": 0.2}, abs=0.1
    )
    assert prometheus.by_policy("Missing vectors")["default"] == pytest.approx(0.01, abs=0.005)


def test_the_rule_panels_show_the_carousels_rules(prometheus):
    """A tenth of the videos are too long for a carousel."""
    assert prometheus.by_policy("Candidates removed by each filter") == pytest.approx(
        {"carousel": 0.1}, abs=0.02
    )
    series = prometheus.query(PANELS["How often other rules act"]["targets"][0]["expr"])
    per_slate = {labels["rule"]: value for labels, value in series}
    assert set(per_slate) == {"caps[0]", "caps[1]", "quotas[0]"}
    assert 0 < per_slate["quotas[0]"] <= 1  # It asks for one item.


def test_the_rules_read_real_metrics_and_leave_the_control_arm_out(prometheus):
    rules = [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]
    read = {name for rule in rules for name in re.findall(rf"(?<!:){METRIC}", rule["query"])}
    assert read - set(prometheus.get("label/__name__/values")) == set()
    assert [rule["name"] for rule in rules if rule["health"] == "err"] == []

    def judged():
        return {
            labels["policy"] for labels, _ in prometheus.query("policy:slatewise_diversified_slates:rate10m")
        }

    eventually(lambda: judged() == {"default", "calibrated", "carousel"})
    assert prometheus.query('ALERTS{alertname!="SlatewiseLatencyHigh"}') == []  # this machine may be busy


def test_the_traffic_stops_by_itself_even_with_no_server():
    (port,) = free_ports(1)
    output = run(*SEND_TRAFFIC, f"127.0.0.1:{port}", "--seconds=0.2", cwd=COMPOSE)
    assert output.startswith("no slate: ")
    assert output.endswith("\n0 page views\n")
