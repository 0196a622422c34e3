"""The slate that a client makes by itself while the server cannot: score order."""

from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np

from slatewise_client.errors import InvalidInput, TransientError, wrong
from slatewise_client.request import Encoded
from slatewise_client.slate import Slate
from slatewise_client.v1 import rerank_pb2 as pb
from slatewise_client.vectors import all_finite


def score_order(encoded: Encoded, error: TransientError, shown: Collection[str] = ()) -> Slate:
    """The best-scored candidates that are not repeated, excluded, in the history or already `shown`."""
    request = pb.RerankRequest.FromString(b"".join(encoded.parts))
    _refuse_if_bad(request)
    candidates = request.candidates
    banned = {*request.exclude_ids, *ids_as_text(request.history), *shown}
    indices = list(islice(_eligible(request, banned), request.k if request.HasField("k") else None))
    response = pb.RerankResponse(
        indices=indices,
        ids=[candidates.ids[index] for index in indices] if candidates.ids else [],
        numeric_ids=[candidates.numeric_ids[index] for index in indices] if candidates.numeric_ids else [],
        scores=[candidates.scores[index] for index in indices],
        gains=[0.0] * len(indices),
        measures=pb.Measures(relevance_retained=1, overlap=1),
        applied=pb.Applied(relevance_weight=1),
    )
    return Slate(response, encoded.ids, error)


def ids_as_text(items: pb.Items | pb.RerankResponse) -> list[str]:
    """In the one form in which 42 and "42" are equal."""
    return [*items.ids, *map(str, items.numeric_ids)]


def _eligible(request: pb.RerankRequest, banned: set[str]) -> Iterator[int]:
    scores = np.array(request.candidates.scores)
    ids = request.candidates.ids or request.candidates.numeric_ids
    floor = request.policy.min_score if request.policy.HasField("min_score") else -np.inf
    for index in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= floor)].tolist():
        if not ids:
            yield index
        elif (name := str(ids[index])) not in banned:
            banned.add(name)
            yield index


def _refuse_if_bad(request: pb.RerankRequest) -> None:
    """What any server would refuse whatever its config, so that an outage does not hide a caller's bug."""
    candidates = request.candidates
    (odd,) = np.nonzero(~np.isfinite(np.array(candidates.scores)))
    if len(odd):
        raise wrong(f"candidates.scores[{odd[0]}]", "finite", candidates.scores[int(odd[0])])
    matrices = {
        "candidates.embeddings": candidates.embeddings,
        "candidates.similarity_matrix": candidates.similarity_matrix,
        "history.embeddings": request.history.embeddings,
    }
    for field, matrix in matrices.items():
        if not all_finite(matrix):
            raise InvalidInput(f"{field}: must be finite, but holds NaN or infinity")
    if not 0 <= request.policy.relevance_weight <= 1:
        raise wrong("relevance_weight", "a number in [0, 1]", request.policy.relevance_weight)
    if candidates.scores and not (candidates.ids or candidates.numeric_ids):
        for given, _ in request.ListFields():
            if given.name in ("exclude_ids", "history", "pins"):
                raise InvalidInput(f"{given.name}: needs candidate ids")
