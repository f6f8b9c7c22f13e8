import pickle
import sqlite3
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import DataError
from envhub.agents import Constraint, EpisodeStore, Task, TokenRecord, Trajectory, Turn
from envhub.agents.model_calls import shared_length
from tests.toys import make_episode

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
