"""Two ranks against one process. All the two-rank runs share one launch, under one deadline."""

import json

import pytest
import torch

from envhub.agents import EpisodeStore
from envhub.cli import main
from envhub.lightning_modules.checkpointing.checkpoint_io import SafeCheckpointIO
from tests.scale.launch import Process, free_port, small_policy, torchrun
from tests.support.runs import MIXED, metrics, weights
from tests.support.samples import DPO, SFT, build, collect

pytestmark = pytest.mark.scale

ZERO = [f"deepspeed_stage_{stage}" for stage in (1, 2, 3)]
OFFLOAD = [f"{name}_offload" for name in ZERO]
SCARCE = '--model.filters=[{"class_path": "tests.scale.parts.Scarce"}]'
LORA = ["--model.lora.rank=2", "--model.kl.weight=0.1", "--model.gradient_checkpointing=true"]
ADAM = ["--model.optimizer=AdamW", "--model.optimizer.lr=2e-3", "--model.optimizer.eps=1e-4"]
OFFLINE = ["--model.optimizer=SGD", "--model.optimizer.lr=0.1", "--trainer.max_steps=3"]
OFFLINE += ["--trainer.accelerator=cpu", "--trainer.precision=32-true", "--data.batch_size=3"]
ALGORITHMS = {
    "ppo": (
        ["--model.estimator=GAE", "--model.max_grad_norm=0.3", SCARCE],
        ["ddp", *ZERO, *OFFLOAD[1:]],
    ),
    "ppo_with_own_critic": (
        [
            *("--model.estimator=GAE", "--model.estimator.critic.model=policy", SCARCE),
            *("--model.lora.rank=2", "--model.kl.term=reward", "--model.mini_batch_size=10"),
        ],
        ["ddp", *ZERO],
    ),
    "grpo": (
        [
            "--model.kl.weight=0.1",
            "--model.epochs=2",
            "--model.loss=GSPO",
            "--model.freeze_layers=0.5",
        ],
        ["ddp", *ZERO],
    ),
    "gigpo": (
        [
            *("--model.estimator=GiGPO", *LORA, "--model.mini_batch_size=10"),
            *("--model.resample_rounds=1", "--model.replay.capacity=4", "--model.agent.history=1"),
        ],
        ["ddp", *ZERO],
    ),
    "distilled": (
        [*LORA, "--model.loss=tests.scale.parts.Measuring", SCARCE],
        ["ddp", *ZERO],
    ),
    "selfplay": (["--model.estimator=GiGPO"], ["ddp", ZERO[2]]),
    "selfplay_by_role": (
        ["--model.lora.rank=2", "--model.lora.roles=[player_1,player_2]"],
        ZERO[1:],
    ),
    "lamps": (["--model.freeze_vision=false"], ["ddp", ZERO[2]]),
    "lamps_filtered": (
        [
            '--model.filters=[{"class_path": "tests.scale.parts.Brighter"}]',
            *("--data.groups=4", "--model.replay.capacity=4", "--model.mini_batch_size=16"),
            "--trainer.max_steps=2",
        ],
        ["ddp"],
    ),
    "lamps_replayed": (
        [
            *("--data.groups=4", "--data.group_size=2", "--data.train_tasks=2"),
            *("--model.replay.capacity=4", "--trainer.limit_val_batches=1", "--data.val_tasks=4"),
            "--trainer.max_steps=10",  # one episode in eight succeeds
        ],
        [ZERO[1]],
    ),
    "sft": (["--model.pack_tokens=200", *OFFLINE], ["ddp", ZERO[2]]),
    "dpo": (["--model.pack_tokens=200", *OFFLINE], [ZERO[1]]),
    "dpo_with_lora": (["--model.lora.rank=2", *OFFLINE], [ZERO[2]]),
    "adam": (["--model.estimator=GAE", *ADAM], [*ZERO, *OFFLOAD]),
}
BF16 = "--trainer.precision=bf16-mixed"


def cases(rows, brief):
    """Those that are not `brief` are marked `thorough`."""
    marks = {True: (), False: pytest.mark.thorough}
    return [pytest.param(*row, marks=marks["-".join(row) in brief]) for row in rows]


