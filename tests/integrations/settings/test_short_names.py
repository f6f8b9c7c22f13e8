from collections.abc import Iterable
from dataclasses import fields
from functools import partial

import pytest

from envhub.agents import Agent, BestOfN, Window
from envhub.integrations.datasets import BuildSettings
from envhub.integrations.datasets.build_job import BuildOverrides
from envhub.integrations.settings.groups import PromptSettings, SamplingSettings
from envhub.integrations.settings.short_names import build, maker


@pytest.mark.parametrize(
    "memory",
    [
        "window turns=7",
        ["Window", "turns=7"],
        ["envhub.agents:Window", "turns=7"],
        {"class_path": "envhub.agents.Window", "init_args": {"turns": 7}},
        {"class_path": "window", "init_args": {"turns": 7}},
        partial(Window, turns=7),
        Window(7),
    ],
)
def test_every_spelling_builds_the_same_object(memory):
    assert build("memory", memory) == Window(7)


class Passing(BestOfN):
    def __init__(self, envs, player, **settings):
        super().__init__(envs, player, **settings)


def test_a_part_that_passes_its_settings_on_takes_those_of_its_base():
    assert maker("workflow", [f"{__name__}:Passing", "n=3"]).keywords == {"n": 3}


class Hinted(BestOfN):
    def __init__(self, envs, player, hints: Iterable[str] = ()):
        super().__init__(envs, player)


def test_a_list_for_an_iterable_stays_a_list():
    assert maker("workflow", [f"{__name__}:Hinted", "hints=[a]"]).keywords == {"hints": ["a"]}


def test_the_settings_cover_the_classes_that_they_are_passed_to():
    agent = {*PromptSettings.model_fields, *SamplingSettings.model_fields}
    assert agent == {field.name for field in fields(Agent)}
    assert {*BuildOverrides.model_fields, "agent"} == {f.name for f in fields(BuildSettings)}
