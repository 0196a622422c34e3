"""A replay's figures as text for a terminal, and as a page."""

from collections.abc import Iterator

from rich.cells import cell_len

from slatewise.decisions.replay import wording
from slatewise.decisions.replay.figures import Figures
from slatewise.decisions.replay.run import Example
from slatewise.offline.report.pages import render
from slatewise.offline.shown import harmless

VALUES_IN_TERMINAL = 10
VALUES_IN_PAGE = 50
_WIDEST_LABEL = 60


def report_html(figures: Figures) -> str:
    """One file that needs no network."""
    return render("replay.html", figures=figures, wording=wording, most_values=VALUES_IN_PAGE)


def summary(figures: Figures) -> str:
    """Plain lines, which read the same in a terminal and in the log of a CI job."""
    return "\n".join(map(harmless, _lines(figures)))


def _lines(figures: Figures) -> Iterator[str]:
    for finding in wording.findings(figures):
        yield finding.sentence
        yield from (f"  {detail}" for detail in finding.details)
    yield from (f"Note: {remark}" for remark in wording.remarks(figures))
    for policy in figures.policies:
        yield from ("", wording.policy_heading(policy))
        yield from _aligned(wording.policy_tables(figures, policy))
    for attribute in figures.by:
        yield from _aligned([wording.share_table(figures, attribute, VALUES_IN_TERMINAL)])
    for example in figures.examples:
        yield from _example(example, wording.sides(figures))


def _aligned(tables: list[wording.Table]) -> Iterator[str]:
    """Tables with the same columns. A long label gets a line of its own."""
    labels = (cell_len(harmless(row[0])) for table in tables for row in (table.header, *table.rows))
    width = max((each for each in labels if each <= _WIDEST_LABEL), default=0)
    for table in tables:
        yield ""
        for label, *cells in (table.header, *table.rows):
            padding = width - cell_len(harmless(label))
            figures = "".join(f" {cell:>11}" for cell in cells).rstrip()
            if padding < 0:
                yield from (f"  {label}", f"  {'':{width}}{figures}")
            else:
                yield f"  {label}{'':{padding}}{figures}"


def _example(example: Example, sides: list[str]) -> Iterator[str]:
    after = (item if item in example.before else f"[{item}]" for item in example.after)
    yield from ("", f"{wording.example_heading(example)}, with new items in brackets")
    yield f"  {sides[0] + ':':10}{' '.join(example.before)}"
    yield f"  {sides[1] + ':':10}{' '.join(after)}"
    picks = zip(example.after, example.barred_by, strict=True)
    if barred := [f"{item} ({', '.join(rules)})" for item, rules in picks if rules]:
        yield f"  {'barred:':10}{', '.join(barred)}"
