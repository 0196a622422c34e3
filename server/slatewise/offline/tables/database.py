"""A private DuckDB that stays offline and within a fixed amount of memory."""

from pathlib import Path

import duckdb

MEMORY_BYTES = 256 * 2**20
"""Sorts and groupings that need more spill to the scratch folder."""


def connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    """An in-memory database. Parquet and JSON are built into DuckDB's wheel, so it needs no extension."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "memory_limit": f"{MEMORY_BYTES}B",
            "temp_directory": str(scratch / "spill"),
            "threads": 2,  # each one takes a share of the memory
        }
    )
    database.execute("SET GLOBAL disable_parquet_prefetching = true")  # it loads whole row groups
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database


def make_room(database: duckdb.DuckDBPyConnection, line_length: int) -> None:
    """Allow for text with such lines: DuckDB parses 2,048 at once, into several times their size."""
    database.execute(f"SET GLOBAL memory_limit = '{MEMORY_BYTES + min(2048 * 8 * line_length, 2**32)}B'")


def literal(text: object) -> str:
    """Text as an SQL constant. Bound parameters would make DuckDB import pandas, where it is installed."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
