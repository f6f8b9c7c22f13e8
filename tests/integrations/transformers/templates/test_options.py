"""`chat_template_kwargs`, on its way from a flag or a config to the prompt."""

import httpx
import pytest

from envhub import ConfigError
from envhub.agents import Agent, EpisodeStore, TaggedAction
from envhub.cli import lightning, main
from envhub.integrations.transformers import TransformersSampler
from envhub.lightning_modules import offline
from tests.integrations.datasets.inputs import write_rows
from tests.integrations.server.test_chat import serving
from tests.support.samples import SFT
from tests.support.scripts import Script, play
from tests.support.sums import SUMS
from tests.support.templates import reciter, template_policy, template_source

NO_THINKING = {"enable_thinking": False}
CLOSED = "assistant\n<think>\n\n</think>\n\n"


def test_a_tagged_action_is_well_formed_when_the_prompt_has_closed_the_reasoning():
    policy = reciter(template_source("qwen3"), ["<action>answer[2]</action>", "<|im_end|>"])
    for options in (NO_THINKING, None):
        agent = Agent(reply_format=TaggedAction(), chat_template_kwargs=options, temperature=0)
        [turn] = play(SUMS, TransformersSampler(policy), agent).turns
        assert turn.well_formed == bool(options)


def test_sft_uses_the_options_and_the_model_carries_them_until_a_flag_overrides(
    tmp_path, monkeypatch
):
    policy = template_policy("qwen3")
    policy.save(tmp_path / "start")
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    write_rows(tmp_path / "chats.jsonl", [{"messages": messages}])
    records = []
    tokenise = offline.tokenise
    monkeypatch.setattr(
        offline, "tokenise", lambda *a: records.extend(tokenise(*a)) or tokenise(*a)
    )
    flags = [f"--model.policy={tmp_path / 'start'}", f"--data.path={tmp_path / 'chats.jsonl'}"]
    flags += [f"--trainer.default_root_dir={tmp_path / 'run'}", "--trainer.max_steps=1"]
    flags += ["--model.agent.chat_template_kwargs={enable_thinking: false}"]
    assert lightning(["fit", f"--config={SFT}", "--trainer.accelerator=cpu", *flags]) == 0
    assert policy.tokenizer.decode(records[0].prompt_ids).endswith(CLOSED)
    assert policy.tokenizer.decode(records[0].response_ids) == "Hi<|im_end|>"
    for name, more in (("saved", []), ("flag", ["--chat-template-kwargs=enable_thinking=true"])):
        store = tmp_path / f"{name}.sqlite"
        flags = [
            f"--model={tmp_path / 'run/model'}",
            "--tasks=1",
            "--max-tokens=1",
            "--max-steps=1",
        ]
        assert main(["rollout", SUMS, f"--output={store}", *flags, *more]) == 0
        [entry] = EpisodeStore(store).entries()
        prompt = policy.tokenizer.decode(entry.episode.turns[0].tokens.prompt_ids)
        assert prompt.endswith(CLOSED) == (name == "saved")


def test_a_client_of_the_server_gives_options():
    body = {"messages": [{"role": "user", "content": "Hi"}], "chat_template_kwargs": NO_THINKING}
    with serving(sampler := Script("Hello")) as (url, _):
        httpx.post(f"{url}/v1/chat/completions", json=body, trust_env=False).raise_for_status()
    assert sampler.requests[0].chat_template_kwargs == NO_THINKING


def test_options_must_be_json():
    with pytest.raises(ConfigError, match="chat_template_kwargs must be JSON"):
        Agent(chat_template_kwargs={"a": object()})
