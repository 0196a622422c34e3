"""A rule whose value would silently match nothing."""

import subprocess
import sys

import numpy as np
import pytest

from slatewise import InvalidInput, Policy, rerank
from slatewise.catalog import CatalogConfig
from slatewise.catalog.file.build import build
from slatewise.catalog.redis.load import load
from slatewise.catalog.rule_values import check_policies, check_rule_values
from slatewise_client import Client
from tests.catalog.tables import ListTable, look_up
from tests.support.server import eventually, running_server, write_config


def ban(value, attribute="genre"):
    return Policy(caps=[{"attribute": attribute, "value": value, "max_count": 0}])


def check(value, cells):
    return check_rule_values(ban(value), {"genre": iter(cells)}.get)


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("Horror", "horror"),
        ("straße", "STRASSE"),
        ("Drama", "Crime Drama"),
        ("horror", "{horror,cult}"),
        ("film noir", '{cult,"Film Noir"}'),
        ("cult", "horror|cult"),
        ("cult", "cult "),
        ("5", "{5,7}"),
        ("c++", "go;c++"),
        ("()", "a ()"),
        ("true", "yes"),
        ("false", "0"),
        ("4.5", "4,50"),
    ],
)
def test_a_value_that_is_there_only_in_another_form_is_refused(value, cell):
    with pytest.raises(InvalidInput, match=r"^caps\[0\]\.value: ") as refusal:
        check(value, ["comedy", cell, "western"])
    assert repr(value) in str(refusal.value)
    assert repr(cell) in str(refusal.value)


@pytest.mark.parametrize(
    ("value", "cell"),
    [("horror", "horror"), ("true", "True"), ("FALSE", "false"), ("5.0", "5"), ("4.5", "4.50")],
)
def test_a_value_that_is_there_passes_in_silence(value, cell):
    assert check(value, ["comedy", cell]) == []


@pytest.mark.parametrize(("value", "cell"), [("PG", "PG-13"), ("5", "4.5"), ("5", "15"), ("war", "award")])
def test_a_value_that_is_not_there_gets_a_warning(value, cell):
    assert check(value, [cell]) == [f"caps[0].value: no item of the catalog has {value!r} in 'genre'"]


def test_a_value_that_is_there_in_other_forms_too_gets_a_warning():
    (warning,) = check("Drama", ["Crime Drama", "Drama"])
    assert "'Drama' does not match 'Crime Drama'" in warning


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(
    "cell", ["Comedy|Horror", "Horror;Cult", "Cult, Horror, War", "cult|horror", "['Cult', 'Horror']"]
)
def test_a_hard_rule_whose_value_is_also_part_of_an_unsplit_list_is_refused(cell, sampled):
    cells = {"genre": ["Body Horror", "Horror", cell]}.get
    with pytest.raises(InvalidInput, match=r"hard rule would miss.*--list-separator.*any_of") as refusal:
        check_rule_values(ban("Horror"), cells, sampled=sampled)
    assert repr(cell) in str(refusal.value)
    soft = Policy(caps={"attribute": "genre", "value": "Horror", "max_count": 1, "soft": True})
    assert len(check_rule_values(soft, cells, sampled=sampled)) == 1


def test_a_hard_rule_whose_value_is_also_there_in_another_case_is_refused_until_it_names_both():
    cells = {"genre": ["Horror", "horror", "Drama"]}
    with pytest.raises(InvalidInput, match=r"'Horror' does not match 'horror'.*name both"):
        check_rule_values(Policy(filters={"attribute": "genre", "any_of": "Horror"}), cells.get)
    check_rule_values(Policy(filters={"attribute": "genre", "any_of": ["Horror", "horror"]}), cells.get)


def test_a_value_that_is_only_some_words_of_a_part_gets_a_warning():
    assert len(check("Horror", ["Horror", "Cult|Body Horror"])) == 1


