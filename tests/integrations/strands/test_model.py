import asyncio
from functools import partial
from typing import Literal

import pytest
import torch
from pydantic import BaseModel
from strands import tool
from strands.agent import SlidingWindowConversationManager, SummarizingConversationManager
from strands.hooks import BeforeModelCallEvent
from strands.multiagent import GraphBuilder, Swarm

from envhub import ConfigError, Fault, ModelError
from envhub.agents import Agent, EnvPool, ModelPlayer, Reply, RolloutEngine, as_tokens
from envhub.integrations.strands import Recorder, SamplerModel, StrandsWorkflow
from envhub.integrations.transformers import TransformersSampler
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.packer import Packer
from envhub.tools import register_task
from tests.support import toys  # noqa: F401
from tests.support.scripts import Rule, Script, play
from tests.support.strands_parts import add, agent, call, echo
from tests.support.sums import ROWS, SUMS
from tests.support.tiny import tiny_policy

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
ADD = call("add", a=0, b=2)


class Verdict(BaseModel):
    """The verdict."""

    colour: Literal["red", "blue"]


def hosted(sampler, factory=None, env=SUMS, settings=None, task=0, **options):
    options |= {"factory": factory} if factory else {}
    return play(env, sampler, settings or Agent(), partial(StrandsWorkflow, **options), task)


def test_text_arrives_while_it_is_sampled_and_tokens_are_counted_exactly():
    model = SamplerModel(TransformersSampler(tiny_policy()), max_tokens=40, seed=0)
    messages = [{"role": "user", "content": [{"text": "Choose a"}]}]

    async def run():
        return await model.count_tokens(messages), [e async for e in model.stream(messages)]

    count, events = asyncio.run(run())
    assert sum("contentBlockDelta" in event for event in events) > 10
    assert events[-1]["metadata"]["usage"]["inputTokens"] == count
    assert (model.context_window_limit, events[-2]["messageStop"]["stopReason"]) == (
        2048,
        "max_tokens",
    )
    with pytest.raises(ConfigError, match="Did you mean 'temperature'"):
        model.update_config(temprature=0)


@pytest.mark.parametrize(
    "written",
    [
        '<think>so</think><tool_call>{"name":"add","arguments":{"a":1,"b":2}}</tool_call>',
        "<tool_call><function=add><parameter=a>1</parameter><parameter=b>2</parameter></function>"
        "</tool_call>",
        '<|python_tag|>{"name": "add", "parameters": {"a": 1, "b": 2}}',
    ],
)
def test_calls_in_the_formats_of_qwen_and_llama_run(written):
    sampler = Script(written, "Three.")
    assert str(agent(SamplerModel(sampler), add)("1 + 2?")) == "Three.\n"
    assert [m.content for m in sampler.requests[1].messages] == ["1 + 2?", written, "3"]


def test_structured_output_is_enforced_by_both_routes():
    model = SamplerModel(TransformersSampler(tiny_policy()), max_tokens=8, constrain=True, seed=0)
    result = agent(model, echo)("?", structured_output_model=Verdict, limits={"turns": 5})
    assert isinstance(result.structured_output, Verdict)
    assert isinstance(agent(model).structured_output(Verdict, "?"), Verdict)


def test_one_model_serves_agents_in_many_threads():
    model, recorder = SamplerModel(TransformersSampler(tiny_policy()), constrain=True), Recorder()

    @tool
    def ask(colour: Literal["red", "blue"]) -> str:
        """It blocks, and so starts a loop of its own."""
        return str(recorder.attach(agent(model))(colour, structured_output_model=Verdict))

    model.update_config(max_tokens=2)
    caller = agent([[("ask", {"colour": "red"})] * 4, "end"], ask)
    recorder.attach(caller)("go")
    [episode] = recorder.episodes()
    assert [all(u.tokens for u in t.turns) for t in episode.trajectories] == [False] + [True] * 4


@pytest.mark.parametrize("history", ["whole", "trimmed", "summarised"])
def test_the_trainers_logprobs_equal_the_samplers(history):
    def factory(model, env):
        manager = {
            "whole": None,
            "trimmed": SlidingWindowConversationManager(3, per_turn=True),
            "summarised": SummarizingConversationManager(0.5, 1, None, "Sum up."),
        }[history]
        return agent(insisting(model), echo, conversation_manager=manager)

    def insisting(model):
        """Has a call made whenever there are tools."""
        stream = model.stream
        model.stream = lambda *args, **kwargs: stream(
            *args, **kwargs | {"tool_choice": {"any": {}}}
        )
        return model

    policy = tiny_policy()
    limit = 600 if history == "summarised" else None
    settings = Agent(constrain=True, max_tokens=70, temperature=0.7, max_prompt_tokens=limit)
    with EnvPool(SUMS, isolation="inline") as envs:
        player = ModelPlayer(TransformersSampler(policy), settings)
        workflow = StrandsWorkflow(envs, player, factory, max_turns=6)
        [group] = RolloutEngine(retries=0).run(workflow, [envs.task(0)], group_size=3)
    for episode in group.episodes:
        assert sum(bool(turn.results) for turn in episode.turns) >= 3, episode.error
        assert (len(as_tokens(episode)) == 1) == (history == "whole")
        assert any(turn.aside for turn in episode.turns) == (history == "summarised")
    batch = Batch(packer := Packer(policy, 4096), [group.trajectories], torch.device("cpu"))
    with torch.no_grad():
        trainer = batch.gather(lambda pack: packer.score(pack)[0])
    assert batch.sampler_logprobs.count_nonzero() > 50
    torch.testing.assert_close(trainer, batch.sampler_logprobs, atol=2e-4, rtol=0)


