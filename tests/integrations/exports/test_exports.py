import json
import signal
from dataclasses import replace

import numpy as np
import pytest

from envhub import ConfigError, DataError
from envhub.agents import (
    Agent,
    EpisodeStore,
    ExpertPlayer,
    MultiTurn,
    Reply,
    TokenRecord,
    ToolCalls,
)
from envhub.agents.hosted.transcript import with_reward
from envhub.agents.runtime.failures import ended_by
from envhub.cli import main
from envhub.errors import Failure
from envhub.integrations.datasets import SampleFile
from envhub.integrations.exports import FORMATS, columns, export, flat, mobileworld, read_episodes
from envhub.integrations.strands import Recorder
from tests.support.scripts import Script, play
from tests.support.strands_parts import add, agent, call
from tests.support.sums import SUMS

ODD = "é\u2028\ud800 <image> =1+1"


def sampled(history=None, answer="2"):
    """Prompts 1 2 | 1 2 10 11 3 (or 3 alone), with the replies 10 11 | 12."""
    first = TokenRecord(suffix=(1, 2), response_ids=(10, 11), logprobs=(-0.5, -0.25))
    shared = {"earlier": first, "kept": 4} if history is None else {}
    second = TokenRecord(**shared, suffix=(3,), response_ids=(12,), logprobs=(-1.0,))
    replies = Reply(call("add", a=0, b=2), tokens=first), Reply(answer, tokens=second)
    episode = play(SUMS, Script(*replies), Agent(reply_format=ToolCalls(), history=history))
    [trajectory] = episode.trajectories
    turns = (replace(trajectory.turns[0], reward=0.25), trajectory.turns[1])
    return replace(episode, trajectories=(replace(trajectory, turns=turns),))


@pytest.fixture(scope="module")
def foreign():
    recorder, picture = Recorder(), {"image": {"format": "png", "source": {"bytes": b"pixels"}}}
    calls = [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]
    script = [calls, [{"think": "Now."}, "Say <tool_call> too."]]
    recorder.attach(agent(script, add, system_prompt="Sum."))([{"text": ODD}, picture])
    return next(recorder.episodes())


@pytest.fixture(scope="module")
def scripted():
    return play(SUMS, None, Agent(), lambda envs, _: MultiTurn(envs, ExpertPlayer()))


def lines(path):
    return [*map(json.loads, path.read_text().splitlines())]


def test_our_jsonl_has_whole_prompts_and_reads_back_exactly(tmp_path, foreign, scripted):
    fault = replace(scripted, termination="fault", trajectories=(), score=None)
    episodes, path = [sampled(), sampled(0), foreign, scripted, fault], tmp_path / "all é.jsonl"
    export(episodes, path)
    turn = lines(path)[0]["trajectories"][0]["turns"][1]
    assert (turn["prompt_ids"], turn["response_ids"], turn["logprobs"]) == (
        [1, 2, 10, 11, 3],
        [12],
        [-1],
    )
    assert [m["role"] for m in turn["messages"]] == ["system", "user", "assistant", "tool"]
    assert lines(path)[2]["trajectories"][0]["turns"][0]["prompt_ids"] is None
    assert [*read_episodes(path)] == episodes
    whole = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n\r\n"))
    assert [*read_episodes(path)] == episodes
    for damaged, cause in {
        whole[:-9]: "line 5: this is not one whole",
        whole.replace(b'"version":1', b'"version":3'): "line 1.*upgrade",
        b'{"messages": []}': "line 1.*not an episode",
    }.items():
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=cause):
            [*read_episodes(path)]


