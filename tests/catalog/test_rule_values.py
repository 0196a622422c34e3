"""A rule whose value would silently match nothing."""

import subprocess
import sys

import numpy as np
import pytest

from slatewise import InvalidInput, Policy, rerank
from slatewise.catalog import CatalogConfig
from slatewise.catalog.file.build import build
from slatewise.catalog.redis.load import load
from slatewise.catalog.rule_attributes import lacking_attributes
from slatewise.catalog.rule_values import check_policies, check_rule_values
from slatewise_client import Client
from tests.catalog.tables import ListTable, look_up
from tests.support.reference import notes_of
from tests.support.server import eventually, running_server, write_config


def ban(value, attribute="genre"):
    return Policy(caps=[{"attribute": attribute, "value": value, "max_count": 0}])


def only(value, attribute="genre"):
    """A hard rule that is no ban."""
    return Policy(filters=[{"attribute": attribute, "any_of": value}])


def check(value, cells, rule=ban, **options):
    return check_rule_values(rule(value), {"genre": iter(cells)}.get, **options)


ONLY_A_BAN_MATCHES = [
    ("Horror", "horror"),
    ("straße", "STRASSE"),
    ("horror", "{horror,cult}"),
    ("film noir", '{cult,"Film Noir"}'),
    ("Horror", "['Cult', 'Horror']"),
    ("cult", "horror|cult"),
    ("Horror", "Cult, Horror, War"),
    ("5", "{5,7}"),
    ("c++", "go;c++"),
    ("yes", "true"),
]
NO_RULE_MATCHES = [("Drama", "Crime Drama"), ("()", "a ()"), ("4.5", "4,50"), ("yes", "1"), ("1", "yes")]


@pytest.mark.parametrize(
    ("rule", "value", "cell"),
    [(only, *pair) for pair in ONLY_A_BAN_MATCHES]
    + [(rule, *pair) for pair in [*NO_RULE_MATCHES, ("true", "WAHR")] for rule in (ban, only)],
)
def test_a_value_that_is_there_only_in_another_form_is_refused(rule, value, cell):
    with pytest.raises(InvalidInput, match=r"^(caps\[0\]\.value|filters\[0\]): .*matches nothing") as refusal:
        check(value, ["comedy", cell, "western"], rule)
    assert repr(value) in str(refusal.value)
    assert repr(cell) in str(refusal.value)


@pytest.mark.parametrize(("value", "cell"), ONLY_A_BAN_MATCHES)
def test_a_ban_passes_in_silence_on_a_form_that_it_matches(value, cell):
    assert check(value, ["comedy", cell]) == []


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(("value", "cell"), ONLY_A_BAN_MATCHES + NO_RULE_MATCHES)
def test_one_odd_row_among_sound_ones_gets_only_a_warning(value, cell, sampled):
    (warning,) = check(value, [cell, value], only, sampled=sampled)
    assert f"{value!r} does not match {cell!r}" in warning


def test_a_rule_is_not_refused_while_one_of_its_values_matches():
    (warning,) = check(["Cult", "Gore"], ["Cult", "Gore Lite"], only)
    assert "'Gore' does not match 'Gore Lite'" in warning
    assert check(["Horror", "horror"], ["Horror", "horror", "Drama"], only) == []


@pytest.mark.parametrize("rule", [ban, only])
@pytest.mark.parametrize("cells", [["yes", "no"], ["0"], ["T", "1", "off"], ["True "], ["FALSE"]])
def test_a_rule_on_a_boolean_takes_booleans_in_any_spelling(rule, cells):
    assert check(True, cells, rule) == []
    (warning,) = check(True, [*cells, "maybe"], rule)
    assert "'maybe' in 'genre' of the catalog is neither true nor false" in warning


@pytest.mark.parametrize(
    ("value", "cell"),
    [("horror", "horror"), ("cult", "cult "), ("é", "e\u0301"), ("5.0", "5"), ("4.5", "4.50"), (1, "True")],
)
def test_a_value_that_is_there_passes_in_silence(value, cell):
    assert check(value, ["comedy", cell]) == check(value, ["comedy", cell], only) == []


@pytest.mark.parametrize(("value", "cell"), [("PG", "PG-13"), ("5", "4.5"), ("5", "15"), ("war", "award")])
def test_a_value_that_is_not_there_gets_a_warning(value, cell):
    assert check(value, [cell]) == [f"caps[0].value: no item of the catalog has {value!r} in 'genre'"]


def test_a_value_that_is_there_in_other_forms_too_gets_a_warning():
    (warning,) = check("Drama", ["Crime Drama", "Drama"])
    assert "'Drama' does not match 'Crime Drama'" in warning


def test_a_value_that_is_only_some_words_of_a_part_gets_a_warning():
    assert len(check("Horror", ["Horror", "Cult|Body Horror"])) == 1


