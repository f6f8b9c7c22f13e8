import os
import pickle
import shutil
import sqlite3
import threading
import tracemalloc
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import DataError
from envhub.agents import Constraint, EpisodeStore, Task, TokenRecord, Trajectory, Turn
from envhub.agents.prompting.file_memory import read_memory, write_memory
from envhub.agents.records.model_calls import shared_length
from envhub.images import Image
from envhub.io import sqlite
from tests.support.toys import make_episode, wait_until

V1 = Path(__file__).parents[2] / "stored/v1"
IDS = st.lists(st.integers(0, 1), max_size=8).map(tuple)


def with_tokens(turn_ids, text="x"):
    """An episode from (prompt, response) pairs, each prompt held against the turn before."""
    turns, record = [], None
    for prompt, response in turn_ids:
        kept = shared_length(record.ids, prompt) if record else 0
        record = TokenRecord(
            earlier=record,
            kept=kept,
            suffix=prompt[kept:],
            response_ids=response,
            logprobs=(-1 / 3,) * len(response),
            constraint=Constraint((text,), 9),
        )
        fields = dict.fromkeys(("observation", "anchor", "reply", "action"), text)
        turns.append(Turn(**fields, actions=(text,), reward=0.1, tokens=record))
    return replace(make_episode(), task=Task("toy", text), trajectories=(Trajectory(tuple(turns)),))


@given(st.lists(st.tuples(IDS, IDS), max_size=6), st.text(st.characters()))
def test_an_episode_comes_back_whole(turn_ids, text):
    episode = with_tokens(turn_ids, text + "'; DROP TABLE episodes; \ud800")
    with EpisodeStore(":memory:", create=True) as store:
        store.add([episode])
        [loaded] = store.episodes(task=episode.task.id)
    assert loaded == episode
    assert [(t.tokens.prompt_ids, t.tokens.response_ids) for t in loaded.turns] == turn_ids


def test_size_is_linear_in_an_episodes_length(tmp_path):
    sizes = []
    for length in (150, 1500):
        episode = with_tokens([((7,) * 3 * (n + 1), (7,)) for n in range(length)])
        with EpisodeStore(tmp_path / f"{length}", create=True) as store:
            store.add([episode])
        sizes.append((tmp_path / f"{length}").stat().st_size)
    assert sizes[1] < 11 * sizes[0]
    assert pickle.loads(pickle.dumps(episode)) == episode


def test_filters_and_reading_while_another_writes(tmp_path):
    path = tmp_path / "new folder é" / "a?b.sqlite"
    episodes = [make_episode(("a", 1), seed=seed) for seed in range(600)]
    with EpisodeStore(path, create=True) as writer, EpisodeStore(path) as reader:
        writer.add(episodes, phase="train", iteration=1)
        reading = reader.episodes(phase="train")
        first = next(reading)
        writer.add(episodes[:2], phase="val", iteration=0)
        assert [first, *reading] == episodes
        assert (len(reader), list(reader.episodes(iteration=0))) == (602, episodes[:2])


def test_other_files_are_refused_and_left_alone(tmp_path):
    def run(name, sql):
        db = sqlite3.connect(tmp_path / name)
        db.executescript(sql)
        db.close()

    (tmp_path / "text").write_text("my notes " * 200)
    run("foreign", "CREATE TABLE mine (x)")
    EpisodeStore(tmp_path / "newer", create=True).close()
    run("newer", "PRAGMA user_version = 99")
    for name, cause in [
        ("text", "not a database"),
        ("foreign", "not an episode"),
        ("newer", "upgrade"),
    ]:
        before = (tmp_path / name).read_bytes()
        with pytest.raises(DataError, match=cause):
            EpisodeStore(tmp_path / name, create=True)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(DataError, match="no episode store"):
        EpisodeStore(tmp_path / "absent")


