"""Reading a config into the `Plan` of a memory estimate, with no GPU, engine or data at hand."""

import inspect
import math
from dataclasses import fields
from typing import Any

import torch
from jsonargparse import Namespace
from torch.optim import AdamW

from envhub.components import find
from envhub.errors import ConfigError
from envhub.integrations.transformers import TransformersSampler
from envhub.integrations.vllm.colocated import _GPU_DEFAULTS, VLLMSampler
from envhub.lightning_modules.config.errors import as_config_errors
from envhub.lightning_modules.config.shorthands import check_required, choose_strategy
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.memory.plan import GIB, LocalSampling, Plan, VLLMSampling
from envhub.lightning_modules.memory.strategies.fsdp import FullySharded
from envhub.lightning_modules.memory.strategies.sharding import Replicated, Sharding
from envhub.lightning_modules.memory.strategies.zero import Zero
from envhub.lightning_modules.offline import OfflineModule
from envhub.lightning_modules.rl import RLModule
from envhub.lightning_modules.strategies.ddp import DDP
from envhub.lightning_modules.strategies.deepspeed import DeepSpeed
from envhub.lightning_modules.strategies.fsdp.strategy import FSDP
from envhub.lightning_modules.strategies.limits import DTYPES, check_optimizer, check_precision
from envhub.lightning_modules.training.training_cli import TrainingCLI


def default_gpu_memory() -> float:
    """The bytes of this machine's first GPU, or else of the GPUs that the shipped configs need."""
    if torch.cuda.is_available():
        return float(torch.cuda.get_device_properties(0).total_memory)
    return 80 * GIB


def read_plan(sources: Sources, gpu_memory: float) -> Plan:
    cli = _PlanningCLI(sources)
    module = cli.model
    settings = module.init_args()
    data = cli.settings["data"].get("init_args", {})
    sharding = _sharding(cli.settings["trainer"] | sources.trainer, module)
    agent = module.agent
    if isinstance(module, RLModule):
        max_tokens = agent.max_prompt_tokens and agent.max_prompt_tokens + agent.local_max_tokens
        sampler = _sampling(cli.settings["model"]["init_args"].get("sampler"))
        trained = math.ceil(data["groups"] / sharding.ranks) * data["group_size"]
        episodes = min(max(trained, _held_out(data, sharding, sampler)), module.engine.concurrency)
    else:
        max_tokens = settings["max_tokens"]
        sampler = _sampling(None) if data.get("env") else None
        episodes = _held_out(data, sharding, sampler) if sampler else 0
    snapshots = settings.get("snapshots")
    return Plan(
        gpu_memory=gpu_memory,
        spec=module._spec,
        optimizer=settings["optimizer"] or AdamW,
        sharding=sharding,
        is_rl=isinstance(module, RLModule),
        max_tokens=max_tokens,
        reply_tokens=agent.local_max_tokens,
        sampler=sampler,
        episodes=episodes,
        snapshots=snapshots.keep if snapshots else 0,
    )


class _PlanningCLI(TrainingCLI):
    """Builds only the module, and without its sampler, which would look for vLLM.

    Attributes:
        settings: The resolved config, with the sampler.
    """

    model: RLModule | OfflineModule

    def before_instantiate_classes(self) -> None:
        check_required(self.config.model, "model")
        self.config.trainer.strategy = choose_strategy(self.config.trainer)
        self.settings = self.resolved_config()

    def instantiate_classes(self) -> None:
        modules = self._sources.modules
        module = modules["model"] if "model" in modules else self._build_module()
        if not isinstance(module, RLModule | OfflineModule):
            name = type(module).__name__
            raise ConfigError(f"an estimate needs RLModule, SFTModule or DPOModule, not {name}")
        data = type(modules["data"]) if "data" in modules else find(self.config.data.class_path)
        if not issubclass(data, module.data_kind):
            kind = module.data_kind.__name__
            raise ConfigError(f"{type(module).__name__} needs a {kind} as its data")
        self.model = module

    def _build_module(self) -> object:
        model = self.config.model.clone()
        if "sampler" in model.init_args:
            model.init_args.update(Namespace(sampler=None, overlap=0))
        with as_config_errors():
            return self.parser.instantiate(Namespace(model=model)).model


def _sharding(trainer: dict[str, Any], module: RLModule | OfflineModule) -> Sharding:
    """The trainer's strategy. What `fit` would refuse is refused here too."""
    ranks = _count_ranks(trainer)
    precision = trainer["precision"] or "bf16-mixed"
    strategy = trainer["strategy"]
    kind, settings = (DDP, {}) if strategy == "auto" else _class_and_settings(strategy)
    check_precision(precision, kind)
    check_optimizer(module.optimizer_spec, kind)
    dtype = DTYPES[precision]
    if issubclass(kind, FSDP):
        fsdp: Any = strategy if isinstance(strategy, FSDP) else kind(**settings)
        fsdp.degrees.check_ranks(ranks)
        fsdp.check_models(module._spec)
        return FullySharded(ranks=ranks, dtype=dtype, degrees=fsdp.degrees)
    if issubclass(kind, DeepSpeed):
        offload = settings["offload_optimizer"]
        return Zero(ranks=ranks, dtype=dtype, stage=settings["stage"], offload_optimizer=offload)
    if issubclass(kind, DDP):
        return Replicated(ranks=ranks, dtype=dtype)
    raise ConfigError(f"trainer.strategy must be EnvHub's own, not {kind.__name__}")


def _count_ranks(trainer: dict[str, Any]) -> int:
    devices = trainer["devices"]
    devices = len(devices) if isinstance(devices, list) else devices
    ranks: int = int(devices) * trainer["num_nodes"] if str(devices).isdecimal() else 0
    if ranks < 1:
        raise ConfigError("an estimate needs the number of GPUs, as in --trainer.devices 8")
    return ranks


def _sampling(sampler: Any) -> LocalSampling | VLLMSampling | None:
    kind, settings = _class_and_settings(sampler or {"class_path": TransformersSampler})
    if issubclass(kind, TransformersSampler):
        sizes = {field.name: settings[field.name] for field in fields(LocalSampling)}
        return LocalSampling(**sizes)
    if issubclass(kind, VLLMSampler):
        arguments: dict[str, Any] = _GPU_DEFAULTS | (settings["engine_args"] or {})
        names = [field.name for field in fields(VLLMSampling)]
        return VLLMSampling(**{n: arguments[n] for n in names if arguments.get(n) is not None})
    if getattr(kind, "is_remote", False):
        return None
    raise ConfigError(f"an estimate can't tell how much memory the sampler {kind.__name__} needs")


def _held_out(data: dict[str, Any], sharding: Sharding, sampler: object) -> int:
    """A rank's episodes in a validation. A whole split may fill a local sampler's batch."""
    tasks: int | None = data.get("val_tasks")
    if tasks:
        return math.ceil(tasks / sharding.ranks)
    return sampler.max_batch if isinstance(sampler, LocalSampling) else 0


def _class_and_settings(value: Any) -> tuple[Any, dict[str, Any]]:
    """The class and the constructor's arguments of an object, or of its config."""
    if not isinstance(value, dict):
        return type(value), vars(value)
    if "class_path" not in value:
        raise ConfigError("an estimate needs model.sampler as a class, or a partial of a class")
    kind = value["class_path"]
    kind = find(kind) if isinstance(kind, str) else kind
    parameters = inspect.signature(kind).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    return kind, defaults | value.get("init_args", {})
