"""The statistics, against SciPy, their definitions, and simulated experiments."""

import numpy as np
import pytest
from scipy import stats

from slatewise.decisions.inference import clear_winner, detectable, mean_per_slate, split_p_value


def mean_of(clicks, slates):
    return mean_per_slate(lambda: np.array_split(np.column_stack([clicks, slates]).astype(float), 3))


def simulated_arm(random, users, lift=1.0):
    """Users differ a great deal in how often they come and how often they click."""
    slates = np.ceil(random.lognormal(1, 1.2, users)).astype(int)
    return random.poisson(lift * slates * random.beta(0.7, 2, users)), slates


def test_with_one_slate_each_the_interval_is_welchs():
    random = np.random.default_rng(0)
    first, second = random.poisson(1, 80), random.poisson(3, 55)
    difference = mean_of(first, np.ones(80)).minus(mean_of(second, np.ones(55)))
    for comparisons in (1, 4):
        low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval(
            1 - 0.05 / comparisons
        )
        margin = difference.margin(comparisons)
        assert (difference.value - margin, difference.value + margin) == pytest.approx((low, high))


def test_the_variance_is_that_of_leaving_out_one_user_at_a_time():
    clicks, slates = simulated_arm(np.random.default_rng(1), 40)
    without = np.array([np.delete(clicks, user).sum() / np.delete(slates, user).sum() for user in range(40)])
    mean = clicks.sum() / slates.sum()
    assert mean_of(clicks, slates) == pytest.approx((mean, 39 / 40 * ((without - mean) ** 2).sum(), 39))


@pytest.mark.parametrize(("sizes", "least"), [((1000, 1000), 4), ((1800, 200), 4), ((500,) * 4, 0)])
def test_equal_arms_have_a_winner_about_one_time_in_twenty(sizes, least):
    """Of 200 runs at 5%, fewer than 4 or more than 17 have a winner about one time in fifty."""
    winners = naive = 0
    for seed in range(200):
        random = np.random.default_rng(seed)
        arms = [simulated_arm(random, size) for size in sizes]
        winners += clear_winner({str(at): mean_of(*arm) for at, arm in enumerate(arms)}) is not None
        (a, n), (b, m) = ((clicks.sum(), slates.sum()) for clicks, slates in arms[:2])
        naive += abs(a / n - b / m) > 1.96 * np.sqrt(a / n**2 + b / m**2)
    assert least <= winners <= 17
    assert naive > 40, "these users must be ones that fool a test by slate"


def test_one_crawler_wins_nothing():
    random = np.random.default_rng(2)
    clicks, slates = simulated_arm(random, 1000)
    crawled = mean_of([*clicks, 100_000], [*slates, 20_000])
    assert clear_winner({"crawled": crawled, "other": mean_of(*simulated_arm(random, 1000))}) is None


def test_the_detectable_difference_is_found_about_four_times_in_five():
    random = np.random.default_rng(3)

    def arm(shift=0.0):
        return mean_of(random.normal(1 + shift, 1, 400), np.ones(400))

    gap = detectable(arm().minus(arm()), 1)
    found = [clear_winner({"a": arm(), "b": arm(gap)}) == "b" for _ in range(400)]
    assert np.mean(found) == pytest.approx(0.8, abs=0.08)


@pytest.mark.parametrize(("users", "share"), [((5000, 5100), 0.5), ((880, 120), 0.9), ((4800, 5200), 0.5)])
def test_the_split_is_tested_as_a_binomial(users, share):
    p_value = split_p_value(dict(zip("ab", users, strict=True)), {"a": share, "b": 1 - share})
    assert p_value == pytest.approx(stats.binomtest(users[0], sum(users), share).pvalue, rel=0.1)
