import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slatewise
from slatewise.engine.policy import Policy
from slatewise_client import AsyncClient, Client, InvalidInput, MessageTooLarge, NoteCode, NotFound
from tests.support.server import running_server

# The six videos of Agrawal (2025), whose slate at λ = 0.5 is videos 0, 3 and 4.
VIDEOS = {
    "scores": [0.9, 0.85, 0.8, 0.7, 0.6, 0.5],
    "embeddings": [[1, 0, 0], [0.9, 0.1, 0], [0.8, 0.2, 0], [0, 1, 0], [0, 0, 1], [0.1, 0.5, 0.5]],
    "k": 3,
    "relevance_weight": 0.5,
    "normalization": "none",
}
RANDOM = np.random.default_rng(0)
N = 600
VECTORS = RANDOM.normal(size=(N, 9))
FEED = {
    "scores": RANDOM.random(N),
    "embeddings": VECTORS,
    "ids": np.arange(N) * 1000,
    "k": 8,
    "explain": True,
}
GENRES = {"genre": [["a"], ["a", "b"], None, "c", 7, "b"] * (N // 6)}


@pytest.fixture(scope="module")
def configured():
    config = {
        "policies": {"default": {}, "control": {"relevance_weight": 1}},
        "experiments": {"home": {"salt": "s", "arms": [{"policy": "control", "weight": 1}]}},
        "limits": {"max_message_bytes": 10_000},
    }
    with running_server(config) as running:
        yield running


def test_the_worked_example(connect, server):
    slate = connect(server.address).rerank(**VIDEOS, ids=list("abcdef"))
    assert (slate.indices.tolist(), slate.ids, slate.scores.tolist()) == (
        [0, 3, 4],
        list("ade"),
        [0.9, 0.7, 0.6],
    )
    assert slate.gains == pytest.approx([0.45, 0.35, 0.3])
    assert slate.measures[:2] == pytest.approx((1, 0.015), abs=1e-3)
    assert slate.applied[:5] == ("default", "", "mmr", 0.5, "")
    assert (slate.notes, slate.explanations, slate.fallback) == ([], [], False)
    assert "ids=['a', 'd', 'e']" in repr(slate)


@pytest.mark.parametrize(
    "arguments",
    [
        {"ids": None},
        {"ids": [f"v{index % 500}" for index in range(N)], "history": ["v1", "v2"], "exclude_ids": {"v3"}},
        {"ids": np.arange(N, dtype=np.uint64) + np.uint64(2**63)},
        {"ids": [index if index % 2 else f"v{index}" for index in range(N)]},
        {"embeddings": VECTORS.astype(np.float16), "strategy": "dpp", "lookback": 3},
        {"embeddings": (VECTORS * 20).astype(np.int8), "similarity": "euclidean"},
        {"embeddings": VECTORS > 0, "similarity": "hamming"},
        {"embeddings": VECTORS * 1e25, "min_relevance_retained": 0.999, "relevance_weight": 0.1},
        {"embeddings": None, "similarity_matrix": RANDOM.random((N, N)), "similarity": "precomputed"},
        {"history": {"ids": [-1, -2], "embeddings": VECTORS[:2]}, "max_similarity": 0.6},
        {"pins": {5000: 2}, "attributes": GENRES, "caps": {"attribute": "genre", "max_count": 1}},
        {"attributes": GENRES, "quotas": [{"attribute": "genre", "value": 7, "min_count": 3, "within": 4}]},
        {
            "attributes": GENRES,
            "policy": Policy(strategy="calibrated", intent_attribute="genre"),
            "homogeneity": 2,
        },
        {
            "attributes": GENRES,
            "strategy": "capacity",
            "intent_attribute": "genre",
            "intents": {"a": 0.7, 7: 0.3},
            "success_probabilities": RANDOM.random(N),
        },
        {"k": 0},
        {"k": 2**63, "history": {"ids": [0], "scores": [1]}},
        {"scores": [], "embeddings": [], "ids": [], "exclude_ids": [1], "history": [2]},
    ],
    ids="+".join,
)
def test_the_same_arguments_give_the_librarys_slate(connect, server, arguments):
    request = {**FEED, **arguments}
    slate, expected = connect(server.address).rerank(**request), slatewise.rerank(**request)
    for column in ("indices", "scores", "gains"):
        np.testing.assert_array_equal(getattr(slate, column), getattr(expected, column), strict=True)
    for name in ("ids", "measures", "relevance_weight"):
        assert getattr(slate, name) == getattr(expected, name)
    assert (slate.notes, slate.explanations) == (list(expected.notes), list(expected.explanations))


def test_notes_are_typed(connect, server):
    slate = connect(server.address).rerank(**VIDEOS, ids=list("aacdef"))
    assert [(note.code, note.count) for note in slate.notes] == [(NoteCode.DUPLICATES_DROPPED, 1)]


def test_errors_carry_the_servers_words_and_never_fall_back(connect, configured):
    client = connect(configured.address, fallback=True)
    with pytest.raises(InvalidInput, match=r"strategy.*'best'.*mmr"):
        client.rerank(**VIDEOS, strategy="best")
    with pytest.raises(NotFound, match=r"'nope'.*control"):
        client.rerank(**VIDEOS, policy_name="nope")
    with pytest.raises(MessageTooLarge, match="10000"):
        client.rerank(**FEED)
    assert client.rerank(**VIDEOS).indices.tolist() == [0, 3, 4]


def test_an_experiment_names_its_arm(connect, configured):
    slate = connect(configured.address).rerank([1, 3, 2], policy_name="home", experiment_key="user-1")
    assert (slate.indices.tolist(), slate.applied.experiment, slate.applied.policy) == (
        [1, 2, 0],
        "home",
        "control",
    )


def test_describe(connect, configured):
    description = connect(configured.address).describe()
    assert description.version == slatewise.__version__
    assert description.policies["control"].relevance_weight == 1
    assert description.limits.max_message_bytes == 10_000


def test_a_bad_request_spoils_no_other_in_a_batch(connect, server):
    good = {**VIDEOS, "ids": range(6)}
    requests = [good, {**good, "k": "three"}, {**good, "policy_name": "nope"}, good]
    client = connect(server.address)
    first, unsendable, refused, last = client.rerank_batch(requests, distinct=True)
    assert (first.ids, sorted(last.ids)) == ([0, 3, 4], [1, 2, 5])
    assert (type(unsendable), type(refused)) == (InvalidInput, NotFound)
    assert client.rerank_batch(requests)[3].ids == [0, 3, 4]
    assert client.rerank_batch([]) == []


def test_threads_share_a_client(server):
    with Client(server.address, timeout=60) as client, ThreadPoolExecutor(4) as pool:
        slates = pool.map(lambda first: client.rerank(**VIDEOS, ids=range(first, first + 6)), range(40))
        assert [slate.ids for slate in slates] == [[first, first + 3, first + 4] for first in range(40)]


def test_tasks_share_a_client_made_outside_their_loop(server):
    client = AsyncClient(server.address, timeout=60)

    async def calls():
        async with client:
            return await asyncio.gather(*(client.rerank(**{**VIDEOS, "k": k}) for k in range(4)))

    assert [slate.indices.tolist() for slate in asyncio.run(calls())] == [[], [0], [0, 3], [0, 3, 4]]


@pytest.mark.parametrize(
    "arguments",
    [
        {"k": np.int64(2**40)},
        {"strategy": "calibrated", "intent_attribute": "genre", "intents": {7: 3, "7": 1, "a": 2}},
    ],
)
def test_unusual_arguments_mean_what_they_do_in_the_library(connect, server, arguments):
    request = {**VIDEOS, "attributes": {"genre": GENRES["genre"][:6]}, **arguments}
    served, local = connect(server.address).rerank(**request), slatewise.rerank(**request)
    assert served.indices.tolist() == local.indices.tolist()
    assert served.gains == pytest.approx(local.gains)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"embeddings": np.zeros((6, 0)), "relevance_weight": 1}, "embeddings"),
        ({"intents": {7: 10**400}}, "intents"),
    ],
)
def test_what_the_wire_cannot_carry_is_refused_by_name(connect, server, arguments, named):
    with pytest.raises(InvalidInput, match=named):
        connect(server.address).rerank(**VIDEOS | arguments)


def test_an_empty_carousel_of_a_distinct_batch_needs_no_ids(connect, server):
    empty, without_ids = connect(server.address).rerank_batch([{"scores": []}, VIDEOS], distinct=True)
    assert empty.indices.tolist() == []
    assert isinstance(without_ids, InvalidInput)
