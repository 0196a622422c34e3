"""Small requests with known answers. Most are faults that users have met in other rerankers."""

import struct
from typing import NamedTuple

from slatewise_client.v1 import rerank_pb2 as pb

NAN = float("nan")
EAST, NORTH = [1, 0], [0, 1]
X, Y, Z = [1, 0, 0], [0, 1, 0], [0, 0, 1]
REQUEST_FIELDS = pb.RerankRequest.DESCRIPTOR.fields_by_name


class Case(NamedTuple):
    request: pb.RerankRequest
    ids: list[str]
    figures: dict


def matrix(rows):
    return {"dim": len(rows[0]), "values": [value for row in rows for value in row]}


def items(scores, vectors=None, ids="abcde", **columns):
    embeddings = {"embeddings": matrix(vectors)} if vectors else {}
    return {"ids": list(ids[: len(scores)]), "scores": scores} | embeddings | columns


def tagged(attribute, words, **columns):
    """Items scored 0.9, 0.8, 0.7... Each letter of an item's word is a value; "-" is none."""
    groups = [word.strip("-") for word in words.split()]
    column = {"values": list("".join(groups))}
    if any(len(group) != 1 for group in groups):
        column["counts"] = [len(group) for group in groups]
    return items([0.9, 0.8, 0.7, 0.6, 0.5][: len(groups)], attributes={attribute: column}, **columns)


def request(candidates, k, **fields):
    """Keywords that are not the request's own go into its policy."""
    policy = {name: fields.pop(name) for name in list(fields) if name not in REQUEST_FIELDS}
    return pb.RerankRequest(candidates=candidates, k=k, policy=policy or None, **fields)


def textbook(candidates, k, weight=0.5, **fields):
    return request(candidates, k, normalization="none", relevance_weight=weight, **fields)


def by_score(candidates, k, **fields):
    return request(candidates, k, relevance_weight=1, **fields)


def gives(sent, ids, **figures):
    return Case(sent, list(ids), figures)


def cap(max_count, attribute="topic", **fields):
    return [{"attribute": attribute, "max_count": max_count} | fields]


def one_in_three(*values):
    return [{"attribute": "source", "value": value, "min_count": 1, "within": 3} for value in values]


def pins(**positions):
    return [{"id": id_, "position": position} for id_, position in positions.items()]


VIDEOS = items(
    [0.9, 0.85, 0.8, 0.7, 0.6, 0.5], [X, [0.9, 0.1, 0], [0.8, 0.2, 0], Y, Z, [0.1, 0.5, 0.5]], "012345"
)
TWINS = items([0.9, 0.8, 0.5], [EAST, EAST, NORTH])
TWINS_OF_FOUR = items([0.9, 0.8, 0.7, 0.6], [X, X, Y, Z])
MASKED = items(
    [1, 0.9, 0.8, *(hundredths / 100 for hundredths in range(9, -1, -1)), -1e9],
    [X, [1, 1, 0], [1, 0, 1], *[[0, 1, 1]] * 10, [-1, 0, 0]],
    "abcdefghijklmn",
)
COLD_START = items(
    [0.9, 0.85, 0.8, *(round(0.1 + step * 1e-7, 7) for step in range(10))],
    [EAST, EAST, NORTH, *[[1, 1]] * 10],
    "abcdefghijklm",
)
HALVES = {"dim": 2, "dtype": "DTYPE_FLOAT16", "data": struct.pack("<6e", *EAST, *EAST, *NORTH)}
PAIRWISE = matrix([[1, 0.9, 0.1], [0.9, 1, 0.2], [0.1, 0.2, 1]])

