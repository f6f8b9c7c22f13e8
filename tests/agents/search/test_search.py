import random
from collections import Counter
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
import pytest

from envhub import ConfigError
from envhub.agents import (
    MCTS,
    Agent,
    BeamSearch,
    BestOfN,
    Branching,
    DepthFirstSearch,
    EnvPool,
    GraphOfThoughts,
    ModelPlayer,
    ModelValue,
    Move,
    MultiTurn,
    RandomPlayer,
    RolloutEngine,
    RunningSummary,
    TokenBudget,
    Value,
    summarise,
)
from envhub.tools import register_task
from tests.support.scripts import Rule
from tests.support.sums import ROWS, SUMS

LAKE, SETTINGS = "envhub/FrozenLake-v0", {"max_episode_steps": 8}
GUIDED = [BeamSearch, DepthFirstSearch, GraphOfThoughts, MCTS]


def walker():
    return Rule(lambda r: random.Random(r.seed).choice(["up", "down", "left", "right"]))


def run(workflow, player=None, tasks=12, group_size=1, **settings):
    envs = EnvPool(LAKE, SETTINGS)
    made = workflow(envs, player or RandomPlayer(), **settings)
    return RolloutEngine().run(made, envs.sample_tasks(tasks), group_size=group_size)


def episodes(groups):
    return [episode for group in groups for episode in group.episodes]


def assert_replays(episode):
    env = gym.make(LAKE, **SETTINGS)
    observation, info = env.reset(seed=episode.task.seed, options={"task": episode.task.id})
    for turn in (turn for turn in episode.turns if not turn.aside):
        assert observation == turn.observation
        observation, reward, *_, info = env.step(turn.action)
        assert reward == turn.reward
    assert (observation, info["score"]) == (episode.last_observation, episode.score)


@pytest.mark.parametrize("search", [BestOfN, *GUIDED])
def test_a_search_beats_its_policy_with_real_episodes_that_are_marked(search):
    found = episodes(run(search, budget=300))
    for episode in found:
        assert_replays(episode)
    plain = summarise(episodes(run(MultiTurn)))
    assert summarise(found).success > plain.success + 0.3
    assert (summarise(found).look_ahead, plain.look_ahead) == (search.__name__, "")
    assert found == episodes(run(search, budget=300))


@pytest.mark.parametrize("budget", [1, 7, 40])
@pytest.mark.parametrize("value", [None, ModelValue(samples=2)], ids=["rollouts", "model"])
@pytest.mark.parametrize("search", GUIDED)
def test_moves_values_and_summaries_all_count_and_stay_within_the_budget(search, value, budget):
    player = ModelPlayer(sampler := walker(), Agent(memory=RunningSummary(every=2)))
    found = episodes(run(search, player, tasks=3, budget=budget, value=value))
    asked = Counter(request.task for request in sampler.requests)
    for episode in found:
        assert episode.model_calls == asked[episode.task] <= budget
        assert episode.success or episode.model_calls == budget
        assert_replays(episode)


@dataclass
class Nearness(Value):
    seen: Counter = field(default_factory=Counter)

    async def __call__(self, node, tree):
        self.seen[node.play.session.task, node.anchor] += 1
        cells = node.play.session.observation.split()
        (a, b), (c, d) = divmod(cells.index("P"), 4), divmod(cells.index("G"), 4)
        return 1 - (abs(a - c) + abs(b - d)) / 6


class Farness(Nearness):
    async def __call__(self, node, tree):
        return 1 - await super().__call__(node, tree)


@pytest.mark.parametrize("search", GUIDED)
def test_a_search_follows_its_value(search):
    good, bad = (
        summarise(episodes(run(search, tasks=24, samples=6, value=value)))
        for value in (Nearness(), Farness())
    )
    assert good.model_calls < 0.75 * bad.model_calls


def test_the_model_gives_the_value():
    def rule(request):
        if "How likely" not in (text := request.messages[-1].content):
            return random.Random(request.seed).choice(["up", "down"])
        return "I say 9." if text.rpartition("> ")[2].startswith("up") else "0"

    player = ModelPlayer(Rule(rule))
    envs = EnvPool("envhub/Sokoban-v0", {"max_episode_steps": 4})
    search = BeamSearch(envs, player, width=1, samples=12, value=ModelValue(), budget=54)
    [episode] = episodes(RolloutEngine().run(search, [envs.task(0)]))
    assert [turn.action for turn in episode.turns[:3]] == ["up"] * 3


