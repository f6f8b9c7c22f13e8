"""Which results `compare` reuses when it is called from Python."""

from functools import partial

import gymnasium as gym

from envhub.agents import BestOfN
from envhub.comparison import compare

LAKE = "envhub/FrozenLake-v0"


def test_results_are_reused_only_if_all_their_code_is_in_modules(tmp_path):
    def is_reused(env, workflow=None):
        run = partial(compare, env, player="random", tasks=1, workflow=workflow, report=tmp_path)
        return run().checkpoints["random"]["store"] == run().checkpoints["random"]["store"]

    class InANotebook(BestOfN):
        pass

    def make(split="train"):
        return gym.make(LAKE, split=split).unwrapped

    gym.register("InANotebook-v0", make)
    assert is_reused(LAKE, partial(BestOfN, n=2))
    assert not is_reused(LAKE, partial(InANotebook, n=2))
    assert not is_reused("InANotebook-v0")
