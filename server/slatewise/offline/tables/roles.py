"""Finds the column that holds ids, scores, requests or vectors, under the names that other tools use."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from slatewise.offline.reading import DEFAULT_NAMES
from slatewise.offline.tables import cells
from slatewise.offline.tables.source import TableColumn, folded
from slatewise.offline.tables.table import TableReader
from slatewise_client.model.errors import quoted

USUAL_NAMES = {
    "id": ("item_id", "item", "doc_id", "docno", "document_id", "ids", "item_ids", "items", "doc_ids"),
    "score": ("scores", "prediction", "rating", "ratings", "similarity", "distance", "distances"),
    "request": ("user_id", "user", "query_id", "qid"),
    "embedding": ("embeddings", "vector", "vectors"),
}
"""The names that are tried for a role when the table lacks the role's default name."""

LOWER_IS_BETTER = re.compile(r".*distance.*|.*dists?|ranks?|position|l2")
"""Folded names of columns in which the best candidate usually has the lowest number."""


def names_for(role: str, name: str) -> list[str]:
    """The names that a role's column may have, given the `name` in its flag."""
    is_default = name == getattr(DEFAULT_NAMES, f"{role}_column")
    return [name, *USUAL_NAMES.get(role, ())] if is_default else [name]


def find_column(
    table: TableReader, role: str, names: Sequence[str], taken: Collection[TableColumn | None] = ()
) -> TableColumn | None:
    """The column with the first of the `names`, or else the only one with any other that is not `taken`."""
    if column := table.find(names[0]):
        return column
    found = [column for name in names[1:] if (column := table.find(name)) and column not in taken]
    if len(found) > 1:
        choices = " or ".join(quoted(column.name) for column in found)
        raise table.error(f"the {role} column could be {choices}; name one with --{role}-column")
    return found[0] if found else None


def numbered_columns(table: TableReader) -> dict[str, list[TableColumn]]:
    """Runs of numeric columns such as emb_0, emb_1 and so on, each under a name such as emb_*."""
    runs: dict[str, dict[int, TableColumn]] = defaultdict(dict)
    for column in table.columns:
        if match := re.fullmatch(r"(.*?)([0-9]+)", column.name):
            runs[f"{match[1]}*"][int(match[2])] = column
    return {
        name: [run[number] for number in sorted(run)]
        for name, run in runs.items()
        if len(run) > 1 and min(run) <= 1 and cells.holds_numbers(table, run[min(run)])
    }


def join_components(table: TableReader, name: str) -> None:
    """If `name` is that of a run of numbered columns, put one column of vectors in their place."""
    if not name.endswith("*") or not (parts := numbered_columns(table).get(name)):
        return
    fault = next((part.fault for part in parts if part.fault), None)
    table.columns = [column for column in table.columns if column not in parts]
    table.columns.append(TableColumn(name, cells.joined_vector(parts), "FLOAT[]", fault))


def refuse_merged_requests(table: TableReader, id_sql: str, others: Sequence[TableColumn]) -> None:
    """Refuse a table without a request column, if ids repeat and one of the `others` would explain why."""
    ((rows, ids),) = table.fetch(f"SELECT count({id_sql}), count(DISTINCT {id_sql}) FROM {table.relation}")
    likely = []
    for column in others if ids < rows else ():
        if column.is_list or LOWER_IS_BETTER.fullmatch(folded(column.name)):
            continue
        counts = f"count(DISTINCT {column.sql}), count(DISTINCT ({column.sql}, {id_sql}))"
        ((groups, pairs),) = table.fetch(f"SELECT {counts} FROM {table.relation}")
        # A request has several candidates, and hardly any id is repeated within one.
        if 2 * groups <= rows and rows - pairs <= 0.2 * (rows - ids):
            likely.append(quoted(column.name))
    if likely:
        raise table.error(
            "ids repeat, as if the table held many requests; name their column with --request-column "
            f'(it may be {" or ".join(likely)}), or pass --request-column "" if it is one request'
        )