def test_a_ban_on_a_value_with_a_comma_needs_all_of_it(catalog_of):
    catalog = catalog_of(ListTable(list("abc"), city=["Paris", "Paris, Texas", "Rome"]))
    for city, kept in [("Paris", ["c"]), ("Paris, Texas", ["a", "c"])]:
        policy = ban(city, "city")
        assert catalog.check_rules(policy) == []
        slate = rerank([3, 2, 1], ids=list("abc"), policy=policy, catalog=catalog, relevance_weight=1)
        assert slate.ids == kept


def test_it_is_found_when_the_comma_has_split_it():
    assert check("Matrix, The", ["Matrix", "The"]) == []


def test_quotas_are_checked_and_attributes_from_elsewhere_are_not():
    policy = ban("x", "mood").override({"quotas": [{"attribute": "genre", "value": "Cult", "min_count": 1}]})
    with pytest.raises(InvalidInput, match=r"^quotas\[0\]\.value: .* 'cult' in 'genre' of the table"):
        check_rule_values(policy, {"genre": ["cult"]}.get, "the table")


def test_each_kind_of_catalog_checks_rules_against_its_values(catalog_of):
    genres = [["horror", "a long name of two genres, Crime Drama"], None, 7, "cult"]
    catalog = catalog_of(ListTable(list("abcd"), genre=genres, empty=[[]] * 4))
    for _ in range(2):
        for value in ("Horror", "Drama"):
            with pytest.raises(InvalidInput, match=f"'{value}' does not match"):
                catalog.check_rules(only(value))
        assert [catalog.check_rules(ban(value)) for value in ("horror", "cult", 7)] == [[], [], []]
        assert "no item of the catalog has 'western'" in catalog.check_rules(ban("western"))[0]
        assert "no item" in catalog.check_rules(ban("x", "empty"))[0]
        assert catalog.check_rules(ban("x", "sent with the request")) == []


def test_a_long_list_of_absent_values_gets_a_few_warnings():
    policy = Policy(filters={"attribute": "seller", "any_of": list(range(10_000)), "negate": True})
    warnings = check_rule_values(policy, {"seller": map(str, range(100, 50_000))}.get)
    assert (len(warnings), warnings[-1]) == (6, "filters[0]: the same goes for 95 more of its values")


def test_each_kind_of_catalog_refuses_a_bound_on_nothing_but_text_and_a_misspelt_column(catalog_of):
    catalog = catalog_of(
        ListTable(list("abcd"), Unit_Price=[0.1 + 0.2, None, [7, 8], 1e-30], size=["XL", None, " ", "XL"])
    )

    def checked(**rules):
        return check_policies({"home": Policy(catalog="shop", **rules)}, "shop", catalog)

    assert checked(filters={"attribute": "Unit_Price", "above": 0}) == []
    for field, rule in [("filters", {"above": 2}), ("boosts", {"add": 1})]:
        with pytest.raises(
            InvalidInput, match=rf"^policies.home.{field}\[0\]: needs numbers, .*'size'.*'XL'"
        ):
            checked(**{field: {"attribute": "size", **rule}})
    with pytest.raises(InvalidInput, match=r"^policies.home.slots\[0\]: .* is spelled 'Unit_Price'"):
        checked(slots={"when": {"attribute": "unit price", "above": 0}, "positions": 1})
    absent = Policy(filters={"attribute": "in_stock", "any_of": True})
    assert checked(filters=absent.filters) == []
    assert lacking_attributes(absent, catalog.attributes) == [
        "filters[0]: the catalog has no attribute 'in_stock'"
    ]


@pytest.mark.parametrize("checked", [False, True])
def test_one_text_among_a_catalogs_numbers_costs_only_its_item(catalog_of, checked):
    catalog = catalog_of(ListTable(list("abcd"), price=["N/A", 5, [7, "ask"], 9]))

    def slate(**rules):
        policy = Policy(relevance_weight=1, **rules)
        if checked:
            assert "'price' of the catalog has the text" in catalog.check_rules(policy)[0]
        result = rerank([4, 3, 2, 1], ids=list("abcd"), policy=policy, catalog=catalog, k=2)
        return result.ids, notes_of(result).get("CANDIDATES_UNVERIFIED")

    cheap = {"attribute": "price", "at_most": 10}
    assert slate(filters=cheap) == slate(filters=cheap | {"or_missing": True}) == (["b", "d"], 2)
    assert slate(caps={"when": {"attribute": "price", "above": 10}, "max_count": 0}) == (["b", "d"], 2)
    assert slate(boosts={"when": cheap, "add": 9}) == (["b", "c"], None)


@pytest.mark.parametrize("elsewhere", ["0", "text"])
def test_each_kind_of_catalog_gives_numbers_exactly_as_float_reads_them(catalog_of, elsewhere):
    rng = np.random.default_rng(0)
    powers = 2.0 ** np.arange(-30, 60)
    numbers = [*rng.lognormal(0, 9, 1500) * rng.choice([-1, 1], 1500), *powers, *np.nextafter(powers, 0)]
    texts = [*map(np.format_float_positional, numbers), *(f"{number:.17f}" for number in rng.random(1500))]
    texts += ["9007199254740993.0", "1.5e-300", "-0.0000000000000000", "123456789012345678901234567890.5"]
    ids = list(range(len(texts)))
    found = look_up(
        catalog_of(ListTable([*ids, "other"], batch_rows=1000, x=[*texts, elsewhere])), ["absent", *ids], "x"
    )
    numbers = found.attributes["x"].numbers.values
    assert numbers[~np.isnan(numbers)].tolist() == list(map(float, texts))


