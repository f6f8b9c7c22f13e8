import csv
import gzip
import io
import json

import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envhub import DataError
from envhub.io import tables
from envhub.io.tables import Row, digest_of, read_rows

ROWS = [{"question": "Über 1,5; or 2?", "answer": "a\nb"}, {"question": "Why", "answer": "7"}]
COMMAS = 'question,answer\n"Über 1,5; or 2?","a\nb"\nWhy,7\n'
SEMICOLONS = 'question;answer\n"Über 1,5; or 2?";"a\nb"\nWhy;7'
LINES = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in ROWS)


def read(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [dict(row) for row in read_rows(folder / name, ["question"])]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", COMMAS),
        ("a.CSV", COMMAS.encode("utf-8-sig")),
        ("a.csv", COMMAS.encode("utf-16")),
        ("a.jsonl", LINES.encode("utf-16")),
        ("a.csv", COMMAS.replace('"\n', '"\r\n\r\n').replace("r\n", "r\r\n")),
        ("a.csv", SEMICOLONS),
        ("a.csv", f"sep=;\n{SEMICOLONS}\n;\n"),
        ("a.csv", f"My tasks, 2026\n\n{SEMICOLONS}"),
        ("a.csv", COMMAS.replace("question,answer", "QUESTION , Answer,")),
        ("a.tsv", 'question\tanswer\nÜber 1,5; or 2?\t"a\nb"\nWhy\t7\n'),
        ("a.jsonl", LINES),
        ("a.jsonl", "\n" + LINES.replace("\n", "\r\n\r\n").replace("question", "Question")),
        ("a.jsonl", LINES.encode("utf-8-sig")),
        ("a.json", LINES),
        ("a.json", json.dumps(ROWS, indent=2).encode("utf-8-sig")),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
    ],
)
def test_files_as_people_save_them(name, content, tmp_path):
    assert read(tmp_path, name, content) == ROWS


def test_parquet_and_one_object_over_many_lines(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), buffer := io.BytesIO())
    assert read(tmp_path, "a.parquet", buffer.getvalue()) == ROWS
    assert read(tmp_path, "a.json", json.dumps(ROWS[0], indent=4)) == ROWS[:1]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.csv", COMMAS + "\nOne, two,3\n", r"a.csv, line 6: 3 values under 2 headings"),
        ("a.csv", COMMAS + '"Open,3\nNext,4\n', r"a.csv, line 5: check the quotes"),
        ("a.csv", COMMAS.encode("cp1252"), r"a.csv, line 2: save the file as UTF-8"),
        ("a.jsonl", LINES.encode() + b'{"question": "\xc3', r"line 3: .* seems cut short"),
        ("a.csv", "question,Question\n", r"line 1: two columns are named 'question'"),
        ("a.jsonl", LINES + '\n{"question": "cut', r"a.jsonl, line 4: this is not one whole"),
        ("a.jsonl", LINES + "7\n", r"line 3: expected a JSON object"),
        ("a.jsonl", LINES + "x" * 2000, r"line 3 has over 1,000 characters"),
        ("a.json", "[{}, 7]", r"a.json, entry 2"),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-9], r"can't read .*a.jsonl.gz"),
        ("a.parquet", "PAR1", r"not a whole Parquet file"),
        ("a.xlsx", "", r"save it as one of"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(name, content, problem, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROW_CHARS", 1000)
    with pytest.raises(DataError, match=problem):
        read(tmp_path, name, content)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('ab ,;\t"\r\né').map("x{}".format), max_size=5), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv_file(tmp_path, texts, delimiter):
    csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows(
        [("question", "answer"), *((text, text) for text in texts)]
    )
    assert read(tmp_path, "a.csv", buffer.getvalue()) == [
        {"question": t, "answer": t} for t in texts
    ]


def test_a_quote_in_a_tsv_file_may_be_plain_text(tmp_path):
    found = read(tmp_path, "a.tsv", 'question\tanswer\r\n"Emma" is by?\tAusten\r\nWhy\t7')
    assert found == [{"question": '"Emma" is by?', "answer": "Austen"}, ROWS[1]]


def test_a_digest_of_rows_takes_any_value_and_no_order_from_a_set():
    def digest(**fields):
        return digest_of([Row(fields, "here")])

    assert digest(grid={(0, 1): "x"}) != digest(grid={(0, 1): "y"})
    assert digest(seen={0, 8}) == digest(seen={8, 0}) != digest(seen={0})
