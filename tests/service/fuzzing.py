"""Seeded makers of requests and configs that are nearly right, which is what reaches deep into the checks."""

import copy
import math

import numpy as np

from slatewise.engine.policy import MISSING_EMBEDDINGS, NORMALIZATIONS, VALUE_DISTRIBUTIONS
from slatewise.engine.registry import STRATEGIES
from slatewise_client.model.vectors import Dtype
from slatewise_client.v1 import rerank_pb2 as pb

ODD_FLOATS = [0, -0.0, 1, -1, 1e-320, 1e-25, 1e25, 1e9, -1e9, 1e308, -1e308, math.inf, -math.inf, math.nan]
ODD_COUNTS = [0, 1, 2, 3, 7, 1000, 2**31 - 1, 2**31, 2**32 - 1]
ODD_TEXTS = ["", "0", "-0", "007", "\0", "topic", "videos", "影" * 9, "x" * 3000, "9223372036854775808"]
VALUES = ["x", "y", "z", "", "7"]


def sound_request(rng):
    """A request that draws on every feature, and is usually valid."""
    count, dim = rng.choice([0, 1, 2, 3, 5, 9, 17, 40, 130]), rng.choice([1, 2, 3, 8, 9, 33])
    dtype, numeric = rng.choice(list(Dtype)), rng.random() < 0.5
    ids = [rng.randrange(2 * count + 2) for _ in range(count)]
    message = pb.RerankRequest(policy=_policy(rng, dtype), explain=rng.random() < 0.3)
    if rng.random() < 0.8:
        message.k = rng.randrange(count + 3)
    by_id = rng.random() < 0.2 and dtype is not Dtype.BINARY
    if by_id:
        message.policy.catalog = "videos"
    message.candidates.CopyFrom(_items(rng, ids, numeric, None if by_id else (dim, dtype)))
    if any(term.kind == "precomputed" for term in message.policy.similarity):
        message.candidates.similarity_matrix.CopyFrom(_matrix(rng, count, count, Dtype.FLOAT32))
    if rng.random() < 0.3:
        seen = [rng.randrange(4 * count + 2) for _ in range(rng.choice([1, 3, 14]))]
        message.history.CopyFrom(_items(rng, seen, numeric, None if by_id else (dim, dtype)))
    if rng.random() < 0.4:
        message.intents.update({value: rng.random() for value in rng.sample(["x", "y", "z", "w"], 2)})
    if ids and rng.random() < 0.2:
        message.exclude_ids.extend(map(str, rng.choices(ids, k=2)))
    if ids and rng.random() < 0.2:
        message.pins.add(id=str(rng.choice(ids)), position=rng.randint(1, message.k or 1))
    return message


def _items(rng, ids, numeric, shape):
    items = pb.Items(numeric_ids=ids) if numeric else pb.Items(ids=map(str, ids))
    scale = rng.choice([1, 1, 1, 0, 1e-300, 1e307])
    items.scores.extend(scale * round(rng.uniform(-1, 1), rng.choice([1, 9])) for _ in ids)
    if shape:
        items.embeddings.CopyFrom(_matrix(rng, len(ids), *shape))
        items.attributes["topic"].values.extend(rng.choices(VALUES, k=len(ids)))
    tags = items.attributes["tags"]
    tags.counts.extend(rng.randrange(4) for _ in ids)
    tags.values.extend(rng.choices(VALUES, k=sum(tags.counts)))
    if rng.random() < 0.3:
        items.success_probabilities.extend(rng.choice([0, 1, rng.random()]) for _ in ids)
    return items


def _matrix(rng, rows, dim, dtype):
    if dtype in (Dtype.INT8, Dtype.BINARY):
        return pb.Matrix(dim=dim, dtype=dtype.value, data=rng.randbytes(rows * dtype.row_bytes(dim)))
    scales = [1, 1, 1, 1, 0] if dtype is Dtype.FLOAT16 or rng.random() < 0.8 else [1, 1e25, 1e-25, 3e38]
    values = np.array([rng.uniform(-1, 1) for _ in range(rows * dim)]).reshape(rows, dim)
    values = (values * np.array(rng.choices(scales, k=rows))[:, None]).astype("<f4")
    if dtype is Dtype.FLOAT32 and rng.random() < 0.3:
        return pb.Matrix(dim=dim, values=values.ravel())
    if dtype is not Dtype.FLOAT32:
        values = values.astype("<f2") if dtype is Dtype.FLOAT16 else values.view("<u2")[:, 1::2]
    return pb.Matrix(dim=dim, dtype=dtype.value, data=values.tobytes())


