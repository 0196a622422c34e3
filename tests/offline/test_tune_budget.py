"""The promise of a budget on labels, over many simulated logs whose true losses are known.

Requests are drawn from a fixed population, and each has one liked item, drawn with known probabilities.
So a policy's true nDCG is a finite sum, while each log shows it only through noisy labels.
"""

from typing import NamedTuple

import numpy as np
import pytest

import slatewise
from slatewise.engine.policy import Policy
from slatewise.offline.setup import Setup
from slatewise.offline.tuning.exposure import Exposure
from slatewise.offline.tuning.findings import Findings, LogFacts
from slatewise.offline.tuning.intervals import estimate, paired_sums
from slatewise.offline.tuning.plan import BudgetOn, Objective, make_plan
from slatewise.offline.tuning.trials import HalfResult, Result, Trial

BUDGET, K, CANDIDATES, POPULATION, LOGS = 0.02, 10, 50, 100, 100
PLAN = make_plan(Setup(Policy(), K), ["mmr", "msd", "dpp", "ssd"])
MEASURES = ("diversity", "relevance_retained", "ndcg", "hit_rate")


class World(NamedTuple):
    measures: np.ndarray
    """Requests x liked item x policies x `MEASURES`."""
    probabilities: np.ndarray
    """Of each pair of a request and its liked item."""

    @property
    def true_losses(self):
        ndcg = np.einsum("ri,rip->p", self.probabilities, self.measures[..., MEASURES.index("ndcg")])
        return dict(zip(PLAN.policies, 1 - ndcg / ndcg[0], strict=True))


@pytest.fixture(scope="module", params=[0.2, 1], ids=["small score gaps matter", "scores are probabilities"])
def world(request):
    """Scores are a power of the probability of a like. With a small power, they understate every loss."""
    random = np.random.default_rng(1)
    probabilities = random.lognormal(size=(POPULATION, CANDIDATES))
    measures = np.zeros((POPULATION, CANDIDATES, len(PLAN.policies), len(MEASURES)))
    for row, chances in zip(measures, probabilities, strict=True):
        vectors = random.normal(size=(CANDIDATES, 8)) + 0.5
        for column, policy in enumerate(PLAN.policies):
            fields = {"strategy": policy.strategy, "relevance_weight": policy.relevance_weight}
            slate = slatewise.rerank(chances**request.param, vectors, k=K, **fields)
            row[:, column, :2] = slate.measures.diversity, slate.measures.relevance_retained
            row[slate.indices, column, 2] = 1 / np.log2(np.arange(K) + 2)
            row[slate.indices, column, 3] = 1
    return World(measures, probabilities / probabilities.sum())


def tuned_on_a_new_log(world, random, requests):
    def half():
        times = random.multinomial(requests // 2, world.probabilities.ravel())
        return paired_sums(np.repeat(world.measures.reshape(len(times), -1, len(MEASURES)), times, axis=0))

    def measures(sums):
        return dict(zip(MEASURES, map(estimate, sums), strict=True))

    def trial(policy, *halves):
        results = [HalfResult(measures(sums), Exposure(0, 0, 0)) for sums in halves]
        return Trial(policy, *results, Result(measures(sum(halves))), notes=())

    top_k, *trials = map(trial, PLAN.policies, half(), half())
    facts = LogFacts("simulated", True, 0, requests // 2, requests // 2, requests, 0, False)
    return Findings(PLAN, BUDGET, BudgetOn.LABELS, Objective.DIVERSITY, facts, top_k, trials)


@pytest.mark.parametrize("requests", [100, 600, 4000])
def test_the_true_loss_is_seldom_over_the_budget(world, requests):
    random, true_losses = np.random.default_rng(requests), world.true_losses
    logs = [tuned_on_a_new_log(world, random, requests) for _ in range(LOGS)]
    losses = np.array([true_losses[(log.recommended or log.top_k).policy] for log in logs])
    luckiest = [
        max(
            (
                trial
                for trial in (log.top_k, *log.trials)
                if trial.choosing.loss(BudgetOn.LABELS).mean <= BUDGET
            ),
            key=lambda trial: trial.choosing.measures["diversity"].mean,
        )
        for log in logs
    ]
    naive = np.array([true_losses[trial.policy] for trial in luckiest])
    assert (losses > BUDGET).mean() <= 0.15
    assert (losses > 2 * BUDGET).mean() <= 0.05
    assert losses.mean() < naive.mean()
    for advised in filter(None, (log.recommended for log in logs)):
        ndcg = [half.measures["ndcg"] for half in (advised.choosing, advised.held_out)]
        kept = sum(each.mean * each.requests for each in ndcg)
        assert kept >= (1 - BUDGET) * sum(each.baseline * each.requests for each in ndcg)


def test_a_large_log_gets_most_of_the_diversity_that_the_budget_can_buy(world):
    log = tuned_on_a_new_log(world, np.random.default_rng(0), 40_000)
    true_losses = world.true_losses
    gains = {trial.policy: trial.held_out.measures["diversity"].change for trial in log.trials}
    best = max(gain for policy, gain in gains.items() if true_losses[policy] <= BUDGET)
    assert gains[log.recommended.policy] >= 0.7 * best
