"""A realistic reranking log from a MovieLens folder (GroupLens; Harper and Konstan 2015).

A like is a rating of 4 or more. Each user's latest likes are held out. The scorer, the vectors, the
choice of movies and the genre mixes are all made from the earlier likes alone.
"""

import csv
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

LIKE = 4.0
MIN_USER_LIKES = 10
MIN_MOVIE_LIKES = 3
MAX_MOVIES = 8_000  # EASE inverts a movies x movies matrix
HELD_OUT = 5
EASE_PENALTY = 200.0


@dataclass(frozen=True)
class User:
    """One request: a user's best-scored unseen movies, in score order."""

    id: int
    movie_ids: NDArray[np.int64]
    scores: NDArray[np.float64]
    vectors: NDArray[np.float32]
    genres: list[list[str]]
    intents: dict[str, float]
    """Each genre's share of the user's earlier likes."""
    held_out: frozenset[int]
    """The movies that the user went on to like, whether or not they are candidates."""

    @property
    def labels(self) -> NDArray[np.bool_]:
        """Which candidates are held-out likes."""
        return np.isin(self.movie_ids, list(self.held_out))


@dataclass(frozen=True)
class MovieLens:
    """The requests, and the catalog that their candidates come from."""

    users: list[User]
    movie_ids: NDArray[np.int64]
    vectors: NDArray[np.float32]
    titles: list[str]
    genres: list[list[str]]


def load(folder: str | Path, candidates: int = 200, dim: int = 64) -> MovieLens:
    """Read `ratings.csv` and `movies.csv`, fit the scorer and the vectors, and score every user."""
    titles, genres = _read_movies(Path(folder) / "movies.csv")
    earlier, held_out = _split(_read_likes(Path(folder) / "ratings.csv"))
    movie_ids = _popular(earlier.values())
    columns = {user: np.flatnonzero(np.isin(movie_ids, likes)) for user, likes in earlier.items()}
    together = _co_likes(columns.values(), len(movie_ids))
    weights, vectors = _ease(together), _svd_vectors(together, dim)

    users = []
    for user, liked in columns.items():
        scores = weights[liked].sum(axis=0)
        unseen = np.setdiff1d(np.arange(len(movie_ids)), liked)
        top = unseen[np.argsort(-scores[unseen], kind="stable")[:candidates]]
        users.append(
            User(
                id=user,
                movie_ids=movie_ids[top],
                scores=scores[top],
                vectors=vectors[top],
                genres=[genres[movie] for movie in movie_ids[top]],
                intents=_genre_mix(genres[movie] for movie in earlier[user]),
                held_out=frozenset(held_out[user]),
            )
        )
    return MovieLens(
        users, movie_ids, vectors, [titles[m] for m in movie_ids], [genres[m] for m in movie_ids]
    )


def _read_movies(path: Path) -> tuple[dict[int, str], dict[int, list[str]]]:
    with path.open(encoding="utf-8", newline="") as file:
        rows = {int(row["movieId"]): row for row in csv.DictReader(file)}
    titles = {movie: row["title"] for movie, row in rows.items()}
    genres = {
        movie: [genre for genre in row["genres"].split("|") if genre != "(no genres listed)"]
        for movie, row in rows.items()
    }
    return titles, genres


def _read_likes(path: Path) -> dict[int, list[int]]:
    """Each user's liked movies, oldest first."""
    ratings = np.loadtxt(path, delimiter=",", skiprows=1)
    users, movies, _, times = ratings[ratings[:, 2] >= LIKE].astype(np.int64).T
    likes: dict[int, list[int]] = {}
    for row in np.lexsort((movies, times, users)):
        likes.setdefault(int(users[row]), []).append(int(movies[row]))
    return likes


def _split(likes: dict[int, list[int]]) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
    active = {user: movies for user, movies in likes.items() if len(movies) >= MIN_USER_LIKES}
    earlier = {user: movies[:-HELD_OUT] for user, movies in active.items()}
    return earlier, {user: movies[-HELD_OUT:] for user, movies in active.items()}


def _popular(likes: Iterable[list[int]]) -> NDArray[np.int64]:
    counts = Counter(movie for movies in likes for movie in movies).most_common(MAX_MOVIES)
    return np.array(sorted(movie for movie, count in counts if count >= MIN_MOVIE_LIKES), np.int64)


def _co_likes(likes: Iterable[NDArray[np.int64]], movies: int) -> NDArray[np.float64]:
    """XᵀX, for the users x movies matrix X of likes."""
    together = np.zeros((movies, movies))
    for liked in likes:
        together[np.ix_(liked, liked)] += 1
    return together


def _ease(together: NDArray[np.float64]) -> NDArray[np.float64]:
    """The item-to-item weights of EASE (Steck 2019)."""
    precision = np.linalg.inv(together + EASE_PENALTY * np.eye(len(together)))
    weights: NDArray[np.float64] = precision / -np.diag(precision)
    np.fill_diagonal(weights, 0)
    return weights


def _svd_vectors(together: NDArray[np.float64], dim: int) -> NDArray[np.float32]:
    """VΣ of X's truncated SVD, from the eigenvectors of XᵀX = VΣ²Vᵀ."""
    squares, directions = np.linalg.eigh(together)
    vectors = directions[:, -dim:] * np.sqrt(squares[-dim:].clip(0))
    return np.ascontiguousarray(vectors[:, ::-1], np.float32)


def _genre_mix(liked: Iterable[list[str]]) -> dict[str, float]:
    """A movie of several genres is split evenly among them."""
    mix: dict[str, float] = {}
    for genres in liked:
        for genre in genres:
            mix[genre] = mix.get(genre, 0) + 1 / len(genres)
    total = sum(mix.values())
    return {genre: weight / total for genre, weight in sorted(mix.items())}
