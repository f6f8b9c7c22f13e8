"""Using the simulated phone by the labels on its screen."""

import json

import gymnasium as gym

import envhub  # noqa: F401
from envhub.envs.mobile.tasks import TEMPLATES

FINISH = '{"action_type": "finished"}'


class Fingers:
    def __init__(self, **settings):
        settings = {"split": "all", "observation_mode": "text"} | settings
        self.env = gym.make("envhub/Mobile-v0", **settings)

    def begin(self, template, number=0, seed=None):
        task = f"{'test' if TEMPLATES[template].is_held_out else 'train'}/{template}/{number}"
        seed = number if seed is None else seed
        self.seen, self.info = self.env.reset(seed=seed, options={"task": task})
        self.is_over = False
        return self

    @property
    def text(self):
        return self.seen if isinstance(self.seen, str) else self.seen["text"]

    def send(self, action):
        self.seen, self.reward, *ends, self.info = self.env.step(action)
        self.is_over = any(ends)
        return self.reward

    def act(self, kind, **fields):
        self.send(json.dumps({"action_type": kind, **fields}))
        return self

    def labels(self):
        return [node.description or node.text for node in self.env.unwrapped.screen.elements]

    def tap(self, *labels):
        """For each label, the last element that starts with it."""
        for label in labels:
            places = [n for n, found in enumerate(self.labels()) if found.startswith(label)]
            self.act("click", index=places[-1])
        return self

    def follow_expert(self):
        actions = []
        while not self.is_over:
            actions.append(self.env.unwrapped.expert_action())
            self.send(actions[-1])
            assert self.info["valid"], self.text
        return actions