def test_only_the_graph_values_each_state_once():
    for search, is_merged in [(GraphOfThoughts, True), (BeamSearch, False)]:
        run(search, value=(value := Farness()))
        assert (max(value.seen.values()) == 1) is is_merged


def test_best_of_n_stops_at_n_and_a_search_with_no_room_ends():
    for episode in episodes(run(BestOfN, n=1, budget=500)):
        assert episode.model_calls == len(episode.turns)
    player = ModelPlayer(walker(), Agent(memory=TokenBudget(1)))
    assert episodes(run(MCTS, player, tasks=1))[0].termination == "prompt_limit"


def assert_lineage(group):
    by_seed = {episode.seed: episode for episode in group.episodes}
    assert len(by_seed) == len(group.episodes)
    for episode in group.episodes:
        assert_replays(episode)
        if episode.parent is not None:
            shared = episode.fork_turn
            assert episode.turns[:shared] == by_seed[episode.parent].turns[:shared] != ()


def test_one_search_can_give_a_whole_group():
    groups = run(MCTS, tasks=4, group_size=6, leaves=True, budget=150)
    for group in groups:
        assert_lineage(group)
        scores = [episode.score for episode in group.episodes]
        assert (len(scores), scores) == (6, sorted(scores, reverse=True))
        assert sum(episode.model_calls for episode in group.episodes) == 150
    assert any(episode.parent for episode in episodes(groups))


@pytest.mark.parametrize(
    ("size", "copies"), [(8, [4, 4, 2, 2, 1]), (4, [2, 2, 1, 1, 1]), (1, [1] * 5)]
)
def test_branches_share_their_past_and_sample_it_once(size, copies):
    sampler, envs = walker(), EnvPool("envhub/Sokoban-v0", {"max_episode_steps": 5})
    branching = Branching(envs, ModelPlayer(sampler), at=[2, 4])
    [group] = RolloutEngine().run(branching, [envs.task(3)], group_size=size)
    assert group.copies == [copies] * size
    assert (
        len({r.seed for r in sampler.requests})
        == len(sampler.requests)
        == sum(size // n for n in copies)
    )


@pytest.mark.parametrize("size", [3, 8, 13])
def test_a_branching_group_is_full_however_early_its_episodes_end(size):
    for group in run(Branching, group_size=size):
        assert len(group.episodes) == size
        assert_lineage(group)


class Guesser:
    async def act(self, session, turns, seed):
        return Move(f"answer[{seed % 4}]" if turns else "spell[1]")


def picky(attempt):
    if attempt.answer == "3":
        raise ConnectionError
    return attempt.answer == "2"


register_task("Picky-v0", tasks=ROWS[:1], reward=picky, forkable=True)
register_task("Unforkable-v0", tasks=ROWS[:1])


def test_the_turns_to_branch_at_may_be_numpy_integers_but_not_negative():
    envs = EnvPool("envhub/Sokoban-v0", {"max_episode_steps": 3})
    branching = Branching(envs, RandomPlayer(), at=np.arange(1, 3))
    [group] = RolloutEngine().run(branching, [envs.task(3)], group_size=8)
    assert group.copies == [[4, 2, 1]] * 8
    with pytest.raises(ConfigError, match="Branching: at must be greater than or equal to 0"):
        Branching(envs, RandomPlayer(), at=[2, -1])


def test_forks_work_in_worker_processes_and_a_fault_ends_only_its_branch():
    with EnvPool(SUMS, isolation="process") as envs:
        [episode] = episodes(RolloutEngine().run(BestOfN(envs, Guesser()), [envs.task(0)]))
    assert [turn.action for turn in episode.turns] == ["spell[1]", "answer[2]"]
    with EnvPool("Picky-v0", isolation="thread") as envs:
        [group] = RolloutEngine().run(
            Branching(envs, Guesser(), [1]), [envs.task(0)], group_size=16
        )
    assert {episode.score for episode in group.episodes} == {None, 0, 1}


def test_an_environment_that_promises_no_copies_is_refused():
    envs = EnvPool("Unforkable-v0", isolation="inline")
    with pytest.raises(ConfigError, match="forkable"):
        RolloutEngine().run(BestOfN(envs, Guesser()), [envs.task(0)])
