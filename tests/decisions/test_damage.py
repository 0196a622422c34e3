"""Damaged files. Format 2 never gives an altered record, and neither format stops a reader."""

import shutil
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

from slatewise.decisions.reading import DecisionFolder
from slatewise.service.decision_log import blocks
from slatewise.service.decision_log.files import RotatingFiles
from tests.decisions.logs import RELEASED, write_whole

BLOCKS, RECORDS = 3, 2
READERS = {
    ".requests": lambda folder: list(folder.decisions()),
    ".jsonl.gz": lambda folder: [row for batch in folder.slates() for row in batch.to_pylist()],
}


class Written(NamedTuple):
    path: object
    content: bytes
    bounds: list
    records: list

    def check(self, content, start, stop):
        """With these bytes in the file, exactly the blocks that avoid `start` to `stop` must be read."""
        self.path.write_bytes(content)
        folder = DecisionFolder(self.path.parent)
        found = READERS["".join(self.path.suffixes)](folder)
        spared = [end <= start or stop <= first for first, end in pairwise(self.bounds)]
        assert found == [each for at, each in enumerate(self.records) if spared[at // RECORDS]]
        return folder.warnings


@pytest.fixture(params=READERS)
def written(request, tmp_path):
    files, bounds = RotatingFiles(tmp_path, 2**30), [0]
    for block in range(BLOCKS):
        write_whole(files, [f"{block}-{at}" for at in range(RECORDS)], 10)
        (path,) = tmp_path.glob(f"*{request.param}")
        bounds.append(path.stat().st_size)
    files.close()
    records = READERS[request.param](DecisionFolder(tmp_path))
    assert len(records) == BLOCKS * RECORDS
    return Written(path, path.read_bytes(), bounds, records)


def test_a_flipped_bit_anywhere_costs_its_block_and_is_reported(written):
    random = np.random.default_rng(0)
    for at in range(len(written.content)):
        content = bytearray(written.content)
        content[at] ^= 1 << random.integers(8)
        (warning,) = written.check(content, at, at + 1)
        is_last_header = 0 <= at - written.bounds[-2] < blocks.HEADER_BYTES
        assert warning.endswith(f"read 4 records, and skipped {'about ' * is_last_header}2 records")


def test_a_file_cut_at_any_byte_gives_its_whole_blocks_and_says_so(written):
    for size in range(1, len(written.content) + 1):
        warnings = written.check(written.content[:size], size, len(written.content))
        assert bool(warnings) == (size not in written.bounds)


def test_a_zeroed_stretch_costs_only_the_blocks_that_it_changes(written):
    random, before = np.random.default_rng(1), np.frombuffer(written.content, np.uint8)
    for _ in range(300):
        start, after = random.integers(len(before)), before.copy()
        after[start : start + random.choice([2, 30, 500, 4096])] = 0
        if len(changed := np.flatnonzero(after != before)):
            assert written.check(after.tobytes(), changed[0], changed[-1] + 1)


def test_blocks_are_found_again_after_bytes_are_removed_or_added(written):
    first, second, _ = written.bounds[1:]
    middle, content = (first + second) // 2, written.content
    assert written.check(content[:middle] + content[middle + 20 :], first, second)
    assert "skipped 2 records" in written.check(content[:first] + content[second:], first, second)[0]
    for size in (2**16 - 8, 2**16 + 1, 200_000):  # A marker may straddle two reads of the search.
        assert "but no record" in written.check(content[:first] + bytes(size) + content[first:], 0, 0)[0]


def test_a_later_format_is_refused_by_name(tmp_path, cli, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(blocks, "FORMAT", 3)
        write_whole(RotatingFiles(tmp_path, 2**30), ["r"])
    assert (
        "has format 3, and this release reads formats 1 and 2" in cli("decisions", "replay", tmp_path).refusal
    )


def test_damage_to_format_1_loses_records_but_stops_no_reader(tmp_path, cli):
    (original,) = RELEASED.glob("*.arrows")
    (tmp_path / "log").mkdir()
    path, content = tmp_path / "log" / original.name, original.read_bytes()
    shutil.copy(original, path)
    sound = list(DecisionFolder(path.parent).decisions())

    path.write_bytes(content[: len(content) * 9 // 10].ljust(len(content), b"\0"))
    folder = DecisionFolder(path.parent)
    assert list(folder.decisions()) == sound[:40]
    assert "read 40 records, and skipped" in folder.warnings[0]

    random = np.random.default_rng(2)
    for attempt, at in enumerate(random.integers(len(content), size=400)):
        damaged = bytearray(content)
        damaged[at] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        folder = DecisionFolder(path.parent)
        found = list(folder.decisions())
        assert len(found) == len(sound) or folder.warnings
        assert sum(map(len, folder.slates())) == len(found)
        if attempt < 60:
            assert cli("decisions", "export", path.parent, "--out", tmp_path / "out.jsonl").refusal is None
