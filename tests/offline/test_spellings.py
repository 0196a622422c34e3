"""Files as people save them give the slates of clean ones; what is wrong is refused by column and row."""

import gzip
import json

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slatewise.offline.tables.source import Scratch

CLEAN = """request_id,id,score,embedding
a,007,0.9,"[1.0, 0.0]"
a,7,0.8,"[1.0, 0.1]"
a,日本,0.7,"[0.0, 1.0]"
b,é,0.5,"[0.5, 0.5]"
b,7,0.25,"[-0.5, 0.5]"
"""
# At λ = 0.3, the near copy "7" gains 0.3 * 0.5 - 0.7 * 0.995, and the unrelated 日本 gains 0.
SLATES = [("a", "007", 0.9), ("a", "日本", 0.7), ("a", "7", 0.8), ("b", "é", 0.5), ("b", "7", 0.25)]
HEADER, *LINES = CLEAN.splitlines()
CELLS = [line.replace('"', "").split(",", 3) for line in LINES]
RECORDS = [{"request_id": r, "id": i, "score": float(s), "embedding": json.loads(v)} for r, i, s, v in CELLS]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def delimited(delimiter, score=str, vector=str):
    rows = [HEADER.split(","), *([r, i, score(s), f'"{vector(v)}"'] for r, i, s, v in CELLS)]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def with_commas(text):
    return text.replace(", ", "; ").replace(".", ",")


