"""The rows of `envhub export --format trl` read back as the turns that they came from."""

import datasets
import pytest

from envhub.agents import Agent, MobileUse, ToolCalls
from envhub.agents.sampling.reply_parts import parts_of
from envhub.integrations.exports import export
from tests.integrations.datasets.inputs import DIMMER, built, samples_in
from tests.support.scripts import Script, play
from tests.support.strands_parts import call
from tests.support.sums import SUMS

OPTIONS = {"enable_thinking": True}


def calling(*replies):
    agent = Agent(reply_format=ToolCalls(), chat_template_kwargs=OPTIONS)
    return play(SUMS, Script(*replies), agent, task=0)


def seen(messages, tools):
    def one(message):
        if message.role != "assistant":
            return message.role, message.content, message.images
        parts = parts_of(message, tools or None)
        return parts.reasoning, parts.text, [(c.name, c.arguments) for c in parts.calls]

    return [*map(one, messages)], [*tools]


def of_samples(samples):
    return [seen((*sample.prompt, sample.reply), sample.tools) for sample in samples]


def of_turns(turns):
    return [seen(turn.chat.messages, turn.chat.tools) for turn in turns]


@pytest.mark.parametrize("saved_as", ["export", "json", "parquet"])
def test_sft_rows_also_after_datasets_has_saved_them(saved_as, tmp_path):
    episode = calling(f"<think>Hm.</think>\n{call('add', a=1, b=None)}", call("add", a=2), "2")
    export([episode], path := tmp_path / "trl.jsonl", "trl")
    if saved_as != "export":
        loaded = datasets.Dataset.from_json(str(path), cache_dir=str(tmp_path / "cache"))
        getattr(loaded, f"to_{saved_as}")(path := tmp_path / f"saved.{saved_as}")
    samples, _ = built(path, tmp_path)
    assert of_samples(samples) == of_turns(episode.turns)
    assert [sample.template_options for sample in samples] == [OPTIONS] * 3


def test_pairs(tmp_path):
    better, worse = (calling(call("add", a=1, b=1), answer) for answer in ("2", "3"))
    export([better, worse], path := tmp_path / "trl.jsonl", "trl", pairs=True)
    samples, stats = built(path, tmp_path)
    assert of_samples(samples) == of_turns([better.turns[-1], worse.turns[-1]])
    assert (stats.written_pairs, samples_in(path)) == (1, samples)


def test_images(tmp_path):
    actions = [{"action": "wait"}, {"action": "terminate", "status": "success"}]
    replies = [f"<thinking>So.</thinking>\n{call('mobile_use', **action)}" for action in actions]
    episode = play(DIMMER, Script(*replies), Agent(reply_format=MobileUse()), task=0)
    export([episode], path := tmp_path / "trl.jsonl", "trl", images=True)
    samples, _ = built(path, tmp_path)
    assert any(message.images for message in samples[-1].prompt)
    assert of_samples(samples) == of_turns(episode.turns)
