"""Replace a snapshot in one step, whatever happens to the build that is writing it.

A build writes a draft beside the snapshot and holds a lock on it. The system drops the lock when
the process dies, so a draft that can be locked is litter.
"""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from slatewise.catalog.drafts import replacing
from slatewise.catalog.file.format import FILE_NAME, MAGIC
from slatewise.engine.errors import InvalidInput

_DRAFT = f".{FILE_NAME}.{{}}.draft"


@contextlib.contextmanager
def publishing(folder: Path, force: bool) -> Iterator[BinaryIO]:
    """An empty file that becomes the folder's snapshot if the block ends without an error."""
    if folder.exists() and not folder.is_dir():
        raise InvalidInput(f"{folder}: is a file, but a catalog is built in a folder")
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / FILE_NAME
    if target.exists() and not force and not _is_ours(target):
        raise InvalidInput(f"{target}: not a Slatewise catalog, so it was left alone; --force replaces it")
    _remove_litter(folder)
    with replacing(target, _locked_draft(folder)) as file:
        yield file
    _sync(folder)


def _locked_draft(folder: Path) -> BinaryIO:
    while True:
        draft = folder / _DRAFT.format(secrets.token_hex(8))
        file = draft.open("x+b")
        fcntl.flock(file, fcntl.LOCK_EX)
        if draft.exists():  # else another build took it for litter just before it was locked
            return file
        file.close()


def _remove_litter(folder: Path) -> None:
    for draft in folder.glob(_DRAFT.format("[0-9a-f]" * 16)):
        with contextlib.suppress(OSError):  # locked by a live build, gone already, or another user's
            if not draft.is_symlink() and _is_ours(draft):
                with draft.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    draft.unlink()


def _is_ours(path: Path) -> bool:
    """Whether it is a snapshot, or any beginning of one."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return MAGIC.startswith(file.read(len(MAGIC)))


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
