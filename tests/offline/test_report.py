"""The report, in headless Chromium."""

import base64
import dataclasses
import html
import json
import re
import sys
from contextlib import ExitStack
from unittest import mock
from xml.etree import ElementTree

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slatewise.catalog import CatalogConfig
from slatewise.cli.progress import progress_bar
from slatewise.engine.policy import Policy
from slatewise.offline.report import painter
from slatewise.offline.report.tuning import frontier, report_html
from slatewise.offline.setup import Setup
from slatewise.offline.tables.log import read_log
from slatewise.offline.tuning.outputs import StartingConfig, figures_json, tuned_config
from slatewise.offline.tuning.plan import Goal, make_plan
from slatewise.offline.tuning.sweep import sweep


def test_the_report_leads_with_the_recommendation_and_needs_no_network(browse, tuned):
    seen, best = (
        browse(tuned / "report.html"),
        json.loads((tuned / "figures.json").read_text())["recommended"],
    )
    ((headline, top),) = seen["headline"]
    assert headline == "Use {strategy} at λ = {relevance_weight}".format(**best["policy"])
    assert top < 300
    assert f"{best['held_out']['diversity']['mean']:.3f}" in seen["cards"][0]
    assert seen["sections"][:3] == ["recommendation", "frontier", "examples"]
    assert f"{best['held_out']['gini']:.3f}" in seen["cards"][-1]
    assert "This log was generated" in seen["text"]
    assert [width > 0 for width in seen["pictures"]] == [True, True]
    assert [len(slate) for slate in seen["slates"]] == [10] * 6
    assert set(seen["addresses"]) == {"data:"}
    assert not re.search(r"url\(|@import", (tuned / "report.html").read_text())
    assert seen["overflow"] == 0


def test_users_text_stays_text_even_on_a_phone(browse, cli, generated, tmp_path):
    attack = "</li></bdi><script>alert(1)</script><img src=x onerror=alert(1)>&amp;$x^2$" + "w" * 90
    log = pq.read_table(generated).drop_columns(["generated_by", "label"])
    for name in ("request_id", "id", "title", "genre"):
        marked = pa.array([f"{attack}{value}" for value in log[name].to_pylist()])
        log = log.set_column(log.column_names.index(name), name, marked)
    path = tmp_path / "<u>log.parquet"
    pq.write_table(log.rename_columns({"genre": "</pre><u>"}), path)
    cli("tune", path, "--out", tmp_path, "--strategy", "mmr", "--intent-attribute", "</pre><u>")
    seen = browse(tmp_path / "report.html", width=380)
    assert seen["slates"][0][0].count(attack) == 3
    assert "<u>log.parquet" in seen["text"]
    assert "generated" not in seen["text"]
    assert not {"script", "u"} & set(seen["tags"])
    assert "onerror" not in seen["attributes"]
    assert len(seen["pictures"]) == 1
    assert seen["overflow"] == 0


def test_a_report_without_a_recommendation(browse, cli, generated, tmp_path):
    cli("tune", generated, "--out", tmp_path, "--budget", 0, "--lambda", 0.2, "--picture", tmp_path / "f.png")
    seen = browse(tmp_path / "report.html")
    assert seen["headline"][0][0].startswith("Keep top-k")
    assert seen["slates"] == []
    assert min(seen["pictures"]) > 0
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def findings(generated):
    plan = make_plan(Setup(Policy(), 10), ["mmr"], [0.9])
    with read_log(generated, Policy()) as log:
        return sweep(log, plan, Goal(0.02), progress_bar)


def test_a_plug_ins_name_is_text_in_a_plot(findings):
    name = r"_$\nonsense{$<b>--"
    object.__setattr__(findings.trials[0].policy, "strategy", name)
    findings = dataclasses.replace(findings)  # This drops what was cached under the old name.
    svg = frontier(findings)
    ElementTree.fromstring(svg)
    assert html.escape(name[:-2]) in svg.decode()
    assert base64.b64encode(svg).decode() in report_html(findings, tuned_config(findings, StartingConfig()))


@pytest.mark.parametrize("is_killed", [False, True])
def test_another_process_draws_the_same_chart_and_its_loss_does_no_harm(findings, monkeypatch, is_killed):
    wanted, here = frontier(findings), mock.Mock(wraps=painter.paint_here)
    monkeypatch.setattr(painter, "paint_here", here)
    monkeypatch.setattr(painter, "cores", lambda: 2)
    others = set(psutil.Process().children())
    with ExitStack() as stack:
        with mock.patch.dict(sys.modules):
            del sys.modules["matplotlib"]
            paint = stack.enter_context(painter.painter())
        (child,) = set(psutil.Process().children()) - others
        if is_killed:
            child.kill()
        assert [frontier(findings, "svg", paint) for _ in range(2)] == [wanted] * 2
    assert here.called == is_killed
    assert not child.is_running()


def test_a_catalogs_password_is_only_in_the_config(findings):
    setup = Setup(Policy(catalog="c"), 10, CatalogConfig(redis="redis://:hunter2@localhost/0"))
    findings = dataclasses.replace(findings, plan=dataclasses.replace(findings.plan, setup=setup))
    config = tuned_config(findings, StartingConfig())
    assert "hunter2" in config.text
    assert "hunter2" not in report_html(findings, config) + figures_json(findings)