MMR = {
    "videos at 0.3": gives(textbook(VIDEOS, 6, 0.3), "034521"),
    "videos at 0.5": gives(textbook(VIDEOS, 6, 0.5), "034125"),
    "videos at 0.7": gives(textbook(VIDEOS, 6, 0.7), "034125"),
    "videos at 0.9": gives(textbook(VIDEOS, 6, 0.9), "012345"),
    "videos at 1": gives(textbook(VIDEOS, 6, 1), "012345"),
    "three videos": gives(
        textbook(VIDEOS, 3), "034", gains=[0.45, 0.35, 0.3], diversity=1, baseline_diversity=0.015
    ),
    "videos by default": gives(request(VIDEOS, 6), "031245"),
    "λ = 1 is relevance alone": gives(textbook(TWINS, 2, 1), "ab"),
    "λ = 0 is not unset": gives(textbook(items([0.9, 0.8, 0.1], [EAST, [0.8, 0.6], [0.6, 0.8]]), 2, 0), "ac"),
    "all earlier picks count": gives(textbook(TWINS_OF_FOUR, 3), "acd"),
    "pick order, with a negative gain": gives(textbook(TWINS, 3), "acb", gains=[0.45, 0.25, -0.1]),
    "more slots than items": gives(textbook(TWINS, 10), "acb"),
    "the largest k": gives(textbook(TWINS, 2**32 - 1), "acb"),
    "k unset": gives(textbook(TWINS, None), "acb"),
    "k zero": gives(textbook(TWINS, 0), ""),
    "nothing to choose from": gives(request({}, 5), ""),
    "unsorted": gives(textbook(items([0.5, 0.8, 0.9], [NORTH, EAST, EAST], "cba"), 3), "acb"),
    "scores in the tens": gives(request(TWINS | {"scores": [90, 80, 50]}, 2, relevance_weight=0.5), "ac"),
    "a mask sets no scale": gives(request(MASKED, 3), "abc"),
    "cold-start scores set no scale": gives(request(COLD_START, 2), "ac"),
    "negative scores": gives(textbook(TWINS | {"scores": [-1, -2, -3]}, 3, 0.6), "abc"),
    "opposite beats orthogonal": gives(textbook(items([0.9, 0.6, 0.5], [EAST, NORTH, [-1, 0]]), 2), "ac"),
    "ties": gives(request(items([1, 1, 1], [X, Y, Z]), 3), "abc"),
    "a zero vector stays low": gives(textbook(items([0.9, 0.1, 0.8], [EAST, [0, 0], [0.8, 0.6]]), 2), "ac"),
    "a zero vector stays high": gives(textbook(items([0.9, 0.85, 0.8], [EAST, [0, 0], NORTH]), 3), "abc"),
    "an id twice": gives(
        textbook(items([0.4, 0.5, 0.9], [EAST, NORTH, EAST], "aba"), 3), "ab", indices=[2, 1]
    ),
    "half precision": gives(textbook(TWINS | {"embeddings": HALVES}, 3), "acb"),
    "jaccard": gives(
        textbook(tagged("genre", "xy xy yz"), 3, similarity=[{"kind": "jaccard", "attribute": "genre"}]),
        "acb",
        gains=[0.45, 0.35 - 0.5 / 3, -0.1],
    ),
    "euclidean": gives(
        textbook(items([0.9, 0.8, 0.7], [EAST, [2, 0], [10, 0]]), 2, similarity=[{"kind": "euclidean"}]),
        "ac",
        gains=[0.45, 0.3],
    ),
    "precomputed": gives(
        textbook(items([0.9, 0.8, 0.5], similarity_matrix=PAIRWISE), 3, similarity=[{"kind": "precomputed"}]),
        "acb",
    ),
}

RULES = {
    "spacing": gives(by_score(tagged("topic", "x x y"), 3, caps=cap(1, window=2)), "acb"),
    "a hard cap": gives(by_score(tagged("topic", "x x x y"), 4, caps=cap(2)), "abd"),
    "a soft cap": gives(by_score(tagged("topic", "x x x y"), 4, caps=cap(2, soft=True)), "abdc"),
    "no value, no cap": gives(by_score(tagged("topic", "- - x"), 3, caps=cap(1)), "abc"),
    "a late quota": gives(by_score(tagged("source", "x x x x y"), 4, quotas=one_in_three("y")), "abec"),
    "two quotas at once": gives(
        by_score(tagged("source", "x x x y z"), 4, quotas=one_in_three("y", "z")), "adeb"
    ),
    "one value capped": gives(by_score(tagged("kind", "x x y y"), 4, caps=cap(1, "kind", value="x")), "acd"),
    "a pin first": gives(textbook(TWINS, 3, pins=pins(b=1)), "bca"),
    "room for a later pin": gives(
        by_score(tagged("topic", "x y z x"), 3, caps=cap(1), pins=pins(d=3)), "bcd"
    ),
    "excluded": gives(textbook(TWINS, 3, exclude_ids=["a"]), "bc"),
    "a near-duplicate": gives(textbook(TWINS, 3, max_similarity=0.95), "ac"),
    "a second page": gives(textbook(TWINS_OF_FOUR, 2, history={"ids": ["a", "c"]}), "db"),
    "history's own vector": gives(
        textbook(TWINS, 1, history={"ids": ["seen"], "embeddings": matrix([EAST])}), "c"
    ),
    "a relevance floor": gives(request(TWINS, 2, relevance_weight=0.1, min_relevance_retained=0.99), "ab"),
}

STRATEGIES = {
    "dpp out of rank": gives(request(items([0.9, 0.1, 0.5, 0.8], [[1, 1]] * 4), 4, strategy="dpp"), "adcb"),
    "dpp and an opposite": gives(
        textbook(items([0.9, 0.8, 0.1], [EAST, [-1, 0], NORTH]), 2, strategy="dpp"), "ab"
    ),
    "capacity and a second intent": gives(
        request(
            tagged("genre", "x x y", success_probabilities=[0.9, 0.8, 0.7]),
            2,
            strategy="capacity",
            relevance_weight=0,
            intent_attribute="genre",
            intents={"x": 0.7, "y": 0.3},
        ),
        "ac",
    ),
}

SLATES = MMR | RULES | STRATEGIES

REFUSALS = {
    "a NaN score": (request(items([0.9, NAN], [EAST, NORTH], ["a", "item-b"]), 2), ["scores", "item-b"]),
    "a NaN component": (
        request(items([0.9, 0.8], [EAST, [NAN, 1]], ["a", "item-b"]), 2),
        ["embeddings", "item-b"],
    ),
    "a ragged matrix": (request(items([0.9, 0.8, 0.5], [EAST, EAST, [0]]), 2), ["embeddings"]),
    "λ = 7": (request(TWINS, 2, relevance_weight=7), ["relevance_weight"]),
    "a misspelling": (request(TWINS, 2, strategy="mrr"), ["mrr", "mmr"]),
    "no vectors": (request(items([0.9, 0.8]), 2), ["embeddings"]),
    "two pins, one slot": (request(TWINS, 3, pins=pins(a=1, b=1)), ["pins"]),
}
