"""`compare`: each checkpoint plays the same episodes, and a report compares them."""

import gc
import json
import os
import shutil
import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from envhub.agents import Agent
from envhub.comparison.checkpoints import Checkpoint
from envhub.comparison.entrants import Entrant, common_plan, find_entrants, shared_flags
from envhub.comparison.players import naming
from envhub.errors import ConfigError, DataError, EnvHubError, Fault, RewardBug
from envhub.integrations.evaluation.progress import ProgressDisplay
from envhub.integrations.evaluation.reports.curves import Curves, read_curves
from envhub.integrations.evaluation.reports.figures import CheckpointOutcomes, make_report
from envhub.integrations.evaluation.reports.folder import ReportFolder
from envhub.integrations.evaluation.reports.results import EvaluationPlan, Results
from envhub.integrations.evaluation.reports.tables import as_text, one_line, remarks_on, tables_of
from envhub.integrations.evaluation.rollout_result import print_first_errors
from envhub.integrations.evaluation.settings import CompareSettings
from envhub.integrations.evaluation.splits import split_name, with_protocol
from envhub.integrations.exports import read_episodes, write_predictions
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
    """Evaluate checkpoints or players on the same tasks, as `envhub eval --report` does.

    Finished episodes in the report's folder are reused. Episodes that fault count as unsolved,
    and do not raise: see `Comparison.raise_for_faults`.

    Args:
        env: The environment's id, or a `CompareSettings`. By default, the models' environment.
        **settings: Any fields of `CompareSettings`, such as `checkpoints`. `report` is required.
            `players` maps names to settings, or is the path of a YAML file that does.
    """
    chosen = CompareSettings.of_call(env, "env", settings)
    Agent(**chosen.agent_arguments())  # so that a wrong setting is rejected before weights are read
    folder = ReportFolder(Path(str(chosen.report)).expanduser())
    entrants = find_entrants(chosen)
    if chosen.predictions and len(entrants) > 1:
        raise ConfigError("predictions are those of one model: evaluate each on its own")
    chosen, protocol = with_protocol(chosen, [entrant.setup for entrant in entrants])
    envs, plan = common_plan(chosen, entrants)
    chosen = chosen.model_copy(update={"split": envs.split})
    entrants = [entrant.with_tasks_of(chosen) for entrant in entrants]
    tasks = [plan.tasks, envs.tasks_digest]
    with folder.claimed() as finished:
        digests = {e.checkpoint.name: e.digest(tasks, finished) for e in entrants}
        evaluations = [
            _Evaluation(e, plan, folder.results(digests[e.checkpoint.name])) for e in entrants
        ]
        for evaluation in evaluations:
            if not evaluation.results.is_complete():
                evaluation.entrant.try_endpoint()
        folder.set_report_aside()
        folder.write_index(digests, finished)
        _play_all(chosen, evaluations)
        if chosen.predictions:
            episodes = read_episodes(evaluations[0].results.store)
            write_predictions(episodes, chosen.predictions, entrants[0].checkpoint.name)
        shared = shared_flags(entrants)
        description = {
            "env": envs.env,
            "split": split_name(envs),
            **({"protocol": protocol} if protocol else {}),
            "tasks": len(plan.tasks),
            "group_size": plan.group_size,
            "seed": plan.seed,
            "settings": shared,
        }
        outcomes = [evaluation.outcomes(folder.path, shared) for evaluation in evaluations]
        curves = _training_curves([entrant.checkpoint for entrant in entrants])
        report = make_report(description, outcomes, curves)
        folder.write(report, curves)
        comparison = Comparison(report, folder.path)
        folder.write_index(digests, finished if comparison.faults else finished + 1)
    return comparison


@dataclass(frozen=True)
class _Evaluation:
    """One checkpoint's part of a comparison."""

    entrant: Entrant
    plan: EvaluationPlan
    results: Results

    def play(self, device: int) -> None:
        """Play the episodes that the results lack. This may run in a child process."""
        gc.collect()  # the previous model may still hold the device's memory
        results = self.results
        export = results.folder / "model"
        checkpoint = self.entrant.checkpoint
        label = one_line(checkpoint.name)
        plan = replace(self.plan, engine=self.entrant.settings.engine())
        try:
            model = checkpoint.loadable(export)
            settings = self.entrant.settings.model_copy(update={"model": model})
            # A child process must register the environment again.
            setup = replace(self.entrant.setup, settings=settings).with_env()
            with setup.open_pool(str(settings.split)) as envs:
                workflow = setup.make_workflow(envs)
                checkpoint.check_unchanged()
                with ProgressDisplay(plan.size, label, device) as progress:
                    results.play(workflow, plan, progress.add, settings.output)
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

    def outcomes(self, report: Path, shared: Collection[str]) -> CheckpointOutcomes:
        entrant = self.entrant
        results = self.results
        results.check_for_bugs()
        facts = {
            "model": entrant.checkpoint.model,
            "iteration": entrant.checkpoint.iteration,
            "store": results.store.relative_to(report).as_posix(),
            "saved_settings": storable(entrant.setup.saved_in_force()),
        }
        if entrant.player is not None:
            facts["settings"] = entrant.own_flags(shared)
        facts["info"] = {name: asdict(figures) for name, figures in results.info().items()}
        name = entrant.checkpoint.name
        seconds = results.progress.seconds
        return CheckpointOutcomes(name, results.outcomes(), seconds, facts, results.replies())


def _play_all(settings: CompareSettings, evaluations: Sequence[_Evaluation]) -> None:
    """Play what each checkpoint's results lack. One checkpoint's failure does not stop the rest."""
    distinct = {e.results: e for e in evaluations}.values()  # equal weights play once
    waiting = {e.entrant.checkpoint.name: e for e in distinct if not e.results.is_complete()}
    jobs = {name: evaluation.play for name, evaluation in waiting.items()}
    is_local = any(evaluation.entrant.is_local for evaluation in waiting.values())
    failures = []
    for name, error in run_jobs(jobs, device_settings(settings.devices, is_local)):
        if isinstance(error, ConfigError | RewardBug) or len(evaluations) == 1:
            with naming(waiting[name].entrant.player):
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
