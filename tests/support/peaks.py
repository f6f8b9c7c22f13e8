"""The memory of real training runs of small models, beside their estimates.

A run takes a GPU's path as nearly as a CPU can: whole packs, one fused attention kernel, a GPU's
chunks of logits, and the optimizer's `foreach` form. The bytes of live tensors are counted after
every operation. As a program, alone or under torchrun, it takes a folder and the names of cases.
"""

import gc
import json
import os
import random
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from operator import truediv
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch
import transformers
from lightning.pytorch import Callback
from torch.distributed.tensor import DTensor
from torch.nn.functional import scaled_dot_product_attention

from envhub.integrations.transformers import Policy, RandomModel
from envhub.integrations.transformers.forward import attention, cpu_attention, flex
from envhub.integrations.transformers.inputs.vision import Vision
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.transformers.sampling.policy_sampler import PolicySampler
from envhub.lightning_modules import fit
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.memory.checkpoints import disk_use
from envhub.lightning_modules.memory.footprint import RESERVE, Footprint
from envhub.lightning_modules.memory.passes.model_cache import ModelCache
from envhub.lightning_modules.memory.plan import GIB
from envhub.lightning_modules.memory.strategies.zero import Zero
from envhub.lightning_modules.memory.torch_internals import LiveTensors
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing import logprobs, tree
from envhub.lightning_modules.training.planning import read_plan
from tests.scale.launch import Process, free_port, torchrun
from tests.support.vision import save_vision_model

_RECORDS = 200_000  # bytes of names and counters in a checkpoint
UPDATE = ("loss", "backward", "step")
_DEEP = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 6, "vocab_size": 2048}
_DEEP |= {"num_attention_heads": 4, "num_key_value_heads": 2}
_WIDE = _DEEP | {"hidden_size": 384, "intermediate_size": 1536, "vocab_size": 4096}
SHAPES = {
    "deep": {"model_type": "qwen2", **_DEEP},
    "wide": {"model_type": "qwen2", **_WIDE},
    "tied": {"model_type": "qwen2", **_WIDE, "tie_word_embeddings": True},
    "wordy": {"model_type": "llama", **_DEEP, "num_hidden_layers": 2, "vocab_size": 16_384},
    "qwen3": {"model_type": "qwen3", **_DEEP, "head_dim": 64},
    "experts": {"model_type": "qwen3_moe", **_DEEP, "moe_intermediate_size": 128}
    | {"num_experts": 8, "num_experts_per_tok": 2},
    "hybrid": {"model_type": "qwen3_5_text", **_DEEP, "num_hidden_layers": 4, "head_dim": 32}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    | {"linear_key_head_dim": 32, "linear_value_head_dim": 32},
    "capped": {"model_type": "gemma2", **_DEEP, "num_hidden_layers": 2, "head_dim": 32},
}
# DeepSpeed's sizes, cut down as the models are. Else one bucket would hold a whole model.
ZERO_SIZES = {"bucket": 1_000_000, "reuse_distance": 3_000_000, "prefetch": 200_000}
ZERO_SIZES |= {"sub_group": 4_000_000}


@dataclass(frozen=True)
class Case:
    """A model's shape, a pack's size, and further overrides of the config."""

    shape: str
    tokens: int
    overrides: dict = field(default_factory=dict)
    ranks: int = 1


class Comparison(NamedTuple):
    """Bytes, each as [estimated, measured]."""

    update: list[int]
    resting: list[int]
    checkpoint: list[int]
    largest_file: list[int]


RECOMPUTED = {"model.gradient_checkpointing": True}
KEPT = {"model.gradient_checkpointing": False}
FLOAT32 = {"trainer.precision": "32-true"}
KL = {"model.kl.weight": 0.01}
LORA = {"model.lora.rank": 8}
CRITIC = {"model.estimator": "GAE", "model.estimator.critic.model": "policy"}
LOCAL_SAMPLER = {"model.sampler": "envhub.integrations.transformers.TransformersSampler"}
LOCAL_SAMPLER |= {"model.sampler.cache_tokens": 256, "data.val_tasks": 1}
FROZEN = {"model.freeze_embeddings": True, "model.freeze_layers": 0.5}


def _on_ranks(strategy, shape="wide", tokens=256, ranks=2, **more):
    return Case(shape, tokens, {"trainer.strategy": strategy, **KL, **RECOMPUTED, **more}, ranks)


def _fsdp(**degrees):
    return {"class_path": "envhub.lightning_modules.FSDP", "init_args": degrees}


