"""What `config check` refuses beyond what a server does: attributes that are lacking, and contradictions."""

import subprocess
import sys

import pytest

from slatewise.catalog import CatalogConfig
from slatewise.catalog.file.build import build
from slatewise.catalog.redis.load import load
from slatewise_client import Client
from tests.catalog.tables import ListTable
from tests.support.server import running_server, write_config

SHOP = {
    "kind": ["post", "post", "advert", "promo"],
    "in_stock": [True, False, None, True],
    "price": [5, 6, 70, 80],
    "genre": [["drama", "comedy"], "drama", "news", "news"],
}


def where(attribute, *any_of, **fields):
    return {"attribute": attribute, "any_of": list(any_of), **fields}


def slot(*when):
    return {"slots": [{"when": list(when), "positions": [2]}]}


def quota(*when):
    return {"quotas": [{"when": list(when), "min_count": 1}]}


def ban(*when, **fields):
    return {"when": list(when), "max_count": 0, **fields}


ADVERT, PAID, CHEAP = where("kind", "advert"), where("kind", "advert", "promo"), where("price", at_most=50)


@pytest.fixture
def check(cli, tmp_path):
    def run(policy, *flags, catalog=None):
        policies = {"home": policy | ({"catalog": "shop"} if catalog else {})}
        write_config(
            tmp_path / "c.yaml", {"catalogs": {"shop": catalog} if catalog else {}, "policies": policies}
        )
        return cli("config", "check", tmp_path / "c.yaml", *flags)

    return run


@pytest.fixture(params=["file", "redis"])
def shop(request, tmp_path):
    """Where the catalog is, as a config says it."""
    table = ListTable(list("abcd"), [[1, 0]] * 4, **SHOP)
    if request.param == "file":
        build(table, tmp_path / "shop")
        return {"path": str(tmp_path / "shop")}
    url = request.getfixturevalue("own_redis").url
    load(table, CatalogConfig(redis=url))
    return {"redis": url, "timeout": 30}


def test_every_reader_of_a_lacking_attribute_is_refused_unless_requests_send_it(check, shop):
    name = "instock_flag"
    policies = [
        ("filters[0]", {"filters": [where(name, True)]}),
        ("caps[0]", {"caps": [{"attribute": name, "max_count": 1, "soft": True}]}),
        ("caps[0]", {"caps": [{"attribute": name, "value": "x", "max_count": 0}]}),
        ("quotas[0]", {"quotas": [{"attribute": name, "value": "x", "min_count": 1}]}),
        ("boosts[0]", {"boosts": [{"attribute": name, "add": 1}]}),
        ("boosts[0]", {"boosts": [{"when": [where(name, "x")], "add": 1}]}),
        ("repeat_penalties[0]", {"repeat_penalties": [{"attribute": name, "penalty": 1}]}),
        ("slots[0]", slot(where(name, "x"))),
        ("similarity[1]", {"similarity": ["cosine", {"kind": "jaccard", "attribute": name}]}),
        ("intent_attribute", {"intent_attribute": name}),
    ]
    for field, policy in policies:
        message = f"policies.home.{field}: the catalog has no attribute '{name}' (did you mean 'in_stock'?)"
        assert message in check(policy, "--request-attribute", "other", catalog=shop).refusal
        passed = check(policy, "--request-attribute", "other", "--request-attribute", name, catalog=shop)
        assert (passed.refusal, "warning" in passed.out) == (None, False)
        assert check(policy).refusal is None  # Without a catalog, every attribute comes with requests.


def test_a_redis_that_is_not_loaded_gets_a_warning(check, own_redis):
    outcome = check({"intent_attribute": "genre"}, catalog={"redis": own_redis.url, "timeout": 30})
    assert (outcome.refusal, "rules were not checked against it" in outcome.out) == (None, True)


@pytest.mark.parametrize("needing", [slot, quota])
@pytest.mark.parametrize(
    ("needed", "rules", "cause"),
    [
        ([ADVERT], {"filters": [where("kind", "Advert", negate=True)]}, "filters[0] bars"),
        ([where("kind", "advert|video")], {"caps": [ban(ADVERT)]}, "caps[0] bars"),
        (
            [PAID],
            {"filters": [where("kind", "promo", negate=True)], "caps": [ban(ADVERT)]},
            "caps[0] and filters[0] bar",
        ),
        ([ADVERT, where("price", above=60)], {"caps": [ban(PAID, where("price", above=50))]}, "caps[0] bars"),
        ([where("in_stock", False)], {"filters": [where("in_stock", True)]}, "filters[0] bars"),
        ([where("adult", "yes")], {"filters": [where("adult", True, negate=True)]}, "filters[0] bars"),
    ],
)
def test_rules_that_bar_whatever_is_needed_contradict_it(check, needing, needed, rules, cause):
    refusal = check(needing(*needed) | rules).refusal
    assert f"{needing.__name__}s[0]: no item can match it, since {cause} them" in refusal