@pytest.fixture
def slates(cli):
    def read(path, *flags):
        rows = cli("rerank", path, "--lambda", 0.3, "--format", "jsonl", *flags).rows
        return [(row["request_id"], row["id"], row["score"]) for row in rows]

    return read


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": delimited(";"),
    "tabs": delimited("\t"),
    "pipes": delimited("|"),
    "spaces after commas": delimited(", "),
    "decimal commas": delimited(";", with_commas, with_commas),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": 'Export, by id: "score"\nMade on Monday;;\n\n' + CLEAN,
    "separator hint": "sep=;\n" + delimited(";"),
    "header in another case": CLEAN.replace(HEADER, "Request ID, ID ,Score,EMBEDDING"),
    "a header cell of two lines": '"row\nnumber",' + CLEAN.rstrip().replace("\n", "\n1,"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{at or ''},{line}\n" for at, line in enumerate([HEADER, *LINES])),
    "interleaved requests": "\n".join([HEADER, *(LINES[at] for at in (0, 3, 1, 4, 2))]),
    "numpy str": delimited(",", vector=lambda v: v.replace(",", "").replace(".0", ". ")),
    "numpy str, wrapped": delimited(",", vector=lambda v: v.replace(",", "\n")),
    "numpy str, wrapped, with tabs": delimited("\t", vector=lambda v: v.replace(",", "\n")),
    "numpy repr": delimited(",", vector="array({}, dtype=float32)".format),
    "numpy scalars": delimited(
        ",", vector=lambda v: f"[np.float32({v[1:-1].replace(', ', '), np.float32(')})]"
    ),
    "postgres array": delimited(",", vector=lambda v: "{" + v[1:-1].replace(" ", "") + "}"),
    "bare numbers": delimited(",", vector=lambda v: v[1:-1].replace(",", "")),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": JSON_LINES,
    "json lines from Windows": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "json array": json.dumps(RECORDS, indent=2),
    "json with numbers as text": "\n".join(
        json.dumps(record | {"score": str(record["score"]), "embedding": str(record["embedding"])})
        for record in RECORDS
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_slates(slates, write, spelling):
    assert slates(write(SPELLINGS[spelling], "log")) == SLATES


@pytest.mark.parametrize(
    "vectors", [pa.list_(pa.float32()), pa.list_(pa.float64(), 2), pa.large_list(pa.float64())]
)
def test_parquet(slates, tmp_path, vectors):
    table = pa.Table.from_pylist(RECORDS)
    pq.write_table(table.set_column(3, "embedding", table["embedding"].cast(vectors)), tmp_path / "log.pq")
    assert slates(tmp_path / "log.pq") == SLATES


def test_a_folder_of_parquet_parts(slates, tmp_path):
    for name, records in {"part-0.parquet": RECORDS[:2], "part-1.parquet": RECORDS[2:]}.items():
        pq.write_table(pa.Table.from_pylist(records), tmp_path / name)
    (tmp_path / "_SUCCESS").touch()
    assert slates(tmp_path) == SLATES


@pytest.mark.parametrize("name", ["*", "l?g", "[l]og", 'it\'s "x"', "a\\b", "id=1", "~", "s3:", "%s{}"])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_file_name_is_only_a_name(slates, write, name, suffix):
    write("id,score\nwrong,1\n", f"log{suffix}")
    path = write(CLEAN, name + suffix)
    if suffix == ".parquet":
        with path.open("wb") as file:
            pq.write_table(pa.Table.from_pylist(RECORDS), file)
    assert slates(path) == SLATES


def test_duckdb_loads_and_installs_no_extension(tmp_path):
    with Scratch(tmp_path).database as database:
        settings = "FROM duckdb_settings() SELECT value WHERE name LIKE 'auto%_known_extensions'"
        assert database.cursor().sql(settings).fetchall() == [("false",), ("false",)]
        with pytest.raises(duckdb.CatalogException):
            database.sql("SELECT excel_text(1, '0')")


def test_another_encoding_is_named_and_never_guessed(cli, slates, write):
    assert slates(write(CLEAN.encode("utf-16")), "--encoding", "utf-16") == SLATES
    assert "--encoding" in cli("rerank", write(CLEAN.encode("utf-16"))).refusal
    assert "--encoding" in cli("rerank", write(CLEAN.encode("cp1252", "replace"))).refusal
    assert "not a known text encoding" in cli("rerank", write(CLEAN), "--encoding", "hex").refusal


def test_columns_are_mapped_by_flag(slates, write):
    path = write(CLEAN.replace(HEADER, "user,item,p(click),vec"))
    flags = ["--request-column", "user", "--id-column", "item", "--score-column", "p(click)"]
    assert slates(path, *flags, "--embedding-column", "vec") == SLATES


@pytest.mark.parametrize(
    ("cells", "flags", "scores"),
    [
        (["1,234", "2"], ["--decimal", ","], [2, 1.234]),
        (["1,234", "2"], ["--decimal", "."], [1234, 2]),
        (["1,234", "0,5"], [], [1.234, 0.5]),
        (["1.234,5", "−2"], [], [1234.5, -2]),
        (["1,234.5", "1E-3"], [], [1234.5, 0.001]),
        (["1,234", "2"], [], None),
        (["1.234", "0,5"], [], None),
    ],
)
def test_a_decimal_mark_is_evident_or_named(cli, write, cells, flags, scores):
    path = write(f"id;score\na;{cells[0]}\nb;{cells[1]}\n")
    outcome = cli("rerank", path, "--lambda", 1, "--format", "jsonl", *flags)
    if scores is None:
        assert "column 'score', row 1 (line 2)" in outcome.refusal
        assert "--decimal" in outcome.refusal
    else:
        assert [row["score"] for row in outcome.rows] == scores


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('b,x,high,"[1, 0]"', "column 'score', row 6 (line 9): 'high' is not a finite number"),
        ('b,x,,"[1, 0]"', "column 'score', row 6 (line 9): is empty"),
        ('b,x,NaN,"[1, 0]"', "column 'score', row 6 (line 9): 'NaN' is not"),
        ('b,x,1e999,"[1, 0]"', "column 'score', row 6 (line 9): '1e999' is not"),
        ('b, ,1,"[1, 0]"', "column 'id', row 6 (line 9): is empty"),
        (
            'b,1.23457E+15,1,"[1, 0]"',
            "column 'id', row 6 (line 9): '1.23457E+15' is an id that a spreadsheet",
        ),
        (',x,1,"[1, 0]"', "column 'request_id', row 6 (line 9): is empty"),
        ('a,x,1,"[1, 0, 0]"', "column 'embedding', row 6 (line 9): '[1, 0, 0]' has 3 numbers, but the first"),
        ('b,x,1,"[1.0, nan]"', "column 'embedding', row 6 (line 9): '[1.0, nan]' is not a list of finite"),
        ('b,x,1,"[1.0, 1e39]"', "column 'embedding', row 6 (line 9): '[1.0, 1e39]' is not a list of finite"),
        ('b,x,1,"[1.0, 0.1"', "column 'embedding', row 6 (line 9): '[1.0, 0.1' is not a list of finite"),
        ("b,x,1,[[1.] [0.]]", "column 'embedding', row 6 (line 9): '[[1.] [0.]]' is not a list of finite"),
        ("b,x,1,[1. ... 0.]", "column 'embedding', row 6 (line 9): '[1. ... 0.]' was cut short"),
        ("b,x,1,[1, 0]", "line 9: the row goes on past the last column, 'embedding'"),
        ("b,x,1", "line 9: the row ends before column 'embedding'"),
        ('b,x,1,"[1, 0]\nb,y,1,', "line 9: a quote is never closed"),
        (HEADER, "column 'score', row 6 (line 9): 'score' is not"),
    ],
)
def test_a_bad_row_is_named(cli, write, last, message):
    outcome = cli("rerank", write(f"A title\n{CLEAN}\n{last}\n"))
    assert message in outcome.refusal
    assert outcome.out == ""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (
            "id,rank\na,1\n",
            "has no column 'score'; its columns are 'id', 'rank'; name the right one with --score",
        ),
        ("id,score,score\na,1,2\n", "the columns 'score' and 'score' could each be 'score'"),
        (b"PAR1 and no more", "cannot be read"),
        (b"PK\x03\x04", "save it as CSV"),
        (gzip.compress(CLEAN.encode())[:40], "damaged gzip"),
        (JSON_LINES + '\n{"id": "x", "sco', "line 7: "),
        (JSON_LINES + "[1]\n", "line 6: '[1]' is not one whole JSON object"),
        (JSON_LINES + '{"request_id": "a", "id": "x"}', "column 'score', row 6: is empty"),
        (JSON_LINES + '{"Score": 1}', "both the keys 'Score' and 'score'"),
        ('id,score,embedding\na,1,"(3,[0,2],[0.5,0.1])"', "'(3,[0,2],[0.5,0.1])' is not a list of finite"),
        (
            'id\tscore\ttitle\na\t2\t"Heroes\nb\t1\tSingle 7"\n',
            "column 'title', line 2: a quote takes the rows",
        ),
        ('id|title|score\na|"Heroes|2\nb|x|2\nc|7"|1\n', "column 'title', line 2: a quote takes the rows"),
        ("{}", "holds no JSON object with a key"),
        ('{"id": 1.5, "score": 1}', "column 'id', row 1: '1.5' is not an exact id"),
        ('{"id": [1], "score": 1}', "column 'id' must hold one id a row"),
        ('{"id": 1, "score": 1, "embedding": 2}', "column 'embedding' must hold lists of numbers"),
    ],
)
def test_a_bad_file_is_named(cli, write, content, message):
    path = write(content, "log")
    refusal = cli("rerank", path).refusal
    assert refusal.startswith(f"slatewise: {path}: ")
    assert message in refusal


def test_a_stray_first_line_in_json_lines_is_named(cli, write):
    assert "line 1: '# export' is not" in cli("rerank", write("# export\n" + JSON_LINES, "log.jsonl")).refusal


def test_json_keys_and_types_come_from_every_row(cli, write):
    rows = [{"id": at, "score": -at} for at in range(30_000)] + [{"id": "007", "score": 0.5, "note": "late"}]
    path = write("\n".join(map(json.dumps, rows)))
    (first,) = cli("rerank", path, "-k", 1, "--lambda", 1, "--format", "jsonl").rows
    assert (first["id"], first["score"], first["note"]) == ("007", 0.5, "late")
