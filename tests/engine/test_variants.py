"""Many variants of a policy at once give the slates of one call each."""

from unittest import mock

import numpy as np
import pytest

import slatewise
from slatewise.engine import pipeline
from slatewise.engine.limits import DEFAULT_LIMITS, Budget, Limits
from slatewise.engine.variants import StrategyTooCostly, Variants
from slatewise_client import InvalidInput
from tests.engine import generate

WEIGHTS = (0.99, 0.7, 0.3, 0.0)


def request_and_policies(arguments, strategies=generate.STRATEGIES):
    """What the library hands the engine, with top-k and each strategy at each λ in place of its policy."""
    with mock.patch("slatewise.library.run") as run:
        slatewise.rerank(**arguments, intent_attribute="genre")
    request, base = run.call_args.args[:2]
    tried = [{"strategy": name, "relevance_weight": weight} for name in strategies for weight in WEIGHTS]
    return request, [base.override(fields) for fields in [{"relevance_weight": 1}, *tried]]


def random_arguments(seed):
    rng = np.random.default_rng(seed)
    made = generate.request(
        seed,
        n=int(rng.choice([3, 25, 60, 260])),
        dim=int(rng.choice([5, 16, 37])),
        k=int(rng.integers(2, 14)),
        scores=str(rng.choice(list(generate.SCORES))),
        normalization=str(rng.choice(["robust"] * 4 + generate.NORMALIZATIONS)),
        lookback=[None, None, 3][rng.integers(3)],
        min_relevance_retained=[None, 0.97][rng.integers(2)],
        temperature=[0, 0, 0.1][rng.integers(3)],
    )
    made["seed"] = str(seed)
    if rng.random() < 0.4:  # A narrow cone stretches similarities, for only some of the strategies.
        made["embeddings"] = made["embeddings"] + 1
    if rng.random() < 0.3:
        made = generate.with_zero_vectors(made, seed)
    if rng.random() < 0.2:
        made["ids"][-1] = made["ids"][0]
    if rng.random() < 0.7:
        made = generate.with_rules(made, seed) | {"pins": {}}
    return generate.with_conditions(made, seed) if rng.random() < 0.5 else made


@pytest.mark.parametrize("first_seed", range(0, 600, 100))
def test_slates_measures_and_notes_are_those_of_single_calls(first_seed):
    compared = 0
    for seed in range(first_seed, first_seed + 100):
        try:
            request, policies = request_and_policies(random_arguments(seed))
        except InvalidInput:  # The rules contradict each other.
            continue
        found = Variants(policies).run(request, None, DEFAULT_LIMITS)
        for policy, picks, measures, notes in zip(policies, *found, strict=True):
            slate = pipeline.run(request, policy)
            assert picks.tolist() == [*slate.indices, *[-1] * (len(picks) - len(slate))], seed
            wanted = (
                slate.measures.diversity,
                slate.measures.relevance_retained,
                slate.measures.intent_coverage,
            )
            np.testing.assert_array_equal(measures, np.array(wanted, float), str(seed))
            assert notes == tuple(slate.notes), seed
        compared += 1
    assert compared > 50


@pytest.mark.parametrize("limits", [Limits(max_work=3_000_000), Limits(max_memory_bytes=2_000_000)])
def test_each_slate_has_the_limits_to_itself_and_a_refusal_names_the_strategy(limits):
    arguments = generate.request(0, n=1000, k=10)
    request, policies = request_and_policies(arguments, ["mmr", "dpp"])
    wanted = [pipeline.run(request, policy, None, Budget(limits)).indices.tolist() for policy in policies]
    assert Variants(policies).run(request, None, limits).picks.tolist() == wanted

    request, policies = request_and_policies(arguments, ["mmr", "cover"])
    with pytest.raises(StrategyTooCostly, match=r"max_work|max_memory_bytes") as refused:
        Variants(policies).run(request, None, limits)
    assert refused.value.strategy == "cover"


def test_work_that_runs_out_during_selection_is_refused_as_a_single_call_is():
    request, policies = request_and_policies(generate.request(0, n=400, k=100), ["dpp"])
    budget = Budget()
    pipeline.run(request, policies[-1], None, budget)
    limits = Limits(max_work=int(0.9 * (DEFAULT_LIMITS.max_work - budget.work)))
    with pytest.raises(StrategyTooCostly, match="max_work") as refused:
        Variants([policies[0], policies[-1]]).run(request, None, limits)
    with pytest.raises(InvalidInput) as alone:
        pipeline.run(request, policies[-1], None, Budget(limits))
    assert (refused.value.strategy, str(refused.value)) == ("dpp", str(alone.value))
