"""Vectors as other tools write them make a catalog, and attributes can be joined to them."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slatewise.offline.tables import read_items
from slatewise_client.model.errors import InvalidInput
from tests.catalog.redis_servers import RedisServer
from tests.support.item_tables import read

IDS = ["a", "b", "c"]
VECTORS = [[1, 0, 0.5], [1, 0, 0.25], [0, -2, 0]]
WORDS = 'the 1 0 0.5 \n" 1 0 2.5e-1 \nné,e 0 -2 0 \n'
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


@pytest.mark.parametrize("text", [f"3 3\n{WORDS}", WORDS, f"\ufeff3 3\r\n\r\n{WORDS}\r\n"])
def test_word2vec_and_glove_text(write, text):
    assert read(write(text, "vectors.txt")) == (["the", '"', "né,e"], VECTORS, {})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"4 3\n{WORDS}", "has 3 vectors, but its first line says 4"),
        (f"4 3\n{WORDS}cut 1 0\n", r"row 4 \(line 5\): .* has 2 numbers"),
        (f"5 3\nthe 1 0 0\nnew york 1 0 0\n{WORDS}", r"row 2 \(line 3\): .* is not a list of finite"),
        (b"1 2\nthe " + np.array([1, -0.3], "<f4").tobytes(), "binary=False"),
    ],
)
def test_a_bad_word2vec_file_is_named(write, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(write(content, "vectors.bin"))


def test_a_title_that_ends_in_numbers_is_no_word_vector(write):
    assert read(write("Export 2024 10\nid,embedding\na,[1 2]\n")) == (["a"], [[1, 2]], {})


@pytest.mark.parametrize("name", ["{}", "emb_{}", "V{:02}"])
@pytest.mark.parametrize("form", ["csv", "decimal commas", "parquet"])
def test_a_column_for_each_component(tmp_path, name, form):
    vectors = np.arange(36).reshape(3, 12) / 4
    frame = pd.DataFrame(vectors, columns=[name.format(at) for at in range(12)]).sort_index(axis=1)
    frame = frame.assign(item_id=IDS, tag_1="x", tag_2="y")
    if form == "parquet":
        frame.to_parquet(tmp_path / "items")
    else:
        frame.to_csv(tmp_path / "items", **({"sep": ";", "decimal": ","} if form != "csv" else {}))
    assert read(tmp_path / "items") == (IDS, vectors.tolist(), {"tag_1": [["x"]] * 3, "tag_2": [["y"]] * 3})


def test_of_two_runs_of_columns_the_advised_name_chooses_one(cli, write):
    path = write("id,score,e0,e1,price1,price2\na,3,1,0,5,6\nb,2,1,0,5,6\nc,1,0,1,5,6\nd,0,,,5,6\n")
    with pytest.raises(InvalidInput, match=r"--embedding-column \(such as 'e\*' or 'price\*'\)"):
        read(path)
    assert read(path, embedding_column="e*")[1] == [[1, 0], [1, 0], [0, 1], [0, 0]]
    outcome = cli("rerank", path, "--embedding-column", "e*", "--lambda", 0.3, "-k", 2, "--format", "jsonl")
    assert [row["id"] for row in outcome.rows] == ["a", "c"]


def test_an_empty_component_is_refused(write):
    with pytest.raises(InvalidInput, match=r"column 'e\*', row 2"):
        read(write("id,e0,e1\na,1,0\nb,1,\n"))


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_sparks_dense_and_sparse_vectors(tmp_path, suffix):
    features = [
        {"type": 1, "values": VECTORS[0]},
        {"type": 0, "size": 3, "indices": [0, 2], "values": [1, 0.25]},
        None,
    ]
    table, path = (
        pa.table({"id": IDS, "features": pa.array(features, SPARK_VECTOR)}),
        tmp_path / f"a.{suffix}",
    )
    if suffix == "parquet":
        pq.write_table(table, path)
    else:
        path.write_text("\n".join(map(json.dumps, table.to_pylist())))
    assert read(path) == (IDS, [*VECTORS[:2], [0, 0, 0]], {})


def test_an_npz_holds_ids_vectors_and_attributes(write, tmp_path):
    path = tmp_path / "items.npz"
    np.savez_compressed(path, ids=IDS, factors=VECTORS, adult=[True, False, False], version=2)
    assert read(path, batch_rows=2) == (IDS, VECTORS, {"adult": [["true"], ["false"], ["false"]]})
    np.savez(path, np.array(IDS, "S"), VECTORS)
    assert read(path) == (IDS, VECTORS, {})
    np.savez(path, VECTORS)
    assert read(path, ids=write("a\nb\nc\n", "ids.txt")) == (IDS, VECTORS, {})


def test_a_model_saved_by_implicit_has_row_numbers_for_ids(tmp_path):
    np.savez(tmp_path / "als.npz", user_factors=np.ones((3, 3)), item_factors=VECTORS, factors=3, dtype="f4")
    assert read(tmp_path / "als.npz") == (["0", "1", "2"], VECTORS, {})


@pytest.mark.parametrize("rows", ["1,x\n2,y\n5,z\n", "1,x\n2,y\n5,z\n0,\n"], ids=["as saved", "padded"])
def test_a_models_row_numbers_are_not_joined_to_other_ids(write, tmp_path, rows):
    np.savez(model := tmp_path / "als.npz", item_factors=VECTORS)
    movies = {"attributes": write(f"movieId,genre\n{rows}"), "id_column": "movieId"}
    with pytest.raises(InvalidInput, match=r"row numbers 0 to 2, .* pass --ids"):
        read(model, **movies)
    np.save(tmp_path / "ids.npy", [5, 1, 2])
    for ids in (tmp_path / "ids.npy", write("5\n1\n2\n", "ids.txt"), write("movieId\n5\n1\n2\n", "ids.csv")):
        assert read(model, ids=ids, **movies) == (["5", "1", "2"], VECTORS, {"genre": [["z"], ["x"], ["y"]]})


def test_a_models_row_numbers_are_joined_to_a_table_of_just_those(write, tmp_path):
    np.savez(model := tmp_path / "als.npz", item_factors=VECTORS)
    assert read(model, attributes=write("id,genre\n2,z\n0,x\n1,y\n"))[2] == {"genre": [["x"], ["y"], ["z"]]}


def test_of_two_matrices_the_advised_flag_chooses_one(tmp_path):
    np.savez(path := tmp_path / "items.npz", id=IDS, u=np.ones((3, 3)), v=VECTORS)
    with pytest.raises(InvalidInput, match="are 'u', 'v'; name the items' with --embedding-column"):
        read(path)
    assert read(path, embedding_column="v") == (IDS, VECTORS, {})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"id": np.array(IDS, object), "vectors": VECTORS}, r"\.astype\(str\)"),
        ({"id": IDS[:2], "vectors": VECTORS}, "has no ids"),
        ({"data": [1.0], "indices": [0], "indptr": [0, 1]}, "no dense matrix"),
        (None, "must be a whole .npz file"),
    ],
)
def test_a_bad_npz_is_refused(write, arrays, message):
    path = write(b"PK\x03\x04 cut short", "items.npz")
    if arrays:
        np.savez(path, **arrays)
    with pytest.raises(InvalidInput, match=message):
        read(path)


@pytest.mark.parametrize("batch_rows", [1, 2, None])
def test_attributes_are_joined_by_id_and_not_by_order(write, tmp_path, batch_rows):
    np.savez(tmp_path / "items.npz", id=[5, 6, 7], vectors=VECTORS, year=[1, 2, 3])
    second = write("item_id;tags\n7;{x,y}\n9;{z}\n5;\n6;{y}\n")
    attributes = {"year": [["1"], ["2"], ["3"]], "tags": [[], ["y"], ["x", "y"]]}
    joined = read(tmp_path / "items.npz", attributes=second, batch_rows=batch_rows)
    assert joined == (["5", "6", "7"], VECTORS, attributes)
    assert list(read(tmp_path / "items.npz", attributes=second, keep=["tags"])[2]) == ["tags"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("id,adult\na,true\n", "has no row for 1 of the items, such as 'b'"),
        ("id,adult\n", "has no row for 2 of the items"),
        ("id,adult\na,true\nb,true\na,false\n", r"row 3 \(line 4\): the id 'a' is there twice"),
        ("id,year\na,1\nb,2\n", "the column 'year' is also in"),
        ("id,adult\na,true\n,true\n", r"column 'id', row 2 \(line 3\): is empty"),
    ],
)
def test_a_join_that_would_lose_values_is_refused(write, second, message):
    with pytest.raises(InvalidInput, match=message):
        read(write("id,year,embedding\na,1,[1]\nb,2,[2]\n"), attributes=write(second, "second.csv"))


def test_a_column_that_a_part_lacks_can_be_left_out(tmp_path):
    pq.write_table(pa.table({"id": ["a"], "kept": ["x"], "new": ["y"]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"id": ["b"], "kept": ["z"]}), tmp_path / "1.parquet")
    with read_items(tmp_path, embedding_column=None, keep=["kept"]) as items:
        assert (items.rows, items.attributes) == (2, ("kept",))


def test_build_and_load_ban_by_joined_attributes(cli, write, tmp_path):
    source = (
        write("a 1 0\nb 0 1\n", "vectors.txt"),
        "--attributes",
        write("id,adult\nb,False\na,True\n", "a.csv"),
    )
    config = write("policies: {default: {caps: [{attribute: adult, value: true, max_count: 0}]}}", "c.yaml")
    rerank = ("rerank", write("id,score\na,2\nb,1\n"), "--config", config, "--format", "jsonl", "--catalog")
    with RedisServer(tmp_path / "redis") as redis:
        assert cli("catalog", "build", *source, "--out", tmp_path / "catalog").refusal is None
        assert cli("catalog", "load", *source, "--redis", redis.url).refusal is None
        for catalog in (tmp_path / "catalog", redis.url):
            assert [row["id"] for row in cli(*rerank, catalog).rows] == ["b"]
