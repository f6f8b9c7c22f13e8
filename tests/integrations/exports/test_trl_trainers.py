"""TRL's own trainers take a step on an export, with the loss on the same tokens as in ours."""

from dataclasses import replace

import datasets
import pytest
import torch
import transformers
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from envhub.agents import Agent, EpisodeStore, TaggedAction, ToolCalls
from envhub.cli import main
from envhub.integrations.datasets import SampleFile
from envhub.integrations.exports import convert
from envhub.integrations.transformers import Policy
from envhub.lightning_modules import PairDataModule
from envhub.lightning_modules.offline import tokenise
from tests.support.samples import LAMPS, collect
from tests.support.scripts import Script, play
from tests.support.strands_parts import call
from tests.support.sums import SUMS
from tests.support.templates import template_policy
from tests.support.vision import save_vision_model

ADD = call("add", a=0.3, b=2)  # a number that `datasets` would change
SPELL = call("spell", digit=2, case="upper")
STORIES = {  # an agent, the replies of a better episode, and the second reply of a worse one
    "window": (Agent(history=1), ["spell[0]", "spell[1]", "spell[2]", "answer[2]"], "answer[3]"),
    "calls": (Agent(reply_format=ToolCalls()), [ADD, SPELL, "2"], "3"),
    "reasoning": (
        Agent(reply_format=ToolCalls()),
        [f"<think>Add.</think>{ADD}", f"<think>Spell.</think>{SPELL}", "<think>Done.</think>2"],
        "<think>Guess.</think>3",
    ),
    "tags": (
        Agent(reply_format=TaggedAction()),
        [f"<think>Hm.</think><action>{a}</action>" for a in ("spell[0]", "answer[2]")],
        "<think>No.</think><action>answer[3]</action>",
    ),
    "remarks": (Agent(reply_format=ToolCalls()), [f"First this.\n{ADD}", "2"], "3"),
}
ALL = tuple(STORIES)


def case(template, fitted, stories, *marks):
    name = f"{template}-{'fitted' if fitted else 'common'}"
    return pytest.param(template, fitted, stories, marks=marks, id=name)


THOROUGH = pytest.mark.thorough
FAMILIES = pytest.mark.parametrize(
    ("template", "fitted", "stories"),
    [
        case("qwen3", False, ALL),
        case("gptoss", False, ("window", "calls", "reasoning")),
        case("gemma3", True, ALL),
        case("qwen2_5", False, ("window", "calls", "tags", "remarks"), THOROUGH),
        case("llama3_1", False, ("window", "calls", "tags"), THOROUGH),
        case("mistral_medium_3_5", False, ("window", "calls", "reasoning", "remarks"), THOROUGH),
        *(case(name, False, ALL, THOROUGH) for name in ("qwen3_5_think", "glm4moe")),
        *(
            case(name, True, ALL, THOROUGH)
            for name in (
                *("qwen2_5", "qwen3", "qwen3_5_think", "llama3_1", "mistral"),
                *("mistral_medium_3_5", "gemma4_v5", "glm4moe", "gptoss"),
            )
        ),
    ],
)


def stored(folder, stories):
    """A store with a better and a worse episode of each story, which has a task of its own."""
    with EpisodeStore(folder / "episodes.sqlite", create=True) as store:
        for seed, (agent, replies, mistake) in enumerate(stories):
            played = [play(SUMS, Script(*r), agent) for r in (replies, [replies[0], mistake])]
            store.add([replace(e, task=replace(e.task, seed=seed)) for e in played])
    return store.path


def our_dataset(store):
    paths = [f"--input={store}", f"--output={store.with_name('ours.jsonl')}"]
    assert main(["dataset", "build", *paths, "--val-fraction=0"]) == 0
    return store.with_name("ours.jsonl")


def trained(model, store, /, **options):
    """TRL's trainer, after one step on the export. Only its limit on tokens is lifted."""
    folder = store.parent
    convert(store, output=folder / "trl.jsonl", format="trl", **options)
    rows = datasets.load_dataset(
        "json", data_files=str(folder / "trl.jsonl"), split="train", cache_dir=str(folder / "cache")
    )
    trainer, config = (DPOTrainer, DPOConfig) if options.get("pairs") else (SFTTrainer, SFTConfig)
    args = config(
        str(folder / "run"),
        max_length=None,
        max_steps=1,
        per_device_train_batch_size=2,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
    )
    made = trainer(str(model), args=args, train_dataset=rows)
    before = made.model.lm_head.weight.clone()
    assert made.train().training_loss > 0
    assert not torch.equal(made.model.lm_head.weight, before)
    return made


