"""`slatewise compile`."""

import importlib
import os
import pkgutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

import slatewise
from slatewise.jit import cache
from slatewise.jit.levels import LEVELS, Level
from slatewise_client.model.errors import InvalidInput, SlatewiseError

app = typer.Typer(add_completion=False)


@app.command()
def compile_ahead(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[LEVEL]...", help=f"Default: all of {', '.join(each.name for each in LEVELS)}."
        ),
    ] = None,
) -> None:
    """Compile the kernels, plug-ins' too, into this Python environment, so that no start waits for them.

    The result serves any CPU of these levels, so it can be part of an image.
    """
    known = {level.name: level for level in LEVELS}
    if unknown := set(names or ()) - set(known):
        raise InvalidInput(f"no level {min(unknown)!r} on this architecture; there are: {', '.join(known)}")
    if not known:
        print("This architecture has no levels. Kernels will be compiled when they are first used.")
        return
    cache.PREBUILT.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=cache.PREBUILT).close()  # A read-only folder is refused before the wait.
    print(f"Compiling into {cache.PREBUILT}. Each level takes about half a minute.", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for level in pool.map(_compile_in_child, [known[name] for name in names or known]):
            print(f"{level.name}: done", flush=True)


def _compile_in_child(level: Level) -> Level:
    """Numba reads its target once, when it is imported, so each level needs a process."""
    variables = os.environ | level.variables | {"NUMBA_CACHE_DIR": str(cache.PREBUILT.parent)}
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__], env=variables, stderr=subprocess.PIPE, text=True
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise SlatewiseError(f"could not compile for {level.name}: {cause}")
    print(done.stderr, end="", file=sys.stderr)  # These are warnings, such as of a broken plug-in.
    return level


def _compile_here() -> None:
    """Compile every kernel, and run none: this CPU may be of a lower level."""
    for module in pkgutil.walk_packages(slatewise.__path__, "slatewise."):
        needs_extra = module.name == "slatewise.service.telemetry.spans"
        if module.name.split(".")[1] in ("engine", "catalog", "service") and not needs_extra:
            importlib.import_module(module.name)
    slatewise.warm_up()
    if cache.write_errors:
        sys.exit(str(cache.write_errors[0]))


if __name__ == "__main__":
    _compile_here()
