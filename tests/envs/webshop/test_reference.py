"""Everything recorded from the original WebShop is reproduced."""

import json

import gymnasium as gym
import pytest

from envhub.envs.webshop.content.catalogue import open_catalogue
from envhub.envs.webshop.content.official import OfficialFiles
from envhub.envs.webshop.reward import score_purchase
from envhub.envs.webshop.text.analysis import analyse

pytestmark = pytest.mark.reference


@pytest.fixture(scope="module")
def folder(reference):
    return reference / "webshop"


@pytest.fixture(scope="module")
def catalogue(folder):
    return open_catalogue(OfficialFiles.find(folder / "data"))


@pytest.fixture(scope="module")
def products(catalogue):
    return {p.asin: p for p in map(catalogue.product, range(len(catalogue)))}


def records(path):
    with path.open(encoding="utf-8") as file:
        found = [json.loads(line) for line in file]
    assert found
    return found


def make(folder, **kwargs):
    return gym.make("envhub/WebShop-v0", data_dir=folder / "data", **{"split": "all", **kwargs})


def expected_actions(available):
    if available["has_search_bar"]:
        return ("search[<query>]",)
    return tuple(f"click[{label}]" for label in available["clickables"])


@pytest.mark.parametrize(
    ("mode", "key"), [("text", "observation"), ("text_rich", "observation_rich")]
)
def test_episodes(folder, mode, key):
    envs = {g: make(folder, goals=g, observation_mode=mode) for g in ("synthetic", "human")}
    episodes = [e for e in records(folder / "episodes.jsonl") if key in e["reset"]]
    assert episodes
    for episode in episodes:
        env = envs[episode["goal_set"]]
        observation, info = env.reset(
            seed=episode["id"], options={"task": str(episode["goal_index"])}
        )
        assert observation == episode["reset"][key]
        assert info["instruction"] == episode["goal"]["instruction_text"]
        assert info["actions"] == expected_actions(episode["reset"]["available_actions"])
        for step in episode["steps"]:
            observation, reward, terminated, truncated, info = env.step(step["action"])
            assert observation == step[key], (episode["id"], step["action"])
            assert (reward, terminated, truncated) == (step["reward"], step["done"], False)
            assert info["actions"] == expected_actions(step["available_actions"])
            assert info.get("reward_info") == step.get("reward_info")
            assert info.get("purchase") == step.get("purchase")


@pytest.mark.parametrize("prune_above", [0, 10**9], ids=["pruned", "exhaustive"])
def test_rankings(folder, catalogue, monkeypatch, prune_above):
    monkeypatch.setattr("envhub.envs.webshop.content.search._PRUNE_ABOVE_POSTINGS", prune_above)
    for case in records(folder / "search.jsonl"):
        terms = analyse(case["query"])
        positions, scores = catalogue.search.rank(terms, 50)
        assert terms == case["terms"]
        assert [catalogue.listing(position)[0] for position in positions] == case["asins"]
        assert scores.tolist() == pytest.approx(case["scores"], abs=1e-3)


def test_rewards(folder, catalogue, products):
    for case in records(folder / "rewards.jsonl"):
        goal = catalogue.goals[case["goal_set"]][case["goal_index"]]
        outcome = score_purchase(goal, products[case["asin"]], case["options"].values())
        assert outcome == (case["reward"], case["reward_info"]), case["id"]


def test_indexed_terms(folder, products):
    for case in records(folder / "data/index_terms.jsonl"):
        assert analyse(products[case["asin"]].searchable_text()) == case["terms"]


def test_prices(folder, products):
    recorded = json.loads((folder / "data/prices.json").read_bytes())
    assert {asin: product.price for asin, product in products.items()} == recorded


@pytest.mark.parametrize("name", ["synthetic", "human"])
def test_goals(folder, catalogue, name):
    recorded = records(folder / f"data/goals_{name}.jsonl")
    assert len(catalogue.goals[name]) == len(recorded)
    for goal, case in zip(catalogue.goals[name], recorded, strict=True):
        options = dict(goal.options) if name == "synthetic" else goal.options
        assert (goal.product.asin, goal.instruction) == (case["asin"], case["instruction_text"])
        assert (goal.attributes, options) == (case["attributes"], case["goal_options"])
        assert goal.price_cap == case["price_upper"]


def test_the_expert_wins_exactly_the_winnable_goals(folder):
    env = make(folder, split="test", max_episode_steps=15)
    won = []
    for task in env.unwrapped.tasks:
        env.reset(options={"task": task})
        terminated = False
        while not terminated:
            _, _, terminated, truncated, info = env.step(env.unwrapped.expert_action())
            assert info["valid"]
            assert not truncated
        won += [task] * info["success"]
    assert won == list(make(folder, split="test", winnable_only=True).unwrapped.tasks)
    assert 0 < len(won) < len(env.unwrapped.tasks)


def test_weights_are_the_originals(folder):
    recorded = [goal["weight"] for goal in records(folder / "data/goals_synthetic.jsonl")]
    assert make(folder, weighted=True).unwrapped.task_weights == pytest.approx(recorded)
    val = make(folder, weighted=True, split="val").unwrapped
    assert val.task_weights == pytest.approx([recorded[int(task)] for task in val.tasks])