def test_last_words_are_handed_in_and_the_reward_sees_the_agents_own_calls(capsys):
    attempts = []
    register_task("Seen-v0", tasks=ROWS, reward=lambda a: attempts.append(a) or a.answer == "2")

    def loud(model):
        import strands

        return strands.Agent(model, tools=[add])

    episode = hosted(Script(ADD, " 2 "), loud, "Seen-v0", anchor=len)
    assert [(call.name, result) for call, result in attempts[0].calls[:-1]] == [("add", "2")]
    assert [(turn.reward, turn.anchor) for turn in episode.turns] == [(0, "1"), (1, "3")]
    assert (episode.termination, episode.success, capsys.readouterr().out) == ("done", True, "")


def test_the_default_agent_uses_the_environments_tools_and_anchors_hash_the_messages():
    one, other = (hosted(Script(ADD, call("answer", text=text))) for text in ("2", "7"))
    assert (one.score, other.score, one.turns[0].results) == (1, 0, ("2",))
    assert [t.anchor for t in one.turns] == [t.anchor for t in other.turns]
    assert one.turns[0].anchor != one.turns[1].anchor


def test_every_agent_of_a_team_earns_the_reward_even_one_that_a_tool_makes():
    def team(model):
        @tool
        def consult() -> str:
            """Consult."""
            return str(agent(model, name="expert")("?"))

        builder = GraphBuilder()
        builder.add_node(agent(model, consult), "plan")
        builder.add_node(agent(model), "write")
        builder.add_edge("plan", "write")
        return builder.set_max_node_executions(5).build()

    episode = hosted(Script(call("consult"), "hint", "draft", "2"), team)
    assert {t.agent: (len(t.turns), t.reward) for t in episode.trajectories} == {
        "plan": (2, 1),
        "expert": (1, 1),
        "write": (1, 1),
    }


def test_limits_end_an_episode_as_the_agents_own_failure():
    loops = Rule(lambda r: ADD if len(r.tools) > 1 else call("inner", input="?"))
    endless = hosted(
        loops,
        lambda model: agent(model, agent(model, add, echo, name="inner").as_tool()),
        max_turns=5,
    )
    assert (endless.termination, len(endless.turns), endless.score) == ("turn_limit", 5, 0)
    cut = hosted(Script(Reply("2", "length")))
    assert (cut.termination, cut.score, cut.turns[0].finish_reason) == ("done", 0, "length")
    assert hosted(Script(ADD)).termination == "prompt_limit"


def test_failures_of_infrastructure_are_faults_however_deep_they_happen():
    def nested(model, env):
        return agent(model, agent(model, *env.tools, name="inner").as_tool())

    script = Script(call("inner", input="?"), call("act", action="x"), "never")
    crashed = hosted(script, nested, "Flaky-v0", task=1)
    assert (crashed.termination, crashed.score, script.replies) == ("fault", None, ["never"])

    def failing(error):
        def rule(request):
            if request.tools[0]["name"] != "inner":
                raise error
            return call("inner", input="?") if len(request.messages) == 1 else "2"

        return Rule(rule)

    assert hosted(failing(Fault("lost")), nested).error == "lost"
    with pytest.raises(ModelError, match="diverged"):
        hosted(failing(ModelError("diverged")), nested)

    @tool
    def database() -> str:
        """Look."""
        raise Fault("it is down")

    assert hosted(Script(call("database"), "2"), lambda m: agent(m, database)).error == "it is down"
    assert "ZeroDivisionError" in hosted(Script(), lambda model: 1 / 0).error
    with pytest.raises(ConfigError, match="Agent, Graph or Swarm, not None"):
        hosted(Script(), lambda model: None)
    with pytest.raises(ConfigError, match="must take the model"):
        hosted(Script(), lambda: None)


def test_a_fault_under_an_agent_that_a_tool_made_is_not_scored():
    @tool
    def database() -> str:
        """Look."""
        raise Fault("it is down")

    def factory(model):
        @tool
        def consult() -> str:
            """Consult."""
            return str(agent(model, database)("?"))

        return agent(model, consult)

    assert (
        hosted(Script(call("consult"), call("database"), "?", "2"), factory).error == "it is down"
    )


@pytest.mark.parametrize(
    ("limit", "ending", "score"),
    [
        ({"node_timeout": 0.05}, "timeout", 0),
        ({"execution_timeout": 0.05}, "timeout", 0),
        ({"max_iterations": 1}, "done", 0),
    ],
)
def test_a_swarm_that_meets_a_limit_of_its_own_scores_0(limit, ending, score):
    @tool
    async def slow() -> str:
        """Wait."""
        await asyncio.sleep(0.1)
        return "done"

    def factory(model):
        return Swarm([agent(model, slow, name="a"), agent(model, name="b")], **limit)

    handoff = call("handoff_to_agent", agent_name="b", message="yours")
    episode = hosted(Script(call("slow"), handoff, "2", "2"), factory)
    assert (episode.termination, episode.score) == (ending, score)


def test_a_users_recorder_takes_nothing_from_training():
    recorder = Recorder()
    episode = hosted(Script(ADD, "2"), lambda model: recorder.attach(agent(model, add)))
    assert [len(e.turns) for e in (episode, *recorder.episodes())] == [2, 2]


def test_a_hook_that_raises_at_the_agents_own_limit_fails_the_episode_with_its_turns():
    def limit(event):
        if len(event.agent.messages) > 1:
            raise RuntimeError("too many turns")

    def factory(model):
        made = agent(model, add)
        made.add_hook(limit, BeforeModelCallEvent)
        return made

    episode = hosted(Script(ADD, "2"), factory)
    assert (episode.termination, episode.score, len(episode.turns)) == ("error", 0, 1)
    assert "too many turns" in episode.error
