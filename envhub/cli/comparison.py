"""`envhub eval --report`: each checkpoint plays the same episodes, and a report compares them."""

import argparse
import gc
import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from envhub.agents import Agent, EnvPool, RandomPlayer, Task
from envhub.cli.as_trained import as_trained, find_saved, open_for_scoring, tell_saved
from envhub.cli.checkpoints import Checkpoint, find_checkpoints
from envhub.cli.episodes import choose_tasks, make_engine, tell_first_errors
from envhub.cli.options import agent_settings, env_kwargs, open_pool, settings_in_force
from envhub.cli.players import make_workflow, workflow_maker
from envhub.cli.progress import ProgressDisplay
from envhub.cli.reuse import digest_of, flags_in_effect, public
from envhub.errors import ConfigError, DataError, EnvHubError, Fault, RewardBug, check_count
from envhub.integrations.evaluation.reports.curves import Curves, read_curves
from envhub.integrations.evaluation.reports.figures import CheckpointOutcomes, make_report
from envhub.integrations.evaluation.reports.folder import ReportFolder
from envhub.integrations.evaluation.reports.results import EvaluationPlan, Results
from envhub.integrations.evaluation.reports.tables import as_text, one_line, remarks_on, tables_of
from envhub.io.files import remove_drafts
from envhub.io.redaction import storable
from envhub.processes.devices import Job, device_settings, run_jobs

Options = Mapping[str, argparse.Namespace]
"""Each checkpoint's, by its name. They differ only in the saved settings behind them."""


def compare(options: argparse.Namespace) -> None:
    """If faults are left, this writes the report and then raises."""
    check_count("--devices", options.devices)
    engine = make_engine(options)
    Agent(**agent_settings(options))  # before any weights are read
    folder = ReportFolder(Path(options.report).expanduser())
    checkpoints = _players(options)
    each = _as_trained(options, checkpoints)
    envs, tasks = _common_tasks(each)
    round = EvaluationPlan(engine, tasks, options.group_size, options.seed)
    with folder.claimed() as finished:
        digests = {
            c.name: digest_of(each[c.name], c, [tasks, envs.tasks_digest], finished)
            for c in checkpoints
        }
        folder.write_index(digests, finished)
        results = {name: folder.results(digest) for name, digest in digests.items()}
        _play_all(each, round, checkpoints, results)
        setup: dict[str, Any] = {"env": envs.env, "split": envs.split if envs.has_splits else "all"}
        setup |= {"tasks": len(tasks), "group_size": round.group_size, "seed": round.seed}
        setup["settings"] = public(flags_in_effect(each[checkpoints[0].name]))
        played = [_played(c, each[c.name], results[c.name], folder.path) for c in checkpoints]
        report = make_report(setup, played, _training(checkpoints))
        folder.write(report)
        faults = sum(entry["faults"] for entry in report["checkpoints"])
        folder.write_index(digests, finished + (not faults))
    if options.json:
        print(json.dumps(report), flush=True)
    else:
        remarks = [*remarks_on(report), f"The report is in {folder.path / 'report.html'}"]
        print(as_text(tables_of(report)[0]), "", *map(one_line, remarks), sep="\n", flush=True)
    if faults:
        raise Fault(f"{faults} episodes faulted. The same command plays them again")


def _as_trained(options: argparse.Namespace, checkpoints: Sequence[Checkpoint]) -> Options:
    """A model with no saved settings, such as the one before training, borrows another's."""
    found = {c.name: find_saved(options, c.model) for c in checkpoints}
    borrowed = next(filter(None, found.values()), None)
    each = {name: as_trained(options, saved or borrowed) for name, saved in found.items()}
    for own in {ascii(settings_in_force(own)): own for own in each.values()}.values():
        tell_saved(own)
    return each


def _common_tasks(each: Options) -> tuple[EnvPool, list[Task]]:
    """The first checkpoint's pool, closed, and its tasks. All options are given its split."""
    first, *others = each.values()
    with open_for_scoring(first, [own.saved for own in each.values() if own.saved]) as envs:
        tasks = choose_tasks(first, envs)
        _check_flags(first, envs)
    kwargs = env_kwargs(first, first.env)
    for own in (first, *others):
        own.split, its = envs.split, env_kwargs(own, own.env)
        if own.env != first.env:
            raise ConfigError("the checkpoints were trained on different environments: name one")
        if differing := sorted(n for n in {*kwargs, *its} if kwargs.get(n) != its.get(n)):
            with open_pool(own, own.env, own.split) as other:
                is_same = (choose_tasks(own, other), other.tasks_digest) == (
                    tasks,
                    envs.tasks_digest,
                )
            if not is_same or "data_dir" in differing:
                raise ConfigError(
                    "the checkpoints were trained on different tasks, and are compared on the "
                    f"same: give {', '.join(differing)}, or add --saved-settings agent"
                )
    return envs, tasks


