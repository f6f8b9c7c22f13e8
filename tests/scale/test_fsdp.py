"""FSDP on four ranks against one process. Those runs share one launch, under one deadline."""

import json

import pytest
import torch

from envhub.cli import main
from envhub.lightning_modules.checkpointing.checkpoint_io import SafeCheckpointIO
from tests.scale.launch import Process, free_port, torchrun
from tests.support.runs import MIXED, metrics, weights
from tests.support.samples import DPO, SFT, build, collect
from tests.support.tiny import tiny_policy
from tests.support.vision import save_vision_model

pytestmark = pytest.mark.scale

MODELS = {
    "tied": ("qwen2", {"tie_word_embeddings": True}),
    "untied": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("sliding", {}),
    "hybrid": ("qwen3_5_text", {"num_hidden_layers": 2}),
    "experts": ("gpt_oss", {"num_hidden_layers": 2}),
}
LORA = ["--model.lora.rank=2"]
REFERENCE = ["--model.kl.weight=0.1"]
RECOMPUTED = ["--model.gradient_checkpointing=true"]
OFFLINE = ["--model.optimizer=SGD", "--model.optimizer.lr=0.1", "--model.optimizer.momentum=0.9"]
OFFLINE += ["--trainer.accelerator=cpu", "--trainer.precision=32-true", "--data.batch_size=3"]
OFFLINE += ["--model.pack_tokens=200"]
ADAM = ["--model.optimizer=AdamW", "--model.optimizer.lr=2e-3", "--model.optimizer.eps=1e-4"]
RUNS = {  # each has a model, a config and settings
    "critic": (
        "tied",
        MIXED,
        ["--model.estimator=GAE", *REFERENCE, "--model.max_grad_norm=0.1", "--data.group_size=12"],
    ),
    "lora": (
        "untied",
        MIXED,
        [*LORA, *REFERENCE, "--model.estimator=GAE", "--model.estimator.critic.model=policy"],
    ),
    "qwen3": ("qwen3", MIXED, [*REFERENCE, *RECOMPUTED, "--model.mini_batch_size=20"]),
    "distilled": ("tied", MIXED, [*REFERENCE, "--model.loss=tests.scale.parts.Measuring"]),
    "qwen3_lora": ("qwen3", MIXED, [*LORA, *RECOMPUTED, "--model.estimator=GAE"]),
    "frozen": ("llama", MIXED, ["--model.freeze_layers=0.7", "--model.freeze_embeddings=true"]),
    "mistral": ("mistral", MIXED, ["--model.loss=GSPO", "--model.epochs=2"]),
    "hybrid": ("hybrid", MIXED, LORA),
    "experts": ("experts", MIXED, RECOMPUTED),
    "roles": (
        "llama",
        MIXED.with_stem("selfplay"),
        [*LORA, "--model.lora.roles=[player_1,player_2]"],
    ),
    "lamps": ("seeing", MIXED.with_stem("lamps"), ["--model.freeze_vision=false"]),
    "sft": ("tied", SFT, OFFLINE),
    "dpo": ("qwen3", DPO, OFFLINE),
    "adam": ("tied", MIXED, ["--model.estimator=GAE", *ADAM]),
}
DEGREES = {
    "r": "replicas",
    "c": "context_parallel",
    "t": "tensor_parallel",
    "p": "pipeline_parallel",
}
# A letter doubles its degree. FSDP shards over the ranks that are left, and over context ranks.
LAYOUTS = ["", "r", "c", "t", "p", "rc", "rt", "rp", "ct", "cp", "tp", "cc"]
BRIEF = ["critic-", "critic-rp", "critic-t", "lora-tp", "lora-rc", "qwen3-ct", "qwen3-cp"]
BRIEF += ["qwen3_lora-t", "distilled-tp"]
CASES = [
    pytest.param(run, layout, marks=() if f"{run}-{layout}" in BRIEF else pytest.mark.thorough)
    for run, layouts in {
        **dict.fromkeys(["critic", "lora", "qwen3", "qwen3_lora"], LAYOUTS),
        **dict.fromkeys(["frozen", "mistral", "sft", "dpo"], ("p", "ct")),
        "hybrid": ["", "r"],
        "experts": [""],
        "distilled": ["", "tp", "rc"],
        "roles": ["ct"],
        "lamps": ["", "t"],
    }.items()
    for layout in layouts
]
HALVED = [
    pytest.param(precision, layout, marks=() if is_brief else pytest.mark.thorough)
    for precision, layout, is_brief in [
        ("bf16-mixed", "tp", True),
        ("bf16-mixed", "c", False),
        ("16-mixed", "p", False),
        ("16-mixed", "ct", False),
    ]
]
COUNTING = "--trainer.callbacks=tests.scale.parts.HeldWeights"
ONE_STEP = "--trainer.max_steps=1"
RESUME = "--ckpt_path=last"


