"""Attaches a policy's attributes, and the intents over one of them, to a job."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.attach import FROM_CATALOG, NO_LABELS, OWN_LABELS, attach_attribute, attach_intents
from slatewise.engine.checks import likelihoods
from slatewise.engine.empty import NO_FLOATS, NO_INTS, NO_KEYS
from slatewise.engine.errors import InvalidInput, quoted
from slatewise.engine.labels import Labels
from slatewise.engine.limits import Budget, Limits
from slatewise.engine.policy import Policy
from slatewise.engine.request import Found, Items, Request
from slatewise.engine.screening import history_sources
from slatewise_client.model.errors import wrong_length


@dataclass(slots=True)
class Attached:
    """What the rest of the call needs to know of the attributes."""

    absent: tuple[str, ...] = ()
    widest: int = 0
    types: int = 0
    intent_labels: Labels | None = None
    intents_matched: bool = False
    history_unknown: int = 0


def attach_attributes(
    job: int,
    request: Request,
    policy: Policy,
    found: tuple[Found, Found],
    sizes: tuple[int, int],
    budget: Budget,
) -> Attached:
    """`found` and `sizes` are the candidates' and the history's."""
    absent: tuple[str, ...] = ()
    widest = types = unknown = 0
    intent_labels, matched = None, False
    for index, (name, field) in enumerate(policy.plan.attribute_fields.items()):
        labels = _own(request.candidates, name, sizes[0], field, budget.limits)
        if labels is None and (labels := found[0].attributes.get(name)) is None:
            absent += (name,)
            continue
        words, offsets = _arrays(labels)
        past_words, past_offsets, source, values = NO_KEYS, NO_INTS, NO_LABELS, len(words)
        if request.history is not None:
            past, source = (
                _own(request.history, name, sizes[1], f"history.{field}", budget.limits),
                OWN_LABELS,
            )
            if past is None:
                past = found[1].attributes.get(name)
                source = NO_LABELS if past is None else FROM_CATALOG
                unknown = max(unknown, _unknown_history(job, request, policy, name, found[1]))
            past_words, past_offsets = _arrays(past)
            values += len(past_words) + sizes[1] * int(np.diff(offsets).max(initial=1))  # it may copy values
        budget.spend(40 * values, 64 * values)
        most, distinct = attach_attribute.call(job, index, words, offsets, past_words, past_offsets, source)
        widest = most if most > widest else widest
        if name == policy.intent_attribute:
            matched = _attach_intents(job, request, index, budget)
            intent_labels, types = labels, distinct + len(request.intents or ())
    return Attached(absent, widest, types, intent_labels, matched, unknown)


def _unknown_history(job: int, request: Request, policy: Policy, name: str, found: Found) -> int:
    """How many items of history a windowed cap would count, if anything supplied their attribute."""
    history, window = (
        request.history,
        max((cap.window for cap in policy.caps if cap.attribute == name), default=0),
    )
    if history is None or history.ids is None or window < 2:
        return 0
    twins = np.empty(len(history.ids), np.int64)
    history_sources.call(job, twins)
    unknown = (twins < 0) & ~found.known if name in found.attributes else twins < 0
    count = int(np.count_nonzero(unknown[1 - window :]))
    known_names = {*policy.attributes, *(request.candidates.attributes or ())}
    strange = [each for each in history.attributes or () if each not in known_names]
    if count and strange and name not in found.attributes:
        raise InvalidInput(f"history.attributes: a cap needs {quoted(name)}, but it has {quoted(strange[0])}")
    return count


def _own(items: Items, name: str, count: int, field: str, limits: Limits) -> Labels | None:
    if items.attributes is None or name not in items.attributes:
        return None
    labels = items.attributes[name]
    if len(labels) != count:
        raise wrong_length(field, len(labels), count)
    if len(labels.values.words) > limits.max_attribute_values:
        limits.check(field, len(labels.values.words), "max_attribute_values")
    return labels


def _arrays(labels: Labels | None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    if labels is None:
        return NO_KEYS, NO_INTS
    return labels.values.words, NO_INTS if labels.offsets is None else labels.offsets


def _attach_intents(job: int, request: Request, attribute: int, budget: Budget) -> bool:
    """Returns whether any item has a value that the request's intents name."""
    names, weights = NO_KEYS, NO_FLOATS
    if request.intents:
        keys, weights = likelihoods(request.intents)
        names = keys.words
        budget.spend(500 * len(names))
    chances = request.candidates.success_probabilities
    past = None if request.history is None else request.history.success_probabilities
    chances, past = NO_FLOATS if chances is None else chances, NO_FLOATS if past is None else past
    return attach_intents.call(job, attribute, names, weights, chances, past)
