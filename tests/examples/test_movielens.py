"""The example home page, from a real server. MOVIELENS may name a real data set to check as well."""

import csv
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from examples.movielens import home_page
from slatewise_client import Client
from tests.support.server import running_server

GENRES = ["Action", "Animation", "Children", "Comedy", "Drama", "Horror", "Thriller"]
SYLLABLES = ["ka", "lo", "mi", "ne", "pu", "ra", "so", "té"]


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    """700 films and 120 users, in MovieLens's format."""
    folder, rng = tmp_path_factory.mktemp("movielens"), np.random.default_rng(0)
    movies, ratings = [(1, "First, The (1995)", "Children|Comedy")], []
    for film in range(2, 701):
        name = "".join(rng.choice(SYLLABLES, 2)).title()
        year = f" ({rng.integers(1950, 2016)})" if film % 50 else ""
        genres = rng.choice(GENRES, 2, replace=False, p=[0.2, 0.02, 0.02, 0.4, 0.2, 0.08, 0.08])
        movies.append((film, f"{name} {film}, The{year}", "|".join(genres)))
        quality = rng.normal(3.4, 0.6)
        for user in rng.choice(120, 60 if film == 2 else rng.integers(1, 50), replace=False):
            ratings.append((user + 1, film, np.clip(round(2 * rng.normal(quality, 0.7)) / 2, 0.5, 5), 0))
    ratings += [(user, 1, 3.5, 0) for user in range(1, 121, 3)]
    tables = {
        "movies.csv": [("movieId", "title", "genres"), *movies],
        "ratings.csv": [("userId", "movieId", "rating", "timestamp"), *ratings],
    }
    for name, rows in tables.items():
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
    return folder


def runs(flags, length):
    return np.convolve(flags, np.ones(length, int), "valid")


@pytest.mark.parametrize("real", [None, *filter(None, [os.environ.get("MOVIELENS")])])
def test_every_page_keeps_every_rule(made_up, real, tmp_path):
    films, acted = home_page.Films(Path(real or made_up)), Counter()
    by_id = dict(zip(films.ids.tolist(), films.attributes, strict=True))
    with running_server(films.write_config(tmp_path)) as server, Client(server.address, timeout=60) as client:
        assert server.logs("rule_value") == []
        for user, rated in zip(films.users, films.rated, strict=True):
            slate = films.home_page(client, user, "a")
            page, seen = [by_id[film] for film in slate.ids], set(films.ids[rated > 0])
            years = np.array([film["year"] or np.nan for film in page])
            assert len(set(slate.ids) - seen) == 20
            assert (slate.ids[0] == 1) == (1 not in seen)
            assert all(film["votes"] >= 5 and "Horror" not in film["genres"] for film in page)
            assert [at for at, film in enumerate(page, 1) if film["hidden_gem"]] == [3, 8, 13, 18]
            assert max(Counter(film["series"] for film in page if film["series"]).values()) == 1
            assert (years < 1980).sum() <= 3
            assert runs(["Comedy" in film["genres"] for film in page], 3).max() <= 2
            assert (np.cumsum(years >= 2010) >= np.arange(1, 21) // 5).all()
            assert runs([bool({"Animation", "Children"} & {*film["genres"]}) for film in page], 10).min() >= 1
            assert 0 < slate.probabilities.prod() < 1
            acted.update(slate.rule_counts)
        assert films.home_page(client, user, "a").ids == slate.ids != films.home_page(client, user, "b").ids
        metrics = server.metrics()
    assert len(acted) == 11
    assert all(metrics("slatewise_rule_actions_total", rule=rule) >= count for rule, count in acted.items())


def test_the_script_prints_a_page(made_up):
    command = [sys.executable, home_page.__file__, made_up, "--user", "2"]
    lines = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout.splitlines()
    assert lines[1].startswith(" 1  First, The (1995)")
    assert [lines[at].split()[-1] for at in (1, 3, 8)] == ["pin", "slots[0]", "slots[0]"]
    assert lines[22].startswith("Rules that acted: boosts[0]")
