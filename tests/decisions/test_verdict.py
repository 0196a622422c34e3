"""What `compare` concludes about experiments whose truth is known."""

import shutil

import numpy as np
import pytest

from slatewise.decisions.format_1 import entry_of
from slatewise.service.decision_log.recorder import sampling_point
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
from tests.support.server import eventually, write_config

BY_KEY = {"header": "experiment_key,label"}
TWO_ARMS = {
    "policies": {"control": {"relevance_weight": 1}, "diverse": {"relevance_weight": 0.3}},
    "experiments": {"home": {"salt": "s", "arms": ["control", "diverse"]}},
}
"""The config that served the log in `RELEASED`."""


def per_user(figures):
    return {name: arm["means"]["per_user"]["value"] for name, arm in figures["arms"].items()}


def claims(figures):
    return figures["winner"], figures["beat_baseline"], figures["lost_to_baseline"]


def visits(users, each):
    """Slates for users in the arms that the server would give them."""
    arm_of = EVEN.experiments["trial"].policy_for
    return [
        (f"u{user}-{at}", f"u{user}", arm_of(f"u{user}"), "xy") for user in range(users) for at in range(each)
    ]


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


@pytest.mark.parametrize("rate", [1, 0.5])
def test_clicks_on_one_arms_lost_calls_withhold_the_verdict_unless_they_have_keys(compare, tmp_path, rate):
    """The arms are equal. At the busy hour, which is three visits of five, `new` loses 30% of its calls."""
    random, slates = np.random.default_rng(0), visits(int(6000 / rate), 5)
    clicked = [each for each in slates if random.random() < 0.4]
    sampled = [each for each in slates if sampling_point(each[1]) < rate]
    kept = [each for each in sampled if each[2] == "old" or each[0][-1] < "2" or random.random() > 0.3]
    write_slates(tmp_path / "log", EVEN, kept)
    figures = compare(clicks_on(clicked))
    assert (claims(figures), figures["withheld"]) == ((None, [], []), "unmatched_outcomes")
    assert figures["out"].startswith("No verdict: too many outcomes match no slate.")
    assert per_user(figures)["new"] / per_user(figures)["old"] == pytest.approx(0.82, abs=0.04)
    keyed = compare([f"{user},{name},x" for name, user, *_ in clicked], header="experiment_key,request_id,id")
    assert (claims(keyed), keyed["withheld"]) == ((None, [], []), None)
    assert per_user(keyed) == pytest.approx({"new": 2, "old": 2}, abs=0.06)


def test_a_sampled_log_withholds_nothing_and_uses_every_outcome_that_has_a_key(compare, tmp_path):
    """The arms differ in how many users click, so a mean over clickers alone would show nothing."""
    random, slates = np.random.default_rng(1), visits(20_000, 1)
    write_slates(tmp_path / "log", EVEN, [each for each in slates if sampling_point(each[1]) < 0.1])
    clicked = [each for each in slates if random.random() < {"new": 0.3, "old": 0.15}[each[2]]]
    by_request, by_key = (
        compare(clicks_on(clicked)),
        compare([f"{user},1" for _, user, *_ in clicked], **BY_KEY),
    )
    for figures, users, error in ((by_request, 2000, 0.05), (by_key, 20_000, 0.025)):
        assert claims(figures) == ("new", ["new"], [])
        assert figures["log_rate"] == pytest.approx(0.1, rel=0.01)
        assert per_user(figures) == pytest.approx({"new": 0.3, "old": 0.15}, abs=error)
        assert sum(arm["users"] for arm in figures["arms"].values()) == pytest.approx(users, rel=0.07)


def test_outcomes_by_key_count_for_users_with_no_logged_slate(compare, tmp_path):
    slates = visits(300, 1)
    write_slates(tmp_path / "log", EVEN, slates[:280])
    figures = compare([f"{user},{at % 4}" for at, (_, user, *_) in enumerate(slates)], **BY_KEY)
    for name, arm in figures["arms"].items():
        totals = [at % 4 for at, each in enumerate(slates) if each[2] == name]
        assert (arm["users"], arm["means"]["per_user"]["value"]) == (
            len(totals),
            pytest.approx(np.mean(totals)),
        )
    assert "the outcomes of 20 users with no slate in the log count" in figures["notes"][0]


