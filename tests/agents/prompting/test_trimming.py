"""A prompt that is too long loses its oldest turns."""

import itertools

import pytest

from envhub.agents import (
    Agent,
    Memory,
    MultiAgent,
    PromptTooLong,
    Recall,
    Reply,
    RunningSummary,
)
from envhub.integrations.transformers import TransformersSampler
from tests.support.scripts import play
from tests.support.tiny import tiny_policy

HOUSE = "envhub/ALFWorld-v0"
STEPS = 30
ROOM = {"size": "small", "max_episode_steps": STEPS}


class Narrow:
    """An endpoint that refuses a prompt of more than `limit` characters."""

    def __init__(self, limit, reply="look"):
        self.limit, self.reply, self.answered, self.refused = limit, reply, [], 0

    async def sample(self, request):
        if sum(len(message.content) for message in request.messages) > self.limit:
            self.refused += 1
            raise PromptTooLong("too long")
        self.answered.append(request.messages)
        return Reply(self.reply)


def test_the_episode_goes_on_and_most_prompts_still_extend_the_last():
    endpoint = Narrow(1500)
    agent = Agent(turn_prompt="{step}: {observation}")
    episode = play(HOUSE, endpoint, agent, env_kwargs=ROOM)
    assert (episode.termination, len(episode.turns)) == ("turn_limit", STEPS)
    assert [turn.chat.prompt for turn in episode.turns] == endpoint.answered
    for step, prompt in enumerate(endpoint.answered, 1):
        shown = [int(m.content.partition(":")[0]) for m in prompt if m.role == "user"]
        assert shown == list(range(step - len(shown) + 1, step + 1))
        assert any(episode.instruction in message.content for message in prompt)
    new_starts = sum(b[: len(a)] != a for a, b in itertools.pairwise(endpoint.answered))
    assert 0 < new_starts == endpoint.refused <= STEPS / 4


def test_a_task_that_only_the_first_observation_stated_is_stated_again():
    endpoint = Narrow(700)
    episode = play(HOUSE, endpoint, Agent(system_prompt=""), env_kwargs=ROOM)
    assert endpoint.refused
    for prompt in endpoint.answered:
        assert "".join(message.content for message in prompt).count(episode.instruction) == 1


@pytest.mark.parametrize(("limit", "trims", "has_turns"), [(1500, False, True), (50, True, False)])
def test_the_episode_ends_if_asked_or_if_no_history_is_left(limit, trims, has_turns):
    episode = play(HOUSE, Narrow(limit), Agent(trim_history=trims), env_kwargs=ROOM)
    assert (episode.termination, bool(episode.turns)) == ("prompt_limit", has_turns)


def test_a_memorys_note_goes_last():
    class Wordy(Memory):
        async def recall(self, moment):
            return Recall(moment.moves, "so far " * 50 * len(moment.moves))

    endpoint = Narrow(2000)
    episode = play(HOUSE, endpoint, Agent(memory=Wordy()), env_kwargs=ROOM)
    assert episode.termination == "turn_limit"
    has_note = ["so far" in prompt[1].content for prompt in endpoint.answered[1:]]
    assert has_note[0]
    assert not has_note[-1]
    assert all(len(p) == 2 for p in endpoint.answered if "so far" not in p[1].content)


def test_the_request_for_a_summary_is_trimmed_too():
    agent = Agent(memory=RunningSummary(every=20))
    episode = play(HOUSE, Narrow(1500), agent, env_kwargs=ROOM)
    assert episode.termination == "turn_limit"
    assert sum(turn.aside for turn in episode.turns) == 1


def test_each_seat_of_a_game_is_trimmed():
    roomy = Narrow(10**6, "pass")
    whole = play("envhub/Negotiation-v0", roomy, Agent(), MultiAgent)
    sizes = [sum(len(message.content) for message in prompt) for prompt in roomy.answered]
    narrow = Narrow(max(sizes) - 1, "pass")
    trimmed = play("envhub/Negotiation-v0", narrow, Agent(), MultiAgent)
    assert narrow.refused
    assert (trimmed.termination, len(trimmed.turns)) == (whole.termination, len(whole.turns))


@pytest.mark.parametrize(("context", "limit"), [(2048, 300), (316, None)])
def test_a_local_model_keeps_to_either_limit_with_room_for_its_reply(context, limit):
    sampler = TransformersSampler(tiny_policy(max_position_embeddings=context))
    agent = Agent(system_prompt="", max_tokens=16, max_prompt_tokens=limit)
    lake = {"max_episode_steps": 12}
    episode = play("envhub/FrozenLake-v0", sampler, agent, env_kwargs=lake)
    assert episode.termination == "turn_limit"
    sizes = [len(turn.tokens.prompt_ids) for turn in episode.turns]
    assert sizes != sorted(sizes)
    assert max(sizes) <= 300
