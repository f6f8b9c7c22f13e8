"""Settings that are filled in before a run, so that its resolved config stands on its own."""

import re
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import Namespace

from envhub.components import UNSAVED
from envhub.errors import ConfigError, describe, suggestion
from envhub.integrations.transformers.hardware import best_device, fast_dtype
from envhub.io.files import read_settings_file
from envhub.io.yaml_text import load_yaml

_PROMPTS = ("system_prompt", "turn_prompt", "history_prompt")
_STRATEGIES = "auto, ddp, fsdp, deepspeed, or deepspeed_stage_1, _2 or _3 with or without _offload"


def check_required(settings: Any, path: str = "") -> None:
    """Reject `???`, which marks a value that the user must give, and a value that was not saved."""
    if settings == "???" or (isinstance(settings, dict) and [*settings] == [UNSAVED]):
        key = path.replace(".init_args", "").lstrip(".")
        raise ConfigError(f"{key} is required: give it in the config, or add --{key} VALUE")
    if isinstance(settings, Namespace | dict):
        for key, value in settings.items():
            check_required(value, f"{path}.{key}")


def fast_precision(accelerator: object) -> str:
    """The Trainer's precision: bfloat16 where the hardware has it, and otherwise float32."""
    dtype = fast_dtype(torch.device("cpu") if accelerator == "cpu" else best_device())
    return "bf16-mixed" if dtype == torch.bfloat16 else "32-true"


def choose_strategy(trainer: Namespace) -> Any:
    """The config of our strategy that one of Lightning's names stands for."""
    name = trainer.strategy
    devices = len(trainer.devices) if isinstance(trainer.devices, list) else trainer.devices
    is_one_device = str(devices) == "1" and trainer.num_nodes == 1
    if not isinstance(name, str) or (name == "auto" and is_one_device):
        return name
    if name in ("auto", "ddp"):
        return Namespace(class_path="envhub.lightning_modules.DDP")
    if name == "fsdp":
        return Namespace(class_path="envhub.lightning_modules.FSDP")
    if match := re.fullmatch(r"deepspeed(?:_stage_([123]))?(_offload)?", name):
        settings = Namespace(stage=int(match[1] or 2), offload_optimizer=bool(match[2]))
        return Namespace(class_path="envhub.lightning_modules.DeepSpeed", init_args=settings)
    raise ConfigError(f"trainer.strategy must be {_STRATEGIES}, not {name!r}")


def read_prompts(name: str) -> dict[str, str]:
    """The agent's prompt templates in a YAML file."""
    try:
        prompts = load_yaml(read_settings_file(Path(name).expanduser(), f"prompt_file {name}"))
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"can't read prompt_file {name}: {describe(error)}") from error
    if not isinstance(prompts, dict) or not prompts:
        raise ConfigError(f"prompt_file {name} must be YAML with any of {', '.join(_PROMPTS)}")
    for key, text in prompts.items():
        if key not in _PROMPTS:
            hint = suggestion(str(key), _PROMPTS)
            raise ConfigError(f"prompt_file {name} has the unknown key {key!r}.{hint}")
        if not isinstance(text, str):
            raise ConfigError(f"{key} in {name} must be text: put it in quotes, or under a |")
        if "${" in text:
            raise ConfigError(f"{key} in {name} has ${{, which a config can't hold as text")
    return prompts
