"""`compare`: each checkpoint plays the same episodes, and a report compares them."""

import gc
import json
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envhub.agents import Agent, EnvPool, RandomPlayer
from envhub.comparison.checkpoints import Checkpoint, find_checkpoints
from envhub.errors import ConfigError, DataError, EnvHubError, Fault, RewardBug
from envhub.integrations.evaluation import reuse
from envhub.integrations.evaluation.progress import ProgressDisplay
from envhub.integrations.evaluation.reports.curves import Curves, read_curves
from envhub.integrations.evaluation.reports.figures import CheckpointOutcomes, make_report
from envhub.integrations.evaluation.reports.folder import ReportFolder
from envhub.integrations.evaluation.reports.results import EvaluationPlan, Results
from envhub.integrations.evaluation.reports.tables import as_text, one_line, remarks_on, tables_of
from envhub.integrations.evaluation.rollout_result import print_first_errors
from envhub.integrations.evaluation.settings import CompareSettings
from envhub.integrations.evaluation.splits import open_split, split_name, with_protocol
from envhub.integrations.settings.checking import SettingError
from envhub.integrations.settings.player_setup import PlayerSetup
from envhub.io.redaction import storable
from envhub.processes.devices import device_settings, run_jobs


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. As text, it is the report's main table.

    Attributes:
        report: The content of `report.json`.
        folder: The report's folder.
    """

    report: dict[str, Any]
    folder: Path

    @property
    def checkpoints(self) -> dict[str, dict[str, Any]]:
        """Each checkpoint's figures, by its name."""
        return {entry["name"]: entry for entry in self.report["checkpoints"]}

    @property
    def faults(self) -> int:
        """How many episodes an infrastructure error ended, over all checkpoints."""
        return sum(entry["faults"] for entry in self.report["checkpoints"])

    def show(self, as_json: bool = False) -> None:
        """Print the main table, or the whole report as JSON."""
        print(json.dumps(self.report) if as_json else self, flush=True)

    def raise_for_faults(self) -> None:
        """Raise a `Fault` if an infrastructure error ended any episode."""
        if self.faults:
            raise Fault(f"{self.faults} episodes faulted. The same command plays them again")

    def __str__(self) -> str:
        remarks = [*remarks_on(self.report), f"The report is in {self.folder / 'report.html'}"]
        return "\n".join([as_text(tables_of(self.report)[0]), "", *map(one_line, remarks)])


def compare(env: str | CompareSettings | None = None, **settings: Any) -> Comparison:
    """Evaluate checkpoints on the same tasks and write a report, as `envhub eval --report` does.

    Finished episodes in the report's folder are reused. Episodes that fault count as unsolved,
    and do not raise: see `Comparison.raise_for_faults`.

    Args:
        env: The environment's id, or a `CompareSettings`. By default, the models' environment.
        **settings: Any fields of `CompareSettings`, such as `checkpoints`. `report` is required.
    """
    chosen = CompareSettings.of_call(env, "env", settings)
    Agent(**chosen.agent_arguments())  # so that a wrong setting is rejected before weights are read
    folder = ReportFolder(Path(str(chosen.report)).expanduser())
    setups = _set_up(chosen)
    chosen, protocol = with_protocol(chosen, list(setups.values()))
    envs, plan = _common_plan(chosen, list(setups.values()))
    chosen = chosen.model_copy(update={"split": envs.split})
    tasks = [plan.tasks, envs.tasks_digest]
    with folder.claimed() as finished:
        digests = {}
        evaluations = []
        for c in setups:
            setup = replace(setups[c], settings=chosen)
            digest = reuse.results_digest(chosen, setup, c.model, c.weights, tasks, finished)
            digests[c.name] = digest
            evaluations.append(_Evaluation(c, setup, chosen, plan, folder.results(digest)))
        folder.write_index(digests, finished)
        _play_all(chosen, evaluations)
        description = {
            "env": envs.env,
            "split": split_name(envs),
            **({"protocol": protocol} if protocol else {}),
            "tasks": len(plan.tasks),
            "group_size": plan.group_size,
            "seed": plan.seed,
            "settings": reuse.without_secrets(reuse.flags_in_effect(chosen)),
        }
        outcomes = [evaluation.outcomes(folder.path) for evaluation in evaluations]
        report = make_report(description, outcomes, _training_curves(list(setups)))
        folder.write(report)
        comparison = Comparison(report, folder.path)
        folder.write_index(digests, finished if comparison.faults else finished + 1)
    return comparison


def _set_up(settings: CompareSettings) -> dict[Checkpoint, PlayerSetup]:
    """Each checkpoint with its setup.

    A model with no saved settings, such as the model before training, borrows another's.
    """
    if settings.player:
        checkpoints = [Checkpoint(settings.player, None)]
    else:
        arguments = settings.checkpoints or [str(settings.model)]
        checkpoints = find_checkpoints(arguments, at_endpoint=bool(settings.endpoint))
    found = {checkpoint: settings.find_saved(checkpoint.model) for checkpoint in checkpoints}
    borrowed = next(filter(None, found.values()), None)
    setups = {
        c: PlayerSetup(settings, saved or borrowed, settings.env, is_evaluation=True).with_env()
        for c, saved in found.items()
    }
    distinct = {ascii(setup.saved_in_force()): setup for setup in setups.values()}
    for setup in distinct.values():
        setup.announce_saved()
    return setups


