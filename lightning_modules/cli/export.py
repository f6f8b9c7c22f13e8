"""From a checkpoint to a Hugging Face folder."""

from pathlib import Path

from envhub.errors import ConfigError
from envhub.integrations.saved_settings import settings_of_run
from envhub.io.files import recover
from envhub.lightning_modules.callbacks.checkpoints import LAST
from envhub.lightning_modules.checkpointing.checkpoint_io import SafeCheckpointIO
from envhub.lightning_modules.cli.env_values import unset_variables_as_text
from envhub.lightning_modules.cli.main import TrainingCLI
from envhub.lightning_modules.cli.process import prepare_command

_ON_ONE_CPU = (
    *("--trainer.strategy=auto", "--trainer.accelerator=cpu", "--trainer.logger=false"),
    *("--trainer.devices=1", "--trainer.num_nodes=1", "--saved_settings=none"),
)
_NO_SAMPLER = ("--model.sampler=null", "--model.overlap=0")


def export_model(run: Path, output: Path, checkpoint: Path | None = None) -> int:
    """Returns the checkpoint's iteration. The run's config says what the weights belong to."""
    if not (run / "config.yaml").is_file():
        raise ConfigError(f"{run} is not a run's folder: it has no config.yaml")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ConfigError(f"{output} is in the way: choose a new or empty folder")
    checkpoint = checkpoint or run / LAST
    recover(checkpoint)
    if not checkpoint.exists():
        raise ConfigError(f"there is no checkpoint at {checkpoint}")
    prepare_command()
    saved = SafeCheckpointIO().load_checkpoint(checkpoint)
    config = run / "config.yaml"
    flags = _ON_ONE_CPU + _NO_SAMPLER * (b"\n    sampler:" in config.read_bytes())
    with unset_variables_as_text(config.read_text("utf-8", "replace")):
        module = TrainingCLI(["--config", str(config), *flags], run=False).model
    module.configure_model()
    module.on_load_checkpoint(saved)
    module.load_state_dict(saved["state_dict"])
    module.policy.play_settings = settings_of_run(run)
    module.policy.save(output.resolve())
    return int(saved["global_step"])
