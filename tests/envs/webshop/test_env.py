"""Behaviour that the recordings don't reach, and all that is ours."""

import copy
import hashlib
import pickle
import random
import re

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

import envhub
from envhub.actions import fill_slots
from envhub.envs.webshop.commands import parse_action
from envhub.envs.webshop.expert import OptionSolver
from envhub.envs.webshop.reward import score_purchase
from tests.support.catalogues import ITEMS, item, write_catalogue
from tests.support.toys import SHOP, SMALL_SHOP

BUTTONS = ("click[back to search]", "click[next >]")


@pytest.fixture
def start(tmp_path):
    def start(items=ITEMS, goals="human", **kwargs):
        env = gym.make(
            SHOP, data_dir=write_catalogue(tmp_path, items), split="all", goals=goals, **kwargs
        )
        env.reset(seed=0)
        return env

    return start


def play(env, *actions):
    for action in actions:
        observation, _, _, _, info = env.step(action)
    return observation, info


def test_a_search_earns_by_the_rank_of_the_goals_product_and_only_for_a_gain():
    env, plain = gym.make(SHOP, search_reward=2), gym.make(SHOP)
    ranks = set()
    for task in env.unwrapped.tasks[:400:20]:
        instruction = env.reset(options={"task": task})[1]["instruction"]
        plain.reset(options={"task": task})
        good = plain.unwrapped.expert_action()
        plain.step(good)
        link, earned = plain.unwrapped.expert_action(), 0
        for search in ("search[zzz]", f"search[{instruction.split()[3]}]", good, good):
            (page, reward, *rest), (same, _, *same_rest) = env.step(search), plain.step(search)
            assert (page, rest) == (same, same_rest)
            products = [a for a in rest[-1]["actions"] if a not in BUTTONS]
            if link in products:
                ranks.add(rank := products.index(link) + 1)
                assert reward == pytest.approx(max(2 / rank - earned, 0))
            else:
                assert 0 <= reward <= 2 / 11
            earned += reward
        assert env.step(link)[1] == 0
        assert env.step("click[buy now]")[1] == play(plain, link, "click[buy now]")[1]["score"]
    assert {1, 2} <= ranks


def body(observation):
    return observation.split(" [SEP] ")[3:]


@given(st.text("ab[]\n\r ", max_size=10))
def test_actions_parse_as_the_greedy_pattern_does(action):
    match = re.match(r"(.+)\[(.+)\]", action)
    assert parse_action(action) == (match.groups() if match else ("", ""))


def test_a_purchase_and_its_breakdown(start):
    env = start()
    page, info = play(env, "search[WOOL]", "click[a1]", "click[black2626]", "click[m | l]")
    assert body(page)[:9] == [
        "< Prev",
        "size",
        "s",
        "m | l",
        "color",
        "red",
        "black2626",
        "Warm Wool Socks",
        "Price: $12.5",
    ]
    _, reward, terminated, _, info = env.step("click[buy now]")
    assert (reward, terminated, info["score"], info["success"]) == (2 / 3, True, 2 / 3, False)
    assert info["purchase"] == {
        "asin": "A1",
        "options": {"color": "black2626", "size": "m | l"},
        "price": 12.5,
    }
    assert (info["reward_info"]["r_option"], info["reward_info"]["r_att"]) == (0, 1)
    assert env.step("search[socks]")[1:3] == (0, True)


@pytest.mark.parametrize(
    "action",
    [
        "search[<a> warm]",
        "search[<c>]",
        "search[<r>]",  # fewer than 50 products
        "search[\ud800]",
        f"search[{' '.join(f'w{n}' for n in range(1025))}]",
        f"search[{'a' * 1_000_000}]",
        "[" * 1_000_000,
        "click[search]",
    ],
    ids=lambda action: ascii(action[:16]),
)
def test_where_the_original_raises_or_hangs_the_action_is_invalid(start, action):
    env = start()
    before, info = env.reset(seed=0)
    assert env.step(action) == (before, 0, False, False, info | {"valid": False})