def test_a_large_redis_catalog_is_sampled_and_says_so(own_redis, opened, monkeypatch):
    monkeypatch.setattr("slatewise.catalog.redis.load.SAMPLE_KEYS", 1000)
    table = ListTable(list(range(3000)), batch_rows=1000, genre=["horror", "Science Fiction"] * 1500)
    load(table, CatalogConfig(redis=own_redis.url, prefix="v[1]*"))
    catalog = opened(own_redis.url, prefix="v[1]*")
    with pytest.raises(InvalidInput, match="letter case"):
        catalog.check_rules(only("Horror"))
    assert "of the catalog's first " in catalog.check_rules(ban("Fiction"))[0]


def test_a_redis_that_cannot_be_scanned_says_that_nothing_was_checked(own_redis, opened):
    load(ListTable(["a"], genre=["horror"]), CatalogConfig(redis=own_redis.url))
    own_redis.client.execute_command("ACL", "SETUSER", "reader", "on", ">secret", "~*", "+hmget")
    (warning,) = opened(own_redis.url.replace("//", "//reader:secret@")).check_rules(ban("Horror"))
    assert "not checked" in warning
    assert "scan" in warning


def config_banning(value, folder):
    policy = {"catalog": "films", "caps": ban(value).to_mapping()["caps"]}
    return {"catalogs": {"films": {"path": str(folder)}}, "policies": {"default": policy}}


def films(*genres):
    return ListTable(["a", "b"], [[1, 0], [0, 1]], genre=list(genres))


def test_config_check_and_serve_refuse_a_near_miss_and_warn_of_the_rest(tmp_path):
    def run(value, *command):
        write_config(tmp_path / "config.yaml", config_banning(value, tmp_path))
        command = [sys.executable, "-m", "slatewise", *command, tmp_path / "config.yaml"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=400)
        return done.returncode, done.stdout + done.stderr

    status, output = run("Horror", "config", "check")
    assert (status, "rules were not checked" in output) == (0, True)
    build(films("body horror", "cult"), tmp_path)
    status, output = run("western", "config", "check")
    assert (status, "warning: policies.default.caps[0].value: no item" in output) == (0, True)
    for command in (["config", "check"], ["serve", "--port", "0", "--admin-port", "0", "--config"]):
        status, output = run("Horror", *command)
        assert status == 1
        assert "policies.default.caps[0].value: 'Horror' does not match 'body horror'" in output


def test_a_reload_that_would_void_a_ban_keeps_the_last_good_version(tmp_path):
    build(films("body horror", "cult"), tmp_path)
    with (
        running_server(config_banning("body horror", tmp_path), "--reload-interval", 0.05) as server,
        Client(server.address, timeout=60) as client,
    ):

        def refused(kind):
            return any(entry["kind"] == kind for entry in server.logs("reload_failed"))

        write_config(server.config_path, config_banning("Horror", tmp_path))
        eventually(lambda: refused("config"))
        build(films("body horror films", "cult"), tmp_path)
        eventually(lambda: refused("catalog"))
        assert client.rerank([2, 1], ids=["a", "b"]).ids == ["b"]
        build(films("western", "cult"), tmp_path)
        assert "no item of the catalog has" in eventually(lambda: server.logs("rule_value"))[0]["message"]


def test_one_dirty_row_stops_no_server(tmp_path):
    count = 1001
    dirty = {"genre": "horror", "adult": "maybe", "price": "N/A", "kind": "film"}
    clean = {"genre": ["Horror", "Drama"], "adult": [0, 0], "price": [5, 6], "kind": ["Film", "Film"]}
    columns = {name: [*clean[name] * (count // 2), dirty[name]] for name in dirty}
    build(ListTable(list(range(count)), batch_rows=count, **columns), tmp_path)
    rules = {
        "genre": {"attribute": "genre", "any_of": "Horror", "negate": True},
        "adult": {"attribute": "adult", "any_of": True, "negate": True},
        "price": {"attribute": "price", "at_least": 6},
        "kind": {"attribute": "kind", "any_of": "Film"},
    }
    policies = {name: {"catalog": "films", "filters": rule} for name, rule in rules.items()}
    config = {"catalogs": {"films": {"path": str(tmp_path)}}, "policies": policies}
    with running_server(config) as server, Client(server.address, timeout=60) as client:
        for name in rules:
            assert client.rerank([2, 1], ids=[count - 1, 1], policy_name=name, relevance_weight=1).ids == [1]
        assert len(server.logs("rule_value")) == 3  # The ban on a genre has nothing to warn of.
