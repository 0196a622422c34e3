"""What a table holds reaches the output as it is, or the user is told."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

FLAGS = ("--lambda", 1, "--format", "jsonl")


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_a_line_that_looks_blank_is_text_inside_quotes_and_no_row_outside(cli, write, delimiter):
    draw = random.Random(0)
    blanks = ["", " ", "\xa0", delimiter * 3, f" {delimiter} "]
    lines = [*blanks, "text", '"', 'a "word"', '""']
    rows, texts = [["id", "score", "size", "text"]], []
    while len(texts) < 300:
        text = "\n".join(["text", *draw.choices(lines, k=draw.randrange(4))])
        text += "\n" * (
            delimiter in "\t|" and text.endswith(delimiter)
        )  # or it could be a row's start: see below
        texts.append(text)
        size = draw.choice(["7", '7"', '"7"""', ""])  # a quote that does not start a cell opens nothing
        cell = draw.choice(["", " "]) + '"' + text.replace('"', '""') + '"'
        rows += [[str(len(texts)), str(-len(texts)), size, cell], [draw.choice([*blanks, delimiter * 9])]]
    path = write("".join(delimiter.join(row) + "\n" for row in rows))
    assert [row["text"] for row in cli("rerank", path, *FLAGS).rows] == texts


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize(
    "content",
    ['id,score,brand,note\na,4,Acme,\nb,3,",\nc,2,",\n', 'note,brand,id,score\n,Acme,a,4\n,",b,3\n,",c,2\n'],
)
def test_ditto_marks_beside_an_empty_column_swallow_no_row(cli, write, content, delimiter):
    outcome = cli("rerank", write(content.replace(",", delimiter)), *FLAGS)
    assert "line 3: a quote takes the rows below into this cell" in outcome.refusal


def test_an_open_quote_in_a_large_file_swallows_no_row(cli, write):
    path = write('id,score,text\na,1,"open\n' + f"b,1,{'x' * 1000}\n" * 10_000)
    assert "line 2: a quote is never closed" in cli("rerank", path, *FLAGS).refusal


def test_one_overlong_row_is_not_taken_for_the_start_of_the_table(cli, write):
    path = write("id,score\na,3\nb,2\nid,score,text\n")
    assert "line 4: the row goes on past the last column" in cli("rerank", path, *FLAGS).refusal


def test_a_quote_after_two_spaces_opens_nothing(cli, write):
    outcome = cli("rerank", write('id,score,text\na,2,  "Weird Al\n,\nb,1,x\n'), *FLAGS)
    assert [row["id"] for row in outcome.rows] == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "place", "value"),
    [
        ("id,,score\na,,2\nb,red,1\n", "column 2", "'red' in row 2 (line 3)"),
        ("id,,score\na,5,2\nb,6,1\n", "column 2", "'5' in row 1 (line 2)"),
        (",id,score\nHeat,a,2\nUp,b,1\n", "column 1", "'Heat' in row 1 (line 2)"),
        ("Unnamed: 0,id,score\n0,a,2\n0.5,b,1\n", "column 1", "'0.5' in row 2 (line 3)"),
        (
            {"id": ["a", "b"], "score": [2, 1], "__index_level_0__": ["Heat", "Up"]},
            "column 3",
            "'Heat' in row 1",
        ),
    ],
)
def test_data_in_a_column_without_a_name_is_noted(cli, write, content, place, value):
    outcome = cli("rerank", saved(write, content), *FLAGS)
    assert [row["id"] for row in outcome.rows] == ["a", "b"]
    assert f"Note: {place} has no name and was left out, though it holds {value};" in outcome.err


@pytest.mark.parametrize(
    "content",
    [
        ",id,score\n17,a,2\n3,b,1\n",
        ",Unnamed: 0,id,score\n0,17,a,2\n1,3,b,1\n",
        "id,score,,\na,2,,\nb,1,,\n",
        "id,,score\na, ,2\nb,,1\n",
        {"id": ["a", "b"], "score": [2, 1], "__index_level_0__": [17, 3]},
    ],
)
def test_row_numbers_and_empty_columns_are_left_out_quietly(cli, write, content):
    outcome = cli("rerank", saved(write, content), *FLAGS)
    assert [list(row) for row in outcome.rows] == [["position", "id", "score", "gain"]] * 2
    assert "Note" not in outcome.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",score\na,1\n", "--id-column; column 1 has no name"),
        ("id,score,\na,1,red\n", "and a column needs a name"),
        ('{"id": "a", "score": 1}\n{"id": "b", "score": 1, "": "red"}', "has a key without a name"),
    ],
)
def test_a_refusal_points_to_the_missing_name(cli, write, content, message):
    assert message in cli("rerank", write(content, "log"), *FLAGS).refusal


def test_a_catalog_notes_an_attribute_without_a_name_unless_others_were_chosen(cli, write, tmp_path):
    command = [
        "catalog",
        "build",
        write("id,,genre,embedding\na,red,drama,[1 0]\n"),
        "--out",
        tmp_path / "out",
    ]
    assert "Note: column 2 has no name" in cli(*command).err
    assert cli(*command, "--attribute", "genre")[1:] == ("", None)


def saved(write, content):
    if isinstance(content, str):
        return write(content)
    path = write("", "log.parquet")
    pq.write_table(pa.table(content), path)
    return path