def assert_same_turn(policy, prompt, reply, record):
    """The same tokens, but for what a template puts after a reply's end, and GLM's missing end."""
    text = policy.tokenizer.decode
    end = text(record.response_ids[-1])
    ours = text(record.response_ids)
    assert text(reply).removesuffix("\n") == ours.removesuffix(
        end if end in ("<|user|>", "<|observation|>") else ""
    )
    assert reply[: len(record.response_ids) - 1] == [*record.response_ids[:-1]]
    if "analysis" not in text(record.prompt_ids).partition("<|start|>user")[2]:  # gpt-oss drops it
        assert text(prompt) == text(record.prompt_ids)


def loss_split(batch):
    """The first row's tokens before the loss, and those with loss, which must be all the rest."""
    [labels] = batch["labels"].tolist()
    start = next(place for place, label in enumerate(labels) if label != -100)
    return batch["input_ids"][0, :start].tolist(), labels[start:]


def assert_same_sft(policy, trainer, store, options=None):
    file = SampleFile(our_dataset(store))
    ours = [r for e in file.demonstrations for r in tokenise(file.read(e), policy, options)]
    for row, record in zip(trainer.train_dataset, ours, strict=True):
        assert_same_turn(policy, *loss_split(trainer.data_collator([row])), record)


@FAMILIES
def test_sft_has_loss_on_the_tokens_of_ours(tmp_path, template, fitted, stories):
    (policy := template_policy(template)).save(model := tmp_path / "model")
    store = stored(tmp_path, map(STORIES.get, stories))
    assert_same_sft(policy, trained(model, store, model=model if fitted else None), store)


@FAMILIES
def test_dpo_has_our_pairs_at_their_first_difference(tmp_path, template, fitted, stories):
    (policy := template_policy(template)).save(model := tmp_path / "model")
    store = stored(tmp_path, map(STORIES.get, stories))
    trainer = trained(model, store, pairs=True, model=model if fitted else None)
    feed = PairDataModule(str(our_dataset(store))).train_dataloader()
    for row, pick in zip(trainer.train_dataset, feed.picks, strict=True):
        better, worse = ([*tokenise(feed.file.read(episode), policy)] for episode in pick)
        assert better[0].ids == worse[0].ids  # so the first turn cancels out of our loss
        assert_same_turn(policy, row["prompt_ids"], row["chosen_ids"], better[1])
        assert_same_turn(policy, row["prompt_ids"], row["rejected_ids"], worse[1])


def test_no_observation_has_loss_if_a_template_shows_only_the_latest_reasoning(tmp_path):
    (policy := template_policy("lfm2_v3")).save(model := tmp_path / "model")
    trainer = trained(model, stored(tmp_path, [STORIES["tags"]]), model=model)
    _, learnt = loss_split(trainer.data_collator([trainer.train_dataset[1]]))
    assert policy.tokenizer.decode(learnt) == f"{STORIES['tags'][1][1]}<|im_end|>\n"


def test_the_templates_options_go_with_each_row(tmp_path):
    (policy := template_policy("qwen3")).save(model := tmp_path / "model")
    options = {"enable_thinking": False}
    store = stored(tmp_path, [(Agent(chat_template_kwargs=options), *STORIES["window"][1:])])
    assert_same_sft(policy, trained(model, store), store, options)


def test_images_take_trls_vision_path(tmp_path):
    model = save_vision_model(tmp_path / "model", "idefics3")
    processor = transformers.AutoProcessor.from_pretrained(model)
    processor.chat_template = processor.tokenizer.chat_template
    processor.save_pretrained(model)
    store = collect(tmp_path, LAMPS, tasks=1)
    trainer = trained(model, store, images=True)
    assert_same_sft(Policy.load(model), trainer, store)
    pairs = trained(model, store, images=True, pairs=True)
    assert pairs.data_collator([pairs.train_dataset[0]])["pixel_values"].shape[0] == 2
