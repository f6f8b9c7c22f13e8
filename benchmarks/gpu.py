"""The first ten minutes on any GPU: are the kernels right, and how fast are sampling and training?

It needs no network, weights or vLLM. Each result is printed as it comes, and the exit status is 1
if a check fails.
"""

import argparse
import gc
import json
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import iteration
import iteration_envhub
import iteration_trl
import torch
from gpu_model import GROUP_SIZE, PACK_TOKENS, Result, Setup, measure_model
from gpu_work import REPLAY, SHAPES, Shape, random_policy, record_episodes
from harness import make_parser, report
from iteration_work import Work
from torch.utils import benchmark

from envhub.integrations.transformers import hardware

PARTS = ("1.5b", "7b", "iteration")
# NVIDIA's figures for dense bfloat16, by a part of the device's name. The first match counts.
RATED_TFLOPS = {"H100 PCIe": 756, "NVL": 835, "H100": 989, "H200": 989, "A100": 312}
TRL_MICRO_BATCH = 2  # episodes, which then have about as many tokens as one of our packs


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--small", action="store_true", help="a tiny model, which a CPU can run")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    parser.add_argument(
        "--peak-tflops",
        type=float,
        help="the basis of the utilization (default: the GPU's rated speed, or a measured product)",
    )
    args = parser.parse_args()
    if not (args.small or torch.cuda.is_available()):
        parser.error("there is no GPU, so its figures are unmeasured. --small runs on a CPU")
    return args


def describe_device(device: torch.device, peak_tflops: float | None) -> dict[str, Any]:
    """The device and the libraries, and the speed of which the utilization is a share."""
    dtype = hardware.fast_dtype(device)
    is_gpu = device.type == "cuda"
    size = 8192 if is_gpu else 512
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    timer = benchmark.Timer("a @ a", globals={"a": matrix}, num_threads=torch.get_num_threads())
    measured = 2 * size**3 / timer.blocked_autorange().median / 1e12
    name = torch.cuda.get_device_name() if is_gpu else "CPU"
    rated = next((tflops for part, tflops in RATED_TFLOPS.items() if part in name), None)
    return {
        "name": name,
        "precision": str(dtype),
        "torch": version("torch"),
        "transformers": version("transformers"),
        "matmul_tflops": measured,
        "peak_tflops": peak_tflops or rated or measured,
    }


def measure_iteration(setup: Setup, shape: Shape, groups: int) -> Iterator[Result]:
    """The second iteration of `lightning fit` and of `GRPOTrainer`, each in a fresh process."""
    folder = setup.episodes.parent
    random_policy(shape, setup.episodes, setup.device, setup.dtype).save(folder / "model")
    release_memory()
    work = Work(
        REPLAY,
        {"path": str(setup.episodes)},
        policy=str(folder / "model"),
        groups=groups,
        group_size=GROUP_SIZE,
        iterations=2,
        max_tokens=setup.reply_tokens,
        device=setup.device.type,
    )

    def run(name: str, *side: Any) -> dict[str, float]:
        first, second = iteration.take_turns(work, {name: side}, folder)[name]
        return {
            "seconds": second["seconds"],
            "first_seconds": first["seconds"],
            "rollout_seconds": second["rollout_seconds"],
            "episode_tokens": second["episode_tokens"],
            "sampled_tokens": second["sampled_tokens"],
            "peak_gigabytes": second["peak_megabytes"] / 1e3,
        }

    ours = run("envhub", iteration_envhub.train, f"--model.pack_tokens={PACK_TOKENS}")
    yield "envhub", ours
    if not find_spec("trl"):
        yield "trl", {"unmeasured": "TRL is not installed"}
        return
    theirs = run("trl", iteration_trl.train, iteration_trl.StockGeneration, TRL_MICRO_BATCH)
    yield "trl", {"version": version("trl"), **theirs}
    yield "speedup", {"over_trl": theirs["seconds"] / ours["seconds"]}


def measure(args: argparse.Namespace, scratch: Path) -> Iterator[Result]:
    device = hardware.best_device()
    facts = describe_device(device, args.peak_tflops)
    yield "device", facts

    groups, max_turns, reply_tokens = (2, 3, 8) if args.small else (8, 15, 64)
    record_episodes(scratch / "episodes.json", groups, max_turns)
    setup = Setup(device, scratch / "episodes.json", reply_tokens, facts["peak_tflops"] * 1e12)
    models = ["small" if args.small else name for name in args.only if name in SHAPES]
    parts = {name: measure_model(setup, SHAPES[name]) for name in dict.fromkeys(models)}
    if "iteration" in args.only:
        shape = SHAPES["small" if args.small else "1.5b"]
        parts["iteration"] = measure_iteration(setup, shape, groups)
    for part, results in parts.items():
        try:
            yield from ((f"{part}.{name}", figures) for name, figures in results)
        except torch.OutOfMemoryError:
            yield part, {"unmeasured": "the rest does not fit into this GPU's memory"}
        release_memory()


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def main() -> None:
    args = parse_arguments()
    hardware.prepare_process()
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, figures in measure(args, Path(scratch)):
            results[name] = figures
            if not args.json:
                report({name: figures}, as_json=False)
                print(flush=True)
    if args.json:
        print(json.dumps(results, indent=2))
    if failed := [name for name, figures in results.items() if figures.get("passed") is False]:
        sys.exit(f"These checks failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
