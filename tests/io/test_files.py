import pytest

from envhub import DataError
from envhub.io.files import staged, stamp_of, write_text


def replace_folder(path, text, fail=False):
    with staged(path) as draft:
        draft.mkdir()
        (draft / text).touch()
        if fail:
            raise OSError(28, "No space left on device")


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    def contents():
        return [path.name for path in tmp_path.rglob("*")]

    replace_folder(tmp_path / "model", "first")
    with pytest.raises(DataError, match="model: No space left"):
        replace_folder(tmp_path / "model", "second", fail=True)
    assert contents() == ["model", "first"]
    replace_folder(tmp_path / "model", "third")
    assert contents() == ["model", "third"]


def test_a_path_through_a_file_is_named(tmp_path):
    write_text(tmp_path / "file", "kept")
    with pytest.raises(DataError, match="can't write"):
        write_text(tmp_path / "file" / "inner", "lost")
    assert (tmp_path / "file").read_text() == "kept"


def test_a_stamp_survives_a_move_but_no_rename_within(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    for name in ("a/one", "a/b/two"):
        (tmp_path / name).touch()
    before = stamp_of([tmp_path / "a/one", tmp_path / "a/b/two"])
    moved = (tmp_path / "a").rename(tmp_path / "c")
    assert stamp_of([moved / "one", moved / "b/two"]) == before
    assert stamp_of([moved / "one", (moved / "b/two").rename(moved / "two")]) != before
