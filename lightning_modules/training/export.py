"""From a checkpoint to a Hugging Face folder."""

from pathlib import Path
from typing import Any

import yaml

from envhub.errors import ConfigError, describe
from envhub.integrations.saved_settings import settings_of_run
from envhub.io.files import recover
from envhub.io.yaml_text import load_yaml
from envhub.lightning_modules.checkpointing.checkpoint_io import SafeCheckpointIO
from envhub.lightning_modules.checkpointing.layout import CONFIG, LAST
from envhub.lightning_modules.config.env_values import unset_variables_as_text
from envhub.lightning_modules.config.objects import is_unsaved
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.training.process import run_context
from envhub.lightning_modules.training.training_cli import TrainingCLI

_ON_ONE_CPU = {
    "trainer.strategy": "auto",
    "trainer.accelerator": "cpu",
    "trainer.logger": False,
    "trainer.devices": 1,
    "trainer.num_nodes": 1,
    "saved_settings": "none",
}


def export_model(run: str | Path, output: str | Path, checkpoint: str | Path | None = None) -> int:
    """Write a run's checkpoint as a Hugging Face folder, and return the checkpoint's iteration.

    Args:
        run: The run's folder. Its config says which model the weights belong to.
        output: A new or empty folder.
        checkpoint: A checkpoint, sharded or not. By default, the run's last.
    """
    run = Path(run).expanduser()
    output = Path(output).expanduser()
    checkpoint = Path(checkpoint or run / LAST).expanduser()
    if not (run / CONFIG).is_file():
        raise ConfigError(f"{run} is not a run's folder: it has no {CONFIG}")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ConfigError(f"{output} is in the way: choose a new or empty folder")
    recover(checkpoint)
    if not checkpoint.exists():
        raise ConfigError(f"there is no checkpoint at {checkpoint}")
    saved = SafeCheckpointIO().load_checkpoint(checkpoint)
    config = _config_for_weights(run / CONFIG)
    with run_context():
        with unset_variables_as_text(str(config)):
            module = TrainingCLI(Sources.of(config, _ON_ONE_CPU, {})).model
        module.configure_model()
        module.on_load_checkpoint(saved)
        module.load_state_dict(saved["state_dict"])
        module.policy.play_settings = settings_of_run(run)
        module.policy.save(output.resolve())
    return int(saved["global_step"])


def _config_for_weights(path: Path) -> Any:
    """A run's config without its sampler, its teacher, and what this process can't build."""
    try:
        config = load_yaml(path.read_bytes())
        for section in ("model", "data"):
            config[section]["init_args"] = {
                key: value
                for key, value in config[section].get("init_args", {}).items()
                if key not in ("sampler", "overlap", "teacher") and not is_unsaved(value)
            }
    except (OSError, yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path} is not a run's config ({describe(error)})") from error
    return config
