"""Reads a solved workspace: what was missing, relaxed or unmet, and why each pick is where it is."""

import math

import numpy as np

from slatewise.engine.kernels.explain import SelectionCounts, explain_picks, read_counts, read_rules
from slatewise.engine.kernels.measures import measure_intents
from slatewise.engine.kernels.slot_choice import (
    BY_DRAW,
    BY_GAIN,
    BY_LOOK_AHEAD,
    BY_MISSING_VECTOR,
    BY_PIN,
    BY_RULE,
)
from slatewise.engine.keys import Keys
from slatewise.engine.request import item_name
from slatewise.engine.rules.caps import Cap
from slatewise.engine.workspace import Workspace
from slatewise_client.model.columns import as_text
from slatewise_client.model.errors import InvalidInput, quoted
from slatewise_client.model.slate import Explanation, Measures, NoteCode

_REASONS = {
    BY_GAIN: "",
    BY_PIN: "pin",
    BY_MISSING_VECTOR: "missing_embeddings",
    BY_LOOK_AHEAD: "look_ahead",
    BY_DRAW: "temperature",
}


def note_selection(workspace: Workspace) -> None:
    """Note what selection had to work around. Raises if the policy rejects missing vectors."""
    counts = SelectionCounts(*read_counts.call(workspace.address))
    if counts.missing:
        first = item_name(workspace.request.candidates, counts.first_missing)
        text = f"candidates with a missing or all-zero vector: {counts.missing}, the first being {first}"
        if workspace.policy.missing_embeddings == "reject":
            raise InvalidInput(f"embeddings: {text} (missing_embeddings is reject)")
        workspace.note(NoteCode.EMBEDDINGS_MISSING, counts.missing, text)
    text = "recent items of history that have no vector, and so do not count for similarity"
    workspace.note(NoteCode.HISTORY_UNKNOWN, counts.history_missing, f"{text}: {counts.history_missing}")
    workspace.note(NoteCode.PIN_UNMET, counts.pins_unmet + workspace.pins_skipped)
    workspace.note(NoteCode.SCORES_OUTLYING, counts.outliers)


def report_rules(workspace: Workspace) -> dict[str, int]:
    """Note the rules that gave way, fell short or removed items. Returns how often each rule acted."""
    counts = np.empty((len(workspace.compiled.rules), 3), np.int64)
    relaxed_slots = read_rules.call(workspace.address, counts)
    return note_rules(workspace, counts.tolist(), relaxed_slots)


def note_rules(workspace: Workspace, counts: list[list[int]], relaxed_slots: int) -> dict[str, int]:
    """`report_rules`, from what `read_rules` gave."""
    relaxed_rules, actions = [], {}
    for (name, rule), (acted, noted, relaxed) in zip(workspace.compiled.rules.items(), counts, strict=True):
        if acted:
            actions[name] = acted
        if noted and (note := rule.note(name, noted)) is not None:
            workspace.notes.append(note)
        if relaxed:
            relaxed_rules.append(name)
    if relaxed_slots:
        text = f"slots in which a soft cap gave way: {relaxed_slots} ({', '.join(relaxed_rules)})"
        workspace.note(NoteCode.CAP_RELAXED, relaxed_slots, text)
    return actions


def refused_pin(workspace: Workspace) -> InvalidInput:
    """The error for a pinned item that a hard rule has no room for."""
    counts, ids = SelectionCounts(*read_counts.call(workspace.address)), workspace.request.candidates.ids
    assert ids is not None
    name, rule = list(workspace.compiled.rules.items())[counts.refused_by]
    pin, attributes = quoted(ids.text(counts.refused_pin)), ", ".join(map(quoted, rule.attributes))
    if isinstance(rule, Cap):
        problem = f"breaks a hard cap, {name} on {attributes}, by itself or with earlier pins or the history"
    else:
        problem = f"is barred by {name} on {attributes}"
    return InvalidInput(f"pins: {pin} {problem}; make the pin optional to have it skipped")


def with_intent_measures(workspace: Workspace, values: Keys, measures: Measures) -> Measures:
    """Add the measures of intents, whose names are among the candidates' `values`."""
    origins, shares = np.empty(workspace.types, np.int64), np.empty(workspace.types)
    found, coverage, divergence, gamma, expected = measure_intents.call(workspace.address, origins, shares)
    names = map(as_text, values.take(origins[:found]))
    return Measures(
        *measures[:4],
        intent_shares=dict(zip(names, shares[:found].tolist(), strict=True)),
        intent_coverage=coverage,
        intent_divergence=divergence,
        fitted_homogeneity=None if math.isnan(gamma) else gamma,
        expected_value=expected,
    )


def explanations(workspace: Workspace, ids: list[str] | list[int] | None) -> list[Explanation]:
    """One for each pick. `ids` are the picks' own."""
    length = len(workspace.picks)
    facts, similarities, boosts = np.empty((length, 3), np.int64), np.empty(length), np.empty(length)
    explain_picks.call(workspace.address, facts, similarities, boosts)
    history = None if workspace.request.history is None else workspace.request.history.ids
    rule_names = list(workspace.compiled.rules)

    def id_at(position: int) -> str | int | None:
        if position < 0 and history is not None:
            return history.take(np.array([len(history) + position]))[0]  # type: ignore[no-any-return]
        return None if ids is None else ids[position - 1]

    def describe(reason: int) -> str:
        if reason < BY_RULE:
            return _REASONS[reason]
        rule, relaxed = divmod(reason - BY_RULE, 2)
        return f"{rule_names[rule]} relaxed" if relaxed else rule_names[rule]

    rows = zip(facts.tolist(), similarities.tolist(), boosts.tolist(), strict=True)
    return [
        Explanation(rank, closest, id_at(closest), similarity, describe(reason), boost)
        if closest
        else Explanation(rank, None, None, None, describe(reason), boost)
        for (rank, closest, reason), similarity, boost in rows
    ]
