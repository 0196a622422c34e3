"""Every strategy, similarity, dtype and rule through `slatewise.rerank`, as a multiple of plain MMR."""

import argparse
from functools import partial

import slatewise
from benchmarks.timing import micros, print_table, race, verdict
from benchmarks.variants import variants

# The targets' shapes, then others. `interfaces` has those that nothing was tuned on.
CASES = [
    (500, 128, 20, "peaked"),
    (1_000, 768, 50, "peaked"),
    (30, 24, 8, "stars"),
    (300, 384, 12, "normal"),
    (3_000, 100, 40, "ascending"),
    (50_000, 48, 25, "normal"),
]
MOST = 3


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args(argv)
    cases = CASES[:1] if options.quick else CASES
    plain_times, ratios, targeted = [], {}, set()
    for case in cases:
        plain, changes = variants(*case)
        for name, (change, has_target) in changes.items():
            call = partial(slatewise.rerank, **plain | change)
            assert len(set(call().indices)) == len(call().indices) > 0
            times = race(
                {"plain": partial(slatewise.rerank, **plain), name: call}, 0.02 if options.quick else 0.1
            )
            ratios.setdefault(name, {})[case] = times[name] / times["plain"]
            targeted |= {name} if has_target else set()
        plain_times.append(micros(times["plain"]))
    rows = [["plain MMR, µs", *plain_times, ""]]
    for name, each in sorted(ratios.items(), key=lambda entry: entry[0] not in targeted):
        target = f"{MOST}x: {verdict(max(each.values()) <= MOST)}" if name in targeted else ""
        rows.append([name, *(f"{each[case]:.1f}x" if case in each else "" for case in cases), target])
    header = ["", *("{:,} x {}, {}, {}".format(*case) for case in cases), "target"]
    print_table("Time as a multiple of plain MMR's (n x d, k, scores)", header, rows)


if __name__ == "__main__":
    main()