CASES = cases(
    [(name, strategy) for name, (_, strategies) in ALGORITHMS.items() for strategy in strategies],
    [
        *("ppo-ddp", f"ppo-{ZERO[2]}", f"ppo_with_own_critic-{ZERO[0]}", f"grpo-{ZERO[1]}"),
        *(f"gigpo-{ZERO[2]}", "selfplay-ddp", f"lamps-{ZERO[2]}", f"sft-{ZERO[2]}"),
        *(f"dpo-{ZERO[1]}", f"adam-{OFFLOAD[2]}", "lamps_filtered-ddp", f"distilled-{ZERO[2]}"),
    ],
)
RESUMED = cases([[strategy] for strategy in ALGORITHMS["adam"][1]], OFFLOAD[2:])
HALVED = cases([[strategy] for strategy in ZERO], ZERO[1:2])
NAN = cases(
    [(s, p) for s in ("ddp", *ZERO) for p in ("32-true", "bf16-mixed")],
    ["ddp-32-true", f"{ZERO[1]}-bf16-mixed"],
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def command(model, seeing, root):
    data = build(collect(root))
    small_policy("qwen3", seed=1, num_hidden_layers=3).save(root / "teacher")

    def command(folder, algorithm, *overrides, strategy=None):
        ranks = [f"--trainer.strategy={strategy}", "--trainer.devices=2"] if strategy else []
        own = MIXED.with_stem(algorithm.partition("_")[0])
        config, policy = own if own.exists() else MIXED, seeing if "lamps" in algorithm else model
        offline = {"sft": SFT, "dpo": DPO}.get(own.stem)
        return [
            *("fit", f"--config={offline or config}", f"--model.policy={policy}"),
            *[f"--data.path={data}"] * bool(offline),
            *[f"--model.teacher={root / 'teacher'}"] * (algorithm == "distilled"),
            *(f"--trainer.default_root_dir={root / folder}", *ALGORITHMS[algorithm][0]),
            *(*ranks, *overrides),
        ]

    return command


@pytest.fixture(scope="module", autouse=True)
def _runs(command, root, request):
    def chosen(rows):
        is_thorough = any(item.get_closest_marker("thorough") for item in request.session.items)
        return [row.values for row in rows if is_thorough or not row.marks]

    half, resume = "--trainer.max_steps=2", "--ckpt_path=last"
    for name in dict(chosen(CASES)):
        assert main(command(name, name)) == 0
    assert main(command("from_one", "adam", half)) == 0

    unseeded = "--seed_everything=false"  # so only the first rank has the one process's seed
    runs = [command(f"{name}-{s}", name, unseeded, strategy=s) for name, s in chosen(CASES)]
    runs.append(command("from_one", "adam", resume, strategy=ZERO[2]))
    runs.append(command("to_one", "adam", half, strategy=ZERO[2]))
    for [s] in chosen(RESUMED):
        runs += [command(f"resumed-{s}", "adam", step, strategy=s) for step in (half, resume)]
    for [s] in chosen(HALVED):
        runs.append(command(f"bf16-{s}", "adam", BF16, strategy=s))
        runs += [command(f"bf16-resumed-{s}", "adam", BF16, x, strategy=s) for x in (half, resume)]
    for s, precision in chosen(NAN):
        broken = ["--model.loss=tests.scale.parts.NaNOnOneRank", f"--trainer.precision={precision}"]
        runs.append(command(f"nan-{s}-{precision}", "adam", *broken, half, strategy=s))
    (root / "runs.json").write_text(json.dumps(runs))
    launcher = torchrun(free_port())
    Process(root / "log", *launcher, "-m", "tests.scale.parts", root / "runs.json").finish()


def saved(folder):
    """The policy's, the adapters' and the critic's weights, as the checkpoint has them."""
    found = SafeCheckpointIO().load_checkpoint(folder / "checkpoints/last.ckpt")["state_dict"]
    return dict(sorted(found.items()))


def replies(folder):
    with EpisodeStore(folder / "episodes.sqlite") as store:
        return [[turn.tokens.ids for turn in episode.own_turns] for episode in store.episodes()]


def screens_and_rewards(folder):
    with EpisodeStore(folder / "episodes.sqlite") as store:
        return [(t.image, t.reward) for episode in store.episodes() for t in episode.turns]


@pytest.mark.parametrize(("name", "strategy"), CASES)
def test_two_ranks_end_with_the_weights_of_one_process(root, model, seeing, name, strategy):
    model = seeing if "lamps" in name else model
    one, two = root / name, root / f"{name}-{strategy}"
    if not name.startswith(("sft", "dpo")):
        assert replies(two) == replies(one)
        assert screens_and_rewards(two) == screens_and_rewards(one)
    if name == "selfplay_by_role":  # its adapters are not merged
        assert max(w.abs().max() for n, w in saved(one).items() if "lora_B" in n) > 1e-3
    else:
        assert (weights(one / "model") - weights(model)).abs().max() > 1e-3
    torch.testing.assert_close(saved(two), saved(one), atol=2e-6, rtol=0)
    torch.testing.assert_close(weights(two / "model"), weights(one / "model"), atol=5e-6, rtol=0)
    for found, expected in zip(metrics(two), metrics(one), strict=True):
        keys = [key for key in expected if key.startswith(("train/", "groups/"))]
        assert [found[k] for k in keys] == pytest.approx([expected[k] for k in keys], 1e-3, 1e-5)


def test_the_runs_had_skewed_lengths_an_empty_rank_and_an_empty_iteration(root):
    assert [row["groups/trained"] for row in metrics(root / f"ppo-{ZERO[2]}")] == [2, 1, 0, 2]
    lake, shop = (len(replies(root / "ppo")[first][-1]) for first in (0, 4))
    assert shop > 3 * lake


@pytest.mark.parametrize("strategy", RESUMED)
def test_a_sharded_checkpoint_resumes_exactly(root, strategy):
    resumed = root / f"resumed-{strategy}"
    assert len([*(resumed / "checkpoints/last.ckpt").iterdir()]) == 2
    torch.testing.assert_close(saved(resumed), saved(root / f"adam-{strategy}"), atol=0, rtol=0)


@pytest.mark.thorough
def test_a_success_with_images_was_replayed(root):
    assert any(row.get("groups/replayed") for row in metrics(root / f"lamps_replayed-{ZERO[1]}"))


def test_only_the_first_shard_has_the_replay_buffer(root):
    shards = sorted((root / f"gigpo-{ZERO[2]}/checkpoints/last.ckpt").iterdir())
    assert ["replay" in torch.load(shard, weights_only=True) for shard in shards] == [True, False]


def test_a_checkpoint_resumes_on_another_number_of_ranks(root, command):
    assert main(command("to_one", "adam", "--ckpt_path=last")) == 0
    for name in ("to_one", "from_one"):
        torch.testing.assert_close(saved(root / name), saved(root / "adam"), atol=2e-6, rtol=0)


@pytest.mark.parametrize("strategy", HALVED)
def test_bfloat16_keeps_master_weights_across_a_resume(root, strategy):
    whole = saved(root / f"bf16-{strategy}")
    torch.testing.assert_close(saved(root / f"bf16-resumed-{strategy}"), whole, atol=0, rtol=0)
    assert not any(w.equal(w.bfloat16().float()) for w in whole.values() if w.numel() > 1)


@pytest.mark.parametrize(("strategy", "precision"), NAN)
def test_a_nan_on_one_rank_reaches_no_weight(root, model, strategy, precision):
    run = root / f"nan-{strategy}-{precision}"
    assert [row["train/skipped_steps"] for row in metrics(run)] == [1, 1]
    assert weights(run / "model").bfloat16().equal(weights(model).bfloat16())


@pytest.mark.parametrize("name", ["ppo", "gigpo"])
def test_a_sharded_checkpoint_exports_without_deepspeed(root, name, tmp_path):
    run = root / f"{name}-{ZERO[2]}"
    assert main(["export-model", str(run), "--output", str(tmp_path / "out")]) == 0
    assert weights(tmp_path / "out").equal(weights(run / "model"))


def test_a_missing_shard_is_named(root, tmp_path, capsys):
    (tmp_path / "shard-0.ckpt").symlink_to(
        root / f"ppo-{ZERO[2]}/checkpoints/last.ckpt/shard-0.ckpt"
    )
    arguments = [f"--checkpoint={tmp_path}", f"--output={tmp_path / 'out'}"]
    assert main(["export-model", str(root / "ppo"), *arguments]) == 1
    assert "shard-1.ckpt" in capsys.readouterr().err
