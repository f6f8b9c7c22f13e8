import copy
import pickle
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from envhub import Fault, TextSpace

SHOP = "envhub:envhub/WebShop-v0"
MODES = [
    ("sync", {}),
    ("sync", {"observation_mode": "different"}),
    ("async", {}),
    ("async", {"copy": False}),
    ("async", {"context": "spawn"}),
    ("async", {"shared_memory": False}),
    ("async", {"observation_mode": "different"}),
]


@pytest.mark.parametrize(("mode", "settings"), MODES, ids=str)
def test_a_vector_gives_what_single_environments_give(mode, settings):
    vector = gym.make_vec(SHOP, 2, mode, settings, num_prev_actions=1)
    singles = [gym.make(SHOP, num_prev_actions=1) for _ in range(2)]
    observations, _ = vector.reset(seed=4)
    assert observations == tuple(env.reset(seed=4 + n)[0] for n, env in enumerate(singles))
    actions = ("買 🙂 \x00 \ud800", "")
    while True:
        observations, rewards, terminated, _, infos = vector.step(actions)
        expected = [env.step(action) for env, action in zip(singles, actions, strict=True)]
        assert observations == tuple(outcome[0] for outcome in expected)
        assert list(infos["actions"]) == [outcome[4]["actions"] for outcome in expected]
        if terminated.all():
            break
        actions = tuple(env.unwrapped.expert_action() for env in singles)
    assert rewards.tolist() == infos["score"].tolist() == [1.0, 1.0]
    assert tuple(observations) in vector.observation_space
    vector.close()


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("autoreset", list(AutoresetMode))
def test_every_autoreset_mode(mode, autoreset):
    vector = gym.make_vec(SHOP, 2, mode, {"autoreset_mode": autoreset}, max_episode_steps=1)
    vector.reset(seed=0)
    observations, _, _, truncated, infos = vector.step(("search[socks]", "search[lamps]"))
    ending = infos["final_obs"] if autoreset == AutoresetMode.SAME_STEP else observations
    assert all("Page 1" in page for page in ending)
    if autoreset == AutoresetMode.NEXT_STEP:
        observations, *_ = vector.step(("", ""))
    elif autoreset == AutoresetMode.DISABLED:
        observations, _ = vector.reset(options={"reset_mask": truncated})
    assert all(page.startswith("WebShop") for page in observations)
    vector.close()


class Echo(gym.Env):
    observation_space = gym.spaces.Dict(text=TextSpace(shared_bytes=4))
    action_space = TextSpace()

    def reset(self, *, seed=None, options=None):
        return {"text": ""}, {}

    def step(self, action):
        return {"text": action}, 0.0, False, False, {}


@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_shared_memory_inside_a_dict_and_at_its_limit():
    vector = gym.vector.AsyncVectorEnv([Echo])
    assert vector.reset()[0] == {"text": ("",)}
    assert vector.step(("éé",))[0] == {"text": ("éé",)}
    with pytest.raises(Fault, match="shared_memory"):
        vector.step(("ééé",))
    vector.close(terminate=True)


def test_samples_are_seeded_members():
    first, second = (
        [space.sample() for _ in range(20)] for space in (TextSpace(seed=1), TextSpace(seed=1))
    )
    assert first == second
    assert all(type(text) is str for text in first)
    assert ("" in TextSpace(), b"" in TextSpace()) == (True, False)


def test_a_phones_space_is_a_box_that_takes_no_memory():
    gym.make("envhub/Mobile-v0")
    tracemalloc.start()
    space = gym.make("envhub/Mobile-v0").observation_space["image"]
    space.seed(1)
    copies = [copy.deepcopy(space), pickle.loads(pickle.dumps(space))]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1 << 20
    plain = gym.spaces.Box(0, 255, (1600, 720, 3), np.uint8, seed=1)
    assert plain == space == copies[0]
    assert np.array_equal(plain.sample(), copies[1].sample())


def test_a_vector_of_phones_gives_their_screenshots():
    vector = gym.make_vec("envhub/Mobile-v0", 2, "async", width=180)
    observations, _ = vector.reset(seed=0)
    vector.close()
    single, _ = gym.make("envhub/Mobile-v0", width=180).reset(seed=1)
    assert observations in vector.observation_space
    assert np.array_equal(observations["image"][1], single["image"])
