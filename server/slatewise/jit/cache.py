"""Machine code on disk, one file per kernel, named after the kernel's fingerprint.

The cache only ever saves time. A file that is missing, cut short or damaged is compiled again, and a
folder that is full or read-only is passed over. Loading a file runs its code, so a file that another
user could have written is ignored: the folder may be one that is shared, such as /tmp.
"""

import contextlib
import hashlib
import os
import pickle
import secrets
import stat
import sys
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.misc.appdirs import user_cache_dir

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_INSTALLER = Path(__file__).stat().st_uid

PREBUILT = Path(sys.prefix, "share", "slatewise")
"""Where `slatewise compile` writes. Other processes only read it."""

write_errors: list[OSError] = []
"""Why files were not saved."""


def _writable_folders() -> list[Path]:
    """A file is written to the first of these that takes it."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "slatewise")]
    return [Path(__file__).parent / "__pycache__" / "kernels", Path(user_cache_dir("slatewise"), "kernels")]


def load(name: str) -> Any:
    """The `CompileResult` that was saved under this name, or None."""
    for folder in (*_writable_folders(), PREBUILT):
        try:
            with open(folder / name, "rb", opener=_open) as file:
                content = file.read() if _is_trusted(os.fstat(file.fileno())) else b""
        except OSError:
            continue
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum == _checksum(name, payload):
            return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))
    return None


def save(name: str, result: Any) -> None:
    """Keep a `CompileResult` for later processes. They see the whole file or none of it."""
    if result.library.has_dynamic_globals:
        return  # The code holds addresses that mean nothing in another process.
    payload = serialize.dumps(result._reduce())
    for folder in _writable_folders():
        draft = folder / f"{name}.{secrets.token_hex(4)}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with open(draft, "xb", opener=_open) as file:
                file.write(_checksum(name, payload) + payload)
            os.replace(draft, folder / name)
            return
        except OSError as error:
            write_errors.append(error.with_traceback(None))
            with contextlib.suppress(OSError):
                draft.unlink()


def _open(path: str, flags: int) -> int:
    """Only its owner may write to a new file, whatever the umask, and a pipe does not block the reader."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o644)


def _is_trusted(file: os.stat_result) -> bool:
    """Whether only this user, root, or whoever installed this code could have written the file."""
    if os.name != "posix":
        return True
    shared = file.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(file.st_mode) and not shared and file.st_uid in (os.geteuid(), 0, _INSTALLER)


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()
