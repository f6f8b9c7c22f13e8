import copy
from functools import partial

import pytest

from envhub import ConfigError
from envhub.actions import fill_slots, rewrite_patterns
from envhub.agents import (
    Agent,
    BareAction,
    Demonstrator,
    EnvPool,
    ExpertPlayer,
    Menu,
    ModelPlayer,
    Move,
    MultiTurn,
    Recall,
    Reply,
    RolloutEngine,
    TaggedAction,
    ToolCalls,
)
from tests.support.scripts import Script
from tests.support.toys import SHOP, SMALL_SHOP


def play(agent, *replies):
    envs, script = EnvPool(SHOP, SMALL_SHOP), Script(*replies)
    [group] = RolloutEngine().run(MultiTurn(envs, ModelPlayer(script, agent)), [envs.task(0)])
    return group.episodes[0], script.requests


@pytest.mark.parametrize(("history", "kept"), [(None, "abc"), (5, "abc"), (2, "bc"), (0, "")])
def test_the_prompt_holds_the_instruction_and_a_window_of_turns(history, kept):
    episode, requests = play(Agent(history=history), *map(Reply, "abc"))
    system, *rest = requests[-1].messages
    assert (system.content + rest[0].content).count(episode.instruction) == 1
    assert [m.content for m in rest if m.role == "assistant"] == list(kept)
    assert [m.role for m in rest] == ["user", "assistant"] * len(kept) + ["user"]
    assert len({request.seed for request in requests}) == 4


def test_format_validity_and_finish_reason_are_separate_facts():
    episode, _ = play(
        Agent(), Reply("dance"), Reply("search[socks]\nbecause"), Reply("cli", "length")
    )
    facts = [(turn.well_formed, turn.valid, turn.finish_reason) for turn in episode.turns]
    assert facts == [(True, False, "stop"), (False, True, "stop"), (True, False, "length")]
    assert (episode.termination, episode.score, episode.faulted) == ("prompt_limit", 0, False)


def test_braces_in_a_page_stay_text():
    _, requests = play(Agent(system_prompt="", turn_prompt="{{{observation}}}"), Reply("{actions}"))
    assert [m.content[0] for m in requests[-1].messages] == ["{"] * 3


@pytest.mark.parametrize(
    ("reply", "parsed"),
    [
        (" click[a] \n", ("click[a]", True)),
        ("<think>so\nyes</think>\nclick[a]", ("click[a]", True)),
        ("click[a]\r\nclick[b]", ("click[a]", False)),
        ("", ("", False)),
        ("python[x = [1]\nprint(x)]\n", ("python[x = [1]\nprint(x)]", True)),
    ],
)
def test_bare_actions(reply, parsed):
    assert Agent(reply_format=BareAction()).parse(reply) == ((parsed[0],), parsed[1])


@pytest.mark.parametrize(
    "template", ["{page}", "{observation.__class__}", "{", "{}", "{observation:d}"]
)
def test_a_bad_template_is_refused_at_once(template):
    with pytest.raises(ConfigError, match=r"turn_prompt .*\{observation\}"):
        Agent(turn_prompt=template)


def play_sokoban(agent, *replies, max_episode_steps=100):
    envs = EnvPool("envhub/Sokoban-v0", {"max_episode_steps": max_episode_steps})
    script = Script(*map(Reply, replies))
    [group] = RolloutEngine().run(MultiTurn(envs, ModelPlayer(script, agent)), [envs.task(0)])
    return group.episodes[0], script.requests


def test_several_actions_stop_at_an_invalid_one_at_the_limit_and_at_the_end():
    replies = ("up||down", "up || jump || down", "up || up || up || up", " || ", "left || right")
    episode, requests = play_sokoban(Agent(max_actions=3), *replies, max_episode_steps=9)
    assert "up to 3 actions" in requests[0].messages[0].content
    assert [(turn.action, turn.well_formed, turn.valid) for turn in episode.turns] == [
        ("up || down", True, True),
        ("up || jump", True, False),
        ("up || up || up", False, True),
        ("", False, False),
        ("left", True, True),
    ]
    assert episode.termination == "turn_limit"
    assert play_sokoban(Agent(), "up || down")[0].turns[0].valid is False


def test_a_turn_of_several_actions_has_their_reward():
    envs = EnvPool("envhub/Sokoban-v0")
    [group] = RolloutEngine().run(MultiTurn(envs, ExpertPlayer()), [envs.task(0)])
    solution = " || ".join(turn.action for turn in group.episodes[0].turns)
    episode, _ = play_sokoban(Agent(max_actions=50), f"{solution} || up")
    assert [(turn.action, turn.reward) for turn in episode.turns] == [(solution, 1)]


def test_the_constraint_holds_every_row_of_actions_up_to_a_limit():
    _, [request] = play_sokoban(Agent(max_actions=2, constrain=True))
    assert len(set(request.constraint.choices)) == 4 + 16
    assert {"up", "left || up"} < set(request.constraint.choices)
    with pytest.raises(ConfigError, match="over 10,000 replies"):
        play_sokoban(Agent(max_actions=40, constrain=True))


