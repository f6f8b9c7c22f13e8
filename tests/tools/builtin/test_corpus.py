import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import DataError, EnvHubError
from envhub.tools import Corpus

SMALL = Corpus([("Otter", "Otters swim in rivers."), ("Café", "It serves tea. " * 200)])


def test_search_ranks_and_read_gives_pages():
    assert SMALL.search("who is swimming in a river").startswith("Otter: Otters swim")
    assert SMALL.search("cafe").startswith("Café: ")
    assert SMALL.search("zebra") == "Nothing was found."
    assert SMALL.read(' "otter" ') == "Otters swim in rivers."
    assert SMALL.read("Café", page=2).endswith("(page 2 of 2)")
    with pytest.raises(EnvHubError, match="pages 1 to 2"):
        SMALL.read("Café", page=3)


@given(st.text(st.sampled_from('"*:()^-+ \0\ud800_') | st.characters()) | st.just("NOT otter OR"))
def test_a_query_stays_text(query):
    assert "Otter: " in SMALL.search(f"swim {query}")


def test_a_folder_is_indexed_again_when_it_changes(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/Heron.md").write_text("Herons wade.\r\nSlowly.", "utf-16", newline="")
    (tmp_path / "wiki.jsonl").write_text(json.dumps({"id": 1, "contents": '"Vole"\nVoles dig.'}))
    corpus = pickle.loads(pickle.dumps(Corpus(tmp_path)))
    assert (corpus.read("notes/Heron"), corpus.read("Vole")) == (
        "Herons wade.\nSlowly.",
        "Voles dig.",
    )
    (tmp_path / "more.csv").write_text("Title;Text\nNewt;Newts hide.\n")
    assert Corpus(tmp_path).search("hide") == "Newt: Newts hide."
    (tmp_path / "more.csv").write_text("Title;Text\nNewt;Newts hide.\nToad;\n")
    with pytest.raises(DataError, match=r"more.csv, line 3: 'text' is empty"):
        Corpus(tmp_path)


def test_a_text_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "tea.txt").write_text("A café.", "cp1252")
    with pytest.raises(DataError, match=r"tea.txt: save it as UTF-8"):
        Corpus(tmp_path)


def test_titles_start_at_the_folder_that_was_given(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/Heron.md").write_text("Herons wade.")
    found = [Corpus(folder).search("wade") for folder in (tmp_path, tmp_path / "notes")]
    assert found == ["notes/Heron: Herons wade.", "Heron: Herons wade."]
