"""Forks, and Pythons whose objects are laid out differently."""

import sysconfig

import pytest

from slatewise.jit import objects

FORK = """
import os, signal, threading, time, warnings
from numba.core import event
import toy

class Slow(event.Listener):
    def on_start(self, _):
        compiling.set()
        time.sleep(0.3)
    def on_end(self, _): ...

warnings.simplefilter("ignore", DeprecationWarning)
compiling = threading.Event()
event.register("numba:compile", Slow())
thread = threading.Thread(target=lambda: toy.one.call(1))
thread.start()
compiling.wait()
if (child := os.fork()) == 0:
    signal.alarm(60)
    print(toy.one.call(1), toy.other.call(1), flush=True)
    os._exit(0)
thread.join()
print(os.waitpid(child, 0)[1], toy.other.call(5))
"""


def test_a_child_forked_while_a_thread_compiles_can_compile(toy):
    toy.write(toy="@entry\ndef one(x: int) -> int: return x + 1\n@entry\ndef other(x: int) -> int: return -x")
    assert toy.script(FORK).split() == ["2", "-1", "0", "-5"]


def test_objects_are_read_in_place_wherever_there_is_a_gil():
    """If this fails on a new Python, lists are read safely but more slowly: update the offsets."""
    assert objects.can_read_in_place() == (not sysconfig.get_config_var("Py_GIL_DISABLED"))


@pytest.mark.parametrize(
    ("name", "shift"),
    [
        ("_TYPE", -8),
        ("_SIZE", 8),
        ("_ITEMS", -8),
        ("_FLAGS", -16),
        ("_ASCII_TEXT", -8),
        ("_COMPACT_ASCII", 32),
    ],
)
def test_a_wrong_assumption_about_objects_is_noticed(monkeypatch, name, shift):
    monkeypatch.setattr(objects, name, getattr(objects, name) + shift)
    assert not objects.can_read_in_place()
