"""What `eval` and `rollout` share: playing episodes, storing them and summing them up."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from tqdm import tqdm

from envhub.agents import EnvPool, Episode, EpisodeStore, RolloutEngine, Task, summarise
from envhub.agents.rejection import Sieve
from envhub.cli.options import add_env_arguments, add_player_arguments, open_pool
from envhub.cli.players import make_workflow
from envhub.contract import Split
from envhub.errors import check_count
from envhub.terminal import printable

_EPISODES_PER_WRITE = 32


def add_arguments(parser: argparse.ArgumentParser, split: Split, needs_output: bool) -> Any:
    """Returns the group of flags that name the player."""
    add_env_arguments(parser, split)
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
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="per attempt at an episode")
    group.add_argument(
        "--retries", type=int, default=2, metavar="N", help="after a fault (default: %(default)s)"
    )
    group.add_argument(
        "--output", required=needs_output, metavar="FILE", help="a SQLite store to add episodes to"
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


def play(options: argparse.Namespace, phase: str, sieve: Sieve | None = None) -> None:
    engine = make_engine(options)
    with open_pool(options, options.env, options.split) as envs:
        tasks = choose_tasks(options, envs)
        workflow = make_workflow(options, envs, scores=phase == "eval")
        sieve, total = sieve or Sieve(options.group_size), len(tasks) * options.group_size
        with _recording(options.output, phase, total, sieve) as record:
            groups = engine.run(
                workflow, tasks, group_size=options.group_size, seed=options.seed, on_episode=record
            )
    episodes = [episode for group in groups for episode in group.episodes]
    split = options.split if envs.has_splits else "all"
    summary = {"env": options.env, "split": split} | asdict(summarise(episodes))
    summary |= {"stored": sieve.kept} if phase == "rollout" else {}
    if fault := next((episode.error for episode in episodes if episode.faulted), None):
        print(printable(f"Faulted episodes are not scored. The first: {fault}"), file=sys.stderr)
    print(json.dumps(summary) if options.json else printable(_table(summary)))


def _table(summary: dict[str, Any]) -> str:
    lines, parts = [], {"type": summary.pop("task_types"), "role": summary.pop("roles")}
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


@contextmanager
def _recording(
    path: str | None, phase: str, total: int, sieve: Sieve
) -> Iterator[Callable[[Episode], None]]:
    """Show progress and store episodes as they end, so that an interruption loses none."""
    store = None if path is None else EpisodeStore(path, create=True)
    unsaved: list[Episode] = []

    def save() -> None:
        if store is not None:
            store.add(unsaved, phase=phase)
        unsaved.clear()

    def record(episode: Episode) -> None:
        bar.update()
        unsaved.extend(sieve.add(episode))
        if len(unsaved) >= _EPISODES_PER_WRITE:
            save()

    try:
        with tqdm(total=total, unit=" episodes", leave=False, disable=None) as bar:
            yield record
    finally:
        unsaved += sieve.rest()
        save()
        if store is not None:
            store.close()


def _count_or_all(text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected a number above 0 or 'all', not {text!r}")
    return None if text == "all" else int(text)