def _common_plan(
    settings: CompareSettings, setups: Sequence[PlayerSetup]
) -> tuple[EnvPool, EvaluationPlan]:
    """The first checkpoint's pool, closed, and the plan that all checkpoints must share."""
    first = setups[0]
    with open_split(settings.split, setups) as envs:
        plan = settings.plan(envs)
        # A wrong workflow must be rejected before the folder's index points to new results.
        if settings.player:
            first.make_workflow(envs)
        elif settings.workflow:
            settings.workflow_maker(settings.workflow)(envs, RandomPlayer())
    expected = first.env_arguments()
    for setup in setups[1:]:
        if setup.env != first.env:
            raise ConfigError("the checkpoints were trained on different environments: name one")
        actual = setup.env_arguments()
        differing = sorted(n for n in {*expected, *actual} if expected.get(n) != actual.get(n))
        if not differing:
            continue
        with setup.open_pool(envs.split) as other:
            is_same = settings.plan(other).tasks == plan.tasks
        if not is_same or other.tasks_digest != envs.tasks_digest or "data_dir" in differing:
            raise SettingError(
                "the checkpoints were trained on different tasks, but must be compared on the "
                f"same tasks: give {', '.join(differing)}, or add `saved_settings` agent"
            )
    return envs, plan


@dataclass(frozen=True)
class _Evaluation:
    """One checkpoint's part of a comparison."""

    checkpoint: Checkpoint
    setup: PlayerSetup
    settings: CompareSettings
    plan: EvaluationPlan
    results: Results

    def play(self, device: int) -> None:
        """Play the episodes that the results lack. This may run in a child process."""
        gc.collect()  # the previous model may still hold the device's memory
        results = self.results
        export = results.folder / "model"
        label = one_line(self.checkpoint.name)
        try:
            settings = self.settings.model_copy(update={"model": self.checkpoint.loadable(export)})
            setup = replace(self.setup, settings=settings).with_env()  # a child must register it
            with setup.open_pool(str(settings.split)) as envs:
                workflow = setup.make_workflow(envs)
                self.checkpoint.check_unchanged()
                with ProgressDisplay(self.plan.size, label, device) as progress:
                    results.play(workflow, self.plan, progress.add, settings.output)
        finally:
            shutil.rmtree(export, ignore_errors=True)
        results.check_for_bugs()
        outcomes = results.outcomes()
        errors = results.first_errors()
        if all(outcome.faulted for outcome in outcomes):
            raise Fault(f"none of {len(outcomes)} episodes finished: {errors['fault']}")
        if all(o.faulted or (o.termination == "prompt_limit" and not o.steps) for o in outcomes):
            print(f"warning: {label} has room for no episode's first prompt", file=sys.stderr)
        print_first_errors(errors, label)

    def outcomes(self, report: Path) -> CheckpointOutcomes:
        results = self.results
        results.check_for_bugs()
        facts = {
            "model": self.checkpoint.model,
            "iteration": self.checkpoint.iteration,
            "store": results.store.relative_to(report).as_posix(),
            "saved_settings": storable(self.setup.saved_in_force()),
        }
        name = self.checkpoint.name
        seconds = results.progress.seconds
        return CheckpointOutcomes(name, results.outcomes(), seconds, facts, results.replies())


def _play_all(settings: CompareSettings, evaluations: Sequence[_Evaluation]) -> None:
    """Play what each checkpoint's results lack. One checkpoint's failure does not stop the rest."""
    distinct = {e.results: e for e in evaluations}.values()  # equal weights play once
    jobs = {e.checkpoint.name: e.play for e in distinct if not e.results.is_complete()}
    is_local = bool(jobs) and not (settings.player or settings.endpoint)
    failures = []
    for name, error in run_jobs(jobs, device_settings(settings.devices, is_local)):
        if isinstance(error, ConfigError | RewardBug) or len(evaluations) == 1:
            raise error
        failures.append(f"{name}: {error}")
    if failures:
        problems = "; ".join(failures).removesuffix(".")
        raise EnvHubError(f"{problems}. No report was written, but what was played is kept")


def _training_curves(checkpoints: Sequence[Checkpoint]) -> dict[str, Curves]:
    """The curves of each run that a checkpoint comes from, by the run's name."""
    runs = list(dict.fromkeys(c.run for c in checkpoints if c.run))
    curves = {}
    for run in runs:
        is_ambiguous = [other.name for other in runs].count(run.name) > 1
        name = os.path.relpath(run, os.path.commonpath(runs)) if is_ambiguous else run.name
        try:
            if (run / "metrics.csv").exists():
                curves[name] = read_curves(run / "metrics.csv")
        except DataError as error:
            print(one_line(f"warning: a run's curves are left out: {error}"), file=sys.stderr)
    return curves
