"""Invocations that continue one history are one episode."""

import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pyarrow.parquet
import pytest
from strands import tool
from strands.agent import SlidingWindowConversationManager, SummarizingConversationManager
from strands.multiagent import GraphBuilder, Swarm
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage
from strands.types.exceptions import ContextWindowOverflowException

from envhub import ConfigError
from envhub.agents import EpisodeStore, as_tokens
from envhub.integrations.datasets import BuildSettings, SampleFile, build_dataset
from envhub.integrations.exports import read_episodes
from envhub.integrations.strands import EnvTools, Recorder, SamplerModel, invocation_log
from envhub.integrations.transformers import TransformersSampler
from envhub.integrations.viewer.turns import episode_json
from envhub.lightning_modules import PairDataModule
from tests.support import toys  # noqa: F401
from tests.support.strands_parts import add, agent
from tests.support.tiny import tiny_policy

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
ADD = [("add", {"a": 1, "b": 2})]
YES = [("act", {"action": "yes"})]


@pytest.fixture
def recorder(tmp_path):
    with Recorder(tmp_path / "store.sqlite") as recorder:
        yield recorder


def heard(recorder):
    """For each episode, what each turn was told."""
    return [" ".join(turn.observation for turn in e.turns) for e in recorder.episodes()]


def talk(talker, *messages):
    for message in messages:
        talker(message)
    return talker


def said(role, text):
    return {"role": role, "content": [{"text": text}]}


def test_three_messages_are_one_episode_that_is_stored_after_each(recorder, tmp_path):
    talker = recorder.attach(agent(["A", ADD, "B", "C"], add))
    for message, turns in (("a", 1), ("b", 3), ("c", 4)):
        talker(message)
        assert [len(e.turns) for e in read_episodes(tmp_path / "store.sqlite")] == [turns]
        assert recorder.last(talker) == 1
    recorder.reward(1)
    [episode] = recorder.episodes()
    assert (heard(recorder), episode.instruction, episode.score) == (["a b 3 c"], "a", 1)
    assert [turn.reward for turn in episode.turns] == [0, 0, 0, 1]
    assert [(turn.clock, len(turn.chat.suffix)) for turn in episode.turns] == [
        (clock, 1) for clock in (None, 1, 1, 2)
    ]


def test_each_invocation_can_be_an_episode():
    recorder = Recorder(conversations=False)
    talk(recorder.attach(agent([*"AB"])), *"ab")
    assert heard(recorder) == ["a", "b"]
    assert len({episode.task.id for episode in recorder.episodes()}) == 2


def test_a_reward_ends_the_episode_and_the_rest_keeps_its_task_but_not_its_group(recorder):
    for _ in range(2):
        talker = talk(recorder.attach(agent([*"ABCD"])), *"ab")
        recorder.reward(0.5)
        talk(talker, *"cd")
    first, rest, *again = recorder.episodes()
    assert (heard(recorder), first.score, rest.score) == (["a b", "c d"] * 2, 0.5, None)
    assert (rest.task.id, rest.task.seed != first.task.seed) == (first.task.id, True)
    assert [episode.task for episode in again] == [first.task, rest.task]


def test_a_later_reward_by_id_covers_what_was_said_since_and_ends_only_that_episode(recorder):
    one = talk(recorder.attach(agent([*"ABC"])), "a")
    number = recorder.last()
    other = talk(recorder.attach(agent([*"XY"])), "x")
    one("b")
    recorder.reward(1, number)
    other("y")
    one("c")
    assert heard(recorder) == ["a b", "x y", "c"]
    assert [episode.score for episode in recorder.episodes()] == [1, None, None]


def test_a_trimmed_or_summarized_history_goes_on(recorder):
    window = SlidingWindowConversationManager(2)
    trimmed = talk(recorder.attach(agent([*"ABCD"], conversation_manager=window)), *"abcd")
    manager = SummarizingConversationManager(0.8, preserve_recent_messages=1)
    script = ["A", "B", ContextWindowOverflowException(), "In short.", "C", "D"]
    summarized = talk(recorder.attach(agent(script, conversation_manager=manager)), *"abcd")
    assert (len(trimmed.messages), "In short." in str(summarized.messages[0])) == (2, True)
    assert [[turn.reply for turn in e.turns] for e in recorder.episodes()] == [
        [*"ABCD"],
        ["A", "B", "In short.", "C", "D"],
    ]


