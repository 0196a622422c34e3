"""Levels of CPU, for which kernels can be compiled ahead of time on a machine of any model.

Only a process of its own compiles for a level, with Numba's variables set to it. Other processes just
load that machine code, so Numba's settings in them are never changed.
"""

import platform
from functools import cache
from typing import NamedTuple

import numba
from numba.core.registry import cpu_target


class Level(NamedTuple):
    """What LLVM may assume of the CPU."""

    name: str
    cpu: str
    features: str
    """Separated by spaces. A CPU that has them all can run the code."""

    @property
    def variables(self) -> dict[str, str]:
        """The environment in which Numba compiles for this level."""
        return {"NUMBA_CPU_NAME": self.cpu, "NUMBA_CPU_FEATURES": self.flags}

    @property
    def flags(self) -> str:
        """The features as LLVM writes them."""
        return ",".join(f"+{feature}" for feature in self.features.split())


_V3 = "cx16 sahf popcnt crc32 sse3 ssse3 sse4.1 sse4.2 avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
_X86 = [
    # CPUs from Ice Lake and Zen 4 on can count bits in vectors, which speeds up Hamming distances.
    Level("x86-64-v4-popcnt", "x86-64-v4", f"{_V4} avx512vpopcntdq"),
    Level("x86-64-v4", "x86-64-v4", _V4),
    Level("x86-64-v3", "x86-64-v3", _V3),
]
_ARM = [Level("armv8-a", "generic", "fp-armv8 neon")]

LEVELS = {"x86_64": _X86, "aarch64": _ARM}.get(platform.machine(), [])
"""Those of this machine's architecture, the fastest first."""


def levels_within(flags: str) -> list[Level]:
    """The levels that a CPU with these LLVM features can run."""
    return [level for level in LEVELS if set(level.flags.split(",")) <= set(flags.split(","))]


@cache
def runnable_targets() -> list[tuple[str, str, str]]:
    """The (triple, CPU, features) that this process compiles for, then the others whose code it can run."""
    triple, cpu, flags = cpu_target.target_context.codegen().magic_tuple()
    chosen_by_user = numba.config.CPU_NAME is not None
    levels = [] if chosen_by_user else levels_within(flags)
    return [(triple, cpu, flags), *((triple, level.cpu, level.flags) for level in levels)]