@pytest.mark.parametrize(
    ("reply", "action", "well_formed"),
    [
        ("<think>Not <action>buy</action>.</think>\n<action> go left </action>\n", "go left", True),
        ("<action>go left</action>", "go left", False),
        ("<think>Hm.</think><action>go left</action> or not", "go left", False),
        ("<think>Hm.</think><action>go le", "go le", False),
        ("<think>Hm.</think><action></action>", "", False),
        ("go left", "go left", False),
    ],
)
def test_a_tagged_action_needs_its_reasoning_and_its_tags(reply, action, well_formed):
    assert Agent(reply_format=TaggedAction()).parse(reply) == ((action,), well_formed)


@pytest.mark.parametrize("think", [True, False])
def test_a_formats_tags_are_fixed_text_in_a_constraint(think):
    write = partial(TaggedAction(think).write, menu=Menu())
    reply = fill_slots(rewrite_patterns(["search[<query>]"], write), "socks")
    assert reply == write(["search[socks]"])
    assert TaggedAction(think).parse(reply, Menu()) == (["search[socks]"], True)


@pytest.mark.parametrize("history", [None, 2])
@pytest.mark.parametrize("form", [BareAction(), ToolCalls()])
def test_an_extended_prompt_is_the_one_that_is_written_from_scratch(history, form):
    agent, same = Agent(history=history, reply_format=form), []

    class Checking(ModelPlayer):
        async def act(self, session, turns, seed):
            recall = Recall(turns[-(history or 99) :], "A note" * (len(turns) % 2))
            fresh = copy.copy(session)
            fresh.notes = {}
            written = [agent.request(own, turns, seed, recall) for own in (session, fresh)]
            same.append(written[0] == written[1])
            return Move(await session.expert_action() if len(turns) % 2 else "dance")

    envs = EnvPool(SHOP, SMALL_SHOP)
    RolloutEngine().run(MultiTurn(envs, Checking(None)), envs.sample_tasks(3))
    assert len(same) > 12
    assert all(same)


@pytest.mark.parametrize("history", [None, 1])
def test_a_repeated_page_is_shortened_only_while_the_prompt_still_holds_it(history):
    agent = Agent(turn_prompt="{observation}", unchanged_text="Same.", history=history)
    with EnvPool("envhub/WebShop-v0") as envs:
        workflow = MultiTurn(envs, Demonstrator(ExpertPlayer(), agent))
        [group] = RolloutEngine().run(workflow, envs.sample_tasks(1))
    turns = group.episodes[0].turns
    start, results, item, *repeats = (turn.observation for turn in turns)
    assert repeats == [item, item]
    shown = [message.content for message in turns[-1].chat.prompt if message.role == "user"]
    assert shown == ([item, "Same."] if history else [start, results, item, "Same.", "Same."])


def test_history_in_the_turn_prompt_makes_one_message_of_observations_and_actions():
    agent = Agent(
        system_prompt="",
        turn_prompt="{history}|{step}|{observation}",
        history_prompt="{step}={action}@{observation}",
        history=2,
        reply_format=TaggedAction(),
    )
    replies = [f"<think>hm</think><action>search[{word}]</action>" for word in ("a", "mug", "tea")]
    episode, requests = play(agent, *replies)
    first, second, third = (turn.observation for turn in episode.turns)
    assert [(m.role, m.content) for m in requests[0].messages] == [("user", f"(none)|1|{first}")]
    [last] = requests[-1].messages
    history = f"2=search[mug]@{second}\n3=search[tea]@{third}"
    assert last.content == f"{history}|4|{episode.last_observation}"


def test_unchanged_text_ignores_the_step_and_needs_a_chat():
    _, requests = play(Agent(turn_prompt="{step} {observation}", unchanged_text="Same."), "dance")
    assert requests[-1].messages[-1].content == "Same."
    with pytest.raises(ConfigError, match="unchanged_text needs a chat"):
        Agent(turn_prompt="{history}", unchanged_text="Same.")


@pytest.mark.parametrize(
    ("settings", "reply", "parsed"),
    [
        ({}, "<action>Look</action> Done.", (("Look",), False)),
        ({"lowercase": True}, "<action>Go To A</action>", (("go to a",), True)),
        ({"allow_trailing_text": True}, "<action>a</action><action>b</action>", (("a",), True)),
        ({"allow_trailing_text": True}, "<action>a", (("a",), False)),
        ({}, "<action>好</action>", (("好",), True)),
        ({"allow_chinese": False}, "好<action>a</action>", (("a",), False)),
    ],
)
def test_the_settings_of_tagged_actions(settings, reply, parsed):
    assert Agent(reply_format=TaggedAction(**settings)).parse(f"<think></think>{reply}") == parsed
