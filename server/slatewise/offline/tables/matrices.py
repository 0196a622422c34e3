"""NumPy's .npy and .npz files, as sources of a catalog's vectors, ids and attributes."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slatewise_client.model.errors import InvalidInput, quoted


class MatrixFile(NamedTuple):
    """A matrix with one row per item, and any arrays beside it that have one entry per item."""

    vectors: NDArray[Any]
    columns: dict[str, NDArray[Any]]
    numbered: bool = False
    """Whether the file has no ids, so that its row numbers stand in for them."""


def read_matrix(path: Path, id_name: str, vector_names: Sequence[str]) -> MatrixFile:
    """Open a .npy matrix, or the matrix of a .npz archive that has one of the `vector_names`."""
    if path.suffix.lower() == ".npy":
        return MatrixFile(_mapped(path, 2, "fiub", "a matrix of numbers with one row per item"), {})
    arrays = _unpacked(path)
    matrices = [name for name, each in arrays.items() if _has_form(each, 2, "fiub")]
    if not matrices:
        raise InvalidInput(f"{path}: holds no dense matrix of numbers with one row per item")
    chosen = [name for name in matrices if name in vector_names]
    if not chosen and len(vector_names) > 1:  # the user named none
        chosen = matrices
    if len(chosen) != 1:
        names = ", ".join(map(quoted, matrices))
        raise InvalidInput(f"{path}: its matrices are {names}; name the items' with --embedding-column")
    vectors = arrays[chosen[0]]
    columns = {name: each for name, each in arrays.items() if each.shape == vectors.shape[:1]}
    if chosen == ["item_factors"] and not columns:  # a model saved by implicit, whose ids are row numbers
        return MatrixFile(vectors, {id_name: np.arange(len(vectors))}, numbered=True)
    if len(columns) == 1 and (only := next(iter(columns))).startswith("arr_"):  # saved without names
        columns = {id_name: columns[only]}
    return MatrixFile(vectors, columns)


def read_ids(path: Path) -> NDArray[Any]:
    """Open a .npy array of ids."""
    return _mapped(path, 1, "iuUS", "a list of integers or strings")


def _unpacked(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        advice = "save text with .astype(str)" if "pickle" in str(error) else error
        raise InvalidInput(f"{path}: must be a whole .npz file without Python objects; {advice}") from None


def _mapped(path: Path, ndim: int, kinds: str, wanted: str) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InvalidInput(f"{path}: must be a whole .npy file with {wanted}: {error}") from None
    if not _has_form(array, ndim, kinds):
        raise InvalidInput(f"{path}: must be {wanted}, not {array.dtype} of shape {array.shape}")
    return array


def _has_form(array: NDArray[Any], ndim: int, kinds: str) -> bool:
    return array.ndim == ndim and array.dtype.kind in kinds and 0 not in array.shape[1:]
