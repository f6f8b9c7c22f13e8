import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import DataError
from envhub.io import jsonstream
from envhub.io.jsonstream import read_array, read_object

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("json") / "data.json"


@given(
    st.dictionaries(st.text(), VALUES, max_size=5),
    st.integers(1, 40),
    st.sampled_from([None, 2]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_it_reads_what_json_reads_wherever_chunks_end(path, data, chunk, indent, encoding, escape):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonstream, "_CHUNK_CHARS", chunk)
        for value, read, collect in [
            (data, read_object, dict),
            ([*data.values()], read_array, list),
        ]:
            text = json.dumps(value, indent=indent, ensure_ascii=escape)
            path.write_text(text + "\n", encoding=encoding, newline="\r\n")
            assert collect(read(path)) == value


@given(st.lists(VALUES, max_size=4), st.data())
def test_a_file_cut_anywhere_is_refused(path, values, data):
    whole = json.dumps(values, ensure_ascii=False).encode()
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(DataError, match=r"data\.json"):
        list(read_array(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<!DOCTYPE html>", "line 1, column 1: expected a JSON array, found '<'"),
        (b"[" + b"1,\n" * 99 + b' {"a" 2}' + b" " * 99, "line 100, column 7: Expecting ':'"),
        (b"[1] [2]", "more text follows"),
        (b'["caf\xe9 au lait"]', "save it as UTF-8"),
        (b"[" * 100_000, "damaged"),
        (b'["' + b"a" * 300_000, "over 200,000 characters"),
    ],
    ids=range(6),
)
def test_damage_is_located(path, monkeypatch, content, message):
    monkeypatch.setattr(jsonstream, "_CHUNK_CHARS", 16)
    monkeypatch.setattr(jsonstream, "MAX_MEMBER_CHARS", 200_000)
    path.write_bytes(content)
    with pytest.raises(DataError, match=message):
        list(read_array(path))
