"""Several slates in one call."""

import numpy as np
import pytest

import slatewise
from slatewise import InvalidInput
from tests.engine import generate


def row(ids, **fields):
    return {"scores": -np.arange(len(ids)), "ids": ids, "relevance_weight": 1, "k": 2} | fields


def test_each_result_is_what_one_call_gives():
    calls = [generate.request(seed, strategy=name, k=6) for seed, name in enumerate(generate.STRATEGIES)]
    assert [slate.ids for slate in slatewise.rerank_batch(calls)] == [
        slatewise.rerank(**c).ids for c in calls
    ]


def test_an_empty_batch():
    assert slatewise.rerank_batch([]) == []


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("fault", [{"scores": [np.nan, 1]}, {"strategy": "mrr"}, {"k": "two"}], ids=str)
def test_a_bad_request_spoils_no_other(fault, distinct):
    calls = [row(["a", "b"]), row(["c", "d"], **fault), row(["c", "d"])]
    first, bad, last = slatewise.rerank_batch(calls, distinct=distinct)
    assert (first.ids, last.ids) == (["a", "b"], ["c", "d"])
    assert isinstance(bad, InvalidInput)
    assert next(iter(fault)) in str(bad)


def test_distinct_slates_leave_out_all_earlier_ones():
    calls = [row([1, 2, 3]), row(["2", "3", "4", "5"], exclude_ids=["4"]), row([1, 3, 4, 5, 6])]
    assert [s.ids for s in slatewise.rerank_batch(calls, distinct=True)] == [[1, 2], ["3", "5"], [4, 6]]


@pytest.mark.parametrize("strategy", generate.STRATEGIES)
def test_distinct_is_exclusion(strategy):
    made = generate.request(0, 30, strategy=strategy, k=8)
    first, second = slatewise.rerank_batch([made, made], distinct=True)
    assert second.ids == slatewise.rerank(**made, exclude_ids=first.ids).ids


def test_distinct_needs_ids():
    results = slatewise.rerank_batch([row(["a"]) | {"ids": None}] * 2, distinct=True)
    assert all(isinstance(each, InvalidInput) and "ids" in str(each) for each in results)


def test_pins_are_reserved_across_a_distinct_batch():
    calls = [row([1, 2, 3, 4]), row([1, 2, 3, 4], pins=iter([("1", 2)]))]
    assert [slate.ids for slate in slatewise.rerank_batch(calls, distinct=True)] == [[2, 3], [4, 1]]


def test_the_first_of_two_requests_that_pin_one_item_gets_it():
    first, second = slatewise.rerank_batch([row([1, 2, 3], pins={3: 1})] * 2, distinct=True)
    assert first.ids == [3, 1]
    assert isinstance(second, InvalidInput)