def _check_flags(options: argparse.Namespace, envs: EnvPool) -> None:
    """Before the folder's index points to new results."""
    if options.player:
        make_workflow(options, envs, scores=True)
    elif options.workflow:
        workflow_maker(options, options.workflow)(envs, RandomPlayer())


def _players(options: argparse.Namespace) -> list[Checkpoint]:
    if options.player:
        return [Checkpoint(options.player, None)]
    return find_checkpoints(options.checkpoints or [options.model], bool(options.endpoint))


def _play_all(
    each: Options,
    round: EvaluationPlan,
    checkpoints: Sequence[Checkpoint],
    results: Mapping[str, Results],
) -> None:
    distinct = {results[c.name]: c for c in checkpoints}  # equal weights play once
    jobs: dict[str, Job] = {
        checkpoint.name: partial(_play, each[checkpoint.name], round, checkpoint, own)
        for own, checkpoint in distinct.items()
        if not own.is_complete()
    }
    options = each[checkpoints[0].name]
    is_local = bool(jobs) and not (options.player or options.endpoint)
    failures = []
    for name, error in run_jobs(jobs, device_settings(options.devices, is_local)):
        if isinstance(error, ConfigError | RewardBug) or len(checkpoints) == 1:
            raise error
        failures.append(f"{name}: {error}")
    if failures:
        kept = "No report was written, but what was played is kept"
        raise EnvHubError("; ".join(failures).removesuffix(".") + f". {kept}")


def _play(
    options: argparse.Namespace,
    round: EvaluationPlan,
    checkpoint: Checkpoint,
    results: Results,
    device: int,
) -> None:
    gc.collect()  # the model before this one may still hold the device's memory
    export = results.folder / "model"
    label = one_line(checkpoint.name)
    try:
        model = _exported(checkpoint, export) if checkpoint.needs_export else checkpoint.model
        own = as_trained(options, options.saved)  # this may be a new process
        own.model = model
        with open_pool(own, own.env, own.split) as envs:
            workflow = make_workflow(own, envs, scores=True)
            checkpoint.check_unchanged()
            with ProgressDisplay(round.size, label, device) as progress:
                results.play(workflow, round, progress.add, options.output)
    finally:
        shutil.rmtree(export, ignore_errors=True)
    results.check_for_bugs()
    outcomes = results.outcomes()
    if all(outcome.faulted for outcome in outcomes):
        raise Fault(f"none of {len(outcomes)} episodes finished: {results.first_errors()['fault']}")
    if all(o.faulted or (o.termination == "prompt_limit" and not o.steps) for o in outcomes):
        print(f"warning: {label} has room for no episode's first prompt", file=sys.stderr)
    tell_first_errors(results.first_errors(), label)


def _exported(checkpoint: Checkpoint, folder: Path) -> str:
    from envhub.lightning_modules.cli.export import export_model

    assert checkpoint.run and checkpoint.model  # noqa: PT018
    remove_drafts(folder)
    shutil.rmtree(folder, ignore_errors=True)
    export_model(checkpoint.run, folder, Path(checkpoint.model))
    return str(folder)


def _played(
    checkpoint: Checkpoint, options: argparse.Namespace, results: Results, report: Path
) -> CheckpointOutcomes:
    results.check_for_bugs()
    facts: dict[str, Any] = {"model": checkpoint.model, "iteration": checkpoint.iteration}
    facts["store"] = results.store.relative_to(report).as_posix()
    facts["saved_settings"] = storable(settings_in_force(options))
    seconds = results.progress.seconds
    return CheckpointOutcomes(
        checkpoint.name, results.outcomes(), seconds, facts, results.replies()
    )


def _training(checkpoints: Sequence[Checkpoint]) -> dict[str, Curves]:
    runs = [*dict.fromkeys(c.run for c in checkpoints if c.run)]
    training = {}
    for run in runs:
        is_ambiguous = [other.name for other in runs].count(run.name) > 1
        name = os.path.relpath(run, os.path.commonpath(runs)) if is_ambiguous else run.name
        try:
            if (run / "metrics.csv").exists():
                training[name] = read_curves(run / "metrics.csv")
        except DataError as error:
            print(one_line(f"warning: its curves are left out: {error}"), file=sys.stderr)
    return training
