"""What `compare` concludes about experiments whose truth is known."""

import shutil

import numpy as np
import pytest

from slatewise.decisions.format_1 import entry_of
from tests.decisions.logs import (
    EVEN,
    RELEASED,
    clicks_on,
    experiment,
    logged,
    logging_server,
    slates_of,
    write_slates,
)
from tests.decisions.verdicts import BY_KEY, claims, per_user
from tests.support.server import eventually, write_config

TWO_ARMS = {
    "policies": {"control": {"relevance_weight": 1}, "diverse": {"relevance_weight": 0.3}},
    "experiments": {"home": {"salt": "s", "arms": ["control", "diverse"]}},
}
"""The config that served the log in `RELEASED`."""


def call(user, name, ids="abc"):
    vectors = [[1, 0], [1, 0], [0, 1]]
    names = {"policy_name": "home", "experiment_key": f"user-{user}", "request_id": name}
    return {"scores": [3, 2, 1], "embeddings": vectors, "ids": list(ids), "k": 2} | names


def test_six_times_the_revenue_from_fewer_clicks_wins(compare, tmp_path):
    new, old = slates_of("new", 500, 1), slates_of("old", 500, 1)
    write_slates(tmp_path / "log", EVEN, new + old)
    # Two purchases of one item both count, and so does a refund.
    rows = [f"{name},x,{amount}" for name, *_ in new[:100] for amount in (60, 70.5, -10.5)]
    rows += [f"{name},x,10" for name, *_ in old[:200]]
    figures = compare(rows, "--label-column", "revenue", header="request_id,id,revenue")
    assert per_user(figures) == pytest.approx({"new": 24, "old": 4})
    assert claims(figures) == ("new", ["new"], [])
    assert figures["out"].startswith("new wins. Ship it: it brings 500% more revenue per user than old.\n")
    clicked = {name: arm["means"]["clicked"]["value"] for name, arm in figures["arms"].items()}
    assert clicked == {"new": 0.2, "old": 0.4}


def test_an_arm_that_brings_users_back_wins_though_its_rate_per_slate_is_lower(compare, tmp_path):
    random, new, old = np.random.default_rng(0), slates_of("new", 2000, 6), slates_of("old", 2000, 3)
    write_slates(tmp_path / "log", EVEN, new + old)
    figures = compare(
        clicks_on(each for each in new + old if random.random() < (0.3, 0.093)[each[0][-1] > "2"])
    )
    assert claims(figures) == ("new", ["new"], [])
    changes = figures["arms"]["new"]["differences"]
    assert changes["per_user"]["low"] < 3 * 0.093 < changes["per_user"]["high"]
    assert changes["slates_per_user"]["value"] == 3
    assert changes["per_slate"]["high"] < 0


def test_the_baseline_wins_if_the_other_arm_loses(compare, tmp_path):
    new, old = slates_of("new", 500, 1), slates_of("old", 500, 1)
    write_slates(tmp_path / "log", EVEN, new + old)
    figures = compare(clicks_on(new[:100] + old[:200]))
    assert claims(figures) == ("old", [], ["new"])
    assert figures["out"].startswith("old wins. Keep it: it brings 100% more clicks per user than new.\n")


def test_each_arm_gets_its_own_verdict(compare, tmp_path):
    clickers = {"control": 1000, "a": 1400, "b": 1390, "same": 1010, "worse": 600}
    slates = {name: slates_of(name, 3000, 1) for name in clickers}
    write_slates(
        tmp_path / "log",
        experiment(dict.fromkeys(clickers, 1)),
        [s for each in slates.values() for s in each],
    )
    figures = compare(clicks_on(each for name, count in clickers.items() for each in slates[name][:count]))
    assert claims(figures) == (None, ["a", "b"], ["worse"])
    headline, *reasons = figures["out"].splitlines()[:5]
    assert headline == "a and b both beat control. Ship a: it brings 40% more clicks per user than control."
    starts = ["a beats control", "b beats control", "same against control", "worse loses to control"]
    assert [reason.partition(":")[0] for reason in reasons] == starts


def test_a_clear_loss_in_a_guardrail_is_in_the_headline(compare, tmp_path):
    write_slates(tmp_path / "log", EVEN, slates_of("new", 400, 1) + slates_of("old", 400, 1))
    rows = [
        f"{arm}{user},{(user % 2) * spent},{minutes + user % 5},{int(user < complaints)},{user % 3}"
        for arm, spent, minutes, complaints in (("new", 15, 8, 120), ("old", 10, 10, 40))
        for user in range(400)
    ]

    def judged(*guardrails):
        flags = [part for name in ("revenue", *guardrails) for part in ("--label-column", name)]
        flags += ["--lower-is-better", "complaints"] * ("complaints" in guardrails[1:])
        return compare(rows, *flags, header="experiment_key,revenue,minutes,complaints,shares")

    figures = judged("minutes", "complaints", "shares")
    assert figures["winner"] == "new"
    assert figures["arms"]["new"]["guardrail_losses"] == ["minutes", "complaints"]
    assert figures["arms"]["new"]["differences"]["guardrail:minutes"]["value"] == pytest.approx(-2)
    assert figures["out"].startswith(
        "new wins on revenue, but does worse on minutes (-17%) and complaints (+200%). "
        "Ship it only if 50% more revenue per user than old is worth that.\n"
    )
    assert "new raises complaints, a guardrail: +0.200" in judged("complaints")["summary"]
    assert "guardrail" not in judged("shares")["summary"]


