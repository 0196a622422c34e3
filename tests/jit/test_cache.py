"""The cache of machine code saves time, and never changes a result."""

import os
import subprocess
import sys

import pytest

from tests.support.programs import require


def adders(*names):
    """Source in which the first kernel adds 0, the next adds 1, and so on; and what each gives for 3."""
    source = "".join(f"@entry\ndef {name}(x: int) -> int: return x + {n}\n" for n, name in enumerate(names))
    return source, {name: 3 + n for n, name in enumerate(names)}


def test_a_damaged_file_is_compiled_again_and_replaced(toy):
    damages = {
        "empty": lambda content: b"",
        "cut": lambda content: content[: len(content) // 2],
        "zeroed": lambda content: bytes(len(content)),
        "holed": lambda content: content[:600] + bytes(600) + content[1200:],
        "swapped": lambda content: toy.file_of("whole").read_bytes(),
    }
    source, expected = adders("whole", *damages)
    toy.write(toy=source)
    assert toy.run(*expected) == (expected, list(expected))
    for name, damage in damages.items():
        toy.file_of(name).write_bytes(damage(toy.file_of(name).read_bytes()))
    assert toy.run(*expected) == (expected, list(damages))
    assert toy.run(*expected) == (expected, [])


def test_a_full_volume_costs_only_time_and_keeps_no_partial_file(toy):
    source, expected = adders("one", "other")
    toy.write(toy=source)
    toy.cache.mkdir(parents=True)
    small_volume = [require("bwrap"), "--dev-bind", "/", "/", "--size", "4096", "--tmpfs", toy.cache]
    check = "import atexit, os; atexit.register(lambda: os.listdir('cache/slatewise') and os._exit(1))"
    assert toy.run(*expected, before=check, prefix=small_volume) == (expected, list(expected))


def test_a_cache_folder_that_cannot_be_made_costs_only_time(toy):
    source, expected = adders("one")
    toy.write(toy=source)
    toy.cache.parent.write_text("a file is in the way")
    assert toy.run(*expected) == (expected, ["one"])


def test_a_file_that_others_could_have_written_is_not_loaded(toy):
    source, expected = adders("private", "writable", "pipe", "strangers")
    toy.write(toy=source)
    toy.run(*expected, before="import os; os.umask(0)")
    toy.file_of("writable").chmod(0o666)
    pipe = toy.file_of("pipe")
    pipe.unlink()
    os.mkfifo(pipe)
    distrusted = ["writable", "pipe"]
    if os.geteuid() == 0:  # Only root can give a file away.
        os.chown(toy.file_of("strangers"), 12345, 12345)
        distrusted.append("strangers")
    assert toy.run(*expected) == (expected, distrusted)


USERS = """
import parts
from parts import *

@entry
def constant(x: int) -> int: return NUMBER
@entry
def attribute(x: int) -> int: return parts.NUMBER
@entry
def array(x: int) -> int: return TABLE[2500]
@entry
def inlined(x: int) -> int: return outer(x)
@entry
def default(x: int) -> int: return with_default(x)
@entry
def keyword(x: int) -> int: return first_of(a=1, b=2)
@entry
def member(x: int) -> int: return Kind.ONE.value
@entry
def record(x: int) -> int: return PAIR.a
@entry
def layout(x: int) -> int: return size_of(Fields) // 8
@entry
def jitted(x: int) -> int: return allocates(x)
@entry
def even(x: int) -> int: return ping(0)
@entry
def odd(x: int) -> int: return pong(1)
@entry
def linked(x: int) -> int: return callee(x)
@entry
def untouched(x: int) -> int: return x
"""

PARTS = """
NUMBER = {n}
TABLE = np.zeros(5000, np.int64)
TABLE[2500] = {n}
PAIR = typing.NamedTuple("Pair", [(name, int) for name in "{order}"])(1, 2)

class Kind(enum.Enum):
    ONE = {n}
class Fields(Struct):
    {fields}

@inline
def inner(x): return {n}
@inline
def outer(x): return inner(x)
@inline
def with_default(x, y={n}): return y
@inline
def first_of({order[0]}, {order[1]}): return {order[0]}
@numba.njit("int64(int64)")
def allocates(x): return len(np.empty(x)[:{n}].copy())
@numba.njit
def ping(x): return {n} if x == 0 else pong(x - 1)
@numba.njit
def pong(x): return 0 if x == 0 else ping(x - 1)
@kernel
def callee(x: int) -> int: return {n}
"""


def test_an_edit_in_another_file_reaches_every_kernel_that_it_affects(toy):
    names = [line[4:].partition("(")[0] for line in USERS.splitlines() if line.startswith("def ")]
    toy.write(toy=USERS, parts=PARTS.format(n=1, order="ab", fields="a: int"))
    first = dict.fromkeys(names, 1) | {"untouched": 3}
    assert toy.run(*names) == (first, names)
    assert toy.run(*names) == (first, [])
    toy.write(parts=PARTS.format(n=2, order="ba", fields="a: int; b: int"))
    assert toy.run(*names) == (dict.fromkeys(names, 2) | {"untouched": 3}, names[:-1])


@pytest.mark.parametrize(
    "parts",
    [
        "def helper(x): ...\n@numba.extending.overload(helper)\ndef _(x): return lambda x: {n}",
        "@numba.extending.overload_method(numba.types.Integer, 'changed')\ndef _(x): return lambda x: {n}\n"
        "@inline\ndef helper(x): return x.changed()",
        "@numba.cfunc('int64(int64)')\ndef helper(x): return {n}",
    ],
    ids=["overload", "overload_method", "cfunc"],
)
def test_code_that_no_name_leads_to_is_never_stale(toy, parts):
    toy.write(toy="from parts import helper\n@entry\ndef user(x: int) -> int: return helper(x)")
    for n in (1, 2):
        toy.write(parts=parts.format(n=n))
        assert toy.run("user")[0] == {"user": n}


EVERY_KERNEL = """
import importlib, pkgutil, slatewise
from slatewise.jit import fingerprint, kernel

for module in pkgutil.walk_packages(slatewise.__path__, "slatewise."):
    if module.name.split(".")[1] in ("engine", "catalog", "service"):
        importlib.import_module(module.name)
assert len(kernel._KERNELS) > 50
print([name for name, each in kernel._KERNELS.items() if not fingerprint.contents_of(each.function).digest])
"""


def test_every_built_in_kernel_can_be_cached():
    assert subprocess.check_output([sys.executable, "-c", EVERY_KERNEL], text=True).strip() == "[]"
