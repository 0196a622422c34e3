"""The kernels through which Python hands a job its columns. Lengths have been checked by then."""

import numpy as np

from slatewise.engine.column import append_items, new_column, span_of
from slatewise.engine.intents.model import Intents
from slatewise.engine.job import GONE, OPEN, PINNED, Job
from slatewise.engine.key_format import value_key
from slatewise.engine.key_table import add_all, find
from slatewise.engine.similarity.rows import Format, measure_lengths, new_rows, place_rows, recall_lengths
from slatewise.engine.similarity.space import ATTRIBUTE, column_of
from slatewise.jit.arena import floats, indices, new, zeroed
from slatewise.jit.kernel import entry, inline
from slatewise.jit.struct import at, location
from slatewise.jit.types import InBytes, InByteTable, InFloats, InInts, InIntTable, InSingles

NO_LABELS, FROM_CATALOG, OWN_LABELS = range(3)


@inline
def _best_open(job: Job) -> int:
    scores, status, best, top = job.scores, job.status, -1, -np.inf
    for item in range(len(scores)):
        if scores[item] > top and status[item] == OPEN:
            best, top = item, scores[item]
    return best


@entry
def attach_vectors(
    address: int, stored: int, dim: int, data: InByteTable, chosen: InInts, scales: InFloats, norms: InSingles
) -> bool:
    """The candidates' `Vectors`, which history with the same ids shares. False if `measure_lengths` is."""
    job = at(address, Job)
    count, source = len(job.scores), job.space.source
    rows = job.space.rows = new_rows(job.arena, at(stored, Format), len(source), dim)
    place_rows(job.arena, rows, 0, count, data, chosen, scales)
    if len(norms):
        recall_lengths(rows, chosen, norms)
    elif rows.format.dots:
        rows.anchor = _best_open(job) if job.setup.recalls else -1
        if not measure_lengths(rows, 0, count):
            return False
    for item in range(count, len(source)):
        twin = source[item]
        if twin >= 0:
            rows.address[item], rows.inverse[item] = rows.address[twin], rows.inverse[twin]
            rows.scale[item] = rows.scale[twin]
    return True


@entry
def attach_history_vectors(address: int, data: InByteTable, chosen: InInts, scales: InFloats) -> bool:
    """More `Vectors` of the same dtype and dim, for the history. Its missing rows change nothing."""
    job = at(address, Job)
    first, last, rows = len(job.scores), len(job.space.source), job.space.rows
    place_rows(job.arena, rows, first, last, data, chosen, scales)
    return rows.format.dots == 0 or measure_lengths(rows, first, last)


@entry
def attach_matrix(address: int, matrix: InSingles) -> None:
    """Precomputed similarities, which say nothing of history outside the candidates."""
    space = at(address, Job).space
    space.matrix = matrix
    for item in range(space.candidates, len(space.source)):
        space.present[item] &= space.source[item] >= 0


@entry
def attach_order(address: int, ascending: InInts) -> None:
    """The `argsort` of the scores, which NumPy finds ten times as fast as a kernel's heap."""
    at(address, Job).ascending = ascending


@entry
def mark_unknown(address: int, known: InBytes) -> None:
    """Candidates that the catalog could not describe cannot be compared."""
    present = at(address, Job).space.present
    for item in range(len(known)):
        present[item] &= known[item]


@entry
def drop_unknown(address: int, known: InBytes, even_pins: bool) -> int:
    """Leave out the candidates that are not `known`, and count them."""
    status, dropped = at(address, Job).status, 0
    for item in range(len(known)):
        if not known[item] and (status[item] == OPEN or (even_pins and status[item] == PINNED)):
            status[item], dropped = GONE, dropped + 1
    return dropped


@entry
def attach_attribute(
    address: int,
    attribute: int,
    words: InIntTable,
    offsets: InInts,
    history_words: InIntTable,
    history_offsets: InInts,
    history_source: int,
) -> tuple[int, int]:
    """The `Labels` of one attribute. Returns the most values of one item, and how many are distinct.

    History takes its values from its own labels if `history_source` is OWN_LABELS. Otherwise it takes
    those of the candidate with its id, and failing that any that came FROM_CATALOG.
    """
    job = at(address, Job)
    twins, values = job.space.source[len(job.scores) :], len(history_words)
    for twin in twins:
        if twin >= 0:
            start, end = span_of(offsets, twin)
            values += end - start
    room, compared = (job.history, values, len(history_words)), False
    for term in range(len(job.space.terms)):
        compared |= job.space.terms[term, ATTRIBUTE] == attribute
    column = new_column(job.arena, words, offsets, room, compared, job.setup.seed)
    job.space.columns[attribute], past = location(column), indices(job.arena, len(history_words))
    for index, twin in enumerate(twins):
        if twin >= 0 and history_source != OWN_LABELS:
            append_items(column, column.given, offsets, twin, twin + 1)
        elif history_source != NO_LABELS:
            start, end = span_of(history_offsets, index)
            add_all(column.table, history_words, start, end, True, past)
            append_items(column, past, history_offsets, index, index + 1)
        else:
            column.offsets[column.items + 1] = column.offsets[column.items]
            column.items += 1
    return column.widest, column.table.size


@entry
def attach_intents(
    address: int,
    attribute: int,
    names: InIntTable,
    likelihoods: InFloats,
    chances: InFloats,
    history: InFloats,
) -> bool:
    """The intent attribute, and whichever of the likelihoods and the two sets of chances were given.

    Returns whether some item has one of the named values.
    """
    job = at(address, Job)
    intents = job.intents = new(job.arena, Intents)
    intents.column, intents.values = column_of(job.space, attribute), job.setup.values
    intents.given_chances, intents.given_history_chances = chances, history
    if len(names):
        kinds = intents.column.table.size
        likelihood = zeroed(floats(job.arena, kinds + len(names)))
        for index in range(len(names)):
            low, high = value_key(names[index, 0], names[index, 1])
            kind = find(intents.column.table, low, high)
            likelihood[kind if kind >= 0 else kinds] += likelihoods[index]
            kinds += kind < 0
        intents.likelihood = likelihood[:kinds]
    return 0 < len(intents.likelihood) < intents.column.table.size + len(names)