@pytest.mark.parametrize("users", [(900, 100), (100, 900), (500, 500)])
def test_one_big_spender_makes_no_arm_win_and_can_be_capped(compare, tmp_path, users):
    counts = dict(zip(("new", "old"), users, strict=True))
    write_slates(
        tmp_path / "log", experiment(counts), [s for arm in counts for s in slates_of(arm, counts[arm], 1)]
    )
    rows = [f"{arm}{user},{2 * (user % 2)}" for arm, count in counts.items() for user in range(count)]
    for flags in ([], ["--fixed-horizon"]):
        figures = compare([*rows, "new0,1e6"], *flags, **BY_KEY)
        assert claims(figures) == (None, [], [])
        assert "one user makes most of the uncertainty in new's label" in figures["notes"][0]
    capped = compare([*rows, "new0,1e6"], "--cap", 10, **BY_KEY)
    assert per_user(capped) == pytest.approx({"new": 1 + 10 / counts["new"], "old": 1})


@pytest.mark.parametrize("spelled", ["{}", "{}.0", " {}.00\xa0"])
def test_whole_numbers_match_however_a_table_spells_them(compare, tmp_path, spelled):
    arm_of = EVEN.experiments["trial"].policy_for
    slates = [(str(at), str(at), arm_of(str(at)), ("0", "-7", "7.5")) for at in range(90)]
    write_slates(tmp_path / "log", EVEN, slates[:80])

    def cell(number, at):
        return spelled.format(number) if at % 3 else str(number)

    rows = [f"{cell(at, at)},{item}" for at in range(80) for item in (cell(0, at), cell(-7, at), "7.5", "7")]
    figures = compare(rows, header="request_id,id")
    assert per_user(figures) == {"new": 3, "old": 3}
    keyed = compare([f"{cell(at, at)},1" for at in range(90)], **BY_KEY)
    users = {name: sum(each[2] == name for each in slates) for name in ("new", "old")}
    assert {name: arm["users"] for name, arm in keyed["arms"].items()} == users


def test_every_carousel_of_a_page_counts_and_a_retried_page_counts_once(compare, tmp_path):
    with logging_server(tmp_path / "log", TWO_ARMS) as (_, client):
        for user in [*range(60), 0]:
            page = [call(user, f"page-{user}", ids) for ids in ("abc", "def", "ghi")]
            client.rerank_batch([*page, call(user, f"page-{user}", "jkl") | {"policy_name": "control"}])
    figures = compare([f"page-{user},{item},1" for user in range(60) for item in "adgj"])
    assert per_user(figures) == {"control": 4, "diverse": 4}
    assert [arm["means"]["slates_per_user"]["value"] for arm in figures["arms"].values()] == [3, 3]
    assert figures["notes"] == [
        "left out: 3 slates followed by another with the same request_id, as after a retry"
    ]


def test_edits_to_a_ban_that_both_arms_share_do_not_split_the_experiment(compare, tmp_path):
    def config(edit):
        ban = {"filters": [{"attribute": "genre", "any_of": [f"banned-{edit}"], "negate": True}]}
        return TWO_ARMS | {"policies": {name: each | ban for name, each in TWO_ARMS["policies"].items()}}

    with logging_server(tmp_path / "log", config(0), "--reload-interval", 0.05) as (server, client):
        for edit in range(4):
            write_config(server.config_path, config(edit))
            eventually(lambda: len(server.logs("reloaded")) == edit)  # noqa: B023
            users = range(250 * edit, 250 * (edit + 1))
            client.rerank_batch(
                call(user, f"r{user}") | {"attributes": {"genre": list("xyz")}} for user in users
            )
    figures = compare([f"r{user},a,1" for user in range(1000)])
    assert sum(arm["slates"] for arm in figures["arms"].values()) == 1000
    assert (per_user(figures), figures["notes"]) == ({"control": 1, "diverse": 1}, [])


def test_format_1_tells_equal_requests_of_a_distinct_page_from_a_retry():
    first = logged(RELEASED)[0]
    parts = [
        entry_of(first._replace(withheld=keys), lambda _: "").page_part for keys in (b"", b"", bytes(16))
    ]
    assert parts[0] == parts[1] != parts[2]


def test_a_folder_may_mix_formats_1_and_2(cli, compare, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "log")
    with logging_server(tmp_path / "log", TWO_ARMS) as (_, client):
        client.rerank_batch(call(user, f"r{user}") for user in range(40, 100))
    figures = compare([*(f"r{user},a,1" for user in range(100)), "page,a,1", "page,d,1", "page,g,1"])
    arms = figures["arms"].values()
    assert [sum(arm[count] for arm in arms) for count in ("users", "slates")] == [100, 103]
    assert sum(arm["users"] * arm["means"]["per_user"]["value"] for arm in arms) == pytest.approx(103)
    assert figures["notes"] == [
        "left out: 1 slate followed by another with the same request_id, as after a retry"
    ]

    assert cli("decisions", "replay", tmp_path / "log").out.startswith("0 of 104 slates")
    cli("decisions", "export", tmp_path / "log", "--out", tmp_path / "rows.csv")
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 1 + 104 * 3
    assert all("user-" in cli("decisions", "show", tmp_path / "log", name).out for name in ("r0", "r99"))