@pytest.mark.parametrize("kept", [600, 3000])
def test_a_table_of_buyers_is_judged_per_user_after_the_oldest_slates_were_deleted(compare, tmp_path, kept):
    """Twice as many of new's users buy, and each spends less. A mean per buyer would have old win."""
    random, slates = np.random.default_rng(2), visits(12_000, 1)
    # New's users also come back more often, so more of them are in what is left of the log.
    returned = [each for each in slates[: kept // 2] if each[2] == "new"]
    write_slates(tmp_path / "log", EVEN, returned + slates[-kept:])
    buying = {"new": (0.4, 8), "old": (0.2, 12)}
    bought = [(user, arm) for _, user, arm, _ in slates if random.random() < buying[arm][0]]
    figures = compare([f"{user},{buying[arm][1]}" for user, arm in bought], **BY_KEY)
    assert (claims(figures), figures["withheld"]) == (("new", ["new"], []), None)
    assert per_user(figures) == pytest.approx({"new": 3.2, "old": 2.4}, rel=0.15)
    totals = {name: sum(arm == name for _, arm in bought) * buying[name][1] for name in buying}
    assert per_user(figures)["new"] / per_user(figures)["old"] == pytest.approx(totals["new"] / totals["old"])
    assert "in neither the log nor the table" in figures["notes"][1]


def test_a_table_of_all_users_gives_their_plain_means_however_few_were_logged(compare, tmp_path):
    slates = visits(3000, 1)
    write_slates(tmp_path / "log", EVEN, [each for each in slates if sampling_point(each[1]) < 0.02])
    rows = [
        (user, arm, (at % 10 > 0) * (20 + 2 * (arm == "new"))) for at, (_, user, arm, _) in enumerate(slates)
    ]
    figures = compare([f"{user},{amount}" for user, _, amount in rows], **BY_KEY)
    means = {name: np.mean([amount for _, arm, amount in rows if arm == name]) for name in ("new", "old")}
    assert (figures["winner"], per_user(figures)) == ("new", pytest.approx(means))


@pytest.mark.parametrize("seed", range(4))
def test_an_arms_interval_allows_for_a_rough_estimate_of_the_users(compare, tmp_path, seed):
    random, slates = np.random.default_rng(seed), visits(20_000, 1)
    write_slates(tmp_path / "log", EVEN, [each for each in slates if sampling_point(each[1]) < 0.01])
    figures = compare([f"{user},10" for _, user, *_ in slates if random.random() < 0.2], **BY_KEY)
    for arm in figures["arms"].values():
        assert 0.5 < arm["means"]["per_user"]["low"] < 2 < arm["means"]["per_user"]["high"] < 4


def test_a_small_log_of_only_buyers_does_not_prove_that_all_users_buy(compare, tmp_path):
    """Old's buyers spend 5% more, but a twelfth of its users buy nothing."""
    buyers = [each for at, each in enumerate(visits(4000, 1)) if each[2] == "new" or at % 12]
    write_slates(tmp_path / "log", EVEN, buyers[:40])
    figures = compare([f"{user},{10 if arm == 'new' else 10.5}" for _, user, arm, _ in buyers], **BY_KEY)
    assert figures["winner"] != "old"
    assert per_user(figures)["new"] > per_user(figures)["old"]


def test_a_small_arm_gains_nothing_by_losing_its_users_without_outcomes(compare, tmp_path):
    """The arms are equal: nine users in ten click. Half of the small arm's users are not in the log."""
    config = experiment({"old": 9, "new": 1})
    slates = [(*each[:2], config.experiments["trial"].policy_for(each[1]), "x") for each in visits(10_000, 1)]
    write_slates(
        tmp_path / "log", config, [s for at, s in enumerate(slates) if s[2] == "old" or at // 10 % 2]
    )
    figures = compare([f"{user},1" for at, (_, user, *_) in enumerate(slates) if at % 10], **BY_KEY)
    assert (claims(figures), figures["withheld"]) == ((None, [], []), None)


def test_a_few_unlogged_users_do_not_excuse_a_broken_split(compare, tmp_path):
    slates = [each for at, each in enumerate(visits(4000, 1)) if each[2] == "old" or at % 5]
    write_slates(tmp_path / "log", EVEN, slates[40:])
    assert compare([f"{user},1" for _, user, *_ in slates[::2]], **BY_KEY)["withheld"] == "broken_split"


def test_outcomes_with_keys_do_not_outweigh_those_without_in_a_sampled_log(compare, tmp_path):
    """Old has the most clicks, but most of them have no key, and nine in ten of those match no slate."""
    random, slates = np.random.default_rng(5), visits(20_000, 1)
    write_slates(tmp_path / "log", EVEN, [each for each in slates if sampling_point(each[1]) < 0.1])
    rows = [f"{user},,1" for _, user, arm, _ in slates if random.random() < {"new": 0.14, "old": 0.07}[arm]]
    rows += [f",{name},1" for name, _, arm, _ in slates if random.random() < {"new": 0.1, "old": 0.3}[arm]]
    assert compare(rows, header="experiment_key,request_id,label")["withheld"] == "unmatched_outcomes"


def test_the_rate_is_that_of_the_period_that_is_judged(compare, tmp_path):
    random, slates = np.random.default_rng(3), visits(20_000, 1)
    write_slates(tmp_path / "log", EVEN, [(f"trial-{name}", *rest) for name, *rest in slates[:500]])
    write_slates(tmp_path / "log", EVEN, [each for each in slates if sampling_point(each[1]) < 0.1], 86_400)
    clicks = clicks_on(each for each in slates if random.random() < {"new": 0.3, "old": 0.15}[each[2]])
    figures = compare(clicks, "--since", "1970-01-02")
    assert (figures["winner"], figures["log_rate"]) == ("new", pytest.approx(0.1, rel=0.01))


def test_unmatched_outcomes_that_could_hide_a_winner_withhold_the_verdict(compare, tmp_path):
    """New earns half as much again, and a third of its clicks are on calls that the log lacks."""
    new, old = slates_of("new", 1000, 1), slates_of("old", 1000, 1)
    write_slates(tmp_path / "log", EVEN, new + old)
    even, lost = clicks_on(new[:400] + old[:400]), [f"lost{at},x,1" for at in range(200)]
    assert compare(even + lost)["withheld"] == "unmatched_outcomes"
    assert compare(even + lost[:20])["summary"].startswith("No clear winner")


def test_a_third_arms_loss_does_not_excuse_outcomes_that_could_hide_a_winner(compare, tmp_path):
    slates = {name: slates_of(name, 1000, 1) for name in "abc"}
    write_slates(tmp_path / "log", experiment(dict.fromkeys("abc", 1)), [s for n in "abc" for s in slates[n]])
    clicks = clicks_on(slates["a"][:600] + slates["b"][:600] + slates["c"][:50])
    assert compare(clicks)["lost_to_baseline"] == ["c"]
    assert compare([*clicks, *(f"lost{at},x,1" for at in range(200))])["withheld"] == "unmatched_outcomes"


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