def test_naming_a_cell_makes_it_a_single_value_for_that_policy_alone(catalog_of):
    catalog = catalog_of(ListTable(list("abc"), city=["Paris", "Paris, Texas", "Rome"]))
    both = Policy(filters={"attribute": "city", "any_of": ["Paris", "Paris, Texas"], "negate": True})
    left_alone = {"boosts": {"when": {"attribute": "city", "any_of": "Paris, Texas"}, "multiply": 1}}
    for policy, kept in [(both, ["c"]), (ban("Paris", "city").override(left_alone), ["b", "c"])]:
        catalog.check_rules(policy)
        slate = rerank([3, 2, 1], ids=list("abc"), policy=policy, catalog=catalog, relevance_weight=1)
        assert slate.ids == kept
    with pytest.raises(InvalidInput, match="'Paris, Texas'"):
        catalog.check_rules(ban("Paris", "city"))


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
                catalog.check_rules(ban(value))
        assert [catalog.check_rules(ban(value)) for value in ("horror", "cult", 7)] == [[], [], []]
        assert "no item of the catalog has 'western'" in catalog.check_rules(ban("western"))[0]
        assert "no item" in catalog.check_rules(ban("x", "empty"))[0]
        assert catalog.check_rules(ban("x", "sent with the request")) == []


def test_a_long_list_of_absent_values_gets_a_few_warnings():
    policy = Policy(filters={"attribute": "seller", "any_of": list(range(10_000)), "negate": True})
    warnings = check_rule_values(policy, {"seller": map(str, range(100, 50_000))}.get)
    assert (len(warnings), warnings[-1]) == (6, "filters[0]: the same goes for 95 more of its values")


def test_each_kind_of_catalog_refuses_a_bound_on_text_and_a_misspelt_column(catalog_of):
    catalog = catalog_of(
        ListTable(list("abcd"), Unit_Price=[0.1 + 0.2, None, [7, 8], 1e-30], size=[1, 2, 3, "XL"])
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
    (warning,) = checked(filters={"attribute": "in_stock", "any_of": True})
    assert warning.startswith("policies.home.filters[0]: the catalog has no attribute 'in_stock'")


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
    numbers = found.attributes["x"].numbers
    assert numbers[~np.isnan(numbers)].tolist() == list(map(float, texts))


def test_a_large_redis_catalog_is_sampled_and_says_so(own_redis, opened, monkeypatch):
    monkeypatch.setattr("slatewise.catalog.redis.load.SAMPLE_KEYS", 1000)
    table = ListTable(list(range(3000)), batch_rows=1000, genre=["horror", "Science Fiction"] * 1500)
    load(table, CatalogConfig(redis=own_redis.url, prefix="v[1]*"))
    catalog = opened(own_redis.url, prefix="v[1]*")
    with pytest.raises(InvalidInput, match="letter case"):
        catalog.check_rules(ban("Horror"))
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
    build(films("horror", "cult"), tmp_path)
    status, output = run("western", "config", "check")
    assert (status, "warning: policies.default.caps[0].value: no item" in output) == (0, True)
    for command in (["config", "check"], ["serve", "--port", "0", "--admin-port", "0", "--config"]):
        status, output = run("Horror", *command)
        assert status == 1
        assert "policies.default.caps[0].value: 'Horror' does not match 'horror'" in output


def test_a_reload_that_would_void_a_ban_keeps_the_last_good_version(tmp_path):
    build(films("horror", "cult"), tmp_path)
    with (
        running_server(config_banning("horror", tmp_path), "--reload-interval", 0.05) as server,
        Client(server.address, timeout=60) as client,
    ):

        def refused(kind):
            return any(entry["kind"] == kind for entry in server.logs("reload_failed"))

        write_config(server.config_path, config_banning("Horror", tmp_path))
        eventually(lambda: refused("config"))
        build(films("HORROR", "cult"), tmp_path)
        eventually(lambda: refused("catalog"))
        assert client.rerank([2, 1], ids=["a", "b"]).ids == ["b"]
        build(films("western", "cult"), tmp_path)
        assert "no item of the catalog has" in eventually(lambda: server.logs("rule_value"))[0]["message"]