def _policy(rng, dtype):
    def attribute():
        return rng.choice(["topic", "tags"])

    strategy = rng.choice(list(STRATEGIES))
    optional = {
        "relevance_weight": rng.choice([0, 1, rng.random()]),
        "normalization": rng.choice(NORMALIZATIONS),
        "lookback": rng.randint(1, 6),
        "missing_embeddings": rng.choice(MISSING_EMBEDDINGS),
        "min_relevance_retained": rng.choice([0.5, 0.98, 1]),
        "max_similarity": rng.random(),
        "min_score": rng.uniform(-1, 0.5),
        "intent_attribute": attribute(),
        "capacity": rng.randint(1, 4),
        "value_distribution": rng.choice(VALUE_DISTRIBUTIONS),
        "homogeneity": rng.choice([0, 0.5, 2, 100]),
    }
    policy = pb.Policy(strategy=strategy, value_shape=rng.choice([1.001, 3, 1e6]))
    policy.MergeFrom(pb.Policy(**{name: value for name, value in optional.items() if rng.random() < 0.3}))
    if STRATEGIES[strategy].over_intents:
        policy.intent_attribute = attribute()
    vector_kinds = ["hamming"] if dtype is Dtype.BINARY else ["cosine", "dot", "euclidean"]
    for _ in range(0 if STRATEGIES[strategy].similarities else rng.randrange(3)):
        kind = rng.choice([*vector_kinds, "jaccard", "precomputed"])
        policy.similarity.add(
            kind=kind, attribute=attribute() if kind == "jaccard" else None, weight=rng.random()
        )
    for _ in range(rng.choice([0, 0, 1, 3])):
        value, soft = rng.choice([None, "x"]), rng.random() < 0.4
        policy.caps.add(
            attribute=attribute(),
            value=value,
            max_count=rng.randint(1, 3),
            window=rng.randrange(6),
            soft=soft,
        )
    for _ in range(rng.choice([0, 0, 1, 3])):
        policy.quotas.add(
            attribute=attribute(),
            value=rng.choice("xyw"),
            min_count=rng.randint(1, 2),
            within=rng.choice([0, 2, 5]),
        )
    return policy


def spoil_field(rng, message):
    """Clear, shorten, lengthen or set to an odd value one field somewhere in `message`."""
    in_use = [field for field, _ in message.ListFields()]
    field = rng.choice([*message.DESCRIPTOR.fields, *in_use, *in_use])
    value = getattr(message, field.name)
    if rng.random() < 0.1:
        message.ClearField(field.name)
    elif field.name == "attributes":
        spoil_field(rng, value[rng.choice(["topic", "tags"])])
    elif field.name == "intents":
        value[rng.choice(ODD_TEXTS + VALUES)] = rng.choice(ODD_FLOATS)
    elif field.message_type is not None:
        spoil_field(rng, rng.choice(value or [value.add()]) if field.is_repeated else value)
    elif not field.is_repeated:
        setattr(message, field.name, _odd_value(rng, field, value))
    elif value and rng.random() < 0.7:
        value[rng.randrange(len(value))] = _odd_value(rng, field, None)
    elif value and rng.random() < 0.5:
        del value[-1]
    else:
        value.append(_odd_value(rng, field, None))


def _odd_value(rng, field, current):
    if field.type == field.TYPE_BYTES:
        return spoil_bytes(rng, current)
    if field.type == field.TYPE_ENUM:
        return rng.randrange(-1, 8)
    choices = {
        field.TYPE_STRING: ODD_TEXTS,
        field.TYPE_DOUBLE: ODD_FLOATS,
        field.TYPE_FLOAT: ODD_FLOATS,
        field.TYPE_BOOL: [False, True],
        field.TYPE_INT64: [-(2**63), 2**63 - 1, 0, -1],
    }
    return rng.choice(choices.get(field.type, ODD_COUNTS))


def spoil_bytes(rng, data, pieces=(b"\xff" * 10, b"\xff\x7f", b"\x0b", b"\x0c", b"\x0a\x00", b"\x80", b"\0")):
    """Cut, repeat, overwrite or insert something at a few places."""
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(data))
        new = rng.choice([rng.choice(pieces), rng.randbytes(1), data[rng.randint(0, at) : at], b""])
        data = data[:at] + new + data[at + rng.choice([0, 1, len(new), len(new)]) :]
    return data


ODD_SETTINGS = [
    *ODD_FLOATS,
    *ODD_COUNTS,
    *ODD_TEXTS,
    None,
    True,
    [],
    {},
    [[]],
    [{}],
    {1: 2},
    {None: {}},
    10**400,
]
YAML_PIECES = b'&a |*a |<<: |!!int |!!set |!!map |? |- |\t|---\n|"\\UFFFFFFFF"|%YAML 9'.split(b"|")


def spoil_setting(rng, data):
    """A copy of nested mappings and lists with one value replaced, or one key renamed."""
    data = node = copy.deepcopy(data)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (node[key] and isinstance(node[key], dict | list) and rng.random() < 0.8):
            break
        node = node[key]
    if isinstance(node, dict) and rng.random() < 0.2:
        node[rng.choice([*ODD_TEXTS, None, 1, 1.5, True])] = node.pop(key)
    else:
        node[key] = rng.choice(ODD_SETTINGS)
    return data