def test_a_cleared_replaced_or_rewound_history_is_another_episode(recorder):
    talker = talk(recorder.attach(agent([*"ABCDEF"])), "a")
    talker.messages.clear()
    talker("b")
    talker.messages = [said("user", "x"), said("assistant", "X")]
    talk(talker, "c", "d")
    del talker.messages[-2:]
    talk(talker, "e", "f")
    assert heard(recorder) == ["a", "b", "c d", "e f"]
    *_, dropped, rewound = recorder.episodes()
    assert dropped.task.id == rewound.task.id


def test_messages_that_are_added_between_invocations_do_not_break_it(recorder):
    talker = talk(recorder.attach(agent([*"AB"], add)), "a")
    talker.tool.add(a=1, b=2)
    talker("b")
    assert heard(recorder) == ["a b"]


def test_agents_that_share_examples_or_say_the_same_stay_apart(recorder):
    examples = [said("user", "x"), said("assistant", "X")]
    talkers = [recorder.attach(agent([*"AB"], messages=[*examples])) for _ in range(3)]
    for talker in talkers:
        talker("a")
    for talker, message in zip(talkers, "123", strict=True):
        talker(message)
    assert heard(recorder) == ["a 1", "a 2", "a 3"]


def test_of_two_agents_that_go_on_from_one_history_the_second_starts_an_episode(recorder):
    history = talk(recorder.attach(agent(["A"])), "a").messages
    for message in "bc":
        recorder.attach(agent(["B"], messages=[*history]))(message)
    assert heard(recorder) == ["a b", "c"]


@pytest.mark.parametrize("kept_as", ["json", "text", "prompt", "files", "snapshots"])
def test_an_agent_and_a_recorder_may_be_built_anew_for_each_message(tmp_path, kept_as):
    histories = {"one": [], "two": []}

    def handle(user, message):
        history = histories[user]
        settings = {"conversation_manager": SlidingWindowConversationManager(4)}
        if kept_as == "files":
            settings["session_manager"] = FileSessionManager(user, str(tmp_path))
        elif kept_as == "snapshots":
            storage = LocalFileStorage(str(tmp_path))
            settings["session_manager"] = SnapshotSessionManager(user, storage=storage)
        elif kept_as != "prompt":
            settings["messages"] = json.loads(json.dumps(history))
        with Recorder(tmp_path / "store.sqlite") as recorder:
            talker = recorder.attach(agent([ADD, [{"think": "Hm."}, "Done."]], add, **settings))
            whole = json.loads(json.dumps([*history, said("user", message)]))
            reply = str(talker(whole if kept_as == "prompt" else message))
        history += [said("user", message), said("assistant", reply)]
        if kept_as == "json":
            history[:] = talker.messages

    for messages in ("ax", "bb", "cc", "dd"):
        for user, message in zip(histories, messages, strict=True):
            handle(user, message)
    assert heard(Recorder(tmp_path / "store.sqlite")) == ["a 3 b 3 c 3 d 3", "x 3 b 3 c 3 d 3"]


def test_threads_keep_their_own_conversations_with_one_recorder_or_several(recorder, tmp_path):
    def converse(number):
        own = recorder if number % 2 else Recorder(tmp_path / "store.sqlite")
        talker = talk(own.attach(agent([*"ABC"])), "hi", str(number), "bye")
        own.reward(number / 8, own.last(talker))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(converse, range(8)))
    scores = dict(zip(heard(recorder), (e.score for e in recorder.episodes()), strict=True))
    assert scores == {f"hi {number} bye": number / 8 for number in range(8)}


@pytest.mark.parametrize("is_rewound", [False, True])
def test_a_retry_after_a_fault_goes_on_and_clears_it(recorder, is_rewound):
    script = ["A", ADD, OSError("down"), OSError("down"), "B"]
    talker = talk(recorder.attach(agent(script, add, retry_strategy=None)), "a")
    for _ in range(2):
        with pytest.raises(Exception, match="down"):
            talker("b")
        assert [(e.termination, len(e.turns)) for e in recorder.episodes()] == [("fault", 2)]
        with pytest.raises(ConfigError, match="faulted"):
            recorder.reward(1)
        if is_rewound:
            del talker.messages[2:]
    talker("b")
    recorder.reward(1)
    [episode] = recorder.episodes()
    assert (episode.termination, episode.error, episode.score) == ("done", None, 1)
    assert len(episode.turns) == 3


