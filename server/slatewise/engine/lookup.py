"""Fetches from the catalog the columns that a policy reads and the request lacks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slatewise.engine.kernels import ingest
from slatewise.engine.request import Catalog, Found, Items
from slatewise.engine.workspace import Workspace
from slatewise_client.model.errors import Unavailable, quoted
from slatewise_client.model.slate import NoteCode
from slatewise_client.model.vectors import Vectors


@dataclass(slots=True)
class Fetched:
    """What the catalog adds to the candidates, and to the history."""

    candidates: Found
    history: Found


_NOTHING = Found(None, {}, np.empty(0, np.bool_))
NOTHING_FETCHED = Fetched(_NOTHING, _NOTHING)


def look_up(workspace: Workspace, catalog: Catalog) -> Fetched:
    """Fetch the missing columns. History is fetched only if some of it is not among the candidates."""
    found, history = fetch(workspace, workspace.request.candidates, catalog), workspace.request.history
    is_read = found.attributes or workspace.compiled.hard_similarity
    if is_read and np.count_nonzero(found.known) < len(found.known):
        _handle_unknown(workspace, found)
    if history is None or not (unmatched := unmatched_history(workspace)).any():
        return Fetched(found, _NOTHING)
    earlier = fetch(workspace, history, catalog)
    if (vectors := earlier.embeddings) is not None:
        rows = np.where(unmatched, np.arange(len(unmatched)) if vectors.rows is None else vectors.rows, -1)
        earlier.embeddings = Vectors(vectors.data, vectors.dim, vectors.dtype, rows, vectors.scales)
    return Fetched(found, earlier)


def unmatched_history(workspace: Workspace) -> NDArray[np.bool_]:
    """For each item of history, whether no candidate has its id."""
    matched = np.empty(workspace.history, np.int64)
    ingest.match_history.call(workspace.address, matched)
    return matched < 0


def fetch(workspace: Workspace, items: Items, catalog: Catalog) -> Found:
    """Ask the catalog for the columns that the policy reads and these items lack."""
    compiled, names = workspace.compiled, workspace.policy.attributes
    vectors = compiled.reads_vectors and items.embeddings is None and catalog.dim != 0
    if names:
        held = names if catalog.attributes is None else catalog.attributes
        names = tuple([name for name in names if name in held and name not in (items.attributes or ())])
    if items.ids is None or not (vectors or names):
        return _NOTHING
    found = catalog.lookup(items.ids, vectors, names, workspace.budget)
    if found.unreachable:
        lost = [quoted(name) for name in names if name in compiled.hard_attributes]
        if compiled.hard_similarity:
            lost += [quoted(name) for name in names if name in compiled.compared_attributes]
            lost += ["embeddings"] if vectors else []
        if lost:
            raise Unavailable(
                f"the catalog is out of reach: {found.unreachable} items lack {lost[0]} for a hard rule"
            )
    return found


def _handle_unknown(workspace: Workspace, found: Found) -> None:
    """Note the candidates that the catalog lacks, and leave them out if a hard rule would read it."""
    compiled, known = workspace.compiled, found.known.view(np.uint8)
    if found.attributes:
        workspace.note(NoteCode.ATTRIBUTES_MISSING, len(known) - int(np.count_nonzero(known)))
    compared_by_attribute = not compiled.compared_attributes.isdisjoint(found.attributes)
    if compared_by_attribute:
        ingest.mark_unknown.call(workspace.address, known)
    ruled = not compiled.hard_attributes.isdisjoint(found.attributes)
    compared = compiled.compares_for_rule and (compared_by_attribute or found.embeddings is not None)
    if ruled or (compared and workspace.policy.missing_embeddings != "reject"):
        # Pins are exempt from rules that compare vectors, and from no others.
        workspace.note(
            NoteCode.CANDIDATES_UNVERIFIED, ingest.remove_unknown.call(workspace.address, known, ruled)
        )