def test_listings_and_random_results(start):
    assert body(play(start(), "search[<q> socks]")[0])[:6] == [
        "Page 1 (Total results: 2)", "Next >", "A1", "Warm Wool Socks", "$12.5", "A2",
    ]  # fmt: skip
    assert body(play(start(), "search[<c> garden extra]")[0])[2:] == ["A3", "Desk Lamp", "$100.0"]
    env, pages = gym.make(SHOP), []
    for seed in (1, 1, 2):
        env.reset(seed=seed, options={"task": env.unwrapped.tasks[0]})
        pages.append(play(env, "search[<r>]")[0])
    assert pages[0] == pages[1] != pages[2]


def test_the_original_guesses_the_page_from_its_address(start):
    page, _ = play(start(), "search[wool search_results]", "click[a1]", "click[< prev]")
    assert body(page) == ["Page 0 (Total results: 1)", "Next >"]
    page, _ = play(
        start(), "search[wool item_page]", "click[a1]", "click[reviews]", "click[< prev]"
    )
    assert body(page)[0] == "Page 1 (Total results: 1)"


def test_blank_text_and_awkward_options(start):
    options = {"Size": ["one", "a[b]c", ""], "Pack": ["one", "it's <é>"]}
    env = start(
        [item("A1", "Socks", options, full_description=" \n", small_description=["", "x", "\n"])]
    )
    assert body(play(env, "search[socks]", "click[a1]", "click[description]")[0]) == ["< Prev"]
    assert body(play(env, "click[< prev]", "click[features]")[0]) == ["< Prev", "", "x"]
    _, info = play(env, "click[< prev]")
    assert info["actions"][6:] == ("click[one]", "click[it's <é>]")
    page, _ = play(env, "click[one]", "click[it's <é>]", "click[buy now]")
    assert r'{"pack": "it\u0027s \u003c\u00e9\u003e"}' in page


def test_history_puts_earlier_pages_and_actions_first(start):
    plain, env = start(), start(num_prev_obs=1, num_prev_actions=2)
    actions = ["search[wool]", "oops", "click[a1]"]
    pages = [play(plain, action)[0] for action in actions]
    assert play(env, *actions)[0] == " [SEP] ".join(["oops", pages[1], "click[a1]", pages[2]])
    assert env.reset(seed=0) == plain.reset(seed=0)


def test_the_anchor_is_the_state_and_not_the_page(start):
    def anchor(*actions):
        return play(start(), *actions)[1]["anchor"]

    chosen = anchor("search[wool]", "click[a1]", "click[s]", "click[red]")
    assert chosen == anchor("search[socks]", "click[a1]", "click[red]", "click[s]")
    assert chosen != anchor("search[wool]", "click[a1]", "click[s]")


def test_an_anchor_on_the_observation_hides_the_chosen_options(start):
    def anchor(*actions):
        return play(start(anchor="observation", num_prev_actions=1), *actions)[1]["anchor"]

    opened = anchor("search[wool]", "click[a1]")
    assert opened == anchor("search[socks]", "click[a1]", "click[red]") != anchor("search[wool]")


def test_weighted_goals_show_in_the_source_and_must_be_synthetic(start):
    assert gym.make(SHOP, **SMALL_SHOP, weighted=True).reset(seed=0)[1]["source"].count("weighted")
    with pytest.raises(envhub.ConfigError, match="weighted is for synthetic goals"):
        start(weighted=True)


def test_compact_pages_tell_namesakes_apart(start):
    env = start(
        [item("A1", "Socks [new]", {"Size": ["s", "m"]}), item("A2", "Socks  new")],
        observation_mode="compact",
    )
    page, _ = play(env, "search[socks]")
    assert sorted(page.splitlines()) == ["socks new $12.5", "socks new a1 $12.5"]
    assert play(env, "click[socks new a1]")[0] == "socks new $12.5\nChoose a size: s, m"
    assert play(env, "click[m]")[0] == "socks new $12.5\nsize: m"


def test_the_winnable_filter_drops_the_colour_rules_victims(start):
    def instructions(env):
        return [env.reset(options={"task": task})[1]["instruction"] for task in env.unwrapped.tasks]

    everything = instructions(start(goals="synthetic"))
    assert len(everything) == 4
    assert instructions(start(goals="synthetic", winnable_only=True)) == [
        i for i in everything if "red" in i
    ]