CASES = {
    "mixed": Case("deep", 1024, KL),
    "float32": Case("qwen3", 1024, FLOAT32),
    "recomputed": Case("deep", 2048, RECOMPUTED),
    "logits": Case("wordy", 1280),
    "step": Case("wide", 256, RECOMPUTED),
    "tied": Case("tied", 1024, RECOMPUTED | {"model.optimizer": "torch.optim.SGD"}),
    "lora": Case("wide", 512, LORA | KL),
    "frozen": Case("deep", 1024, FROZEN),
    "critic": Case("deep", 512, CRITIC | KL),
    "adafactor": Case("wide", 256, RECOMPUTED | {"model.optimizer": "torch.optim.Adafactor"}),
    "experts": Case("experts", 1024),
    "hybrid": Case("hybrid", 1024),
    "capped": Case("capped", 1024, RECOMPUTED),
    "pictures": Case("seeing", 768),
    "encoder": Case("seeing", 768, {"model.freeze_vision": False}),
    "sampler": Case("wide", 256, LOCAL_SAMPLER),
    "ddp": _on_ranks("ddp"),
    "zero1": _on_ranks("deepspeed_stage_1"),
    "zero2": _on_ranks("deepspeed_stage_2"),
    "zero3": _on_ranks("deepspeed_stage_3"),
    "zero1_offload": _on_ranks("deepspeed_stage_1_offload"),
    "zero2_offload": _on_ranks("deepspeed_stage_2_offload"),
    "zero3_offload": _on_ranks("deepspeed_stage_3_offload"),
    "zero1_float32": _on_ranks("deepspeed_stage_1", **FLOAT32),
    "zero2_float32": _on_ranks("deepspeed_stage_2", **FLOAT32),
    "zero3_float32": _on_ranks("deepspeed_stage_3", **FLOAT32),
    "zero2_tied": _on_ranks("deepspeed_stage_2", "tied", 2048),
    "zero3_long": _on_ranks("deepspeed_stage_3", "wide", 2048),
    "zero3_kept": _on_ranks("deepspeed_stage_3", **KEPT),
    "zero3_lora": _on_ranks("deepspeed_stage_3", **LORA),
    "zero3_lora_kept": _on_ranks("deepspeed_stage_3", "deep", 1024, **LORA, **KEPT),
    "fsdp": _on_ranks("fsdp"),
    "fsdp_long": _on_ranks("fsdp", "tied", 2048),
    "fsdp_lora": _on_ranks("fsdp", **LORA, **KEPT),
    "fsdp_critic": _on_ranks("fsdp", **CRITIC, **{"model.optimizer": "torch.optim.SGD"}),
    "replicas": _on_ranks(_fsdp(replicas=2)),
    "context": _on_ranks(_fsdp(context_parallel=2), "deep", 2048, **KEPT),
    "tensor": _on_ranks(_fsdp(tensor_parallel=2), "deep", 1024, **KEPT),
    "pipeline": _on_ranks(_fsdp(pipeline_parallel=2), "deep", 1024, **KEPT),
}


class LongestReplies(PolicySampler):
    """Gives random replies of the greatest length. Like a remote sampler, it holds nothing."""

    is_remote = True

    def __init__(self, policy: Policy, dtype: torch.dtype | None = None) -> None:
        self._policy = policy
        self.dtype = dtype
        self.context_length = policy.context_length

    async def sample(self, request):
        generation = Generation(request, self._policy)
        count = generation.tokens_left
        letters = random.Random(request.seed).choices(range(64, 90), k=count)
        generation.accept(letters, [-1.0] * count)
        return generation.reply(0)

    def update_weights(self, version):
        pass


class _AllTensors(LiveTensors):
    """Also counts DTensors' parts, but nothing that earlier work has left in the process."""

    def __init__(self):
        super().__init__()
        self.is_paused = False
        self._leftovers = {id(storage): storage for storage in _existing_storages()}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # it comes back as operations on plain tensors
        return super().__torch_dispatch__(func, types, args, kwargs)

    def on_host(self, function):
        """The function, with the tensors that it returns left out: they are never on a GPU."""

        def uncounted(*args, **kwargs):
            self.is_paused = True
            tensors = function(*args, **kwargs)
            self.is_paused = False
            storages = [tensor.untyped_storage() for tensor in tensors.values()]
            self._leftovers |= {id(storage): storage for storage in storages}
            return tensors

        return uncounted

    def count(self, storage):
        is_new = id(storage) not in self._leftovers
        if is_new and storage.device.type == "cpu" and not self.is_paused:
            super().count(storage)


