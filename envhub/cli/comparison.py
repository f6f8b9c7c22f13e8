"""`envhub eval --report`: each checkpoint plays the same episodes, and a report compares them."""

import argparse
import gc
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from envhub import __version__
from envhub.agents import Agent, EnvPool, RandomPlayer
from envhub.cli.checkpoints import Checkpoint, find_checkpoints
from envhub.cli.devices import Job, device_settings, run_jobs
from envhub.cli.episodes import choose_tasks, make_engine
from envhub.cli.options import agent_settings, env_kwargs, open_pool
from envhub.cli.players import make_workflow, workflow_maker
from envhub.errors import ConfigError, DataError, EnvHubError, Fault, check_count
from envhub.files import remove_drafts, stamp_of
from envhub.integrations.reports.curves import Curves, read_curves
from envhub.integrations.reports.figures import Played, make_report
from envhub.integrations.reports.folder import ReportFolder
from envhub.integrations.reports.results import Results, Round
from envhub.integrations.reports.tables import as_text, one_line, remarks_on, tables_of

# Any other flag may change an episode, and so keeps results apart.
_WITHOUT_EFFECT = (
    *("run", "report", "devices", "output", "json", "checkpoints", "model", "player", "endpoint"),
    *("tasks", "task", "concurrency", "timeout", "retries"),
    *("isolation", "max_workers", "step_timeout"),
)
_SECRET = re.compile(r"((?:key|token|secret|password)=).*|(://)[^/\s]*(?=@)", re.I | re.S)


def compare(options: argparse.Namespace) -> None:
    check_count("--devices", options.devices)
    engine = make_engine(options)
    with open_pool(options, options.env, options.split) as envs:
        tasks = choose_tasks(options, envs)
        _check_flags(options, envs)
    round = Round(engine, tasks, options.group_size, options.seed)
    folder, checkpoints = ReportFolder(Path(options.report).expanduser()), _players(options)
    settings = {
        f"--{name.replace('_', '-')}": value
        for name, value in vars(options).items()
        if name not in (*_WITHOUT_EFFECT, "env") and value not in (None, [])
    }
    common = [__version__, sorted(settings.items()), tasks, _data_stamps(options, folder.path)]
    digests = {
        c.name: _digest(*common, c.weights or (c.model, options.player, options.endpoint))
        for c in checkpoints
    }
    with folder.claimed(digests):
        results = {name: folder.results(digest) for name, digest in digests.items()}
        _play_all(options, round, checkpoints, results)
        setup = {"env": options.env, "split": options.split if envs.has_splits else "all"}
        setup |= {"tasks": len(tasks), "group_size": round.group_size, "seed": round.seed}
        setup["settings"] = {flag: _public(value) for flag, value in settings.items()}
        played = [_played(c, results[c.name], folder.path) for c in checkpoints]
        report = make_report(setup, played, _training(checkpoints))
        folder.write(report)
    if options.json:
        print(json.dumps(report))
    else:
        remarks = [*remarks_on(report), f"The report is in {folder.path / 'report.html'}"]
        print(as_text(tables_of(report)[0]), "", *map(one_line, remarks), sep="\n")


def _check_flags(options: argparse.Namespace, envs: EnvPool) -> None:
    """Before any weights are read, and before the folder's index points to new results."""
    if options.player:
        make_workflow(options, envs, scores=True)
    elif options.workflow:
        workflow_maker(options, options.workflow)(envs, RandomPlayer())
    Agent(**agent_settings(options))


def _players(options: argparse.Namespace) -> list[Checkpoint]:
    if options.player:
        return [Checkpoint(options.player, None)]
    return find_checkpoints(options.checkpoints or [options.model], bool(options.endpoint))


def _public(value: Any) -> Any:
    """Reports get passed around, so they leave out what looks like a key or a password."""
    if isinstance(value, list):
        return [*map(_public, value)]
    return _SECRET.sub(r"\1\2...", value) if isinstance(value, str) else value


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _data_stamps(options: argparse.Namespace, report: Path) -> list[str]:
    """Of the files that the environment's arguments name: a task keeps its id when it is edited."""
    stamps, own = [], report.resolve()
    for name, given in env_kwargs(options).items():
        takes_folders = name.endswith("_dir") or name in ("tasks", "corpus")
        for value in given.values() if isinstance(given, dict) else [given]:  # a file per split
            path = os.path.expanduser(value) if isinstance(value, str) else ""  # noqa: PTH111
            if os.path.isfile(path) or (takes_folders and os.path.isdir(path)):  # noqa: PTH112, PTH113
                found = Path(path).resolve()
                files = sorted(found.rglob("*")) if found.is_dir() else [found]
                stamps.append(stamp_of(f for f in files if f.is_file() and own not in f.parents))
    return stamps


def _play_all(
    options: argparse.Namespace,
    round: Round,
    checkpoints: Sequence[Checkpoint],
    results: Mapping[str, Results],
) -> None:
    distinct = {results[c.name]: c for c in checkpoints}  # equal weights play once
    jobs: dict[str, Job] = {
        checkpoint.name: partial(_play, options, round, checkpoint, own)
        for own, checkpoint in distinct.items()
        if not own.is_complete()
    }
    is_local = bool(jobs) and not (options.player or options.endpoint)
    failures = []
    for name, error in run_jobs(jobs, device_settings(options.devices, is_local)):
        if isinstance(error, ConfigError) or len(checkpoints) == 1:
            raise error
        failures.append(f"{name}: {error}")
    if failures:
        kept = "No report was written, but what was played is kept"
        raise EnvHubError("; ".join(failures).removesuffix(".") + f". {kept}")


def _play(
    options: argparse.Namespace, round: Round, checkpoint: Checkpoint, results: Results, device: int
) -> None:
    gc.collect()  # the model before this one may still hold the device's memory
    export = results.folder / "model"
    try:
        model = _exported(checkpoint, export) if checkpoint.needs_export else checkpoint.model
        own = argparse.Namespace(**vars(options) | {"model": model})
        with open_pool(own, own.env, own.split) as envs:
            workflow = make_workflow(own, envs, scores=True)
            checkpoint.check_unchanged()
            label, size = one_line(checkpoint.name), round.size
            with tqdm(desc=label, total=size, position=device, leave=False, disable=None) as bar:
                results.play(workflow, round, bar.update, options.output)
    finally:
        shutil.rmtree(export, ignore_errors=True)
    outcomes = results.outcomes()
    if all(outcome.faulted for outcome in outcomes):
        raise Fault(f"none of {len(outcomes)} episodes finished: {results.first_fault()}")
    if all(o.faulted or (o.termination == "prompt_limit" and not o.steps) for o in outcomes):
        print(f"warning: {label} has room for no episode's first prompt", file=sys.stderr)
    elif any(outcome.faulted for outcome in outcomes):
        print(one_line(f"The first fault of {label}: {results.first_fault()}"), file=sys.stderr)


def _exported(checkpoint: Checkpoint, folder: Path) -> str:
    from envhub.lightning_modules.export import export_model

    assert checkpoint.run and checkpoint.model  # noqa: PT018
    remove_drafts(folder)
    shutil.rmtree(folder, ignore_errors=True)
    export_model(checkpoint.run, folder, Path(checkpoint.model))
    return str(folder)


def _played(checkpoint: Checkpoint, results: Results, report: Path) -> Played:
    facts: dict[str, Any] = {"model": checkpoint.model, "iteration": checkpoint.iteration}
    facts["store"] = results.store.relative_to(report).as_posix()
    return Played(checkpoint.name, results.outcomes(), results.progress.seconds, facts)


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
