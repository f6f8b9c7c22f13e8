"""SFT and DPO, against losses that are computed one plain row at a time."""

import copy
import json
import os
import signal
from itertools import chain

import pytest
import torch
import transformers
from lightning.pytorch import Callback

from envhub import DataError
from envhub.agents import EpisodeStore, Message
from envhub.cli import lightning, main
from envhub.integrations.datasets import Sample, SampleFile, build_dataset
from envhub.integrations.transformers import Policy
from envhub.lightning_modules import PairDataModule
from envhub.lightning_modules.offline import tokenise
from tests.integrations.datasets.inputs import chat, write_rows
from tests.support.runs import QUICKSTART, metrics, summary, weights
from tests.support.samples import DPO, LAKE, LAMPS, SFT, build, collect
from tests.support.tiny import plain_scores
from tests.support.vision import save_vision_model

SGD = ["--model.optimizer=SGD", "--model.optimizer.lr=0.1", "--model.max_grad_norm=null"]
WHOLE = ["--data.batch_size=99", "--model.pack_tokens=90"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return collect(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def data(store):
    return build(store)


@pytest.fixture
def fit(model, data, tmp_path):
    def fit(config, *flags, folder="run", status=0, verb="fit"):
        args = [verb, f"--config={config}", f"--model.policy={model}", f"--data.path={data}"]
        args += ["--trainer.accelerator=cpu", "--trainer.precision=32-true"]
        args += [f"--trainer.default_root_dir={tmp_path / folder}", *flags]
        assert lightning(args) == status
        return tmp_path / folder

    return fit


def logprobs(policy, samples):
    return torch.cat([plain_scores(policy, record)[0] for record in tokenise(samples, policy)])


def assert_descends(policy, loss_of, run, steps):
    for row in metrics(run)[1:][:steps]:
        (loss := loss_of()).backward()
        assert row["train/loss"] == pytest.approx(loss.item(), abs=1e-4)
        for weight in policy.model.parameters():
            weight.data -= 0.1 * weight.grad
            weight.grad = None
    found = transformers.AutoModelForCausalLM.from_pretrained(run / "model").state_dict()
    torch.testing.assert_close(found, policy.model.state_dict(), atol=1e-5, rtol=0)


def test_sft_takes_the_plain_gradient_of_the_replies_alone(fit, model, data):
    run, policy = fit(SFT, *SGD, *WHOLE, "--trainer.max_steps=1"), Policy.load(model)
    episodes = [*map((file := SampleFile(data)).read, file.demonstrations)]
    assert_descends(
        policy, lambda: -torch.cat([logprobs(policy, e) for e in episodes]).mean(), run, 1
    )
    [record], row = tokenise(episodes[0][:1], policy), metrics(run)[1]
    assert policy.tokenizer.decode(record.response_ids) == f"{episodes[0][0].reply.content}<|end|>"
    assert row["tokens/computed"] < row["tokens/in_turns"]


def test_dpo_takes_the_plain_gradient_though_pairs_span_packs(fit, model, data):
    flags = ["--trainer.max_epochs=2", "--model.beta=0.5", "--model.sft_weight=0.3"]
    run, policy = fit(DPO, *SGD, *WHOLE, *flags), Policy.load(model)
    pairs, start = (
        PairDataModule(str(data), batch_size=99).train_dataloader().batch(0),
        copy.deepcopy(policy),
    )

    def reward(episode):
        return 0.5 * (logprobs(policy, episode) - logprobs(start, episode).detach()).sum()

    def loss():
        margins = torch.stack([reward(good) - reward(bad) for good, bad in pairs])
        likelihood = torch.cat([logprobs(policy, good) for good, _ in pairs]).mean()
        return -margins.sigmoid().log().mean() - 0.3 * likelihood

    assert_descends(policy, loss, run, 2)


@pytest.mark.parametrize("flags", [[], ["--model.lora.rank=4"]])
def test_dpo_raises_the_held_out_margin(fit, flags, tmp_path):
    shop = ["envhub/WebShop-v0", "--set=observation_mode=compact", "--max-steps=5", "--history=0"]
    data = build(collect(tmp_path, [*shop, "--system-prompt=", "--turn-prompt=Act."], tasks=24))
    result = summary(fit(DPO, "--model.optimizer.lr=3e-3", f"--data.path={data}", *flags))
    assert result["val_before"]["margin"] == pytest.approx(0, abs=1e-5)
    assert result["val_after"]["margin"] > 0.05


def test_dpo_leaves_out_the_whole_pair_of_a_long_sample(fit, model, tmp_path):
    def episode(task, score, *replies):
        texts = [text for reply in replies for text in (task, reply)]
        return chat(*texts, metadata={"task": task, "episode": f"{task}{score}", "score": score})

    short = [episode("a", 1, "up"), episode("a", 0, "down")]
    long = [episode("b", 1, "left", "up " * 200), episode("b", 0, "right")]
    runs = []
    for name, rows in {"short": short, "both": short + long}.items():
        write_rows(path := tmp_path / f"{name}.jsonl", rows)
        runs.append(fit(DPO, f"--data.path={path}", "--model.max_tokens=99", *SGD, folder=name))
    assert [metrics(run)[0]["train/too_long"] for run in runs] == pytest.approx([0, 3 / 5])
    assert weights(runs[0] / "model").equal(weights(runs[1] / "model"))


def test_a_preference_file_trains_on_its_own_pairs_and_last_replies(fit, model, tmp_path):
    opening = chat("Lost?", "yes", "Where to?")["messages"]
    sides = [("up", "down"), ("down", "left"), ("right", "up")]
    rows = [{"messages": opening, "chosen": good, "rejected": bad} for good, bad in sides]
    source = write_rows(tmp_path / "in.jsonl", rows)
    prompt = tuple(Message(**message) for message in opening)

    def scores(policy, text):
        return logprobs(policy, [Sample(prompt, Message("assistant", text))])

    start = Policy.load(model)
    policy = copy.deepcopy(start)

    def dpo_loss():
        ratio = {t: (scores(policy, t) - scores(start, t).detach()).sum() for t in chain(*sides)}
        margins = torch.stack([0.5 * (ratio[good] - ratio[bad]) for good, bad in sides])
        return -margins.sigmoid().log().mean()

    flags = [*SGD, *WHOLE, "--trainer.max_epochs=2", f"--data.val_path={source}"]
    run = fit(DPO, f"--data.path={source}", "--model.beta=0.5", *flags)
    assert_descends(policy, dpo_loss, run, 2)

    build_dataset(source, output := tmp_path / "pairs.jsonl")
    run = fit(SFT, f"--data.path={output}", *flags, folder="sft")
    assert_descends(start, lambda: -torch.cat([scores(start, t) for t, _ in sides]).mean(), run, 2)


def test_a_pair_is_the_better_and_the_worse_episode_of_one_task(tmp_path):
    scores = {"a": [0.5, 1, 0, 0.6, None], "b": [1, 1], "c": [0]}
    messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "!"}]
    rows = (
        {"messages": messages, "metadata": {"task": task, "episode": f"{task}{n}", "score": score}}
        for task, own in scores.items()
        for n, score in enumerate(own)
    )
    (path := tmp_path / "x.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def pairs(**settings):
        picks = PairDataModule(str(path), **settings).train_dataloader().picks
        return [(good.score, bad.score) for good, bad in picks]

    assert pairs() == pairs(min_gap=0.1) == [(1, 0), (0.6, 0.5)]
    assert pairs(min_gap=0.2) == pairs(pairs_per_task=1) == [(1, 0)]


def test_all_three_formats_train_and_two_give_the_same_weights(fit, store):
    runs = [
        fit(SFT, f"--data.path={build(store, name, f'--output-format={name}')}", folder=name)
        for name in ("openai_messages", "full_trajectory", "prompt_response")
    ]
    assert weights(runs[0] / "model").equal(weights(runs[1] / "model"))
    assert all(summary(r)["val_after"]["loss"] < summary(r)["val_before"]["loss"] for r in runs)


@pytest.mark.parametrize(("config", "kind"), [(SFT, "idefics3"), (DPO, "qwen3_vl")])
def test_a_vision_model_learns_from_screenshots(fit, tmp_path, config, kind):
    data = build(collect(tmp_path, LAMPS, tasks=8), "lamps", "--image-format=path")
    flags = [f"--model.policy={save_vision_model(tmp_path / 'model', kind)}", f"--data.path={data}"]
    run = fit(config, *flags, "--model.optimizer.lr=1e-3", "--trainer.max_epochs=3", *WHOLE[:1])
    assert metrics(run)[-1]["train/loss"] < metrics(run)[1]["train/loss"]
    policy, file = Policy.load(run / "model"), SampleFile(data)
    records = tokenise(file.read(file.demonstrations[0]), policy)
    assert [len(record.images) for record in records][:3] == [1, 2, 2]


class Terminate(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 4:
            os.kill(os.getpid(), signal.SIGTERM)


def test_a_stopped_run_resumes_exactly_and_keeps_models_on_the_way(fit, tmp_path):
    whole = fit(SFT, "--save_every=3", folder="whole")
    with pytest.raises(SystemExit, match="143"):
        fit(SFT, f"--trainer.callbacks={__name__}.Terminate")
    assert main(["export-model", str(tmp_path / "run"), f"--output={tmp_path / 'out'}"]) == 0
    fit(SFT, "--ckpt_path=last", "--data.batch_size=3", status=2)
    torch.manual_seed(1)  # the order comes from the checkpoint
    resumed = fit(SFT, "--ckpt_path=last", "--seed_everything=false")
    assert weights(resumed / "model").equal(weights(whole / "model"))
    assert not weights(tmp_path / "out").equal(weights(whole / "model"))
    assert sorted(path.name for path in (whole / "models").iterdir())[0] == "iteration-3"
    fit(SFT, f"--model.policy={whole / 'model'}", verb="validate")
    assert summary(resumed / "validate")["val"]["loss"] == summary(whole)["val_after"]["loss"]


def test_long_samples_are_counted_and_nothing_need_be_held_out(fit, data, tmp_path, capsys):
    (alone := tmp_path / "alone.jsonl").write_bytes(data.read_bytes())
    run = fit(SFT, f"--data.path={alone}", "--model.max_tokens=90", *WHOLE)
    assert 0 < metrics(run)[0]["train/too_long"] < 1
    assert "Nothing was held out" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("config", "flag", "message"),
    [
        (SFT, "--data.path=missing.jsonl", "missing.jsonl"),
        (SFT, "--data.min_score=2", "no episode with a score of at least 2"),
        (SFT, "--model.max_tokens=2", "more than 2 tokens"),
        (SFT, "--data={class_path: PairDataModule, init_args: {path: x}}", "needs a SampleData"),
        (SFT, f"--prompt_file={QUICKSTART}", "holds its own prompts"),
        (DPO, "--data.min_gap=2", "no two episodes of one task"),
        (DPO, "--model.beta=0", "beta must be"),
    ],
)
def test_a_mistake_is_named(fit, capsys, config, flag, message):
    with pytest.raises(AssertionError):
        fit(config, flag)
    assert message in capsys.readouterr().err


def test_a_held_out_part_without_a_pair_stops_only_a_run_that_named_it(tmp_path, caplog):
    rows = [chat("?", "yes", score=1), chat("?", "no", score=0)]
    path, val = write_rows(tmp_path / "x.jsonl", rows), tmp_path / "x.val.jsonl"
    write_rows(val, rows[:1])
    assert PairDataModule(str(path)).val_dataloader() is None
    assert "Nothing is held out" in caplog.text
    with pytest.raises(DataError, match="no two episodes"):
        PairDataModule(str(path), str(val)).val_dataloader()


@pytest.mark.parametrize("has_samples", [True, False])
def test_validation_plays_tasks_as_an_evaluation_would(fit, store, capsys, has_samples):
    data = build(store, "whole", "--val-fraction=0")
    play = ["--data.env=envhub/FrozenLake-v0", "--data.val_tasks=6", "--data.val_split=test"]
    play += ["--data.env_kwargs={observation_mode: local, max_episode_steps: 8}"]
    play += ["--model.agent={system_prompt: '', turn_prompt: '{observation}', history: 1}"]
    play += ["--model.agent.constrain=true", "--model.agent.temperature=0"]
    play += [] if has_samples else [f"--data.path={data}"]
    run = fit(SFT, *play, "--trainer.max_steps=4", "--trainer.val_check_interval=2")
    validated = [row for row in metrics(run) if "val/success" in row]
    assert [row["step"] for row in validated] == [0, 2, 4]
    assert ("val/loss" in validated[-1]) == has_samples
    assert f"success {summary(run)['val_after']['success']:.3f}" in capsys.readouterr().out

    flags = [f"--model={run / 'model'}", "--constrain", "--temperature=0", "--tasks=6"]
    assert main(["eval", *LAKE, *flags, f"--output={run / 'episodes.sqlite'}"]) == 0
    with EpisodeStore(run / "episodes.sqlite") as stored:
        validation, evaluation = (
            {e.task.id: [turn.action for turn in e.turns] for e in stored.episodes(**which)}
            for which in ({"phase": "val", "iteration": 4}, {"phase": "eval"})
        )
    assert len(validation) == 6
    assert validation == evaluation