def test_datasets_loads_the_parquet_file_with_every_field(tmp_path, foreign, scripted):
    import datasets

    export(episodes := [scripted, sampled(), foreign], path := tmp_path / "all.parquet")
    rows = datasets.Dataset.from_parquet(str(path), cache_dir=str(tmp_path / "cache"))
    export(episodes, tmp_path / "all.jsonl")
    row, line = rows[1], lines(tmp_path / "all.jsonl")[1]
    turn, plain = row["trajectories"][0]["turns"][1], line["trajectories"][0]["turns"][1]
    assert (row.keys(), turn.keys(), len(rows)) == (line.keys(), plain.keys(), 3)
    assert (turn["prompt_ids"], json.loads(turn["tools"])) == (plain["prompt_ids"], plain["tools"])
    assert rows[2]["instruction"] == ODD.replace("\ud800", "\ufffd")


def test_openai_messages(tmp_path, foreign, scripted):
    export([foreign, sampled(), scripted], path := tmp_path / "chats", "openai")
    other, own, script = lines(path)
    system, user, calls, one, two, last = other["messages"]
    assert (system["content"], user["content"][1]["text"]) == ("Sum.", ODD)
    assert user["content"][0]["image_url"]["url"] == "data:image/png;base64,cGl4ZWxz"
    assert [c["id"] for c in calls["tool_calls"]] == [one["tool_call_id"], two["tool_call_id"]]
    assert last == {
        "role": "assistant",
        "content": "Say <tool_call> too.",
        "reasoning_content": "Now.",
    }
    assert own["messages"][2]["tool_calls"][0]["function"]["arguments"] == '{"a": 0, "b": 2}'
    assert [t["function"]["name"] for t in own["tools"]] == ["add", "spell", "answer"]
    assert [m["content"] for m in script["messages"]] == ["What is 0 + 2?", "answer[2]"]


def test_under_a_window_each_reply_is_learnt_once(tmp_path):
    episode = play(SUMS, Script("spell[0]", "spell[1]", "spell[2]", "answer[2]"), Agent(history=1))
    export([episode], path := tmp_path / "chats", "openai")
    said = [m for row in lines(path) for m in row["messages"] if m["role"] == "assistant"]
    assert [m["content"] for m in said if m.get("weight", 1)] == [t.reply for t in episode.turns]
    assert len(said) > 4


def test_under_a_window_a_sharegpt_row_teaches_only_its_last_reply(tmp_path):
    replies = "spell[0]", "spell[1]", "spell[2]", "answer[2]"
    long = play(SUMS, Script(*replies), Agent(history=1))
    short = play(SUMS, Script("spell[3]", "answer[3]"), Agent(history=1))
    stats = export([short], path := tmp_path / "chats.jsonl", "sharegpt")
    assert (stats.rows, stats.notes) == (1, [])
    stats, turns = export([short, long], path, "sharegpt"), (*short.turns, *long.turns)
    assert (stats.rows, "mask_history" in stats.notes[0]) == (6, True)
    for row, turn in zip(lines(path), turns, strict=True):
        *history, last = row["conversations"]
        assert last == {"from": "gpt", "value": turn.reply}
        assert {(t["weight"], t["loss"]) for t in history if t["from"] == "gpt"} <= {(0, False)}
    file = SampleFile(path)
    samples = [sample for episode in file.demonstrations for sample in file.read(episode)]
    assert [(*s.prompt, s.reply) for s in samples] == [turn.chat.messages for turn in turns]


def test_a_reply_that_branches_share_is_learnt_once(tmp_path):
    def branch(answer, nodes):
        [own] = (episode := play(SUMS, Script("spell[0]", answer), Agent())).trajectories
        turns = tuple(replace(t, node=node) for t, node in zip(own.turns, nodes, strict=True))
        return replace(episode, trajectories=(replace(own, turns=turns),))

    export([branch("answer[1]", (1, 2)), branch("answer[2]", (1, 3))], tmp_path / "c", "openai")
    said = [m for row in lines(tmp_path / "c") for m in row["messages"] if m["role"] == "assistant"]
    assert [m.get("weight", 1) for m in said] == [1, 1, 0, 1]


