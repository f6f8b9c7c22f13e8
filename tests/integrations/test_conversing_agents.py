"""Strands agents and functions behind the chat endpoint, with a user and a database."""

import contextvars
import json
from functools import partial

import gymnasium as gym
import openai
import pytest
from strands import Agent as StrandsAgent
from strands import tool
from strands.multiagent import GraphBuilder

from envhub.agents import Agent, EnvPool, ModelPlayer, RandomPlayer, RolloutEngine
from envhub.agents.sampling.tool_calls import write_call
from envhub.errors import ConfigError
from envhub.integrations.server import EndpointWorkflow
from envhub.integrations.strands import EnvTools, Recorder, SamplerModel, StrandsWorkflow
from tests.support import helpdesk
from tests.support.frameworks import sdk
from tests.support.helpdesk import ROWS, cancel_in, clerk, register
from tests.support.scripts import Rule, Script, play

CANCEL = {"name": "cancel", "parameters": {"type": "object", "properties": {"order": {}}}}
_traced = contextvars.ContextVar("traced")


def own_agent(model, attempt):
    @tool
    def cancel(order: str) -> str:
        """Cancel an order."""
        return cancel_in(attempt.state["db"], order)

    return StrandsAgent(model, tools=[cancel])


def replies(url, message, run_tool):
    """A plain loop over the chat endpoint, which yields each reply to the user."""
    client = openai.OpenAI(base_url=url, api_key="unused")
    tools = [{"type": "function", "function": CANCEL}]
    messages = [{"role": "user", "content": message}]
    while True:
        reply = client.chat.completions.create(model="m", messages=messages, tools=tools)
        messages.append(reply := reply.choices[0].message)
        for call in reply.tool_calls or ():
            result = run_tool(call.function)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if not reply.tool_calls:
            messages.append({"role": "user", "content": (yield reply.content)})


def own_function(url, message, attempt):
    token = _traced.set(True)
    try:
        db = attempt.state["db"]
        yield from replies(url, message, lambda f: cancel_in(db, **json.loads(f.arguments)))
    finally:
        _traced.reset(token)  # which raises in another context


async def sdk_function(url, message, attempt):
    @sdk.function_tool
    def cancel(order: str) -> str:
        return cancel_in(attempt.state["db"], order)

    async with openai.AsyncOpenAI(base_url=url, api_key="unused") as client:
        agent = sdk.Agent("clerk", model=sdk.OpenAIResponsesModel("m", client), tools=[cancel])
        history = []
        while True:
            result = await sdk.Runner.run(agent, [*history, {"role": "user", "content": message}])
            history = result.to_input_list()
            message = yield result.final_output


def function_with_env(url, message, env):
    assert [tool["name"] for tool in env.tools] == ["cancel"]
    yield from replies(url, message, lambda function: env.call(function.name, function.arguments))


def strict_reward(attempt):
    """The database is right, and the transcript has everything once and in order."""
    order = attempt.task["order"]
    assert [entry["content"] for entry in attempt.transcript] == [
        *("Cancel my order.", "Which order?\nTell me its id.", f"It is {order}."),
        *("Canceled.", "That is done."),
    ]
    assert [call.arguments for call, _ in attempt.calls] == [{"order": order}]
    return helpdesk.reward(attempt)


@pytest.mark.parametrize(
    ("workflow", "has_tools", "isolation"),
    [
        *((partial(StrandsWorkflow, factory=own_agent), False, i) for i in ("inline", "process")),
        *((StrandsWorkflow, True, isolation) for isolation in ("inline", "thread", "process")),
        (partial(EndpointWorkflow, function=own_function), False, "process"),
        (partial(EndpointWorkflow, function=sdk_function), False, "inline"),
        (partial(EndpointWorkflow, function=function_with_env), True, "thread"),
    ],
)
def test_a_conversation_is_one_episode_with_its_own_database(
    workflow, has_tools, isolation, tmp_path
):
    log = tmp_path / "closed"
    rows = [row | {"log": str(log)} for row in ROWS]
    env = register(tasks=rows, tools=[helpdesk.cancel] * has_tools, reward=strict_reward)
    with EnvPool(env, split="all", isolation=isolation, max_workers=1) as envs:
        made = workflow(envs, ModelPlayer(Rule(clerk)))
        groups = RolloutEngine(retries=0).run(made, envs.sample_tasks(), group_size=2)
        assert len(log.read_text().split()) == 8
    for episode in (episode for group in groups for episode in group.episodes):
        assert (episode.error, episode.termination) == (None, "done")
        [trajectory] = episode.trajectories
        assert [turn.reward for turn in trajectory.turns] == [0, 0, 1]


