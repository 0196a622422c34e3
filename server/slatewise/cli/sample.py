"""`slatewise sample`: a generated log, for those who have none at hand."""

import shlex
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from slatewise.cli.flags import ForceOption
from slatewise.cli.progress import progress_bar
from slatewise.offline.files import CsvGuard, OutputFormat, require_replaceable, whole_file
from slatewise_client.model.errors import InvalidInput

app = typer.Typer(add_completion=False)


@app.command()
def sample(
    out: Annotated[Path, typer.Argument(metavar="FILE", help="A .parquet, .csv or .jsonl file to write.")],
    requests: Annotated[int, typer.Option(min=1, help="How many requests.")] = 2000,
    candidates: Annotated[int, typer.Option(min=1, max=10_000, help="Candidates in each.")] = 100,
    dim: Annotated[int, typer.Option(min=1, max=2048, help="Components in a vector.")] = 32,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same log.")] = 0,
    items: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Put vectors and attributes in this table instead, for a catalog."),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Generate a log of video recommendations, on which to try rerank and tune. None of it is real."""
    kinds = {path: OutputFormat.of(path) for path in (out, items) if path}
    from slatewise.offline.sample import ITEM_COLUMNS, Sample, holds_sample

    if items is not None and items.resolve() == out.resolve():
        raise InvalidInput(f"--items: {items} is the log itself; name another file")
    for path in kinds:
        require_replaceable(path, "sample", holds_sample, force)
    made = Sample(candidates, dim, seed)
    log = made.log(requests, text=kinds[out] is not OutputFormat.PARQUET)
    if items is not None:
        _write(items, kinds[items], iter([made.items(text=kinds[items] is not OutputFormat.PARQUET)]), None)
        log = (batch.drop_columns(ITEM_COLUMNS) for batch in log)
    _write(out, kinds[out], log, requests * candidates)

    name, catalog = shlex.quote(str(out)), " --catalog catalog" if items else ""
    print(f"Wrote {requests:,} generated requests of {candidates:,} candidates. Try:")
    if items is not None:
        print(f"  slatewise catalog build {shlex.quote(str(items))} --out catalog")
    print(f"  slatewise rerank {name} -k 10{catalog}")
    print(f"  slatewise tune {name} --intent-attribute genre --out tuned{catalog}")


def _write(path: Path, kind: OutputFormat, batches: Iterator[Any], rows: int | None) -> None:
    from slatewise.offline.writers import write_table

    def watched() -> Iterator[Any]:
        for batch in chain([first], batches):
            yield batch
            advance(len(batch))

    with whole_file(path) as file, progress_bar("Generating", rows) as advance:
        first = next(batches)
        write_table(file, kind, first.schema, watched(), CsvGuard.NONE)
