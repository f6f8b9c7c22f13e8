"""An iteration's tokens per second, and the peak memory of the ranks."""

import resource
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch

from envhub.integrations.ranks import Ranks

_GIB = 2**30


def resource_metrics(
    metrics: Mapping[str, float], ranks: Ranks, device: torch.device, epochs: int = 1
) -> dict[str, float]:
    """The throughput that follows from an iteration's `metrics`, and the largest peaks of memory.

    All ranks call it together. No peak is reset, since a preflight or a user may be reading it.
    """
    peaks = ranks.each(lambda: _peaks(device))
    found = {name: max(peak[name] for peak in peaks) / _GIB for name in peaks[0]}
    if "tokens/played" in metrics:
        found["throughput/rollout"] = metrics["tokens/played"] / metrics["time/rollout"]
    if "tokens/computed" in metrics:
        found["throughput/update"] = epochs * metrics["tokens/computed"] / metrics["time/update"]
    return found


def peak_resident_bytes() -> int:
    """This process's peak resident memory, mapped files included."""
    with suppress(OSError, IndexError):  # on Linux, getrusage would count the parent's peak too
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) * 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024)


def _peaks(device: torch.device) -> dict[str, int]:
    peaks = {"memory/cpu_gib": peak_resident_bytes()}
    if device.type == "cuda":
        peaks["memory/gpu_gib"] = torch.cuda.max_memory_allocated(device)
        peaks["memory/gpu_reserved_gib"] = torch.cuda.max_memory_reserved(device)
    return peaks