def test_a_long_episode_is_written_in_linear_form_and_reads_back(tmp_path, monkeypatch, foreign):
    long = play("envhub/Sokoban-v0", Script(*["word " * 10_000] * 15), Agent())
    export([long], path := tmp_path / "long.jsonl")
    with EpisodeStore(tmp_path / "long.sqlite", create=True) as store:
        store.add([long])
    assert path.stat().st_size < store.path.stat().st_size
    assert [*read_episodes(path)] == [long]
    monkeypatch.setattr(flat, "_MAX_REPEATED_CHARS", 0)
    export(episodes := [sampled(), sampled(0), foreign], path)
    assert [line["version"] for line in lines(path)][::2] == [2, 2]
    assert [*read_episodes(path)] == episodes
    path.write_bytes(path.read_bytes().replace(b'"kept":4', b'"kept":5'))
    with pytest.raises(DataError, match=r"line 1.*kept can't be 5"):
        [*read_episodes(path)]


def test_a_value_that_json_makes_plain_is_written(tmp_path):
    [trajectory] = (episode := sampled()).trajectories
    loose = replace(episode, score=np.float64(1), trajectories=[trajectory])
    export([loose], path := tmp_path / "all.jsonl")
    assert [*read_episodes(path)] == [episode]


def test_no_file_is_written_that_could_not_be_read(tmp_path, monkeypatch):
    export([episode := sampled()], packed := tmp_path / "all.jsonl.gz", "jsonl")
    assert [*read_episodes(packed)] == [episode]
    with pytest.raises(ConfigError, match="is JSONL"):
        export([episode], tmp_path / "chats.parquet", "openai")
    with pytest.raises(
        DataError, match=r"episode 1 could not be read back.*score must be a finite"
    ):
        export([replace(episode, score=float("nan"))], tmp_path / "nan.jsonl")
    monkeypatch.setattr("envhub.integrations.exports.lines.MAX_LINE_BYTES", 100)
    monkeypatch.setattr(mobileworld, "MAX_MEMBER_CHARS", 100)
    for format in ("jsonl", "openai", "sharegpt", "trl", "mobileworld"):
        with pytest.raises(DataError, match="over 100 "):
            export([episode], tmp_path / "long", format)
    assert [*tmp_path.iterdir()] == [packed]


@pytest.mark.parametrize("format", FORMATS)
def test_held_out_episodes_are_written_only_when_asked_for(tmp_path, format, capsys):
    with EpisodeStore(tmp_path / "episodes.sqlite", create=True) as store:
        for phase in ("train", "val", "val", "test", "eval", "rollout"):
            store.add([sampled()], phase=phase)
    usual = 3 if format in ("jsonl", "parquet", "mobileworld") else 2
    for phase, count in {"val": 2, "all": 6, "": usual}.items():
        flags = [f"--format={format}", f"--output={tmp_path / f'out{phase}'}"]
        assert main(["export", str(tmp_path), *flags, *[f"--phase={phase}"] * bool(phase)]) == 0
        assert f"Wrote {count} episodes" in (printed := capsys.readouterr().out)
    assert "Left out 2 held out (--phase val" in printed
    export(read_episodes(tmp_path), archive := tmp_path / "all.jsonl", phase="all")
    chosen = [replace(episode, seed=1) for episode in read_episodes(archive) if episode.success]
    assert export(chosen, tmp_path / "again", format).episodes == usual


def test_a_failed_episode_is_a_loser_and_no_demonstration(tmp_path):
    failed = ended_by(Failure("it raised"), sampled())
    stats = export([sampled(), failed], tmp_path / "chats", "openai")
    assert (stats.episodes, stats.skipped) == (1, {"failed": 1})
    export([sampled(), failed], tmp_path / "batch.npz", compact=True)
    assert np.load(tmp_path / "batch.npz")["token_level_rewards"].sum(1).tolist() == [1.25, 0]
    export([failed], tmp_path / "all.jsonl")
    [again] = read_episodes(tmp_path / "all.jsonl")
    assert (again, again.failed, with_reward(again, 1).score) == (failed, True, 0)


