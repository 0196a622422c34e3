"""Write a draft and rename it into place, so that a file appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(target: Path, draft: BinaryIO) -> Iterator[BinaryIO]:
    """Rename `draft` to `target` if the block ends without an error, and otherwise remove it."""
    path = Path(draft.name)
    try:
        with draft:
            yield draft
            draft.flush()
            os.fsync(draft.fileno())
            path.replace(target)  # Before closing it, which would release any lock on it.
    finally:
        path.unlink(missing_ok=True)
