"""Simulated experiments, judged day by day by the statistics of `compare`."""

import numpy as np

from slatewise.decisions.compare.inference import Confidence, ratio_of_sums, total_over
from slatewise.decisions.compare.verdict import Verdict, are_too_few, judge

DAYS = 30


def daily_totals(random, users, tail):
    """Each user's revenue so far, on each day, for the users who have come by then.

    Users differ a great deal in how often they come and how often they buy, and they keep coming back.
    A purchase is lognormal with this `tail`, and each user has a price level of their own.
    """
    visits = random.poisson(random.lognormal(-2, 1.2, users), (DAYS, users))
    purchases = random.binomial(visits, random.beta(0.7, 4, users))
    amounts = (
        purchases * random.lognormal(0, tail * 0.6, users) * random.lognormal(0, tail * 0.8, (DAYS, users))
    )
    revenue, has_come = amounts.cumsum(axis=0), visits.cumsum(axis=0) > 0
    return [totals[came] for totals, came in zip(revenue, has_come, strict=True)]


def mean_per_user(totals):
    rows = np.column_stack([totals, np.ones(len(totals))])
    return ratio_of_sums(lambda: [rows])


def false_claims(sizes, tail, fixed_horizon, runs, only_buyers=False):
    """For each run of equal arms, whether each day's verdict says that they differ.

    With `only_buyers`, the log covers few users and the table has only those who bought, so the arms' sizes
    must be taken from their shares.
    """
    days = (
        daily_verdicts(np.random.default_rng(seed), sizes, tail, fixed_horizon, only_buyers)
        for seed in range(runs)
    )
    return np.array([[verdict != Verdict() for verdict in run] for run in days])


def daily_verdicts(random, sizes, tail, fixed_horizon, only_buyers):
    """The first arm is the baseline."""
    shares = np.divide(sizes, sum(sizes))
    arms = [daily_totals(random, size, tail) for size in random.multinomial(sum(sizes), shares)]
    for day in zip(*arms, strict=True):
        users = shares * sum(map(len, day)) if only_buyers else list(map(len, day))
        if are_too_few(users, sum(map(np.count_nonzero, day))):
            yield Verdict()
            continue
        means = map(total_per_user, day, users) if only_buyers else map(mean_per_user, day)
        yield judge(dict(enumerate(means)), 0, Confidence(fixed_horizon, len(sizes) - 1))


def total_per_user(totals, users):
    return total_over(users, lambda: [totals[totals != 0, None]])
