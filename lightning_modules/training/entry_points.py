"""The functions behind the training commands."""

import shutil
from typing import Any

from envhub.errors import ConfigError
from envhub.lightning_modules.config.sources import Config, Overrides, Sources
from envhub.lightning_modules.memory.estimate import MemoryEstimate, estimate
from envhub.lightning_modules.memory.plan import GIB
from envhub.lightning_modules.memory.report import as_text
from envhub.lightning_modules.training.planning import default_gpu_memory, read_plan
from envhub.lightning_modules.training.preflight import PreflightCLI
from envhub.lightning_modules.training.process import run_context
from envhub.lightning_modules.training.run import Command, RunResult
from envhub.lightning_modules.training.training_cli import TrainingCLI
from envhub.validation import PositiveFloat, check

_MAX_GPU_GIB = 2000  # a larger number is in MiB, as nvidia-smi shows it


def fit(config: Config = None, overrides: Overrides = (), **settings: Any) -> RunResult:
    """Train a model, as `lightning fit` does, and print a report.

    The run validates before and after training. It writes its metrics, episodes, checkpoints,
    model and summary to `trainer.default_root_dir`.

    Args:
        config: A YAML file's path, a shipped config's name, or a dict.
        overrides: Settings by their dotted keys, such as `{"data.groups": 4}`, or a list of
            command-line flags.
        **settings: Top-level keys of the config, such as `ckpt_path="last"` or `trainer={...}`.
            They are applied last. `model` and `data` may be objects, and so may the values in
            `trainer`.

    Raises:
        ConfigError: If a setting is wrong.
        KeyboardInterrupt: If Ctrl-C or another signal stops the run.
    """
    return _run("fit", Sources.of(config, overrides, settings))


def validate(config: Config = None, overrides: Overrides = (), **settings: Any) -> RunResult:
    """Evaluate a policy or a checkpoint on the validation tasks. The arguments are `fit`'s."""
    return _run("validate", Sources.of(config, overrides, settings))


def test(config: Config = None, overrides: Overrides = (), **settings: Any) -> RunResult:  # noqa: PT028
    """Evaluate a policy or a checkpoint on the test tasks. The arguments are `fit`'s."""
    return _run("test", Sources.of(config, overrides, settings))


vars(test)["__test__"] = False  # or pytest would collect it wherever a test file imports it


def check_config(config: Config = None, overrides: Overrides = (), **settings: Any) -> None:
    """Raise a `ConfigError` for an unknown key, a wrong value or an object that can't be built.

    It loads no model, opens no environment and writes nothing. So it does not check an
    environment's id and arguments, or whether the model's settings suit the data's.
    """
    with run_context():
        TrainingCLI(Sources.of(config, overrides, settings))


def preflight(config: Config = None, overrides: Overrides = (), **settings: Any) -> None:
    """Try one RL iteration on this hardware, and check its results. The arguments are `fit`'s.

    It prints a line for each check that passes, and raises a `ModelError` at the first that fails.
    """
    with run_context():
        run = PreflightCLI(Sources.of(config, overrides, settings)).run
        try:
            run.execute()
        finally:
            if run.folder.is_open and run.trainer.is_global_zero:
                shutil.rmtree(run.folder.path, ignore_errors=True)
    if run.trainer.is_global_zero:
        print("All checks passed.")


def estimate_memory(
    config: Config = None,
    overrides: Overrides = (),
    *,
    gpu_memory: float | None = None,
    **settings: Any,
) -> MemoryEstimate:
    """Estimate a run's memory on each GPU and its checkpoints' size, and print a report.

    It reads only the config and each model's `config.json`, so it needs no GPU, vLLM, DeepSpeed,
    data or weights. The other arguments are `fit`'s.

    Args:
        gpu_memory: The memory of one GPU, in GiB. By default, that of this machine's first GPU, or
            80 if it has none.
    """
    check("gpu_memory", gpu_memory, PositiveFloat | None)
    if gpu_memory and gpu_memory > _MAX_GPU_GIB:
        raise ConfigError(f"gpu_memory is in GiB, such as 80, and no GPU has {gpu_memory:g} GiB")
    gpu_bytes = gpu_memory * GIB if gpu_memory else default_gpu_memory()
    with run_context():
        result = estimate(read_plan(Sources.of(config, overrides, settings), gpu_bytes))
    print(as_text(result))
    return result


def _run(command: Command, sources: Sources) -> RunResult:
    with run_context():
        run = TrainingCLI(sources, command).run
        result = run.execute()
    if run.trainer.is_global_zero:
        print(run.recorder.report())
    return result