def test_an_unknown_reset_option_is_not_ignored():
    with pytest.raises(envhub.ConfigError, match="no option 'session'"):
        gym.make(SHOP).reset(options={"session": 5})


def test_splits():
    def tasks(**kwargs):
        return [gym.make(SHOP, split=s, **kwargs).unwrapped.tasks for s in ("test", "val", "train")]

    test, val, train = tasks(split_by="goal")
    assert (test[0], test[-1], val[0], val[-1], train[0], train[-1]) == (
        "0",
        "499",
        "500",
        "1499",
        "1500",
        "3999",
    )
    env, products = gym.make(SHOP, split="all").unwrapped, []
    for split in tasks():
        goals = env._shop.catalogue.goals["synthetic"]
        products.append({goals[int(task)].product.asin for task in split})
    assert [*map(len, products), len(set.union(*products))] == [25, 25, 200, 250]


@pytest.mark.parametrize(
    "task", ["0", "01500", "-1", "4000", "\u0661\u0665\u0660\u0660", "²", "9" * 5000, 1500]
)
def test_a_task_outside_the_split_is_refused(task):
    with pytest.raises(envhub.ConfigError, match="'1500'"):
        gym.make(SHOP, split_by="goal").reset(options={"task": task})


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"observation_mode": "text_rich", "num_prev_obs": 2},
        SMALL_SHOP | {"suggest_query": True},
        {"num_products": 5000, "page_size": 2, "option_values": 5},
    ],
    ids=str,
)
def test_the_expert_wins_from_wherever_a_random_walk_ends(kwargs):
    env, rng = gym.make(SHOP, **kwargs | {"max_episode_steps": 25}), random.Random(0)
    for seed in range(100):
        _, info = env.reset(seed=seed)
        for _ in range(rng.randrange(10)):
            pattern = rng.choice([a for a in info["actions"] if a != "click[buy now]"])
            _, info = play(env, fill_slots(pattern, rng.choice(info["instruction"].split())))
        while not info["success"]:
            _, _, terminated, truncated, info = env.step(env.unwrapped.expert_action())
            assert (info["valid"], terminated, truncated) == (True, info["success"], False)


def test_attributes_options_and_price_each_matter():
    """The three look-alikes, bought with their best options, each miss one thing only."""
    env = gym.make(SHOP, split="all").unwrapped
    catalogue = env._shop.catalogue
    for task in env.tasks[:300]:
        goal, missed = catalogue.goals["synthetic"][int(task)], []
        for position in range(goal.position // 4 * 4, goal.position // 4 * 4 + 4):
            product = catalogue.product(position)
            options, _ = OptionSolver(product).best(goal)
            _, parts = score_purchase(goal, product, options.values())
            missed.append(
                [key for key in ("r_att", "r_option", "r_price", "r_type") if parts[key] < 1]
            )
        assert sorted(missed) == [[], ["r_att"], ["r_option"], ["r_price"]]


def test_generated_content_is_pinned():
    """Stored task ids and published scores depend on it. Changing it makes a new version."""
    env, digest = gym.make(SHOP, split="all"), hashlib.sha256()
    for task in env.unwrapped.tasks[:200]:
        env.reset(options={"task": task})
        digest.update(play(env, env.unwrapped.expert_action())[0].encode())
    assert digest.hexdigest()[:16] == "f6d51794247f1f72"


def test_copies_share_the_catalogue():
    env = gym.make(SHOP, num_products=5000)
    env.reset(seed=0)
    play(env, "search[socks]")
    assert len(pickle.dumps(env)) < 10_000
    for other in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert other.unwrapped._shop.catalogue is env.unwrapped._shop.catalogue


@pytest.mark.parametrize(
    "kwargs",
    [
        {"split": "dev"},
        {"goals": "human"},
        {"observation_mode": "html"},
        {"num_products": 0},
        {"page_size": 2.5},
        {"search_reward": -1},
        {"option_values": 6},
        {"winnable_only": "no"},
        {"look_alikes": 1, "data_dir": "."},
        {"data_dir": 3},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(kwargs):
    with pytest.raises(envhub.ConfigError, match=next(iter(kwargs))):
        gym.make(SHOP, **kwargs)