@contextmanager
def unfinished_select(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        rows = db.execute("SELECT * FROM episodes")
        rows.fetchone()
        yield
        rows.close()


def test_an_unfinished_select_holds_up_no_writer(tmp_path):
    path, memory = tmp_path / "episodes.sqlite", tmp_path / "memory.sqlite"
    rows = [(number, "env", f"task {number}", "go", "up", 1.0) for number in range(1, 5)]
    write_memory(memory, rows[:3])
    with EpisodeStore(path, create=True) as store:
        store.add([make_episode()] * 3)
    with (
        unfinished_select(path),
        unfinished_select(memory),
        EpisodeStore(path, wait=False) as store,
    ):
        assert store.add([make_episode()]) == [4]
        write_memory(memory, rows)
    with EpisodeStore(path) as store:
        assert (len(store), read_memory(memory)) == (4, rows)
    assert {*tmp_path.iterdir()} == {path, memory}


def test_a_closed_store_can_be_copied_alone_while_another_program_has_it_open(tmp_path):
    with EpisodeStore(tmp_path / "one", create=True):
        with EpisodeStore(tmp_path / "one") as store:
            store.add([make_episode()])
        shutil.copy(tmp_path / "one", tmp_path / "copy")
    with EpisodeStore(tmp_path / "copy") as store:
        assert len(store) == 1


def test_a_file_with_a_journal_changes_only_at_a_write_which_waits_for_its_reader(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(sqlite, "_QUIET_SECONDS", 0)
    path = Path(shutil.copy(V1 / "run/episodes.sqlite", tmp_path))
    with EpisodeStore(path, create=True) as store:
        assert len([*store.episodes()]) == 6
        assert path.read_bytes() == (V1 / "run/episodes.sqlite").read_bytes()
        with unfinished_select(path):
            (writer := threading.Thread(target=store.add, args=[[make_episode()]])).start()
            wait_until(lambda: "Waiting for another program" in caplog.text)
        writer.join()
    with unfinished_select(path), EpisodeStore(path, wait=False) as store:
        assert store.add([make_episode()]) == [8]


def test_a_store_that_may_not_be_written_is_read_without_side_files(tmp_path, monkeypatch):
    with EpisodeStore(path := tmp_path / "a?b#.sqlite", create=True) as store:
        store.add([make_episode()])
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions don't bind root
    with EpisodeStore(path) as store:
        assert ([*store.episodes()], [*tmp_path.iterdir()]) == ([make_episode()], [path])
        with pytest.raises(DataError, match="readonly"):
            store.add([make_episode()])


def test_a_network_file_system_gets_no_write_ahead_log(tmp_path, monkeypatch):
    mounts = f"a / ext4 rw 0 0\nb:/ {tmp_path}/far\\040off nfs4 rw 0 0\n"
    (tmp_path / "mounts").write_text(mounts)
    monkeypatch.setattr(sqlite, "_MOUNTS", tmp_path / "mounts")
    for folder, mode in (("far off/run", "delete"), ("near", "wal")):
        with EpisodeStore(tmp_path / folder / "episodes.sqlite", create=True) as store:
            store.add([make_episode()])
            assert store.query("PRAGMA journal_mode") == [(mode,)]


def test_only_sqlite_files_are_databases(tmp_path):
    for name, data in {
        "empty": b"",
        "line": b"\n",
        "short": b"{}\n",
        "rows": b"{}\n" * 999,
    }.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "cut").write_bytes((V1 / "memory.sqlite").read_bytes()[:5000])
    with EpisodeStore(tmp_path / "open", create=True):
        found = {path.name for path in tmp_path.iterdir() if sqlite.is_database(path)}
    assert found == {"cut", "open"}


def test_reading_holds_few_episodes_and_pictures():
    size = 100_000
    with EpisodeStore(":memory:", create=True) as store:
        for number in range(100):
            episode = make_episode(("a", 1))
            picture = Image(bytes([number]) * size, "image/png")
            turn = replace(episode.turns[0], observation="x" * size, image=picture)
            store.add([replace(episode, trajectories=(Trajectory((turn,)),))])
        tracemalloc.start()
        count = sum(1 for _ in store.episodes())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert count == 100
    assert peak < 20 * size
