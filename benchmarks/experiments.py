"""How often `compare` finds a false winner in simulated experiments, and what a daily look costs in users."""

import argparse

from scipy import stats

from benchmarks.timing import print_table, verdict
from slatewise.decisions.compare.inference import ALPHA, POWER, Confidence
from tests.support.simulated_experiments import DAYS, false_claims

TAILS = {"light": 0, "heavy": 2}
SIZES = [(1500, 1500), (2700, 300), (15_000, 15_000), (27_000, 3000)]


def print_false_winners(runs):
    rows = []
    for sizes in SIZES:
        for name, tail in TAILS.items():
            default, classic = (false_claims(sizes, tail, fixed, runs) for fixed in (False, True))
            buyers = false_claims(sizes, tail, False, runs, only_buyers=True)
            rates = [each.any(axis=1).mean() for each in (default, buyers, classic[:, -1:], classic)]
            split = " and ".join(f"{size:,}" for size in sizes)
            rows.append([split, name, *(f"{rate:.1%}" for rate in rates), verdict(max(rates[:3]) <= ALPHA)])
    print_table(
        f"False winners in {runs:,} experiments with equal arms, over {DAYS} days. The target is at most 5%",
        [
            "users",
            "revenue's tail",
            "default, daily",
            "only buyers known",
            "--fixed-horizon, once",
            "and daily",
            "",
        ],
        rows,
    )


def print_cost():
    """The last look alone is given the power, so earlier looks make the real cost a little lower."""
    classic, power = stats.norm.isf(ALPHA / 2), stats.norm.ppf(POWER)
    rows = []
    for users in (1000, 5000, 100_000, 10**6, 10**7):
        widening = Confidence(fixed_horizon=False).widening(users)
        growth = ((classic * widening + power) / (classic + power)) ** 2
        rows.append([f"{users:,}", f"{widening:.2f}x", f"{growth:.1f}x"])
    print_table(
        "The default against --fixed-horizon, with two arms",
        ["users", "width of an interval", "users for the same power"],
        rows,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="10 runs of each, not 1,000")
    print_false_winners(10 if parser.parse_args().quick else 1000)
    print_cost()


if __name__ == "__main__":
    main()