@pytest.mark.parametrize(
    "policy",
    [
        slot(PAID) | {"filters": [where("kind", "promo", negate=True)]},
        slot(ADVERT) | {"caps": [ban(where("kind", "Advert"), soft=True)]},
        slot(ADVERT) | {"caps": [ban(ADVERT, CHEAP)]},
        slot(ADVERT) | {"filters": [where("in_stock", True, or_missing=True)]},
        slot(ADVERT | {"or_missing": True}) | {"caps": [ban(where("kind", "Advert"))]},
        quota(where("genre", "comedy")) | {"filters": [where("genre", "drama")]},
        quota(where("genre", "drama")) | {"filters": [where("in_stock", True), CHEAP]},
    ],
)
def test_rules_that_can_be_met_pass(check, policy):
    assert check(policy).refusal is None


def test_rules_that_bar_all_the_catalogs_matching_items_contradict(check, shop):
    stocked = where("in_stock", True)
    for policy, cause in [
        (slot(ADVERT) | {"filters": [where("kind", "post")]}, "slots[0]: filters[0] bars"),
        (slot(ADVERT) | {"filters": [where("price", above=1), stocked]}, "slots[0]: filters[1] bars"),
        (quota(PAID) | {"caps": [ban(where("price", above=50))]}, "quotas[0]: caps[0] bars"),
        (quota(PAID) | {"filters": [stocked, where("price", below=75)]}, "filters[0] and filters[1] bar"),
    ]:
        assert f"{cause} every item of the catalog that matches it" in check(policy, catalog=shop).refusal
    for policy, flags in [
        (slot(PAID) | {"filters": [stocked]}, []),
        (slot(ADVERT) | {"filters": [stocked | {"or_missing": True}]}, []),
        (slot(ADVERT) | {"filters": [stocked]}, ["--request-attribute", "in_stock"]),
        (slot(where("kind", "live")) | {"filters": [stocked]}, []),  # There are none yet.
        (quota(where("genre", "comedy")) | {"filters": [where("genre", "drama")]}, []),
    ]:
        assert check(policy, *flags, catalog=shop).refusal is None


def test_one_item_at_the_end_of_a_large_catalog_is_enough(check, tmp_path):
    count = 10_000
    table = ListTable(
        list(range(count)), batch_rows=count, kind=["advert"] * count, price=range(count, 0, -1)
    )
    build(table, tmp_path / "shop")
    for bound, passes in [(1, True), (0, False)]:
        policy = slot(ADVERT) | {"filters": [where("price", at_most=bound)]}
        assert (check(policy, catalog={"path": str(tmp_path / "shop")}).refusal is None) == passes


def test_without_a_catalog_a_filter_for_other_values_gets_a_warning(check):
    out = check(slot(ADVERT) | {"filters": [where("kind", "post")]}).out
    assert (
        "warning: policies.home.slots[0]: filters[0] bars all its items but those with several values" in out
    )


def test_a_server_logs_what_the_check_refuses_and_serves(tmp_path):
    build(ListTable(list("abcd"), [[1, 0]] * 4, **SHOP), tmp_path / "shop")
    policies = {
        "default": slot(ADVERT) | {"catalog": "shop", "filters": [where("kind", "Advert", negate=True)]},
        "typo": {"catalog": "shop", "filters": [where("instock_flag", True)]},
    }
    for name, policy in policies.items():
        write_config(
            tmp_path / "c.yaml", {"catalogs": {"shop": {"path": "shop"}}, "policies": {name: policy}}
        )
        command = [sys.executable, "-m", "slatewise", "config", "check", tmp_path / "c.yaml"]
        assert subprocess.run(command, capture_output=True, timeout=400).returncode == 1
    write_config(tmp_path / "c.yaml", {"catalogs": {"shop": {"path": "shop"}}, "policies": policies})
    with running_server(tmp_path / "c.yaml") as server, Client(server.address, timeout=60) as client:
        assert client.rerank([3, 2, 1], ids=list("abc")).ids == ["a", "b"]
        logged = "\n".join(entry["message"] for entry in server.logs("rule_value"))
    assert "policies.default.slots[0]: no item can match it, since filters[0] bars them" in logged
    assert "policies.typo.filters[0]: the catalog has no attribute 'instock_flag'" in logged
