"""Running a sweep: check its settings, train what is not finished, and write the report."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Interval

from envhub.errors import ConfigError, DataError, EnvHubError
from envhub.integrations.sweeps.folder import (
    REPORTS,
    SettingEntry,
    SweepFolder,
    SweepIndex,
    SweepRun,
)
from envhub.integrations.sweeps.report import show_report, write_report
from envhub.integrations.sweeps.results import sweep_report
from envhub.io.files import claimed
from envhub.processes.devices import run_in_processes, shared_devices, visible_gpus
from envhub.processes.signals import stopping_like_ctrl_c
from envhub.sweep.grid import Changes, Config, Vary, grid_of
from envhub.sweep.progress import Progress, say
from envhub.validation import PositiveInt, validated

if TYPE_CHECKING:
    from envhub.pipeline.fingerprints import Fingerprints
    from envhub.sweep.training import CheckedSetting

_DEFAULT_SEEDS = 3
_MAX_SEEDS = 1000
_ADVICE = "choose another --output"


@dataclass(frozen=True)
class SweepResult:
    """What `run_sweep` returns.

    Attributes:
        folder: The sweep's folder.
        runs: Each run's `setting`, `seed` and `folder`.
        report: The content of `report.json`.
    """

    folder: Path
    runs: list[SweepRun]
    report: dict[str, Any] = field(repr=False)

    def raise_for_failures(self) -> None:
        """Raise an `EnvHubError` that names the runs that failed, if any did."""
        if failed := [run.name for run in self.runs if run.state() == "failed"]:
            raise EnvHubError(
                f"{len(failed)} of {len(self.runs)} runs failed: {'; '.join(failed)}. Running the "
                "sweep again retries them"
            )


@validated
def run_sweep(
    config: Config | Sequence[Config] | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    output: str | os.PathLike[str],
    vary: Vary = (),
    settings: Mapping[str, Changes] | None = None,
    seeds: Annotated[int, Interval(ge=1, le=_MAX_SEEDS)] | None = None,
    first_seed: Annotated[int, Interval(ge=0, le=2**32 - _MAX_SEEDS)] | None = None,
    jobs: PositiveInt | None = None,
    target: Annotated[float, Interval(gt=0, le=1)] | None = None,
    dry_run: bool = False,
    report_only: bool = False,
) -> SweepResult:
    """Train every setting with every seed, as `envhub sweep` does, and write a report.

    Each run has a process of its own. Finished runs are skipped, and the others resume. A run that
    fails does not stop the rest: `SweepResult.raise_for_failures` tells of it.

    Args:
        config: What all runs start from, as for `fit`. It may be a list of several.
        overrides: Changes for all runs, as for `fit`.
        output: The folder for the runs and the report.
        vary: The values of each key, such as `{"model.estimator": ["GRPO", "GiGPO"]}`, or a list
            of the texts that `--vary` takes. Several keys make a grid.
        settings: By name, changes that belong together: a dict of dotted keys, a YAML file, or a
            list of files and `KEY=VALUE` texts. Each is combined with all values of `vary`.
        seeds: How many runs each setting has. By default, 3.
        first_seed: The seeds count up from this one. By default, 0.
        jobs: How many runs share the devices at once. By default, as many as have GPUs, or four
            cores each, to themselves.
        target: Report how many episodes each run needed to reach this held-out success.
        dry_run: Only check the settings, and print what would run.
        report_only: Only write the report of the sweep that is in `output`. It takes a `target`,
            and refuses the arguments that say what to train.

    Raises:
        ConfigError: If any setting is wrong. No run has started then.
        KeyboardInterrupt: If Ctrl-C or another signal stops the sweep.
    """
    if not os.fspath(output):
        raise ConfigError("output must name the sweep's folder")
    folder = SweepFolder(Path(output).expanduser())
    if report_only:
        if not folder.exists:
            raise ConfigError(f"there is no sweep in {folder.path}")
        unused = {"--config": config, "changes to the config": overrides, "--vary": vary}
        numbers = {"--seeds": seeds, "--first-seed": first_seed, "--jobs": jobs}
        given = [name for name, value in (unused | {"--setting": settings}).items() if value]
        if given := given + [name for name, value in numbers.items() if value is not None]:
            raise ConfigError(
                "--report-only covers the settings and seeds of the sweep's latest command: "
                f"leave out {', '.join(given)}"
            )
        index = folder.index()
        return _reported(folder, index, target or index.target, writes=not dry_run)
    grid = grid_of(config, overrides, vary, settings or {})
    _check_folder(folder)

    # Only here, so that a report needs no torch. The first names the extra, if that is missing.
    from envhub.sweep.training import check_settings  # noqa: I001
    from envhub.pipeline.fingerprints import Fingerprints

    fingerprints = Fingerprints(folder.path, folder.index().digests if folder.exists else {})
    checked = check_settings(grid, fingerprints)
    all_seeds = [(first_seed or 0) + number for number in range(seeds or _DEFAULT_SEEDS)]
    index = SweepIndex(_entries(folder, checked), all_seeds, target, fingerprints.digests)
    if dry_run:
        _announce(folder, index)
        for run in folder.runs(index):
            say(f"{run.name}: {'finished' if run.state() == 'finished' else 'would run'}")
        return SweepResult(folder.path, folder.runs(index), sweep_report(folder, index, target))
    with claimed(folder.path / ".sweep.lock", "sweep", _ADVICE), stopping_like_ctrl_c():
        _announce(folder, index)
        folder.write_index(index)
        write_report(folder, sweep_report(folder, index, target))  # the last may be of other runs
        try:
            _train_all(
                folder.runs(index), checked, fingerprints, jobs, partial(_refresh, folder, index)
            )
        except KeyboardInterrupt:
            write_report(folder, sweep_report(folder, index, target))
            say("Stopped. Run the same command to go on from here.")
            raise
        return _reported(folder, index, target)


def _check_folder(folder: SweepFolder) -> None:
    taken = [name for name in ("runs", *REPORTS) if (folder.path / name).exists()]
    if taken and not folder.exists:
        problem = f"{folder.path / taken[0]} is in the way, and is not from a sweep"
        raise ConfigError(f"{problem}: {_ADVICE}")


def _entries(folder: SweepFolder, checked: Sequence["CheckedSetting"]) -> list[SettingEntry]:
    def is_shared(key: str, value: object) -> bool:
        return all(key in other.values and other.values[key] == value for other in checked)

    return [
        SettingEntry(
            setting.name,
            folder.folder_for(setting.name, setting.digest),
            {key: value for key, value in setting.values.items() if not is_shared(key, value)},
        )
        for setting in checked
    ]


def _announce(folder: SweepFolder, index: SweepIndex) -> None:
    """Say which settings have changed since the last command, and how much is left to do."""
    earlier = {s.name: s.folder for s in folder.index().settings} if folder.exists else {}
    for setting in index.settings:
        old = folder.path / "runs" / earlier.get(setting.name, setting.folder)
        if old.name != setting.folder and old.exists():
            say(f"{setting.name}: its settings or files changed. Its earlier runs stay in {old}")
    states = [run.state() for run in folder.runs(index)]
    counts = f"Settings: {len(index.settings)}. Seeds: {len(index.seeds)}."
    say(f"{counts} Finished runs: {states.count('finished')} of {len(states)}.")


def _train_all(
    runs: Sequence[SweepRun],
    checked: Sequence["CheckedSetting"],
    fingerprints: "Fingerprints",
    jobs: int | None,
    after_each: Callable[[], None],
) -> None:
    """Train seed by seed, so that the settings can be compared before the sweep ends."""
    from envhub.sweep.training import train_with_log

    waiting = sorted((run for run in runs if run.state() != "finished"), key=lambda run: run.seed)
    if not waiting:
        return
    settings = {setting.name: setting for setting in checked}
    work = {
        run.name: partial(train_with_log, settings[run.setting], run, fingerprints)
        for run in waiting
    }
    gpus = visible_gpus() if any(setting.uses_gpus for setting in checked) else []
    devices = shared_devices(gpus, max(setting.ranks for setting in checked), jobs, len(work))
    progress = Progress(waiting)
    with progress.watching(), closing(run_in_processes(work, devices, progress.start)) as endings:
        for name, error in endings:
            progress.end(name, error)
            after_each()


def _refresh(folder: SweepFolder, index: SweepIndex) -> None:
    """Write the report while runs are under way. A file that can't be read must not stop them."""
    try:
        write_report(folder, sweep_report(folder, index, index.target))
    except DataError as error:
        say(f"The report was not updated: {error}")


def _reported(
    folder: SweepFolder, index: SweepIndex, target: float | None, writes: bool = True
) -> SweepResult:
    report = sweep_report(folder, index, target)
    show_report(report)
    if writes:
        if advice := write_report(folder, report):
            say(advice)
        say(f"The report is {folder.path / 'report.html'}")
    return SweepResult(folder.path, folder.runs(index), report)
