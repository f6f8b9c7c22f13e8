"""What the benchmarks share: measuring in a fresh process, counting FLOPs, and printing results."""

import argparse
import json
import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print one JSON object, not a table")
    return parser


def in_fresh_process(function: Callable[..., T], *args: object) -> T:
    """Call `function` in a new interpreter, so that no import, cache or memory carries over."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def peak_megabytes(device: str = "cpu") -> float:
    """This process's peak resident memory, mapped files included, or its peak on the GPU."""
    if device == "cuda":
        import torch

        return torch.cuda.max_memory_allocated() / 1e6
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count the parent's peak too
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def forward_flops(model: Any, tokens: float, pairs: int, heads_applied: float) -> float:
    """The FLOPs of the layers' matrices, of attention over query-key `pairs`, and of the LM head.

    Padding and whatever is computed twice do not count.
    """
    layers = model.get_decoder().layers
    body = sum(weight.numel() for weight in layers.parameters() if weight.ndim == 2)
    attention = 2 * len(layers) * model.config.hidden_size
    head = model.get_output_embeddings().weight.numel()
    return 2.0 * (body * tokens + attention * pairs + head * heads_applied)


def report(results: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(results, indent=2))
        return
    rows = dict(_flatten(results, ""))
    for name, value in rows.items():
        if isinstance(value, float):
            value = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        print(f"{name:<{max(map(len, rows))}}  {value}")


def _flatten(results: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in results.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
