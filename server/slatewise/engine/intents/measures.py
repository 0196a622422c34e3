"""How well a slate serves the user's intents."""

import math
from typing import Any

import numpy as np

from slatewise.engine.intents.model import add_shares, divergence
from slatewise.engine.intents.worth import new_worth, observe, rise_of
from slatewise.engine.job import Job
from slatewise.engine.keys import Keys
from slatewise.jit.arena import floats, zeroed
from slatewise.jit.kernel import entry, kernel
from slatewise.jit.struct import at
from slatewise.jit.types import Floats, Ints
from slatewise_client.model.values import spelling

_WIDEST_GAMMA = 10.0


@kernel
def _fitted_homogeneity(job: Job, counts: Floats) -> float:
    """The γ under which shares ∝ p^γ explain the slate best, or NaN if every γ explains it alike.

    There, the mean of log p under those shares is its mean over the slate. It rises with γ at the rate
    of its variance, so Newton's method finds the point; a bracket keeps it from running off.
    """
    likelihood, logs = job.intents.likelihood, floats(job.arena, len(counts))
    count, items, wanted, least, most = 0, 0.0, 0.0, math.inf, -math.inf
    for kind in range(len(counts)):
        if likelihood[kind] > 0:
            log = logs[count] = math.log(likelihood[kind])
            count, items, wanted = count + 1, items + counts[kind], wanted + counts[kind] * log
            least, most = min(least, log), max(most, log)
    if items == 0 or most - least < 1e-9:
        return math.nan
    gamma, low, high = 1.0, -2 * _WIDEST_GAMMA, 2 * _WIDEST_GAMMA
    for _ in range(60):
        total = mean = square = 0.0
        for log in logs[:count]:
            weight, distance = math.exp(gamma * (log - (most if gamma > 0 else least))), log - wanted / items
            total, mean, square = total + weight, mean + weight * distance, square + weight * distance**2
        if mean > 0 or (mean == 0 and gamma < 0):
            high = gamma
        else:
            low = gamma
        step = -mean / (square - mean**2 / total)
        if low >= _WIDEST_GAMMA or high <= -_WIDEST_GAMMA or abs(step) < 1e-7:
            break
        gamma = gamma + step if low < gamma + step < high else (low + high) / 2
    return min(_WIDEST_GAMMA, max(-_WIDEST_GAMMA, gamma))


@entry
def _measure(address: int, origins: Ints, shares: Floats) -> tuple[int, float, float, float, float]:
    """Returns how many types the slate has, its coverage, divergence, fitted γ and expected value.

    Each of those types' shares is written out, with the place among the candidates' values that names it.
    """
    job = at(address, Job)
    intents, worth = job.intents, new_worth(job.arena, job.intents, job.length)
    counts, expected = zeroed(floats(job.arena, len(intents.likelihood))), 0.0
    for item in job.timeline[job.history : job.history + job.length]:
        add_shares(intents.column, item, 1.0, counts)
        expected += rise_of(worth, item)
        observe(worth, item)
    given, origin, found, coverage = intents.column.given, 0, 0, 0.0
    for kind in range(len(counts)):
        if counts[kind] > 0:
            while given[origin] != kind:  # codes count up in the order in which values first came
                origin += 1
            origins[found], shares[found] = origin, counts[kind] / job.length
            found, coverage = found + 1, coverage + intents.likelihood[kind]
    distance = max(0.0, divergence(intents.target, counts, job.length))
    return found, min(1.0, coverage), distance, _fitted_homogeneity(job, counts), expected


def intent_measures(job: int, values: Keys, types: int) -> tuple[Any, ...]:
    """The intent fields of `Measures`, for a solved job whose candidates have these `values`."""
    origins, shares = np.empty(types, np.int64), np.empty(types)
    found, coverage, distance, gamma, expected = _measure.call(job, origins, shares)
    by_name = dict(zip(map(spelling, values.take(origins[:found])), shares[:found].tolist(), strict=True))
    return by_name, coverage, distance, None if math.isnan(gamma) else gamma, expected
