"""The parts of scaling out that need neither vLLM nor a second process. See also tests/scale."""

import random

import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention.flex_attention import create_mask

from envhub.agents import Group, TokenRecord, Trajectory
from envhub.cli import lightning, main
from envhub.integrations.ranks import Ranks
from envhub.integrations.transformers import TransformersSampler
from envhub.integrations.transformers.forward.flex import tree_mask
from envhub.io.files import recover
from envhub.lightning_modules import TaskDataModule
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.packer import Packer
from envhub.lightning_modules.packing.tree import PrefixTree
from tests.support.runs import metrics, weights
from tests.support.tiny import tiny_policy
from tests.support.toys import make_turn


class StaleSampler(TransformersSampler):
    """Keeps a copy of the first weights, and takes no others."""

    def __init__(self, policy, dtype=None):
        super().__init__(policy, torch.float64)

    def update_weights(self, version):
        self._version = version


def random_sequences(rng, count, longest):
    sequences = [()]
    for _ in range(count):
        parent = rng.choice(sequences)
        kept = parent[: rng.choice([len(parent), rng.randint(0, len(parent))])]
        sequences.append((*kept, *rng.choices(range(600), k=rng.randint(1, longest))))
    return sequences[1:]


@settings(max_examples=25)
@given(st.integers(0, 1000), st.sampled_from([3, 100, 400]))
def test_the_block_mask_is_the_dense_one_and_lists_only_blocks_that_are_seen(seed, longest):
    tree = PrefixTree.of(random_sequences(random.Random(seed), 6, longest))
    size = 128 * -(-len(tree) // 128)
    dense = torch.eye(size, dtype=torch.bool)
    for path in map(torch.tensor, tree.paths.values()):
        dense[path[:, None], path] |= torch.ones(len(path), len(path), dtype=torch.bool).tril()
    mask = tree_mask(torch.tensor([*tree.ends, *range(len(tree) + 1, size + 1)]))
    assert create_mask(mask.mask_mod, 1, 1, size, size, "cpu")[0, 0].equal(dense)

    def listed(counts, indices):
        return {(q, k) for q, n in enumerate(counts[0, 0]) for k in indices[0, 0, q, :n].tolist()}

    blocks = dense.view(size // 128, 128, size // 128, 128)
    full, seen = (
        {*map(tuple, b.nonzero().tolist())} for b in (blocks.all((1, 3)), blocks.any((1, 3)))
    )
    assert listed(mask.full_kv_num_blocks, mask.full_kv_indices) == full
    assert listed(mask.kv_num_blocks, mask.kv_indices) == seen - full


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize(("turns", "budget"), [(1, 500), (60, 500), (60, 100_000)])
def test_ranks_get_equal_numbers_of_packs_and_about_equal_tokens(count, turns, budget):
    sequences, policy = random_sequences(random.Random(0), turns, 40), tiny_policy()
    records = [TokenRecord(suffix=ids, response_ids=(1,), logprobs=(0.0,)) for ids in sequences]
    group, shares = [Trajectory((make_turn(tokens=record),)) for record in records], []
    for index in range(count):
        policy.ranks = Ranks(index, count)
        batch = Batch(Packer(policy, budget), [group], torch.device("cpu"))
        shares.append(batch.own(batch.parts))
    assert len({*map(len, shares)}) == 1
    assert sorted(p for share in shares for part in share for p in part.places.tolist()) == [
        *range(turns)
    ]
    tokens = [sum(len(part.pack.tree) for part in share) for share in shares]
    assert max(tokens) <= sum(tokens) / count + max(map(len, sequences))


def test_draws_that_run_ahead_are_not_in_a_checkpoint():
    feed, resumed = (
        TaskDataModule("envhub/FrozenLake-v0", groups=3).train_dataloader() for _ in "ab"
    )
    first, second, _ = (feed.draw("envhub/FrozenLake-v0", 0) for _ in range(3))
    feed.commit([Group(task, ()) for task in first])
    resumed.go_to(feed.position())
    assert resumed.draw("envhub/FrozenLake-v0", 0) == second != first


def test_stale_weights_stop_the_run_and_fail_the_preflight(command, tmp_path, capsys):
    args = command(f"--model.sampler={__name__}.StaleSampler", "--trainer.precision=32-true")
    assert lightning([*args, "--checkpoint_every=1"]) == 1
    assert "its weights are stale" in capsys.readouterr().err
    assert (tmp_path / "run/checkpoints/last.ckpt").exists()
    assert lightning([*args, "--model.max_sampler_gap=10"]) == 0
    assert metrics(tmp_path / "run")[-1]["train/sampler_gap"] > 0.01
    assert main(["preflight", *args[1:]]) == 1
    assert "the check of the weight sync failed" in capsys.readouterr().err


def test_a_preflight_passes_and_leaves_the_runs_folder_as_it_was(command, tmp_path, capsys):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/metrics.csv").write_text("mine")
    assert main(["preflight", *command("--model.lora.rank=2", "--model.estimator=GAE")[1:]]) == 0
    checks = [line[4:16].strip() for line in capsys.readouterr().out.splitlines()[:-1]]
    assert checks == ["update", "packing", "weight sync", "checkpoint"]
    assert [(path.name, path.read_text()) for path in (tmp_path / "run").iterdir()] == [
        ("metrics.csv", "mine")
    ]


def test_a_checkpoint_is_exported_but_never_over_other_files(lake, tmp_path, capsys):
    assert lightning(lake("--model.lora.rank=2")) == 0
    export = ["export-model", str(tmp_path / "run"), "--output"]
    assert main([*export, str(tmp_path / "out")]) == 0
    assert weights(tmp_path / "out").equal(weights(tmp_path / "run/model"))
    assert main([*export, str(tmp_path)]) == 2
    assert "is in the way" in capsys.readouterr().err


def test_a_checkpoint_that_a_killed_writer_had_moved_aside_comes_back(tmp_path):
    (tmp_path / ".last.ckpt.12ab.old").mkdir()
    recover(tmp_path / "last.ckpt")
    assert [path.name for path in tmp_path.iterdir()] == ["last.ckpt"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_file_ends_up_in_the_resolved_config(lake, tmp_path, encoding):
    (tmp_path / "prompts.yaml").write_text("turn_prompt: |\r\n  Café: {observation}\r\n", encoding)
    assert (
        lightning(lake(f"--prompt_file={tmp_path / 'prompts.yaml'}", "--trainer.max_steps=1")) == 0
    )
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    agent = config["model"]["init_args"]["agent"]
    assert (agent["turn_prompt"], agent["system_prompt"]) == ("Café: {observation}\n", "")
    assert config["prompt_file"] is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("You are a shopper.", "must be YAML with system_prompt or turn_prompt"),
        ("turn_promt: x", "Did you mean 'turn_prompt'"),
        ("turn_prompt: {observation}", "put it in quotes"),
        ("turn_prompt: '{page}'", "unknown field {page}"),
    ],
)
def test_a_bad_prompt_file_is_refused(lake, tmp_path, capsys, text, message):
    (tmp_path / "prompts.yaml").write_text(text)
    assert lightning(lake(f"--prompt_file={tmp_path / 'prompts.yaml'}")) == 2
    assert message in capsys.readouterr().err