@pytest.mark.parametrize("command", ["export {} --format=sharegpt", "dataset build --input={}"])
def test_a_stop_signal_leaves_no_draft(tmp_path, monkeypatch, command):
    with EpisodeStore(source := tmp_path / "episodes.sqlite", create=True) as store:
        store.add([sampled()] * 2)
    entries = EpisodeStore.entries

    def until_stopped(store, **filters):
        yield next(entries(store, **filters))
        assert [*(tmp_path / "out").iterdir()]
        signal.raise_signal(signal.SIGUSR2)

    monkeypatch.setattr(EpisodeStore, "entries", until_stopped)
    flags = [*command.format(source).split(), f"--output={tmp_path / 'out/set.jsonl'}"]
    assert (main(flags), [*(tmp_path / "out").iterdir()]) == (128 + signal.SIGUSR2, [])


def test_sharegpt(tmp_path, foreign):
    export([foreign], path := tmp_path / "chats", "sharegpt")
    [row] = lines(path)
    human, calls, results, _ = talk = row["conversations"]
    assert [turn["from"] for turn in talk] == ["human", "function_call", "observation", "gpt"]
    assert (human["value"].count("<image>"), len(row["images"]), row["system"]) == (1, 1, "Sum.")
    assert json.loads(calls["value"])[1] == {"name": "add", "arguments": {"a": 3, "b": 4}}
    assert (results["value"], json.loads(row["tools"])[0]["name"]) == ("3\n7", "add")


def test_sharegpt_has_images_only_if_a_row_has_any(tmp_path, foreign, monkeypatch):
    import datasets

    export([sampled()], path := tmp_path / "chats.jsonl", "sharegpt")
    assert "images" not in lines(path)[0]
    monkeypatch.setattr(columns, "FIRST_BLOCK_BYTES", 4096)
    export([*[sampled()] * 20, replace(foreign, score=1.0), sampled()], path, "sharegpt")
    rows = datasets.Dataset.from_json(str(path), chunksize=4096, cache_dir=str(tmp_path / "cache"))
    assert [len(images) for images in rows["images"]] == [1] + [0] * 21


@pytest.mark.parametrize(
    "written",
    [
        '[THINK]Hm.[/THINK]So:[TOOL_CALLS]add[ARGS]{"a": 0, "b": 2}',
        "<think>\nHm.\n</think>\n\nSo:\n<tool_call>\n<function=add>\n<parameter=a>\n0\n</parameter>\n"
        "<parameter=b>\n2\n</parameter>\n</function>\n</tool_call>",
    ],
)
def test_no_chat_format_has_a_familys_own_markup(tmp_path, written):
    episode = play(SUMS, Script(written, "2"), Agent(reply_format=ToolCalls()))
    for format in ("openai", "sharegpt", "trl"):
        export([episode], tmp_path / format, format)
    openai = lines(tmp_path / "openai")[0]["messages"][2]
    [trl] = lines(tmp_path / "trl")[0]["completion"]
    for reply, arguments in ((openai, '{"a": 0, "b": 2}'), (trl, {"a": 0, "b": 2})):
        assert (reply["reasoning_content"], reply["content"]) == ("Hm.", "So:")
        assert reply["tool_calls"][0]["function"] == {"name": "add", "arguments": arguments}
    assert lines(tmp_path / "sharegpt")[0]["conversations"][1]["value"] == (
        '<think>Hm.</think>\nSo:\n<tool_call>\n{"name": "add", "arguments": {"a": 0, "b": 2}}\n'
        "</tool_call>"
    )


