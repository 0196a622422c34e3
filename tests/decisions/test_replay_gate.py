"""`decisions replay --config` as the gate for a change, on the log of a real server."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from slatewise.config.file import Experiment
from tests.decisions.logs import logging_server
from tests.service.calls import build_catalog
from tests.support.server import write_config

ITEMS, REQUESTS, K = 40, 60, 5
IN_STOCK = {"attribute": "in_stock", "any_of": [True]}
TWO_PER_BRAND = {"attribute": "brand", "max_count": 2}
HOME = {"catalog": "shop", "relevance_weight": 1, "filters": [IN_STOCK], "caps": [TWO_PER_BRAND]}
HOSTILE = "<script>alert(1)</script>\x1b[2J"
BRANDS = ["acme", "bolt", HOSTILE]


def in_stock(item):
    return item % 4 != 0


def brand(item):
    return BRANDS[item % 3]


def build_shop(folder, stocked=in_stock, first=0):
    items = range(first, first + ITEMS)
    vectors = dict(zip(items, np.random.default_rng(1).normal(size=(ITEMS, 4)), strict=True))
    build_catalog(folder, vectors, in_stock=list(map(stocked, items)), brand=list(map(brand, items)))


def by_score(ranked, stocked=in_stock, most=2):
    """The slate at λ = 1, from the rules' definitions."""
    slate = []
    for item in filter(stocked, ranked):
        if sum(brand(other) == brand(item) for other in slate) < most:
            slate.append(item)
    return slate[:K]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A log whose catalog is gone, as on the machine of a CI job. `rankings` are by request id."""
    root, random = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    build_shop(root / "live")
    config = {"catalogs": {"shop": {"path": str(root / "live")}}, "policies": {"default": HOME, "rare": HOME}}
    rankings = {f"r{number}": random.permutation(ITEMS)[:20].tolist() for number in range(REQUESTS)}
    with logging_server(root / "log", config) as (_, client):
        for name, ranked in rankings.items():
            policy = "rare" if name == "r41" else ""
            client.rerank(np.arange(20, 0, -1), ids=ranked, k=K, request_id=name, policy_name=policy)
    shutil.rmtree(root / "live")
    return SimpleNamespace(log=root / "log", rankings=rankings)


@pytest.fixture
def replay(cli, shop, tmp_path):
    """Replays under a config with a copy of the catalog, and with these fields changed in each policy."""
    build_shop(tmp_path / "copy")

    def run(*flags, catalogs=("shop",), **changes):
        policies = dict.fromkeys(("default", "rare"), HOME | changes)
        places = {name: {"path": "copy"} for name in catalogs}
        write_config(tmp_path / "new.yaml", {"catalogs": places, "policies": policies})
        shutil.rmtree(out := tmp_path / "out", ignore_errors=True)
        outcome = cli(
            "decisions", "replay", shop.log, "--config", tmp_path / "new.yaml", "--out", out, *flags
        )
        figures = json.loads((out / "figures.json").read_text()) if out.exists() else None
        return SimpleNamespace(out=outcome.out, status=outcome.refusal, figures=figures)

    return run


def test_a_misspelt_attribute_leads_the_output_and_exits_1(shop, replay, tmp_path):
    result = replay(filters=[IN_STOCK | {"attribute": "instock_flag"}])
    first, second = result.out.splitlines()[:2]
    assert first == f"{REQUESTS} of {REQUESTS} requests would be newly refused."
    assert "such as r0: attributes['instock_flag']: filters[0] needs it" in second
    assert "would change" not in result.out
    assert (result.figures["passed"], result.figures["newly_refused"]) == (False, REQUESTS)
    command = [sys.executable, "-m", "slatewise", "decisions", "replay", shop.log, "--config", "new.yaml"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=400).returncode == 1


def test_an_unchanged_config_changes_nothing_after_the_catalog_was_rebuilt(cli, shop, replay, tmp_path):
    def restocked(item):
        return item % 5 != 0

    build_shop(tmp_path / "copy", restocked)
    result = replay()
    assert result.status is None
    assert result.out.startswith(f"0 of {REQUESTS} slates would change")

    differ = sum(by_score(ranked) != by_score(ranked, restocked) for ranked in shop.rankings.values())
    out = cli("decisions", "replay", shop.log, "--catalog", tmp_path / "copy").out
    assert differ > 10
    assert out.startswith(f"{differ} of {REQUESTS} slates would change")
    (row, _) = (line.split() for line in out.splitlines() if line.startswith("  relevance_retained"))
    assert len(row) == 2  # The served level may be on an earlier release's scale.
    assert "the scale has changed between releases: relevance_retained." in out


def test_dropping_the_stock_filter_tells_of_sold_out_picks(shop, replay):
    slates = {name: by_score(ranked, lambda item: True) for name, ranked in shop.rankings.items()}
    sold_out = {name: [item for item in slate if not in_stock(item)] for name, slate in slates.items()}
    count = sum(map(bool, sold_out.values()))
    result = replay(filters=[])
    assert result.status is None
    sentence = (
        f"{count} of {REQUESTS} slates ({count / REQUESTS:.1%}) would show picks that the old hard rules"
    )
    assert result.out.splitlines()[1].startswith(sentence)
    assert 'filters[0] {"attribute": "in_stock", "any_of": ["true"]}' in result.out.splitlines()[2]
    rules = [rule for policy in result.figures["policies"] for rule in policy["rules"]]
    assert sum(rule["barred_picks"] for rule in rules) == sum(map(len, sold_out.values()))

    examples = result.figures["examples"]
    largest = sorted(map(len, sold_out.values()), reverse=True)[:3]
    assert [len(sold_out[each["request"]]) for each in examples] == largest
    for each in examples:
        slate = slates[each["request"]]
        assert each["after"] == list(map(str, slate))
        assert each["barred_by"] == [[] if in_stock(item) else ["filters[0]"] for item in slate]


def test_rules_are_matched_by_what_they_say(shop, replay):
    nothing = {"attribute": "brand", "any_of": ["nobody"], "negate": True}
    result = replay(filters=[nothing, IN_STOCK], caps=[TWO_PER_BRAND | {"max_count": 1}])
    rankings = [ranked for name, ranked in shop.rankings.items() if name != "r41"]
    policy = result.figures["policies"][0]
    rules = {(rule["name_before"], rule["name_after"]): rule for rule in policy["rules"]}
    assert set(rules) == {
        ("filters[0]", "filters[1]"),
        (None, "filters[0]"),
        ("caps[0]", None),
        (None, "caps[0]"),
    }
    moved, removed = (
        rules["filters[0]", "filters[1]"],
        sum(not in_stock(i) for each in rankings for i in each),
    )
    assert (moved["acted_before"], moved["acted_after"]) == (removed, removed)
    assert policy["notes"]["SLATE_SHORT"] == {
        "before": sum(len(by_score(ranked)) < K for ranked in rankings),
        "after": len(rankings),
    }
    assert result.figures["with_barred_picks"] == 0  # A tighter cap keeps the looser one.


def test_by_gives_each_values_share_of_the_slots(shop, replay):
    def shares(most):
        slots = [item for ranked in shop.rankings.values() for item in by_score(ranked, most=most)]
        return {value: count / len(slots) for value, count in Counter(map(brand, slots)).items()}

    result = replay("--by", "brand", "--by", "in_stock", caps=[])
    by = result.figures["by"]
    assert {each["value"]: each["before"] for each in by["brand"]} == pytest.approx(shares(2))
    assert {each["value"]: each["after"] for each in by["brand"]} == pytest.approx(shares(K))
    assert by["in_stock"] == [{"value": "true", "before": 1, "after": 1}]
    assert "\x1b" not in result.out
    assert "has the attribute 'brnad' (did you mean 'brand'?)" in replay("--by", "brnad").status


def test_the_report_shows_the_findings_and_keeps_text_as_text(replay, browse, tmp_path):
    result = replay(
        "--by", "brand", filters=[], caps=[{"attribute": "brand", "value": HOSTILE, "max_count": 1}]
    )
    page = browse(tmp_path / "out" / "report.html")
    assert page["headline"][0][0] == result.out.splitlines()[0]
    assert page["sections"] == ["verdict", "policies", "shares", "examples", "method"]
    assert r"<script>alert(1)</script>\x1b[2J" in page["text"]
    assert "script" not in page["tags"]
    assert len(page["slates"]) == 6
    assert any("barred by filters[0]" in item for item in page["slates"][1])
    assert browse(tmp_path / "out" / "report.html", 375)["overflow"] == 0


def test_out_replaces_only_its_own_files(cli, shop, replay, tmp_path):
    replay()
    command = ("decisions", "replay", shop.log, "--config", tmp_path / "new.yaml", "--out", tmp_path / "out")
    assert cli(*command).refusal is None
    (tmp_path / "out" / "figures.json").write_text("{}")
    assert "--force" in cli(*command).refusal
    assert cli(*command, "--force").refusal is None


def test_diversity_is_not_compared_across_similarities(replay):
    result = replay(similarity=[{"kind": "jaccard", "attribute": "brand"}])
    means = result.figures["policies"][0]["means"]
    assert [name for name, mean in means.items() if mean["before"] is None] == ["diversity"]
    assert "the config changes what is measured: diversity." in result.out


def test_a_renamed_catalog_serves_both_sides(replay):
    result = replay(catalogs=["store"], catalog="store")
    assert (result.status, result.figures["compared"], result.figures["changed"]) == (None, REQUESTS, 0)


def test_a_replay_that_checks_nothing_fails(replay, tmp_path):
    assert "has no requests to replay in that period" in replay("--until", "2020-01-01").status
    build_shop(tmp_path / "copy", first=1000)
    result = replay(relevance_weight=0.1)
    assert (result.status, result.figures["unchecked_policies"]) == (1, ["default", "rare"])
    assert "the catalog has none of the items that were served" in result.out
    build_catalog(tmp_path / "copy", {item: [1, item] for item in range(ITEMS)})
    result = replay()
    assert (result.status, result.figures["newly_refused"]) == (1, 0)
    assert "the old policy is refused too: attributes['brand']" in result.out
    shutil.rmtree(tmp_path / "copy")
    assert "a catalog cannot be opened" in replay().status


def test_a_catalog_that_fails_most_requests_fails_the_change(cli, tmp_path):
    """Only a tenth of the requests bring the attribute that the new catalog lacks."""
    build_shop(tmp_path / "shop")
    build_catalog(tmp_path / "bare", {item: [1, item] for item in range(ITEMS)})
    config, policies = tmp_path / "config.yaml", {"default": {"catalog": "shop", "caps": [TWO_PER_BRAND]}}
    write_config(config, {"catalogs": {"shop": {"path": "shop"}}, "policies": policies})
    with logging_server(tmp_path / "log", config) as (_, client):
        for number in range(20):
            client.rerank([2, 1], ids=[1, 2], attributes={} if number % 10 else {"brand": ["a", "b"]})
    write_config(config, {"catalogs": {"shop": {"path": "bare"}}, "policies": policies})
    outcome = cli("decisions", "replay", tmp_path / "log", "--config", config)
    assert outcome.refusal == 1
    assert outcome.out.startswith("18 requests could not be checked, which is too many for 'default'.")


def test_a_config_or_a_catalog_that_empties_the_slates_fails(cli, shop, replay, tmp_path):
    headline = f"{REQUESTS} requests would newly get an empty slate, which is too many for 'default', 'rare'."
    result = replay(min_score=100)
    assert (result.status, result.out.splitlines()[0]) == (1, headline)
    assert "the config leaves no candidate" in result.out
    build_shop(tmp_path / "copy", lambda item: item == ITEMS)
    without_config = cli("decisions", "replay", shop.log, "--catalog", tmp_path / "copy")
    for status, out in ((replay().status, replay().out), (without_config.refusal, without_config.out)):
        assert (status, out.splitlines()[0]) == (1, headline)
        assert "today's catalog leaves no candidate" in out


def test_a_few_empty_slates_are_named_and_pass(shop, replay, tmp_path):
    build_shop(tmp_path / "copy", lambda item: item not in shop.rankings["r0"])
    result = replay()
    assert result.status is None
    assert "1 request would newly get an empty slate.\n  1 of 'default', such as r0" in result.out


def test_max_requests_samples_the_whole_log_and_every_policy(replay):
    result = replay("--max-requests", 12, "--examples", REQUESTS, filters=[], caps=[], relevance_weight=0)
    figures = result.figures
    assert (figures["logged"], figures["replayed"]) == (REQUESTS, 12)
    assert [(each["before"], each["slates"]) for each in figures["policies"]] == [
        ("default", 11),
        ("rare", 1),
    ]
    assert {int(each["request"][1:]) * 3 // REQUESTS for each in figures["examples"]} == {0, 1, 2}
    assert f"These are 12 of the log's {REQUESTS} requests" in result.out
    assert replay("--max-requests", 1000).figures["replayed"] == REQUESTS


def test_a_request_that_both_sides_refuse_does_not_fail_the_change(cli, tmp_path):
    build_shop(tmp_path / "shop")
    config = tmp_path / "config.yaml"
    write_config(config, {"catalogs": {"shop": {"path": "shop"}}, "policies": {"default": HOME}})
    with logging_server(tmp_path / "log", config) as (_, client):
        for pins in ({1: 1}, {}):
            client.rerank([3, 2, 1], ids=[1, 2, 3], pins=pins)
    build_shop(tmp_path / "shop", lambda item: item != 1)
    outcome = cli("decisions", "replay", tmp_path / "log", "--config", config)
    assert outcome.refusal is None
    assert "1 request could not be checked." in outcome.out
    assert cli("decisions", "replay", tmp_path / "log").refusal == 1


@pytest.mark.parametrize("limit", [{"max_candidates": 24}, {"max_message_bytes": 100}])
def test_a_lower_limit_refuses_requests(cli, served, tmp_path, limit):
    write_config(tmp_path / "new.yaml", served.config | {"limits": limit})
    outcome = cli("decisions", "replay", served.log, "--config", tmp_path / "new.yaml")
    assert outcome.out.startswith(
        f"{len(served.pairs)} of {len(served.pairs)} requests would be newly refused"
    )
    assert (outcome.refusal, f"({next(iter(limit))})" in outcome.out) == (1, True)


def test_users_who_change_arms_are_counted_apart(cli, served, tmp_path):
    trial = {"salt": "new", "arms": ["plain", "dpp", {"policy": "idle", "weight": 0}]}
    policies = served.config["policies"] | {"idle": {"catalog": "items"}}
    write_config(
        tmp_path / "new.yaml", served.config | {"policies": policies, "experiments": {"trial": trial}}
    )
    outcome = cli("decisions", "replay", served.log, "--config", tmp_path / "new.yaml", "--out", tmp_path)
    arm_of = Experiment.from_mapping(trial).policy_for
    expected = Counter(
        (
            slate.applied.policy,
            arm_of(call["experiment_key"]) if "experiment_key" in call else slate.applied.policy,
        )
        for call, slate in served.pairs
    )
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert {(each["before"], each["after"]): each["slates"] for each in figures["policies"]} == expected
    assert figures["moved_to_other_arm"] == expected["plain", "dpp"] + expected["dpp", "plain"] > 0
    assert all(each["changed"] == 0 for each in figures["policies"] if each["before"] == each["after"])
    assert "No replayed request reaches 'idle'" in outcome.out
