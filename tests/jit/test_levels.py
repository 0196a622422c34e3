"""Machine code that was compiled ahead of time for a level of CPU."""

import os
import platform
import pty
import subprocess
import sys

import pytest

from slatewise.jit.levels import LEVELS, levels_within, runnable_targets

ONE = "@entry\ndef one(x: int) -> int: return x + 1"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="these levels are those of x86")

NEHALEM = "+crc32,+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3"
HASWELL = f"{NEHALEM},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
SKYLAKE = f"{HASWELL},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"


@on_x86
@pytest.mark.parametrize(
    ("features", "levels"),
    [
        (f"{SKYLAKE},+avx512vpopcntdq", ["x86-64-v4-popcnt", "x86-64-v4", "x86-64-v3"]),
        (f"{SKYLAKE},-avx512vpopcntdq", ["x86-64-v4", "x86-64-v3"]),
        (f"{HASWELL},+avx512f,+avx512cd,+avx512vpopcntdq", ["x86-64-v3"]),
        (HASWELL.replace("+fma", "-fma"), []),
        (NEHALEM, []),
        ("", []),
    ],
)
def test_a_cpu_runs_only_the_levels_whose_features_it_has(features, levels):
    assert [level.name for level in levels_within(features)] == levels


@pytest.fixture
def prebuilt(toy):
    """Compiles the toy for the lowest level into an environment, and returns code that enters that."""
    if len(runnable_targets()) == 1:
        pytest.skip("this CPU is of no level")
    toy.write(toy=ONE)
    toy.run("one", NUMBA_CACHE_DIR=str(toy.folder / "env" / "share"), **LEVELS[-1].variables)
    return "import sys, numba, sysconfig; sysconfig.get_config_vars(); sys.prefix = 'env'"


def test_prebuilt_code_is_used_beside_a_writable_cache(toy, prebuilt):
    toy.write(toy=f"{ONE}\n@entry\ndef new(x: int) -> int: return -x")
    assert toy.run("one", "new", before=prebuilt) == ({"one": 4, "new": -3}, ["new"])
    assert list(toy.cache.iterdir()) == [toy.file_of("new")]
    assert len(list((toy.folder / "env" / "share" / "slatewise").iterdir())) == 1


def test_other_users_of_numba_still_compile_for_this_cpu(toy, prebuilt):
    target = "print(numba.core.registry.cpu_target.target_context.codegen().magic_tuple())"
    assert toy.script(f"{prebuilt}; import toy; toy.one.call(1); {target}") == toy.script(
        f"import numba; {target}"
    )


@on_x86
def test_a_cpu_of_no_level_compiles_its_own(toy, prebuilt):
    assert toy.run("one", before=prebuilt, NUMBA_ENABLE_AVX="0") == ({"one": 4}, ["one"])


def test_a_terminal_is_told_once_why_it_waits_and_a_pipe_never(toy):
    toy.write(
        toy=f"{ONE}\n@entry\ndef two(x: int) -> int: return 2\n@entry\ndef three(x: int) -> int: return 3"
    )

    def stderr_of(calls, reader, writer):
        env = os.environ | {"NUMBA_CACHE_DIR": str(toy.cache.parent)}
        command = [sys.executable, "-c", f"import os, toy; {calls}; os.write(2, b'end')"]
        subprocess.run(command, cwd=toy.folder, env=env, stderr=writer, check=True)
        text = ""
        while not text.endswith("end"):
            text += os.read(reader, 4096).decode()
        os.close(reader)
        os.close(writer)
        return text

    assert stderr_of("toy.one(1); toy.two(1)", *pty.openpty()).count("is compiling") == 1
    assert stderr_of("toy.one(1)", *pty.openpty()) == "end"
    assert stderr_of("toy.three(1)", *os.pipe()) == "end"
