import asyncio
import json

import gymnasium as gym
import pytest
from strands import tool
from strands.agent import SlidingWindowConversationManager, SummarizingConversationManager
from strands.models.routing import ModelRouter
from strands.multiagent import GraphBuilder, Swarm
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

from envhub import ConfigError, DataError, Fault
from envhub.agents import EpisodeStore, Image, Usage, as_tokens
from envhub.integrations.exports import read_episodes
from envhub.integrations.strands import EnvTools, Recorder, read_sessions
from tests.support import toys
from tests.support.strands_parts import Provider, add, agent, echo

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
IMAGE = {"image": {"format": "png", "source": {"bytes": b"pixels"}}}
SUM = [{"think": "Use add."}, "Adding.", ("add", {"a": 1, "b": 2})]


def recorded(target, prompt="1 + 2?", **settings):
    recorder = Recorder()
    recorder.attach(target)(prompt, **settings)
    [episode] = recorder.episodes()
    return episode


def replies(episode):
    return {t.agent: [turn.chat.reply.parts.text for turn in t.turns] for t in episode.trajectories}


@tool
def draw() -> dict:
    """Draw."""
    return {"status": "success", "content": [{"json": {"size": 1}}, IMAGE]}


def test_an_invocation_is_stored_with_all_that_the_model_saw(tmp_path):
    model = Provider([*SUM, ("draw", {}), ("add", "{broken")], "It is 3.")
    with Recorder(tmp_path / "store.sqlite") as recorder:
        solver = recorder.attach(agent(model, add, draw, system_prompt="Be exact."))
        assert str(solver([{"text": "1 + 2?"}, IMAGE])) == "It is 3.\n"
        assert solver.model is solver.aux_model is model
        with EpisodeStore(tmp_path / "store.sqlite") as store:
            assert [episode.score for episode in store.episodes()] == [None]
        recorder.reward(2.5)
        [episode] = recorder.episodes()
    first, last = episode.turns
    system, asked, said, *results, _ = last.chat.messages
    assert (system.content, asked.content, asked.images) == (
        "Be exact.",
        "1 + 2?",
        (Image(b"pixels"),),
    )
    assert [t["name"] for t in last.chat.tools] == ["add", "draw"]
    assert last.chat.tools[0]["parameters"]["required"] == ["a", "b"]
    assert (said.parts.reasoning, said.parts.text) == ("Use add.", "Adding.")
    assert [call.arguments for call in first.chat.reply.parts.calls][2] == "{broken"
    assert said.parts.calls[2].arguments == "{}"
    assert [(r.call_id, r.failed) for r in results] == [(f"call_{n}", n == 4) for n in (2, 3, 4)]
    assert (results[1].images, first.results[:2]) == ((Image(b"pixels"),), ("3", '{"size": 1}'))
    assert (first.well_formed, first.valid, last.chat.usage) == (False, False, Usage(30, 3))
    assert (episode.score, first.reward, last.reward, episode.instruction) == (1, 0, 2.5, "1 + 2?")
    with pytest.raises(ConfigError, match="serve SFT and DPO"):
        as_tokens(episode)


def test_invocations_as_episodes_of_their_own_get_their_own_rewards():
    recorder = Recorder(conversations=False)
    with pytest.raises(ConfigError, match="attach the agent"):
        recorder.reward(1)
    one, other = (recorder.attach(agent([SUM, name, "again"], add)) for name in ("one", "other"))

    async def both():
        await asyncio.gather(one.invoke_async("a"), other.invoke_async("b"))

    asyncio.run(both())
    recorder.reward(0.5, recorder.last(other))
    recorder.attach(one)("c")
    found = {e.instruction: (replies(e)["agent"][-1], e.score) for e in recorder.episodes()}
    assert found == {"a": ("one", None), "b": ("other", 0.5), "c": ("again", None)}
    for bad in (float("nan"), "1", None):
        with pytest.raises(ConfigError, match=r"reward must be a (finite|valid) number"):
            recorder.reward(bad)


