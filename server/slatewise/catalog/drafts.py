"""Write, then rename: how snapshots and the commands' output appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(target: Path, draft: BinaryIO) -> Iterator[BinaryIO]:
    """An open `draft` beside `target` takes its place if the block ends without an error, or is removed."""
    path = Path(draft.name)
    try:
        with draft:
            yield draft
            draft.flush()
            os.fsync(draft.fileno())
            path.replace(target)  # before it is closed, which would drop a lock on it
    finally:
        path.unlink(missing_ok=True)