def test_verls_layout_by_episode_and_by_step(tmp_path):
    other_task = replace(episode := sampled(answer="5"), task=replace(episode.task, id="other"))
    export([sampled(), sampled(0), other_task], path := tmp_path / "batch.npz", pad_id=9)
    batch = {name: array.tolist() for name, array in np.load(path).items()}
    assert batch["input_ids"][:3] == [
        [1, 2, 10, 11, 3, 12],
        [1, 2, 10, 11, 9, 9],
        [9, 3, 12, 9, 9, 9],
    ]
    assert (batch["prompts"][2], batch["responses"][2]) == ([9, 3], [12, 9, 9, 9])
    assert batch["attention_mask"][2] == [0, 1, 1, 0, 0, 0]
    assert batch["position_ids"][2] == [0, 0, 1, 2, 3, 4]
    assert batch["response_mask"][:2] == [[1, 1, 0, 1], [1, 1, 0, 0]]
    assert batch["rollout_log_probs"][0] == [-0.5, -0.25, 0, -1]
    assert batch["token_level_rewards"] == [
        [0, 0.25, 0, 1],
        [0, 1.25, 0, 0],
        [1.25, 0, 0, 0],
        [0, 0.25, 0, 0],
    ]
    assert [*map(batch["uid"].index, batch["uid"])] == [0, 0, 0, 3]
    assert [*map(batch["traj_uid"].index, batch["traj_uid"])] == [0, 1, 1, 3]
    export([sampled()], path, by="step")
    steps = np.load(path)
    assert steps["prompts"].tolist() == [[0, 0, 0, 1, 2], [1, 2, 10, 11, 3]]
    assert (steps["step"].tolist(), steps["step_reward"].tolist()) == ([0, 1], [0.25, 1])


def test_the_command_counts_what_it_leaves_out_and_harms_no_file(tmp_path, foreign, capsys):
    good, out = sampled(), tmp_path / "out.npz"
    cut, fault = (replace(good, termination=ending) for ending in ("turn_limit", "fault"))
    with EpisodeStore(source := tmp_path / "episodes.sqlite", create=True) as store:
        store.add([good, cut, fault, replace(good, score=None)], phase="train", iteration=1)
        store.add([good], phase="train", iteration=2)
        store.add([foreign], phase="recorded")
    assert main(["export", str(tmp_path), "--output", str(out), "--compact"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"Wrote 2 episodes, in 2 rows, to {out}",
        *(
            f"Left out 1 {why}"
            for why in ("cut short", "faulted", "without a reward", "without tokens")
        ),
    ]
    assert len(set(np.load(out)["uid"])) == 2
    before = out.read_bytes(), source.read_bytes()
    for flags, cause in {
        ("--output", str(out), "--phase", "recorded"): "RL needs the token ids",
        ("--output", str(out), "--iteration", "7"): "there are none",
        ("--output", str(source), "--format", "jsonl"): "is the source",
        ("--output", str(tmp_path / "x.txt")): "give a format",
        ("--output", str(tmp_path / "x.jsonl"), "--by", "step"): "verl format",
    }.items():
        assert main(["export", str(source), *flags]) > 0
        assert cause in capsys.readouterr().err
    assert (out.read_bytes(), source.read_bytes()) == before


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("reward", float("nan"), "turns.0.reward must be a finite number, not nan"),
        ("reward", "1", "reward must be a valid number, not '1'"),
        ("finish_reason", "tired", "finish_reason must be 'stop' or 'length'"),
        ("response_ids", [1, "2"], "response_ids.1 must be a valid integer"),
        ("logprobs", [0.0], "one log-prob for each"),
    ],
)
def test_a_line_with_a_wrong_value_is_refused_by_name(tmp_path, field, value, cause):
    export([sampled()], path := tmp_path / "edited.jsonl")
    [line] = lines(path)
    line["trajectories"][0]["turns"][0][field] = value
    path.write_text(json.dumps(line))
    with pytest.raises(DataError, match=f"line 1.*{cause}"):
        [*read_episodes(path)]