def test_prompts_are_recorded_after_trimming_and_a_summary_is_an_aside():
    model, window = Provider(SUM, SUM, SUM, "3"), SlidingWindowConversationManager(2, per_turn=True)
    episode = recorded(agent(model, add, conversation_manager=window))
    assert [len(turn.chat.prompt) for turn in episode.turns] == [*map(len, model.seen)]
    assert len(model.seen[-1]) < 7

    from strands.types.exceptions import ContextWindowOverflowException as TooLong

    manager = SummarizingConversationManager(0.5, preserve_recent_messages=1)
    episode = recorded(
        agent([SUM, SUM, TooLong(), "In short.", "3"], add, conversation_manager=manager)
    )
    assert [turn.aside for turn in episode.turns] == [False, False, True, False]
    assert "In short." in episode.turns[-1].chat.prompt[0].content
    assert episode.termination == "done"


def test_agents_as_tools_graphs_and_swarms_give_a_trajectory_for_each_agent():
    recorder = Recorder()

    @tool
    def ask(question: str) -> str:
        """Ask an agent that is made on the spot."""
        return str(recorder.attach(agent(["spot"]))(question))

    helper = agent(["h1", "h2"], name="helper").as_tool()
    calls = [("helper", {"input": "?"})]
    recorder.attach(agent([calls, [*calls, ("ask", {"question": "?"})], "end"], helper, ask))("go")
    [episode] = recorder.episodes()
    assert replies(episode) == {"agent": ["", "", "end"], "helper": ["h1", "h2"], "ask": ["spot"]}

    handoff = [("handoff_to_agent", {"agent_name": "b", "message": "yours"})]
    swarm = Swarm([agent([handoff, "passed"], name="a"), agent(["took"], name="b")])
    builder = GraphBuilder()
    for name, node in {"left": agent(["l"]), "right": agent(["r"]), "team": swarm}.items():
        builder.add_node(node, name)
    builder.add_edge("left", "team")
    builder.set_node_timeout(60).set_max_node_executions(9)
    expected = {"left": ["l"], "right": ["r"], "a": ["", "passed"], "b": ["took"]}
    assert replies(episode := recorded(builder.build())) == expected
    assert episode.termination == "done"


def test_a_routed_model_is_recorded():
    assert replies(recorded(agent(ModelRouter([Provider("routed")])))) == {"agent": ["routed"]}


def test_how_an_invocation_ended_is_kept():
    assert recorded(agent([SUM, SUM], add), limits={"turns": 1}).termination == "turn_limit"
    recorder = Recorder()
    with pytest.raises(Exception, match="down"):
        recorder.attach(agent([SUM, OSError("down")], add, retry_strategy=None))("?")
    [episode] = recorder.episodes()
    assert (episode.termination, episode.error, len(episode.turns)) == ("fault", "OSError: down", 1)
    with pytest.raises(ConfigError, match="faulted takes no reward"):
        recorder.reward(0)


@pytest.mark.parametrize("name", ["WebShop", "ALFWorld", "Sokoban", "Math", "Research"])
def test_an_agent_wins_a_hub_environment_through_its_tools_and_then_stops(name):
    def make():
        return gym.make(f"envhub/{name}-v0", **(toys.SMALL_SHOP if name == "WebShop" else {}))

    env, script, total, done = make(), [], 0.0, False
    env.reset(seed=3)
    while not done:
        action = env.unwrapped.expert_action()
        fitting = ((t.name, t.arguments_of(action)) for t in env.unwrapped.tools)
        script.append([next(call for call in fitting if call[1] is not None)])
        _, reward, done, _, info = env.step(action)
        total += reward
    tools = EnvTools(make())
    episode = recorded(agent(script, *tools.tools), tools.reset(seed=3))
    assert (tools.ended, episode.success, episode.task.id) == (True, True, info["task"])
    assert (len(episode.turns), episode.trajectories[0].reward) == (
        len(script),
        pytest.approx(total),
    )