def on_four_ranks(layout):
    strategy = "envhub.lightning_modules.FSDP" if layout else "fsdp"
    degrees = [f"--trainer.strategy.{DEGREES[d]}={2 ** layout.count(d)}" for d in set(layout)]
    return ["--trainer.devices=4", f"--trainer.strategy={strategy}", *sorted(degrees), COUNTING]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("fsdp")
    for name, (architecture, settings) in MODELS.items():
        sizes = {"num_hidden_layers": 3, "initializer_range": 0.1, "max_position_embeddings": 8192}
        tiny_policy(architecture, **sizes | settings).save(root / "models" / name)
    save_vision_model(root / "models/seeing")
    return root


@pytest.fixture(scope="module")
def command(root):
    data = build(collect(root))

    def command(folder, run, *overrides, verb="fit"):
        model, config, settings = RUNS[run]
        return [
            *(verb, f"--config={config}", f"--model.policy={root / 'models' / model}"),
            *(f"--trainer.default_root_dir={root / folder}", "--trainer.max_steps=2"),
            *[f"--data.path={data}"] * (config in (SFT, DPO)),
            *[f"--model.teacher={root / 'models/untied'}"] * (run == "distilled"),
            *(*settings, *overrides),
        ]

    return command


@pytest.fixture(scope="module")
def log(command, root, request):
    """Does the runs that the selected tests need, and returns what the four ranks printed."""
    alone = {}
    together = {}
    for item in request.session.items:
        if item.module is request.module and item.originalname in NEEDS:
            parameters = getattr(getattr(item, "callspec", None), "params", {})
            for folder, run, layout, *flags in NEEDS[item.originalname](**parameters):
                if layout is None:
                    alone[folder] = command(folder, run, *flags)
                else:
                    verb = folder if folder in ("preflight", "validate") else "fit"
                    flags += on_four_ranks(layout)
                    together[folder, *flags] = command(folder, run, *flags, verb=verb)
    for arguments in alone.values():
        assert main(arguments) == 0
    (root / "runs.json").write_text(json.dumps([*together.values()]))
    launcher = torchrun(free_port(), ranks=4)
    return Process(root / "log", *launcher, "-m", "tests.scale.parts", root / "runs.json").finish()


NEEDS = {}


def needs(runs):
    """Name a test's runs, as (folder, run, layout or None for one process, *flags)."""

    def register(test):
        NEEDS[test.__name__] = runs
        return pytest.mark.usefixtures("log")(test)

    return register


def checkpoint(folder):
    return SafeCheckpointIO().load_checkpoint(folder / "checkpoints/last.ckpt")


def gradients(folder):
    """Each trained weight's momentum, which is a weighted sum of its gradients."""
    state = checkpoint(folder)["optimizer_states"][0]["state"]
    return {number: each["momentum_buffer"] for number, each in sorted(state.items())}


def worst_gap(found, expected):
    """The largest relative error of a weight. A key's bias has only noise, so there is a floor."""
    assert found.keys() == expected.keys()
    floor = 1e-3 * max(tensor.norm() for tensor in expected.values())
    assert floor > 0
    return max(
        float((found[n] - each).norm() / max(each.norm(), floor)) for n, each in expected.items()
    )


@needs(lambda run, layout: [(run, run, None), (f"{run}-{layout}", run, layout)])
@pytest.mark.parametrize(("run", "layout"), CASES)
def test_gradients_weights_and_metrics_are_those_of_one_process(root, run, layout):
    one, four = root / run, root / f"{run}-{layout}"
    assert worst_gap(gradients(four), gradients(one)) < 2e-4
    found, expected = (checkpoint(folder)["state_dict"] for folder in (four, one))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(weights(four / "model"), weights(one / "model"), atol=1e-5, rtol=0)
    for found, expected in zip(metrics(four), metrics(one), strict=True):
        keys = [key for key in expected if key.startswith(("train/", "groups/"))]
        assert [found[k] for k in keys] == pytest.approx([expected[k] for k in keys], 1e-3, 1e-5)


@needs(lambda: [("critic", "critic", None)])
def test_the_steps_had_several_passes_over_branching_trees_and_were_clipped(root, log):
    for row in metrics(root / "critic"):
        assert row["tokens/in_turns"] > row["tokens/computed"] > 8 * 400  # over 2 packs a rank
        assert row["train/grad_norm"] > 0.1
    assert "prefix tree" not in log


