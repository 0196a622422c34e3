"""Machine code on disk, one file per kernel, named after the kernel's fingerprint.

The cache only ever saves time. A file that is missing, cut short or damaged is compiled again, and a
folder that is full or read-only is passed over.
"""

import contextlib
import hashlib
import os
import pickle
import secrets
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.misc.appdirs import user_cache_dir

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folders() -> list[Path]:
    """Where files are looked for. They are written to the first of these that takes them."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "slatewise")]
    return [Path(__file__).parent / "__pycache__" / "kernels", Path(user_cache_dir("slatewise"), "kernels")]


def load(name: str) -> Any:
    """The `CompileResult` that was saved under this name, or None."""
    for folder in folders():
        try:
            content = (folder / name).read_bytes()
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
    for folder in folders():
        draft = folder / f"{name}.{secrets.token_hex(4)}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(name, payload) + payload)
            os.replace(draft, folder / name)
            return
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()