def test_a_factory_may_make_the_state_itself_and_failed_calls_are_in_the_transcript():
    def factory(model, attempt):
        helpdesk.setup(attempt)
        return own_agent(model, attempt)

    def reward(attempt):
        assert [entry.get("failed") for entry in attempt.transcript] == [None, True, False, None]
        return helpdesk.reward(attempt)

    env = register(tasks=ROWS[:1], setup=None, teardown=None, user=None, reward=reward)
    model = Script(*(write_call("cancel", {"order": order}) for order in ("Z9", "A1")), "Done.")
    assert play(env, model, Agent(), partial(StrandsWorkflow, factory=factory)).success


def test_a_factory_gets_the_row_from_a_worker_and_keeps_a_default_of_its_own():
    def factory(model, task, attempt="mine"):
        return StrandsAgent(model, system_prompt=f"{task['ORDER']} {attempt}")

    model = Script("Which?", "Sorry.")
    workflow = partial(StrandsWorkflow, factory=factory)
    assert play(register(tasks=ROWS[:1]), model, Agent(), workflow, isolation="process").score == 0
    assert model.requests[0].messages[0].content == "A1 mine"
    with pytest.raises(ConfigError, match="has no rows of tasks"):
        play("envhub/FrozenLake-v0", model, Agent(), workflow)


def test_a_graph_is_given_the_dialogue_so_far():
    def factory(model, attempt):
        builder = GraphBuilder()
        builder.add_node(own_agent(model, attempt), "clerk")
        builder.set_max_node_executions(1)
        return builder.build()

    model = Rule(clerk)
    workflow = partial(StrandsWorkflow, factory=factory)
    assert play(register(tasks=ROWS[:1]), model, Agent(), workflow).success
    assert model.requests[1].messages[-1].content.startswith("User: Cancel my order.\n\nAssistant:")


@pytest.mark.parametrize(
    "workflow",
    [partial(StrandsWorkflow, factory=own_agent), partial(EndpointWorkflow, function=own_function)],
)
def test_a_failing_user_is_a_fault_and_an_endless_one_meets_the_limit(workflow):
    episode = play(register(user=lambda messages: 1 / 0), Rule(clerk), Agent(), workflow)
    assert episode.faulted
    assert "the user raised ZeroDivisionError" in episode.error
    env = register(user=lambda messages: "Hello?", max_steps=3)
    episode = play(env, Rule(clerk), Agent(), workflow)
    assert (episode.termination, episode.score, len(episode.turns)) == ("turn_limit", 0, 3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda url, task: "Done.", "must yield each of its replies"),
        (lambda url, task, attempt, env: (yield), "not both"),
    ],
)
def test_a_function_that_cannot_converse_is_refused(function, message):
    with EnvPool(register(), isolation="inline") as envs, pytest.raises(ConfigError, match=message):
        EndpointWorkflow(envs, RandomPlayer(), function)


def test_env_tools_carry_a_conversation_by_hand_and_a_recorder_gets_its_score():
    recorder = Recorder()
    with gym.make(register(tasks=ROWS[:1], tools=[helpdesk.cancel])) as inner:
        env = EnvTools(inner)
        agent = StrandsAgent(SamplerModel(Rule(clerk)), tools=env.tools, callback_handler=None)
        recorder.attach(agent)
        message = env.reset()
        while message is not None:
            message = env.say(agent(message))
        assert (env.ended, env.info["score"]) == (True, 1.0)
    [episode] = recorder.episodes()
    assert (episode.score, [turn.reward for turn in episode.turns]) == (1.0, [0, 0, 1])


def leaves(url, message):
    yield "Which order?"


def yields_blocks(url, message):
    yield [{"type": "text", "text": "Which order?"}]


@pytest.mark.parametrize(
    ("function", "cause"), [(leaves, "ended before the user did"), (yields_blocks, "yield text")]
)
def test_a_function_that_leaves_early_or_yields_no_text_fails(function, cause):
    episode = play(register(), Script(), Agent(), partial(EndpointWorkflow, function=function))
    assert episode.failed
    assert cause in episode.error


def test_a_stock_agent_serves_taus_customer():
    def rule(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "Your trip is canceled."
        if "reservation id is" in last.content:
            return write_call("cancel_reservation", {"reservation_id": last.content[-7:-1]})
        return "What is your reservation id?"

    tau = {"domain": "airline", "task_types": "cancel"}
    episode = play("envhub/Tau-v0", Rule(rule), Agent(), StrandsWorkflow, env_kwargs=tau)
    assert [turn.reward for turn in episode.turns] == [0, 0, 1]
