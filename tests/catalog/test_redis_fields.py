"""The kernels that read attribute fields and cache them, against `json.loads` and a dict."""

import json
import random

import numpy as np
import pytest

from slatewise.catalog.redis.cache import EntryCache
from slatewise.catalog.redis.entries import decode
from slatewise.catalog.redis.fields import AttributeFields
from slatewise.catalog.redis.layout import RedisLayout
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from tests.catalog.tables import values_of

PIECES = [b"[", b"]", b'"', b",", b" ", b"\\", b"a", b"7", b"\n", "é".encode()]


def documented(field):
    """The values that docs/catalogs.md gives a field, or None if it is malformed."""
    try:
        text = field.decode()
    except ValueError:
        return None
    try:
        values = json.loads(text) if text.startswith("[") else [text]
    except ValueError:
        values = [text]
    if not all(type(value) in (str, int) for value in values):
        values = [text]
    return [str(value) for value in values if value != ""]


def random_field(rng, pieces):
    """A value or a list, in half of cases with one piece inserted or put in place of a byte."""
    values = [b"".join(rng.choices(PIECES[5:], k=rng.randrange(3))).decode() for _ in range(rng.randrange(4))]
    separators = rng.choice([(",", ":"), (", ", ":")])
    as_list = json.dumps(values, separators=separators, ensure_ascii=rng.random() < 0.2)
    field = rng.choice([as_list, as_list, "".join(values), "[7]"]).encode()
    at = rng.randint(0, len(field))
    damaged = field[:at] + rng.choice(pieces) + field[at + rng.randrange(2) :]
    return rng.choice([field, damaged])


@pytest.mark.parametrize("pieces", [PIECES, [*PIECES, b"\xff"]], ids=["text", "bytes"])
def test_fields_are_read_as_documented(pieces):
    rng, outcomes = random.Random(0), set()
    for _ in range(3000):
        fields = [random_field(rng, pieces) for _ in range(4)]
        expected = [documented(field) for field in fields]
        parsed, malformed = AttributeFields.parse(fields, 2)
        assert malformed == [at for at, values in enumerate(expected) if values is None], fields
        for attribute in range(2):
            found = values_of(parsed.labels(attribute, "name", Budget()))
            assert found == [values or [] for values in expected[attribute::2]], fields
        outcomes.add(len(malformed))
    assert {0, 1, 2} <= outcomes


@pytest.mark.parametrize("longest", [20, 400, 8000])
def test_the_cache_gives_an_item_its_latest_fields_or_nothing(longest):
    rng, layout = random.Random(longest), RedisLayout(dim=0, attributes=("a", "b"))
    cache, latest, hits = EntryCache(layout, 8000), {}, 0
    for now in range(1000):
        ids = rng.sample(range(40), 4)
        for item in ids:
            latest[item] = [f"{item}:{now}:{'x' * rng.randrange(longest)}" for _ in "ab"]
        entries, _ = decode(layout, [[text.encode() for text in latest[item]] for item in ids], now)
        cache.put(Keys.of(ids).words, entries, now)
        cached = cache.get(Keys.of(np.arange(40)).words, False, [0, 1], np.inf, Budget())
        found = cached.found(layout, False, ("a", "b"), Budget(), sparse=False)
        for item, (a, b) in enumerate(zip(*map(values_of, found.attributes.values()), strict=True)):
            assert a + b == (latest[item] if found.known[item] else [])
        hits += found.known.sum()
    assert hits > 100
