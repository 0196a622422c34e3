"""The statistics, against SciPy, their definitions, and simulated experiments."""

import numpy as np
import pytest
from scipy import stats

from slatewise.decisions.compare.inference import Confidence, ratio_of_sums, split_p_value
from slatewise.decisions.compare.verdict import Verdict, judge
from tests.support.simulated_experiments import false_claims, mean_per_user, total_per_user

CLASSIC, ANY_TIME = Confidence(fixed_horizon=True), Confidence(fixed_horizon=False)


def mean_of(clicks, slates):
    return ratio_of_sums(lambda: np.array_split(np.column_stack([clicks, slates]).astype(float), 3))


def simulated_arm(random, users, lift=1.0):
    """Users differ a great deal in how often they come and how often they click."""
    slates = np.ceil(random.lognormal(1, 1.2, users)).astype(int)
    return random.poisson(lift * slates * random.beta(0.7, 2, users)), slates


@pytest.mark.parametrize(("rates", "is_pooled"), [((1, 3), False), ((3, 1), True)])
def test_the_classic_interval_is_the_wider_of_welchs_and_the_pooled_one(rates, is_pooled):
    random = np.random.default_rng(0)
    first, second = random.poisson(rates[0], 800), random.poisson(rates[1], 550)
    difference = mean_per_user(first).minus(mean_per_user(second))
    for comparisons in (1, 4):
        test = stats.ttest_ind(first, second, equal_var=is_pooled)
        low, high = test.confidence_interval(1 - 0.05 / comparisons)
        margin = Confidence(True, comparisons).margin(difference)
        assert (difference.value, margin) == pytest.approx(((low + high) / 2, (high - low) / 2), rel=1e-4)


@pytest.mark.parametrize("users", [100, 5000, 10**6])
def test_the_confidence_sequence_is_where_its_mixture_martingale_reaches_one_over_alpha(users):
    """The likelihood ratio is integrated over a normal prior, whose variance is the paper's rho squared."""
    boundary = ANY_TIME.widening(users) * stats.norm.isf(0.025) * np.sqrt(users)
    prior = stats.norm(scale=np.sqrt((2 * np.log(20) + np.log(2 * np.log(20) + 1)) / 5000))
    means = np.linspace(-1, 1, 400_001)
    ratios = np.exp(means * boundary - users * means**2 / 2)
    assert np.trapezoid(ratios * prior.pdf(means), means) == pytest.approx(20)


def test_the_variance_is_that_of_leaving_out_one_user_at_a_time():
    clicks, slates = simulated_arm(np.random.default_rng(1), 40)
    without = np.array([np.delete(clicks, user).sum() / np.delete(slates, user).sum() for user in range(40)])
    mean = clicks.sum() / slates.sum()
    variance = 39 / 40 * ((without - mean) ** 2).sum()
    expected = (mean, variance, 39, 40, mean - without.min(), without.max() - mean, 0)
    assert mean_of(clicks, slates) == pytest.approx(expected)


@pytest.mark.parametrize("tail", [0, 2])
@pytest.mark.parametrize("sizes", [(1500, 1500), (2700, 300), (300, 2700), (750,) * 4], ids=str)
def test_equal_arms_seldom_differ_in_thirty_daily_looks(sizes, tail):
    assert false_claims(sizes, tail, False, 120).any(axis=1).mean() <= 0.05


@pytest.mark.parametrize("sizes", [(1500, 1500), (2700, 300), (300, 2700)], ids=str)
def test_equal_arms_seldom_differ_when_only_their_buyers_are_known(sizes):
    assert false_claims(sizes, 1, False, 120, only_buyers=True).any(axis=1).mean() <= 0.05


@pytest.mark.parametrize("sizes", [(1500, 1500), (2700, 300)], ids=str)
def test_classic_intervals_hold_for_one_look(sizes):
    assert false_claims(sizes, 1.5, True, 200)[:, -1].mean() <= 0.05


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_totals_over_shares_have_the_variance_that_random_assignment_gives_their_difference(share):
    random = np.random.default_rng(4)
    amounts = random.choice([0.0, 9, 11], 2000)
    leads = [
        total_per_user(amounts[is_in], 2000 * share).minus(
            total_per_user(amounts[~is_in], 2000 * (1 - share))
        )
        for is_in in random.random((2000, 2000)) < share
    ]
    stated = np.mean([lead.variance for lead in leads])
    assert np.var([lead.value for lead in leads]) == pytest.approx(stated, rel=0.1)


def test_classic_intervals_fail_the_daily_looks():
    assert false_claims((1500, 1500), 0, True, 100).any(axis=1).mean() > 0.05


def test_a_lead_that_one_user_makes_clear_wins_nothing():
    others = np.tile([-1.0, 1.0], 5000)
    almost = others + 0.026  # 1.84 standard errors
    spender = np.append(almost, 70)
    assert stats.ttest_ind(almost, others).pvalue > 0.05 > stats.ttest_ind(spender, others).pvalue
    for sign in (1, -1):  # One large refund must not make an arm lose either.
        means = {"a": mean_per_user(sign * spender), "b": mean_per_user(others)}
        assert judge(means, "b", CLASSIC) == Verdict()


@pytest.mark.parametrize("confidence", [CLASSIC, ANY_TIME])
def test_the_advised_traffic_finds_the_gap_about_four_times_in_five(confidence):
    random = np.random.default_rng(3)

    def arm(users, shift=0.0):
        return mean_per_user(random.normal(1 + shift, 1, users))

    users = round(2000 * confidence.growth_to_find(0.05, arm(2000).minus(arm(2000))))
    found = [
        judge({"a": arm(users), "b": arm(users, 0.05)}, "a", confidence).winner == "b" for _ in range(400)
    ]
    assert np.mean(found) == pytest.approx(0.8, abs=0.08)


@pytest.mark.parametrize(("users", "share"), [((5000, 5100), 0.5), ((880, 120), 0.9), ((4800, 5200), 0.5)])
def test_the_split_is_tested_as_a_binomial(users, share):
    p_value = split_p_value(dict(zip("ab", users, strict=True)), {"a": share, "b": 1 - share})
    chances = stats.binom.pmf(np.arange(sum(users) + 1), sum(users), share)
    assert p_value == pytest.approx(chances[chances <= chances[users[0]] * (1 + 1e-7)].sum())
