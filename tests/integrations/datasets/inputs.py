"""Small inputs of every kind, and a short way to build from them."""

import gzip
import json
import re

import gymnasium as gym
import numpy as np
import pytest

from envhub import DataError
from envhub.gui.env import GuiEnv
from envhub.gui.screen import Screen, ViewNode
from envhub.images import Image
from envhub.integrations.datasets import BuildSettings, SampleFile, build_dataset, validate_dataset

FORMATS = ("openai_messages", "prompt_response", "full_trajectory")
SIZE = (54, 120)


class Dimmer(GuiEnv):
    """A screen that is darker after each action."""

    source, simulated, apps = "toy", True, ("Dimmer",)

    def __init__(self, split="train"):
        super().__init__(split, SIZE)
        self.tasks = ["dim"]

    def _start(self, task):
        self.steps = 0
        return "Dim the screen."

    def _look(self):
        return Screen("Dimmer", ViewNode((0, 0, *SIZE), text="Dim", clickable=True))

    def _draw(self):
        return np.full((SIZE[1], SIZE[0], 3), 255 - self.steps, np.uint8)

    def _perform(self, action):
        self.steps += 1
        return {"ask_user": "A lot."}.get(action.action_type)

    def _judge(self):
        return 1.0


DIMMER = "Dimmer-v0"
gym.register(DIMMER, Dimmer, max_episode_steps=9)


def shot(shade):
    return Image.of(np.full((SIZE[1], SIZE[0], 3), shade, np.uint8))


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def rows_in(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def chat(*texts, **fields):
    roles = ("user", "assistant") * len(texts)
    talk = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"messages": talk, **fields}


def logged(*actions, prediction="Thought: Go on.\nAction: {}"):
    return [
        {"task_goal": "Set an alarm", "step": n, "prediction": prediction, "action": action}
        for n, action in enumerate(actions, 1)
    ]


def tap(x=27, y=60):
    return {"action_type": "click", "x": x, "y": y}


def write_log(folder, steps, result="score: 1.0\nreason: done"):
    (folder / "screenshots").mkdir(parents=True)
    (folder / "traj.json").write_text(json.dumps({"0": {"tools": None, "traj": steps}}, indent=4))
    for number in range(1, len(steps) + 1):
        (folder / f"screenshots/{folder.name}-0-{number}.png").write_bytes(shot(number).data)
    if result:
        (folder / "result.txt").write_bytes(result.encode())
    return folder


def write_bundle(path, runs):
    path.write_bytes(gzip.compress(json.dumps(runs).encode()))
    return path


def samples_in(path):
    file = SampleFile(path)
    return [sample for episode in file.demonstrations for sample in file.read(episode)]


def built(source, folder, **settings):
    """The samples that a trainer would read, and the build's account."""
    stats = build_dataset(source, output := folder / "out/set.jsonl", BuildSettings(**settings))
    assert stats.total_steps == stats.written_steps + stats.skipped.total()
    return samples_in(output), stats


def arguments_of(sample):
    return json.loads(sample.reply.content.split("<tool_call>")[1].split("</tool")[0])["arguments"]


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def reply(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def said(speaker, text, **fields):
    return {"from": speaker, "value": text, **fields}


def talk(sample):
    return [(message.role, message.content) for message in (*sample.prompt, sample.reply)]


def read_everywhere(rows, folder):
    """The rows' samples, which must be the same when read directly and from each output format."""
    samples = samples_in(path := write_rows(folder / "in.jsonl", rows))
    assert validate_dataset(path).errors == []
    for name in FORMATS:
        assert built(path, folder, output_format=name)[0] == samples, name
    return samples


def assert_refused(row, cause, folder):
    """The build, a trainer and the check all name the row's line and the cause."""
    path = write_rows(folder / "in.jsonl", [chat("a", "b"), row])
    message = rf"in\.jsonl, line 2: .*{cause}"
    for read in (samples_in, lambda path: built(path, folder)):
        with pytest.raises(DataError, match=message):
            read(path)
    [error] = validate_dataset(path).errors
    assert re.search(message, error)