def test_a_first_message_that_is_retried_gets_its_task_but_another_attempt_erases_nothing(recorder):
    talker = recorder.attach(agent([OSError("down"), "A"], retry_strategy=None))
    with pytest.raises(Exception, match="down"):
        talker("a")
    recorder.attach(agent(["A"]))([said("user", "a")])
    assert [episode.termination for episode in recorder.episodes()] == ["fault", "done"]
    talker()
    retried, other = recorder.episodes()
    assert retried == other


def test_a_call_that_waited_for_approval_gets_its_result(recorder):
    @tool(context=True)
    def refund(tool_context) -> str:
        """Refund."""
        return tool_context.interrupt("approval")

    talker = recorder.attach(agent([[("refund", {})], "Done."], refund))
    [waiting] = talker("a").interrupts
    talker([{"interruptResponse": {"interruptId": waiting.id, "response": "approved"}}])
    [episode] = recorder.episodes()
    assert [turn.results for turn in episode.turns] == [("approved",), ()]


def test_a_graph_goes_on_as_its_nodes_do_and_a_swarm_starts_anew_as_its_nodes_do(recorder):
    builder = GraphBuilder()
    for name in ("first", "second"):
        builder.add_node(agent([f"{name} 1", f"{name} 2"]), name)
    builder.add_edge("first", "second")
    talk(recorder.attach(builder.set_max_node_executions(2).build()), *"ab")
    talk(recorder.attach(Swarm([agent([*"AB"])])), *"ab")
    assert [[len(t.turns) for t in e.trajectories] for e in recorder.episodes()] == [
        [2, 2],
        [1],
        [1],
    ]
    assert [[len(turn.chat.prompt) for turn in e.turns] for e in recorder.episodes()] == [
        [1, 3, 1, 3],
        [1],
        [1],
    ]


def test_a_helper_that_remembers_does_not_join_its_callers(recorder, tmp_path):
    helper = agent([*"123"], name="helper").as_tool(preserve_context=True)
    ask = [("helper", {"input": "?"})]
    talk(recorder.attach(agent([ask, "A", ask, "B"], helper)), *"ab")
    talk(recorder.attach(agent([ask, "C"], helper)), "c")
    with EpisodeStore(tmp_path / "store.sqlite") as store:
        shown = [episode_json(entry)["turns"] for entry in store.entries()]
    assert [[turn["observation"].strip() for turn in turns] for turns in shown] == [
        ["a", "1", "?", "b", "2", "?"],
        ["c", "3", "?"],
    ]


def test_an_environments_episode_spans_invocations_until_a_reset(recorder):
    tools = EnvTools(gym.make("Plain-v0"))
    script = [YES, "Paused.", "Still paused.", YES, YES, "Paused."]
    player = recorder.attach(agent(script, *tools.tools))
    talk(player, tools.reset(seed=0), "Go on.")
    player.messages.clear()
    player("Go on.")
    assert tools.ended
    player(tools.reset(seed=1))
    won, begun = recorder.episodes()
    assert (len(won.turns), won.success, won.trajectories[0].reward) == (4, True, 1)
    assert (len(begun.turns), begun.success, begun.task.seed) == (2, False, 1)


def test_talk_after_an_environments_end_does_not_repeat_its_score(recorder):
    tools = EnvTools(gym.make("Plain-v0"))
    talk(recorder.attach(agent([YES] * 3 + ["Bye."], *tools.tools)), tools.reset(seed=0), "Again.")
    assert [episode.score for episode in recorder.episodes()] == [1, None]


def test_nothing_is_kept_in_memory_and_an_endless_conversation_is_cut(recorder, monkeypatch):
    monkeypatch.setattr(invocation_log, "MAX_TURNS", 2)
    talker = weakref.ref(talk(recorder.attach(agent([*"ABCDE"])), *"abcde"))
    gc.collect()
    assert (talker(), heard(recorder)) == (None, ["a b", "c d", "e"])
    assert len({episode.task.id for episode in recorder.episodes()}) == 1


