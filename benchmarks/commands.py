"""The library's arguments as the tables, config and flags of whole commands."""

import dataclasses
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import slatewise
from tests.support.server import write_config

SLATEWISE = [sys.executable, "-m", "slatewise"]
POLICY_FIELDS = {field.name for field in dataclasses.fields(slatewise.Policy)}


def run(*arguments):
    """The seconds that a command takes, start-up included."""
    started = time.perf_counter()
    done = subprocess.run([*SLATEWISE, *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{done.args} failed: {done.stderr}")
    return time.perf_counter() - started


def write_items(path, ids, vectors, attributes):
    """A table for `slatewise catalog`."""
    pq.write_table(pa.table({"id": ids, "embedding": as_lists(vectors), **attributes}), path)


def as_lists(matrix):
    bits = isinstance(matrix, slatewise.Vectors)  # which a table holds as 0 and 1
    matrix = matrix.to_array().astype(np.int8) if bits else np.asarray(matrix)
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def inexpressible(request):
    """What of the request no table can hold, if anything."""
    vectors = request.get("embeddings")
    if isinstance(vectors, slatewise.Vectors) and vectors.dtype.name == "BFLOAT16":
        return "bfloat16"
    return next((name for name in ("history", "pins", "exclude_ids", "intents") if name in request), None)


def candidates_table(request):
    columns = {"id": request.get("ids", np.arange(len(request["scores"]))), "score": request["scores"]}
    for argument, column in (("embeddings", "embedding"), ("similarity_matrix", "similarity_matrix")):
        if request.get(argument) is not None:
            columns[column] = as_lists(request[argument])
    if "success_probabilities" in request:
        columns["success_probability"] = request["success_probabilities"]
    return pa.table(columns | request.get("attributes", {}))


def rerank(request, copies, catalogs, folder):
    """Seconds for `slatewise rerank` on a table of copies of a request, and each copy's indices and gains."""
    log, config, out = folder / "log.parquet", folder / "config.yaml", folder / "slates.parquet"
    table = candidates_table(request)
    numbers = pa.array(np.repeat(np.arange(copies), len(table)))
    whole = pa.concat_tables([table] * copies).combine_chunks().append_column("request_id", numbers)
    pq.write_table(whole, log, use_dictionary=False, compression="none")  # copies would shrink unlike a log
    policy = {name: value for name, value in request.items() if name in POLICY_FIELDS}
    used = {name: each for name, each in catalogs.items() if name == policy.get("catalog")}
    write_config(config, {"catalogs": used, "policies": {"default": policy}})
    flags = ["-k", request["k"], *["--explain"] * request.get("explain", False)]
    seconds = run("rerank", log, "--config", config, "--out", out, *flags)
    slates = pq.read_table(out)
    places = {name: index for index, name in enumerate(table["id"].to_pylist())}
    indices = np.array([places[name] for name in slates["id"].to_pylist()])
    return seconds, indices.reshape(copies, -1), slates["gain"].to_numpy().reshape(copies, -1)
