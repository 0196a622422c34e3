"""A slate's items as people read them: the user's own text, from the log or else from the catalog."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slatewise.catalog import OpenCatalog
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.offline.tables.arrays import of_numbers, printable
from slatewise.offline.tables.block import Block
from slatewise.offline.tables.source import folded

MOST_CHARACTERS = 200
GENERATED_COLUMN = "generated_by"
GENERATED_BY = "slatewise sample"


def descriptions(
    block: Block, rows: Sequence[int], catalog: OpenCatalog | None, first: Sequence[str], most: int
) -> dict[str, list[str]]:
    """Up to `most` columns that describe some rows of a block, by name, starting with those named `first`."""
    unshown = (GENERATED_COLUMN, block.layout.label)
    own = {name: f"extra{at}" for at, name in enumerate(block.layout.extras) if name not in unshown}
    taken = {*map(folded, own), folded(GENERATED_COLUMN)}
    stored = [name for name in (catalog.attributes if catalog else None) or () if folded(name) not in taken]
    order = list(map(folded, first))
    names = sorted([*own, *stored], key=lambda name: [*order, folded(name)].index(folded(name)))[:most]
    picked = block.batch.select([own[name] for name in names if name in own]).take(
        of_numbers(np.array(rows, np.int64))
    )
    cells = {name: printable(picked[own[name]]).to_pylist() for name in names if name in own}
    if catalog and (wanted := [name for name in names if name not in own]):
        found = catalog.lookup(Keys.of([block.ids.text(row) for row in rows]), False, wanted, Budget())
        cells |= {name: [found.attributes[name].texts(at) for at in range(len(rows))] for name in wanted}
    return {name: [readable(cell) for cell in cells[name]] for name in names}


def readable(value: Any) -> str:
    """One line of plain text. Control characters, which a terminal would obey, are spelled out."""
    if isinstance(value, list):
        value = ", ".join(str(entry) for entry in value if entry not in (None, ""))
    text = "" if value is None else " ".join(str(value).split())
    text = text if len(text) <= MOST_CHARACTERS else f"{text[: MOST_CHARACTERS - 1]}…"
    return harmless(text)


def harmless(text: str) -> str:
    """Text with its control characters spelled out. Joiners stay, since some scripts and emoji need them."""
    return "".join(
        each if each.isprintable() or each in "\u200c\u200d" else ascii(each)[1:-1] for each in text
    )
