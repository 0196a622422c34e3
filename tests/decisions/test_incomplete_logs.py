"""What `compare` concludes when the log is sampled, has lost its oldest files, or lacks failed calls."""

import numpy as np
import pytest

from slatewise.service.decision_log.recorder import sampling_point
from tests.decisions.logs import (
    EVEN,
    clicks_on,
    experiment,
    slates_of,
    write_slates,
)
from tests.decisions.verdicts import BY_KEY, claims, per_user, visits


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