def test_a_conversations_tokens_are_one_sequence_that_is_stored_once(recorder, tmp_path):
    model = SamplerModel(TransformersSampler(tiny_policy()), constrain=True, max_tokens=200, seed=0)
    separate = Recorder(conversations=False)
    talk(separate.attach(recorder.attach(agent(model))), *"abc")
    [episode] = recorder.episodes()
    assert [t.tokens.ids for t in episode.turns] == [
        e.turns[0].tokens.ids for e in separate.episodes()
    ]
    [row] = as_tokens(episode)
    assert sum(len(t.tokens.suffix + t.tokens.response_ids) for t in episode.turns) == len(row.ids)
    recorder.reward(1)
    recorder.export(tmp_path / "batch.npz", "verl", pad_id=0)
    with np.load(tmp_path / "batch.npz") as batch:
        assert batch["token_level_scores"].sum(1).tolist() == [1]


def test_one_reward_covers_it_in_exports_and_datasets(recorder, tmp_path):
    for customer in range(12):
        for ending, reward in (("Refunded.", 1), ("No.", 0)):
            talker = recorder.attach(agent(["Which?", ADD, "Sure?", ending], add))
            talk(talker, f"I am {customer}.", "A17", "Yes")
            recorder.reward(reward)

    def exported(format, **options):
        recorder.export(path := tmp_path / "export.jsonl", format, **options)
        return [json.loads(line) for line in path.read_text().splitlines()]

    chats = exported("openai")
    assert [row["metadata"]["score"] for row in chats] == [1, 0] * 12
    users = [m["content"] for m in chats[0]["messages"] if m["role"] == "user"]
    assert (users, "weight" in str(chats)) == (["I am 0.", "A17", "Yes"], False)
    assert [len(row["conversations"]) for row in exported("sharegpt")] == [8] * 24
    assert [row["metadata"]["score"] for row in exported("trl")][:8] == [1] * 4 + [0] * 4
    pairs = exported("trl", pairs=True)
    assert [(p["prompt"][-1]["content"], p["rejected"][0]["content"]) for p in pairs] == [
        ("Yes", "No.")
    ] * 12
    recorder.export(tmp_path / "episodes.jsonl")
    assert [*read_episodes(tmp_path / "episodes.jsonl")] == [*recorder.episodes()]
    recorder.export(tmp_path / "episodes.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "episodes.parquet")
    assert table["score"].to_pylist() == [1, 0] * 12

    data = tmp_path / "data.jsonl"
    build_dataset(tmp_path / "store.sqlite", data, BuildSettings(val_fraction=0.5))
    train, val = (SampleFile(p).demonstrations for p in (data, tmp_path / "data.val.jsonl"))
    assert [(e.steps, e.score) for e in (*train, *val)] == [(4, 1), (4, 0)] * 12
    assert val
    assert not {e.task for e in train} & {e.task for e in val}
    picks = PairDataModule(str(data)).train_dataloader().picks
    assert [(good.score, bad.score) for good, bad in picks] == [(1, 0)] * (len(train) // 2)


@pytest.mark.parametrize("is_named", [False, True])
def test_two_customers_who_open_alike_never_get_each_others_episode(recorder, is_named):
    histories = {"ann": [], "bo": []}
    ids = {"ann": [], "bo": []}
    for name, message in [("ann", "Hi"), ("bo", "Hi"), ("ann", "Ann's"), ("bo", "Bo's")]:
        talker = agent(["Yes?"], messages=histories[name])
        recorder.attach(talker, conversation=name if is_named else None)(message)
        histories[name] = [{"role": m["role"], "content": m["content"]} for m in talker.messages]
        ids[name].append(recorder.last(talker))
    assert set(ids["ann"]).isdisjoint(ids["bo"])
    recorder.reward(True, ids["ann"][-1])
    expected = ["Hi Ann's", "Hi Bo's"] if is_named else ["Hi", "Hi", "Ann's", "Bo's"]
    assert heard(recorder) == expected
    assert [e.turns[-1].observation for e in recorder.episodes() if e.success] == ["Ann's"]
