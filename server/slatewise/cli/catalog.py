"""`slatewise catalog build`, `load` and `info`."""

import dataclasses
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from slatewise.catalog import CatalogConfig, CatalogInfo
from slatewise.catalog.interface import ItemSource
from slatewise.cli.flags import ForceOption, with_flags
from slatewise.cli.progress import progress_bar
from slatewise.offline.reading import Spelling
from slatewise_client.model.errors import InvalidInput, quoted

app = typer.Typer(add_completion=False, no_args_is_help=True)

Dtype = Literal["float32", "float16", "int8"]
TablePath = Annotated[Path, typer.Argument(help="Parquet, CSV, JSON Lines, word2vec text, .npz or .npy.")]
Ids = Annotated[Path | None, typer.Option(help="For a matrix: a table, .npy or .txt file of its ids.")]
IdColumn = Annotated[str, typer.Option(help="The column of ids.")]
EmbeddingColumn = Annotated[
    str, typer.Option(help='The column of vectors, a run such as "emb_*", or "" for none.')
]
AttributeTable = Annotated[
    Path | None, typer.Option("--attributes", metavar="TABLE", help="A second table, joined by id.")
]
KeptAttributes = Annotated[
    list[str] | None,
    typer.Option("--attribute", help='A column to keep; repeat for more, or "" for none. Default: all.'),
]
Prefix = Annotated[str | None, typer.Option(help="What the Redis keys start with. Default: slatewise.")]


@app.callback()
def catalog() -> None:
    """Build, load or describe a catalog of vectors and attributes."""


@app.command()
@with_flags(Spelling, "spelling", panel="Reading text")
def build(
    table: TablePath,
    out: Annotated[str, typer.Option(help="The catalog's folder. Its snapshot is replaced in one step.")],
    spelling: dict[str, Any],
    dtype: Annotated[Dtype, typer.Option(help="How components are stored.")] = "float32",
    ids: Ids = None,
    id_column: IdColumn = "id",
    embedding_column: EmbeddingColumn = "embedding",
    keep: KeptAttributes = None,
    attributes: AttributeTable = None,
    force: ForceOption = False,
) -> None:
    """Turn a table into a snapshot that servers hold in memory."""
    from slatewise.catalog.file.build import build

    folder = CatalogConfig(path=out).location
    with (
        _items(table, ids, id_column, embedding_column, keep, attributes, spelling) as items,
        progress_bar("Building", items.rows) as advance,
    ):
        built = build(items, folder, dtype, advance, force=force)
    _show(folder, built)


@app.command()
@with_flags(Spelling, "spelling", panel="Reading text")
def load(
    table: TablePath,
    redis: Annotated[str, typer.Option(help="A URL. The password may be in SLATEWISE_REDIS_PASSWORD.")],
    spelling: dict[str, Any],
    prefix: Prefix = None,
    dtype: Annotated[
        Dtype | None, typer.Option(help="How components are stored. Default: as they are now, or float32.")
    ] = None,
    ids: Ids = None,
    id_column: IdColumn = "id",
    embedding_column: EmbeddingColumn = "embedding",
    keep: KeptAttributes = None,
    attributes: AttributeTable = None,
) -> None:
    """Add a table's items to Redis, or update them. Other items stay."""
    from slatewise.catalog.redis.load import load

    config = CatalogConfig.from_mapping({"redis": redis, "prefix": prefix})
    with (
        _items(table, ids, id_column, embedding_column, keep, attributes, spelling) as items,
        progress_bar("Checking, then loading", 2 * items.rows) as advance,
    ):
        merged = load(items, config, dtype, advance)
    _show(config.location, merged, loaded=f"{items.rows:,} items")


@app.command()
def info(
    location: Annotated[str, typer.Argument(help="A catalog's folder, or a Redis URL.")],
    prefix: Prefix = None,
    verify: Annotated[bool, typer.Option("--verify", help="Read all of a snapshot to check it.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe a catalog."""
    config = CatalogConfig.at(location, prefix=prefix)
    if config.path is not None:
        from slatewise.catalog.file.format import Snapshot

        snapshot = Snapshot(config.path, mapped=True)
        if verify:
            snapshot.verify()
        described = snapshot.manifest.info()
    elif verify:
        raise InvalidInput("--verify: has no meaning for a Redis catalog")
    else:
        from slatewise.catalog.redis.load import describe

        described = describe(config)
    if as_json:
        print(json.dumps(dataclasses.asdict(described)))
    else:
        _show(config.location, described, checksum="ok" if verify else None)


@contextmanager
def _items(
    table: Path,
    ids: Path | None,
    id_column: str,
    embedding_column: str,
    keep: list[str] | None,
    attributes: Path | None,
    spelling: dict[str, Any],
) -> Iterator[ItemSource]:
    from slatewise.offline.tables import read_items

    with read_items(
        table,
        ids=ids,
        id_column=id_column,
        embedding_column=embedding_column,
        attributes=attributes,
        keep=[name for name in keep if name] if keep else None,
        spelling=Spelling(**spelling),
    ) as items:
        for warning in items.warnings:
            print(f"Note: {warning}", file=sys.stderr)
        yield items


def _show(location: str, about: CatalogInfo, **more: str | None) -> None:
    built = None if about.built_at is None else datetime.fromtimestamp(about.built_at, UTC)
    lines = {
        "catalog": location,
        "version": about.version if about.version.isprintable() else quoted(about.version),
        "built": built and f"{built:%Y-%m-%d %H:%M:%S} UTC",
        "items": about.items and f"{about.items:,}",
        "vectors": f"{about.dim} x {about.dtype}" if about.dim else "none",
        "attributes": ", ".join(map(quoted, about.attributes)) or "none",
        **more,
    }
    for name, value in lines.items():
        if value:
            print(f"{name:<11} {value}")