def test_calls_run_in_order_and_none_after_the_end():
    tools = EnvTools(gym.make("Plain-v0"))
    with pytest.raises(ConfigError, match="reset"):
        tools.info  # noqa: B018
    calls = [("act", {"action": word}) for word in ("no", "yes", "yes", "yes")]
    [turn] = recorded(agent([calls], *tools.tools), tools.reset()).turns
    assert (turn.results, turn.reward) == (("said 0", "said 1", "said 2", "The task is over."), 1)


def test_a_crash_of_the_environment_is_a_fault_that_the_model_never_sees():
    tools, recorder = EnvTools(gym.make("Flaky-v0")), Recorder()
    player = recorder.attach(agent([[("act", {"action": "x"})], "never"], *tools.tools))
    with pytest.raises(Fault, match="step raised"):
        player(tools.reset(task="raises"))
    [episode] = recorder.episodes()
    assert (episode.termination, episode.score, player.model.replies) == ("fault", None, ["never"])


@pytest.mark.parametrize("snapshots", [False, True])
def test_saved_sessions_are_imported(tmp_path, snapshots):
    folder = tmp_path / "my séances"
    manager = (
        SnapshotSessionManager("one", storage=LocalFileStorage(str(folder)))
        if snapshots
        else FileSessionManager("one", str(folder))
    )
    steps = [[("echo", {"text": f"é{n}"})] for n in range(6)]
    saved = agent([*steps, "end"], echo, session_manager=manager, system_prompt="Be brief.")
    live = recorded(saved, [{"text": "go"}, IMAGE])
    [episode] = read_sessions(folder)
    assert [*read_episodes(folder)] == [episode]
    assert episode.turns[-1].chat.messages == live.turns[-1].chat.messages[not snapshots :]
    assert [(t.results, t.chat.usage) for t in episode.turns] == [
        (t.results, t.chat.usage) for t in live.turns
    ]
    file = next(folder.rglob("snapshot_latest.json" if snapshots else "message_3.json"))
    file.write_bytes(b"\xef\xbb\xbf" + json.dumps(json.loads(file.read_bytes())).encode())
    assert [*read_sessions(folder)] == [episode]
    file.write_text("{")
    with pytest.raises(DataError, match=file.name):
        [*read_sessions(folder)]
    with pytest.raises(DataError, match="no Strands session"):
        [*read_sessions(tmp_path / "none")]


def test_one_agents_failure_is_the_episodes_though_another_goes_on():
    helper = agent([OSError("down")], name="helper", retry_strategy=None).as_tool()
    episode = recorded(agent([[("helper", {"input": "?"})], "No idea."], helper))
    assert (episode.termination, episode.error) == ("fault", "OSError: down")


def test_an_agent_that_never_acts_fails_the_environments_task():
    tools = EnvTools(gym.make("envhub/Sokoban-v0"))
    episode = recorded(agent(["No."], *tools.tools), tools.reset(seed=1))
    assert (episode.task.id, episode.score) == (tools.info["task"], 0)


def test_a_task_is_the_whole_first_prompt_or_what_the_user_calls_it():
    recorder = Recorder(conversations=False)
    talker = recorder.attach(agent(["a", "b"]))
    talker("Go on")
    talker("Go on")
    recorder.attach(agent(["c"]))([{"text": "Go on"}, IMAGE])
    recorder.attach(agent(["d"], system_prompt="Be brief."))("Go on")
    first, later, shown, prompted = (episode.task.id for episode in recorder.episodes())
    assert (len({first, later, shown}), prompted) == (3, first)
    recorder.reward(1, task="mine")
    assert [*recorder.episodes()][-1].task.id == "mine"


def test_two_recorders_on_one_agent_both_get_all():
    tools, one, other = EnvTools(gym.make("Plain-v0")), Recorder(), Recorder()
    player = one.attach(other.attach(agent([[("act", {"action": "yes"})]] * 3, *tools.tools)))
    player(tools.reset(seed=0))
    [episode] = one.episodes()
    assert ([*other.episodes()], episode.trajectories[0].reward) == ([episode], 1)
    assert player.aux_model is player.model
