"""What `eval` and `rollout` share: playing episodes, storing them and summing them up."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from envhub.agents import EnvPool, Episode, RolloutEngine, Task
from envhub.agents.records.episodes import Outcome
from envhub.agents.runtime.engine import episode_seed
from envhub.agents.sampling.event_loops import run_to_end
from envhub.agents.scoring.rejection import RejectionFilter
from envhub.agents.scoring.summaries import Summary, SummaryBuilder
from envhub.cli.as_trained import as_trained, find_saved, open_for_scoring, tell_saved
from envhub.cli.options import add_env_arguments, add_player_arguments
from envhub.cli.players import make_workflow
from envhub.cli.progress import ProgressDisplay
from envhub.cli.reuse import job_of
from envhub.contract import Split
from envhub.errors import Fault, check_count
from envhub.integrations.collection import Collection, collecting, resuming
from envhub.io.terminal import printable


def add_arguments(parser: argparse.ArgumentParser, split: Split, needs_output: bool) -> Any:
    """Returns the group of flags that name the player."""
    add_env_arguments(parser, split, has_model=True)
    players = add_player_arguments(parser)
    group = parser.add_argument_group("episodes")
    which = group.add_mutually_exclusive_group()
    which.add_argument(
        "--tasks",
        type=_count_or_all,
        default=100,
        metavar="N",
        help="how many tasks of the split to play, or 'all' (default: %(default)s)",
    )
    which.add_argument("--task", action="append", metavar="ID", help="a task; may be repeated")
    group.add_argument("--group-size", type=int, default=1, metavar="N", help="episodes per task")
    group.add_argument("--concurrency", type=int, default=32, metavar="N", help="default: 32")
    group.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="after which an episode fails"
    )
    group.add_argument(
        "--retries", type=int, default=2, metavar="N", help="after a fault (default: %(default)s)"
    )
    group.add_argument(
        "--output", required=needs_output, metavar="FILE", help="a SQLite store to add episodes to"
    )
    group.add_argument(
        "--endpoint-version",
        metavar="TEXT",
        help="names the weights behind an endpoint, so that their finished results can be reused",
    )
    group.add_argument("--json", action="store_true", help="print the summary as JSON")
    return players


def make_engine(options: argparse.Namespace) -> RolloutEngine:
    check_count("--group-size", options.group_size)
    return RolloutEngine(
        concurrency=options.concurrency, timeout=options.timeout, retries=options.retries
    )


def choose_tasks(options: argparse.Namespace, envs: EnvPool) -> list[Task]:
    named = [envs.find_task(task, options.seed) for task in options.task or ()]
    return named or envs.sample_tasks(options.tasks, options.seed)


def play(options: argparse.Namespace, phase: str, sieve: RejectionFilter | None = None) -> None:
    """An evaluation with faults prints its summary, and then raises."""
    engine = make_engine(options)
    sieve = sieve or RejectionFilter(options.group_size)
    tally = SummaryBuilder()
    options = as_trained(options, saved := find_saved(options, options.model))
    tell_saved(options)
    with open_for_scoring(options, filter(None, [saved])) as envs:
        tasks = choose_tasks(options, envs)
        size = options.group_size
        workflow = make_workflow(options, envs, scores=phase == "eval")
        job = job_of(options, [tasks, envs.tasks_digest]) if phase == "rollout" else ""
        with (
            _collection(options, phase, sieve, job, tasks) as collection,
            ProgressDisplay(len(tasks) * size) as progress,
        ):

            def record(episode: Episode) -> None:
                collection.add(replace(episode, job=job))
                tally.add(episode)
                progress.add()

            done = {*collection.settled}
            for episode in collection.earlier:
                done.add(episode.seed)
                tally.add(episode)
            progress.add(len(done))
            run_to_end(
                engine.stream(
                    workflow, tasks, record, group_size=size, seed=options.seed, skip=done
                )
            )
            result = tally.summary()
            if getattr(options, "resume", False):
                _check_faults(result, tally.first_errors, options.max_faults)
    summary = {"env": options.env, "split": envs.split if envs.has_splits else "all"}
    summary |= asdict(result) | ({"stored": sieve.kept} if phase == "rollout" else {})
    print(json.dumps(summary) if options.json else printable(_table(summary)), flush=True)
    tell_first_errors(tally.first_errors)
    if result.cut_off:
        advice = "--max-tokens sets that limit"
        print(f"{result.cut_off:.1%} of the replies were cut off: {advice}.", file=sys.stderr)
    if result.faults and phase == "eval":
        counted = f"{result.faults} of {result.episodes} episodes faulted, and count as unsolved"
        raise Fault(f"{counted}. With --report, a rerun plays only those again")


def tell_first_errors(errors: Mapping[Outcome, str], label: str = "") -> None:
    for outcome, error in errors.items():
        kind = "fault" if outcome == "fault" else "failure"
        print(
            printable(f"The first {kind}{f' of {label}' * bool(label)}: {error}"), file=sys.stderr
        )


def _check_faults(result: Summary, errors: Mapping[Outcome, str], max_share: float) -> None:
    """A collection that lost much to an outage must not pass for finished."""
    if result.faults > max_share * result.episodes:
        raise Fault(
            f"{result.faults} of {result.episodes} episodes faulted, which is over --max-faults. "
            f"A rerun plays them again. The first: {errors['fault']}"
        )


def _collection(
    options: argparse.Namespace, phase: str, sieve: RejectionFilter, job: str, tasks: Sequence[Task]
) -> AbstractContextManager[Collection]:
    if options.output is None:
        return nullcontext(Collection(lambda _: None))
    path = Path(options.output).expanduser()
    if not getattr(options, "resume", False):
        return collecting(path, phase, sieve)
    numbers = range(options.group_size)
    by_seed = {
        episode_seed(options.seed, p, n): task for p, task in enumerate(tasks) for n in numbers
    }
    return resuming(path, phase, sieve, job, by_seed)


def _table(summary: dict[str, Any]) -> str:
    lines = []
    parts = {"type": summary.pop("task_types"), "role": summary.pop("roles")}
    if search := summary.pop("look_ahead"):
        summary["look_ahead"] = f"{search}: it saw the scores of futures that it did not play"
    else:
        del summary["model_calls"]
    for name, value in summary.items():
        if isinstance(value, dict):
            value = ", ".join(f"{count} {reason}" for reason, count in value.items())
        lines.append(
            f"{name:<12} {value:.3f}" if isinstance(value, float) else f"{name:<12} {value}"
        )
    for kind, results in parts.items():
        lines += [f"success by {kind}"] * bool(results)
        for name, result in results.items():
            width = max(map(len, results))
            lines.append(f"  {name:<{width}}  {result['success']:.3f} of {result['episodes']}")
    return "\n".join(lines)


def _count_or_all(text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected a number above 0 or 'all', not {text!r}")
    return None if text == "all" else int(text)
