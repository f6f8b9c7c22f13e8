"""A whole iteration of GRPO, side by side with TRL's `GRPOTrainer`.

Each side is a process of its own. They take turns, on the same tasks and from the same checkpoint.
The first run trains that checkpoint, and keeps it in the cache.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import iteration_envhub
import iteration_trl
import iteration_work
import torch
from harness import make_parser, report
from iteration_work import Work

from envhub.integrations.transformers import hardware

WORKS = {"webshop": iteration_work.webshop, "alfworld": iteration_work.alfworld}
Rows = list[dict[str, Any]]


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=WORKS, help="default: both")
    parser.add_argument(
        "--reference",
        default=os.environ.get("ENVHUB_REFERENCE_DATA"),
        required="ENVHUB_REFERENCE_DATA" not in os.environ,
        help="the folder of recorded data (default: $ENVHUB_REFERENCE_DATA)",
    )
    parser.add_argument("--quick", action="store_true", help="one short iteration, in 15 minutes")
    parser.add_argument("--iterations", type=int, help="default: 3, or 1 with --quick")
    parser.add_argument("--groups", type=int, default=1, help="of 8 episodes (default: 1)")
    parser.add_argument("--policy", help="a checkpoint of your own, with SmolLM2's chat template")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--skip-kept-cache", action="store_true", help="run TRL only as it comes")
    peers.add_argument("--skip-plain", action="store_true", help="run TRL only with a kept cache")
    parser.add_argument("--micro-batch", type=int, default=1, help="TRL's (default: %(default)s)")
    return parser.parse_args()


def take_turns(work: Work, sides: dict[str, tuple[Any, ...]], scratch: Path) -> dict[str, Rows]:
    """Each side's measurements. A side says when it is idle, and only then does the next start."""
    context = multiprocessing.get_context("spawn")
    pipes = {}
    processes = []
    for name, (train, *settings) in sides.items():
        pipes[name], theirs = context.Pipe()
        arguments = (work, str(scratch / name), theirs, *settings)
        processes.append(context.Process(target=train, args=arguments))
        processes[-1].start()
        theirs.close()
    rows: dict[str, Rows] = {name: [] for name in sides}
    try:
        for pipe in pipes.values():
            pipe.recv()
        for _ in range(work.iterations):
            for name, pipe in pipes.items():
                pipe.send(None)
                rows[name].append(pipe.recv())
                pipe.recv()
                print(name, rows[name][-1], file=sys.stderr, flush=True)
    finally:
        for process in processes:
            process.kill()
    return rows


def summarise(rows: Rows) -> dict[str, float]:
    """A side's figures: medians of its times, and means of the amounts of work."""
    seconds = [row["seconds"] for row in rows]
    figures = {
        "seconds": median(seconds),
        "fastest_seconds": min(seconds),
        "slowest_seconds": max(seconds),
        "rollout_seconds": median(row["rollout_seconds"] for row in rows),
        "update_seconds": median(row["seconds"] - row["rollout_seconds"] for row in rows),
        "peak_megabytes": rows[-1]["peak_megabytes"],
    }
    others = [name for name in rows[0] if name not in (*figures, "tasks")]
    return figures | {name: sum(row[name] for row in rows) / len(rows) for name in others}


def speedups(ours: Rows, theirs: Rows) -> list[float]:
    if [row["tasks"] for row in ours] != [row["tasks"] for row in theirs]:
        sys.exit("The sides played different tasks.")
    return sorted(b["seconds"] / a["seconds"] for a, b in zip(ours, theirs, strict=True))


def prepare(args: argparse.Namespace, scratch: Path) -> dict[str, Work]:
    """The work that the flags choose, by name, each with its checkpoint."""
    names = [args.only] if args.only else list(WORKS)
    works = [WORKS[name](Path(args.reference).absolute(), scratch) for name in names]
    if args.quick:
        works = [work.shortened() for work in works]
    works = [
        replace(work, groups=args.groups, iterations=args.iterations or work.iterations)
        for work in works
    ]
    if args.policy:
        works = [replace(work, policy=args.policy) for work in works]
    else:
        works = iteration_work.with_trained_policies(works)
    return dict(zip(names, works, strict=True))


def compare(work: Work, sides: dict[str, tuple[Any, ...]], scratch: Path) -> dict[str, Any]:
    """Each side's figures, with our speed-up over it."""
    rows = take_turns(work, sides, scratch)
    figures: dict[str, Any] = {side: summarise(rows[side]) for side in sides}
    for side in list(sides)[1:]:
        ratios = speedups(rows["envhub"], rows[side])
        figures[side] |= {"speedup": median(ratios), "speedups": [round(r, 2) for r in ratios]}
    return figures


def main() -> None:
    args = parse_arguments()
    dtype = hardware.fast_dtype(torch.device("cpu"))
    results: dict[str, Any] = {
        "trl": version("trl"),
        "precision": str(dtype),
        "threads": torch.get_num_threads(),
        "matmul_gflops": iteration_envhub.matmul_gflops(dtype),
    }
    sides: dict[str, tuple[Any, ...]] = {"envhub": (iteration_envhub.train,)}
    if not args.skip_plain:
        sides["trl"] = (iteration_trl.train, iteration_trl.OwnGeneration, args.micro_batch)
    if not args.skip_kept_cache:
        sides["trl_kept_cache"] = (iteration_trl.train, iteration_trl.KeptCache, args.micro_batch)
    with tempfile.TemporaryDirectory() as scratch:
        for name, work in prepare(args, Path(scratch)).items():
            results[name] = compare(work, sides, Path(scratch, name))
            for peer in list(sides)[1:]:
                summary = results.setdefault(f"speedup_over_{peer}", {})
                summary[name] = results[name][peer]["speedup"]
    report(results, args.json)


if __name__ == "__main__":
    main()
