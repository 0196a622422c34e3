"""`slatewise rerank`: a table of candidates in, slates out."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatewise.cli import log_options
from slatewise.cli.flags import CsvGuardOption, ForceOption, with_policy_flags
from slatewise.cli.progress import progress_bar
from slatewise.offline.files import CsvGuard, OutputFormat, require_replaceable, whole_file
from slatewise.offline.setup import Setup
from slatewise_client.model.errors import InvalidInput

if TYPE_CHECKING:
    from slatewise.offline.rerank import Reranked
    from slatewise.offline.tables.log import Log

app = typer.Typer(add_completion=False)

PREVIEW_REQUESTS = 5


@app.command()
@log_options.with_reading_flags
@with_policy_flags()
def rerank(
    table: log_options.TableArgument,
    k: Annotated[
        int | None, typer.Option("-k", "--k", min=0, help="The slates' length. Default: all.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="A .csv, .jsonl, .parquet or .trec file to write."),
    ] = None,
    format: Annotated[
        OutputFormat | None,
        typer.Option(help="Default: by the file's name; a table on a terminal; else CSV."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add columns that say why each pick is there.")
    ] = False,
    csv_guard: CsvGuardOption = CsvGuard.FORMULAS,
    force: ForceOption = False,
    config: log_options.ConfigOption = None,
    policy: log_options.PolicyOption = None,
    catalog: log_options.CatalogOption = None,
    similarity: log_options.SimilarityOption = None,
    *,
    policy_fields: dict[str, Any],
    names: dict[str, Any],
    spelling: dict[str, Any],
) -> None:
    """Rerank a table of candidates: id, score, and any of embedding, request_id and attributes."""
    setup = log_options.setup_from(config, policy, catalog, similarity, policy_fields, k)
    kind = _format_for(table, out, format)
    if out is not None and out.exists():
        from slatewise.offline.rerank import holds_slates

        require_replaceable(out, "rerank", holds_slates, force)
    with log_options.opened_log(table, setup, names, spelling) as log:
        preview = PREVIEW_REQUESTS if format is None else log.requests
        remarks = _write(log, setup, out, kind, explain, csv_guard, preview)
    for remark in remarks:
        print(remark, file=sys.stderr)


def _format_for(table: Path, out: Path | None, asked: OutputFormat | None) -> OutputFormat:
    if out is not None and out.exists() and table.exists() and out.is_file() and out.samefile(table):
        raise InvalidInput(f"--out: {out} is the table itself, whose other candidates would be lost")
    if out is not None and out.suffix.lower() in (".trec", ".run"):
        return asked or OutputFormat.TREC
    if out is not None:
        return asked or OutputFormat.of(out)
    if asked is OutputFormat.PARQUET and sys.stdout.isatty():
        raise InvalidInput("--format: Parquet is not for a terminal; name a file with --out")
    return asked or (OutputFormat.TABLE if sys.stdout.isatty() else OutputFormat.CSV)


def _write(
    log: "Log",
    setup: Setup,
    out: Path | None,
    kind: OutputFormat,
    explain: bool,
    guard: CsvGuard,
    preview: int,
) -> list[str]:
    """Rerank the log into `out`. Returns what the user should know."""
    from slatewise.offline.rerank import SlateRows, Summary, rerank_block
    from slatewise.offline.shown import harmless
    from slatewise.offline.writers import guard_remark, write_table

    summary, remarks = Summary(), list(log.warnings)

    def reranked(advance: Callable[[int], None]) -> Iterator["Reranked"]:
        for block in log:
            done = rerank_block(block, setup, catalog, explain or kind is OutputFormat.TABLE)
            summary.add(done.slates)
            advance(len(block))
            yield done

    with (
        setup.opened() as catalog,
        whole_file(out) as file,
        progress_bar("Reranking", log.requests) as advance,
    ):
        if kind is OutputFormat.TABLE:
            from slatewise.cli.slate_tables import write_slates

            first = [log.names.title_column, *setup.policy.attributes]
            write_slates(
                file, reranked(advance), catalog, first, preview, explain, out is None and sys.stdout.isatty()
            )
            if log.requests > preview:
                remarks.append(
                    f"these are the first {preview} slates; for all, pass --out FILE or --format table"
                )
        else:
            rows = SlateRows(log, setup.policy, explain)
            if changed := write_table(file, kind, rows.schema, map(rows.of, reranked(advance)), guard):
                remarks.append(guard_remark(changed))
    return [str(summary), *(f"Note: {harmless(remark)}" for remark in (*summary.notes, *remarks))]
