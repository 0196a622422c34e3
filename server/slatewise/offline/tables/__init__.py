"""The one place where tables are read: Parquet, CSV and JSON Lines, through DuckDB."""

from slatewise.offline.reading import Spelling
from slatewise.offline.tables.items import ItemTable, read_items

__all__ = ["ItemTable", "Spelling", "read_items"]
