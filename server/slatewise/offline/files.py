"""Output that appears whole or not at all."""

import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, BinaryIO

from slatewise.catalog.drafts import replacing


@contextmanager
def whole_file(path: Path | None) -> Iterator[IO[bytes]]:
    """A draft that reaches `path`, or standard output, only if the block ends without an error."""
    if path is None or (path.exists() and not path.is_file()):  # a pipe or a device cannot be replaced
        with (
            path.open("wb") if path else nullcontext(sys.stdout.buffer) as out,
            tempfile.TemporaryFile() as draft,
        ):
            yield draft
            draft.seek(0)
            shutil.copyfileobj(draft, out)
            out.flush()
        return
    target = path.resolve()
    beside = target.with_name(f".slatewise-{secrets.token_hex(6)}")
    with replacing(target, _created(beside, path)) as file:
        if target.exists():
            shutil.copymode(target, beside)
        yield file


def _created(draft: Path, path: Path) -> BinaryIO:
    try:
        return draft.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