def _existing_storages():
    gc.collect()
    kinds = {torch.Tensor, torch.nn.Parameter, DTensor}
    tensors = [found for found in gc.get_objects() if type(found) in kinds]
    tensors += [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
    parts = (tensor._local_tensor if isinstance(tensor, DTensor) else tensor for tensor in tensors)
    return [part.untyped_storage() for part in parts if part.layout == torch.strided]


class _Meter(Callback):
    """Measures the second iteration, which has the optimizer's state throughout."""

    def __init__(self):
        self.live = _AllTensors()
        self._stack = ExitStack()

    def on_train_start(self, trainer, module):
        for group in trainer.optimizers[0].param_groups:
            group["foreach"] = True

    def on_train_batch_start(self, trainer, module, *_):
        if trainer.global_step:
            resize = torch.UntypedStorage.resize_

            def counted_resize(storage, size):
                resize(storage, size)
                self.live.count(storage)

            self._stack.enter_context(patch.object(torch.UntypedStorage, "resize_", counted_resize))
            for storage in _existing_storages():
                self.live.count(storage)
            self._stack.enter_context(self.live)

    def on_train_batch_end(self, trainer, module, *_):
        self._stack.close()
        self.peak = max(module.ranks.each(lambda: self.live.peak))
        self.resting = max(module.ranks.each(lambda: self.live.current))


def _dense_kernel(live, query, key, value, block_mask, **options):
    """torch's fused CPU kernel for FlexAttention's. Only it needs a dense mask, so that is free."""
    live.is_paused = True
    nodes = torch.arange(query.shape[2])
    visible = block_mask.mask_mod(0, 0, nodes[:, None], nodes)
    mask = torch.where(visible, 0.0, -torch.inf).to(query.dtype)
    live.is_paused = False
    return scaled_dot_product_attention(query, key, value, mask, **options)


class _FusedBlocks:
    """Attention in blocks as on a GPU, where only capped scores and sinks need whole tables."""

    @staticmethod
    def apply(queries, keys, values, blocks, sinks, softcap):
        if softcap or sinks is not None:
            return cpu_attention.BlockAttention.apply(queries, keys, values, blocks, sinks, softcap)
        outputs = []
        by_block = queries.split([len(block.mask) for block in blocks])
        for own, (seen, mask) in zip(by_block, blocks, strict=True):
            states = [state.transpose(0, 1)[None] for state in (own, keys[seen], values[seen])]
            output = scaled_dot_product_attention(*states, mask, scale=1.0, enable_gqa=True)
            outputs.append(output[0].transpose(0, 1))
        return torch.cat(outputs)


@contextmanager
def _as_on_a_gpu(live, has_zero):
    with ExitStack() as stack:
        for owner, name, value in [
            (ModelSet, "can_cut", False),
            (tree, "can_flex", lambda model: True),
            (tree, "CPU_BLOCK", tree._GPU_BLOCK),
            (attention, "BlockAttention", _FusedBlocks),
            (attention, "_MIN_UNMASKED_PAIRS", sys.maxsize),
            (Vision, "_prepare", live.on_host(Vision._prepare)),
            (flex, "_compiled", lambda: partial(_dense_kernel, live)),
            (logprobs, "_CPU_ROWS", logprobs._GPU_ROWS),
            (torch.nn.functional, "linear", torch.nn.functional.linear),  # ZeRO-3 leaves its own
        ]:
            stack.enter_context(patch.object(owner, name, value))
        if has_zero:
            import deepspeed

            start = partial(_start_with_small_sizes, deepspeed.initialize)
            stack.enter_context(patch.object(deepspeed, "initialize", start))
        yield


def _start_with_small_sizes(initialize, config, **arguments):
    zero = config["zero_optimization"]
    zero["reduce_bucket_size"] = min(zero["reduce_bucket_size"], ZERO_SIZES["bucket"])
    zero["stage3_max_reuse_distance"] = ZERO_SIZES["reuse_distance"]
    zero["stage3_max_live_parameters"] = ZERO_SIZES["reuse_distance"]
    zero["stage3_prefetch_bucket_size"] = ZERO_SIZES["prefetch"]
    zero["stage3_param_persistence_threshold"] = 1000
    zero["sub_group_size"] = ZERO_SIZES["sub_group"]
    return initialize(config=config, **arguments)


def save_model(shape, folder):
    """A random model of that shape, whose tokens are bytes."""
    if shape == "seeing":
        config = transformers.AutoConfig.from_pretrained(save_vision_model(folder, width=128))
        config.vision_config.update({"hidden_size": 128, "intermediate_size": 480, "depth": 4})
        transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
        return
    tokenizer = RandomModel().build(0).tokenizer
    ids = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(**SHAPES[shape], **ids, max_position_embeddings=8192)
    torch.manual_seed(0)
    Policy(transformers.AutoModelForCausalLM.from_config(config), tokenizer).save(folder)


def config_of(case, folder):
    """An RL run in which each rank gets two full packs, of two long replies each."""
    prompt = "x" * (case.tokens // 4)
    agent = {"system_prompt": "", "turn_prompt": prompt, "max_prompt_tokens": len(prompt) + 1}
    agent["max_tokens"] = (case.tokens - len(prompt)) // 2
    model = {"policy": str(folder / case.shape), "agent": agent, "pack_tokens": case.tokens}
    model |= {"sampler": "tests.support.peaks.LongestReplies", "max_sampler_gap": 1e9}
    model |= {"loss": {"class_path": "ClippedLoss", "init_args": {"entropy_bonus": 0.01}}}
    data = {"env": "envhub/FrozenLake-v0", "env_kwargs": {"max_episode_steps": 1}}
    data |= {"groups": case.ranks, "group_size": 4}
    if case.shape == "seeing":  # a picture of 648 tokens, and short replies
        agent |= {"turn_prompt": "{observation}", "max_tokens": 8, "max_prompt_tokens": 760}
        model["images"] = {"min_pixels": 288 * 576, "max_pixels": 288 * 576}
        data["env"] = "tests.support.vision:Lamps-v0"
    trainer = {"default_root_dir": str(folder / "run"), "max_steps": 2, "limit_val_batches": 0}
    trainer |= {"accelerator": "cpu", "devices": case.ranks, "precision": "bf16-mixed"}
    return {
        "trainer": trainer | {"enable_progress_bar": False},
        "model": {"class_path": "envhub.lightning_modules.RLModule", "init_args": model},
        "data": {"class_path": "envhub.lightning_modules.TaskDataModule", "init_args": data},
    }


def compare(case, folder):
    """Estimate a case and run it. `folder` has the model, under the name of its shape."""
    config = config_of(case, folder)
    plan = read_plan(Sources.of(config, case.overrides, {}), 80 * GIB)
    has_zero = isinstance(plan.sharding, Zero)
    if has_zero:
        plan = replace(plan, sharding=replace(plan.sharding, **ZERO_SIZES))
    footprint = Footprint(plan, ModelCache())
    # Here, what is offloaded stays on the same device.
    totals = {name: sum(p.values()) - p[RESERVE] for name, p in footprint.phases.items()}
    offloaded = footprint.offloaded
    update = max(totals[name] for name in UPDATE) + offloaded
    resting = totals["rollouts"] + offloaded
    disk = disk_use(plan, footprint.models.weights, footprint.optimizer)

    meter = _Meter()
    with _as_on_a_gpu(meter.live, has_zero):
        result = fit(config, case.overrides, trainer={"callbacks": [meter]})
    last = result.folder / "checkpoints/last.ckpt"
    files = [path.stat().st_size for path in (last.iterdir() if last.is_dir() else [last])]
    return Comparison(
        update=[round(update), meter.peak],
        resting=[round(resting), meter.resting],
        checkpoint=[sum(disk.files), sum(files)],
        largest_file=[max(disk.files), max(files)],
    )


def save_models(names, folder):
    for shape in {CASES[name].shape for name in names}:
        save_model(shape, folder / shape)


def compare_in_processes(names, folder):
    """Each case's comparison. All of them must have the same number of ranks."""
    save_models(names, folder)
    [ranks] = {CASES[name].ranks for name in names}
    launcher = torchrun(free_port()) if ranks > 1 else []
    Process(folder / "log", *launcher, "-m", __name__, folder, *names).finish()
    return {n: Comparison(*json.loads((folder / f"{n}.json").read_text())) for n in names}


def check(name, comparison):
    """Fail if an estimate is more than 3% below what was measured, or far above it."""
    assert 0.97 <= truediv(*comparison.update) <= 1.35, name
    assert 0.97 <= truediv(*comparison.resting) <= 1.35, name
    for estimated, measured in (comparison.checkpoint, comparison.largest_file):
        assert abs(estimated - measured) < 0.005 * measured + _RECORDS, name


if __name__ == "__main__":
    for name in sys.argv[2:]:
        found = compare(CASES[name], Path(sys.argv[1]))
        if os.environ.get("RANK", "0") == "0":
            Path(sys.argv[1], f"{name}.json").write_text(json.dumps(found))