@needs(lambda: [("qwen3_lora-t", "qwen3_lora", "t")])
def test_no_collective_is_left_waiting_and_torch_has_no_warning(log):
    assert "Warning" not in log
    assert "]:W" not in log


@needs(lambda: [("critic-", "critic", ""), ("critic-t", "critic", "t")])
def test_only_the_first_rank_loads_the_models_and_each_keeps_a_quarter(root):
    for folder in ("critic-", "critic-t"):
        first, *others = (json.loads(p.read_text()) for p in sorted(root.glob(f"{folder}/held-*")))
        assert first["loaded"] == first["whole"]
        assert [rank["loaded"] for rank in others] == [33] * 3  # the new value head
        assert all(rank["held"] < 0.26 * rank["whole"] for rank in (first, *others))


@needs(
    lambda: [
        ("adam", "adam", None),
        ("from_one", "adam", None, ONE_STEP),
        ("from_one", "adam", "t", RESUME),
        ("to_one", "adam", "cp", ONE_STEP),
    ]
)
def test_a_checkpoint_resumes_under_another_strategy(root, command):
    assert len([*(root / "to_one/checkpoints/last.ckpt").iterdir()]) == 4
    assert main(command("to_one", "adam", RESUME)) == 0
    expected = checkpoint(root / "adam")
    for name in ("from_one", "to_one"):
        found = checkpoint(root / name)
        for key in ("state_dict", "optimizer_states"):
            torch.testing.assert_close(found[key], expected[key], atol=1e-5, rtol=0)


@needs(
    lambda run: [
        (f"{run}-whole", run, "tp"),
        (f"{run}-resumed", run, "tp", ONE_STEP),
        (f"{run}-resumed", run, "tp", RESUME),
    ]
)
@pytest.mark.thorough
@pytest.mark.parametrize("run", ["adam", "lora"])
def test_a_resumed_run_is_exactly_the_whole_one(root, run, tmp_path):
    found, expected = (checkpoint(root / f"{run}-{name}") for name in ("resumed", "whole"))
    torch.testing.assert_close(found["state_dict"], expected["state_dict"], atol=0, rtol=0)
    assert main(["export-model", str(root / f"{run}-whole"), f"--output={tmp_path / 'out'}"]) == 0
    assert weights(tmp_path / "out").equal(weights(root / f"{run}-whole/model"))


@needs(
    lambda precision, layout: [
        ("sft_once", "sft", None, ONE_STEP),
        (f"{precision}-{layout}", "sft", layout, ONE_STEP, f"--trainer.precision={precision}"),
    ]
)
@pytest.mark.parametrize(("precision", "layout"), HALVED)
def test_half_precision_rounds_the_gradient_but_not_the_weights(root, precision, layout):
    run = root / f"{precision}-{layout}"
    limit = 0.1 if precision == "bf16-mixed" else 0.02
    assert 1e-4 < worst_gap(gradients(run), gradients(root / "sft_once")) < limit
    assert not weights(run / "model").equal(weights(run / "model").half().float())


@needs(lambda: [("nan", "adam", "p", "--model.loss=tests.scale.parts.NaNOnOneRank")])
@pytest.mark.thorough
def test_a_nan_on_one_rank_reaches_no_weight(root):
    assert [row["train/skipped_steps"] for row in metrics(root / "nan")] == [1, 1]
    assert weights(root / "nan/model").equal(weights(root / "models/tied"))


@needs(
    lambda: [
        ("preflight", "lora", "cp", "--trainer.precision=bf16-mixed"),
        ("validate", "critic", "t", "--trainer.limit_val_batches=1"),
    ]
)
@pytest.mark.thorough
def test_the_preflight_and_a_validation_run_on_shards(root, log):
    for check in ("update", "packing", "weight sync", "checkpoint"):
        assert f"ok  {check}" in log
    assert "val/score" in metrics(root / "validate/validate")[0]


@pytest.mark.thorough
@pytest.mark.parametrize("run", ["critic", "qwen3_lora"])
def test_all_four_settings_compose_on_sixteen_ranks(root, command, run, tmp_path):
    assert main(command(f"{run}-alone", run)) == 0
    flags = [*on_four_ranks("rctp"), "--trainer.devices=16"]
    launcher = torchrun(free_port(), ranks=16)
    Process(
        tmp_path / "log", *launcher, "-m", "envhub", *command(f"{run}-all", run, *flags)
    ).finish()
    assert worst_gap(gradients(root / f"{run}-all"), gradients(root / f"{run}-alone")) < 2e-4
