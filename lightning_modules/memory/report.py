"""A memory estimate as text."""

import textwrap

from envhub.lightning_modules.memory.estimate import MemoryEstimate
from envhub.lightning_modules.memory.plan import GIB

_PARTS = (
    *("weights", "gradients", "optimizer", "reference", "teacher", "critic", "snapshots"),
    *("sampler", "activations", "pictures", "logits", "buffers", "reserve"),
)
_WIDTH = 100


def as_text(estimate: MemoryEstimate) -> str:
    blocks = [_setting(estimate), _table(estimate), _notes(estimate), _verdict(estimate)]
    return "\n\n".join("\n".join(lines) for lines in blocks)


def _setting(estimate: MemoryEstimate) -> list[str]:
    gpus = f"{estimate.ranks} GPUs" if estimate.ranks > 1 else "1 GPU"
    return [
        f"The policy has {estimate.weights / 1e6:,.1f} million weights, and the run trains "
        f"{estimate.trained_weights / 1e6:,.1f} million.",
        f"It runs on {gpus} of {_size(estimate.gpu_memory)}, with {estimate.strategy}.",
        f"A prompt and its reply have up to {estimate.longest:,} tokens, and a pass has up to "
        f"{estimate.pack_tokens:,}.",
    ]


def _table(estimate: MemoryEstimate) -> list[str]:
    phases = estimate.phases.values()
    rows = {part: [phase.get(part, 0) for phase in phases] for part in _PARTS}
    rows["total"] = [sum(phase.values()) for phase in phases]
    lines = ["GiB on a GPU" + "".join(f"{name:>10}" for name in estimate.phases)]
    for part, sizes in rows.items():
        if any(sizes):
            cells = (f"{size / GIB:.1f}" if size else "-" for size in sizes)
            lines.append(f"{part:<12}" + "".join(f"{cell:>10}" for cell in cells))
    return lines


def _notes(estimate: MemoryEstimate) -> list[str]:
    notes = []
    if estimate.offloaded:
        notes.append(f"Each rank also keeps {_size(estimate.offloaded)} in the CPU's memory.")
    if estimate.cache_tokens is not None:
        notes.append(
            f"vLLM's cache holds {estimate.cache_tokens:,} tokens. A rank's {estimate.episodes} "
            f"episodes need up to {estimate.episodes * estimate.longest:,}."
        )
    files = "one file"
    if estimate.checkpoint_files > 1:
        files = f"{estimate.checkpoint_files} files of up to {_size(estimate.checkpoint_file_size)}"
    notes += [
        f"A checkpoint takes {_size(estimate.checkpoint_size)} in {files}, and "
        f"{_size(2 * estimate.checkpoint_size)} while it is replaced.",
        f"The trained model takes {_size(estimate.model_size)}.",
    ]
    return notes


def _verdict(estimate: MemoryEstimate) -> list[str]:
    flags = [f"  --{key} {_as_flag(value)}" for key, value in estimate.changes.items()]
    cached = estimate.cache_tokens
    spare = estimate.spare
    if estimate.fits:
        text = f"It should fit, with {_size(spare)} to spare."
        if cached is not None and cached < estimate.episodes * estimate.longest:
            text += " If episodes outgrow vLLM's cache, they wait or are computed again."
            text += " For a larger cache, add:" * bool(flags)
        return [*textwrap.wrap(text, _WIDTH), *flags]
    text = "It does not fit."
    if spare < 0:
        fullest = max(estimate.phases, key=lambda name: sum(estimate.phases[name].values()))
        text += f" The phase '{fullest}' needs {_size(-spare)} more than a GPU has."
    if cached is not None and cached < estimate.context_length:
        text += f" vLLM needs a cache of {estimate.context_length:,} tokens to start."
    if changed := estimate.changed:
        text += f" The flags below leave {_size(changed.spare)} to spare."
        if changed.offloaded:
            text += f" With them, each rank keeps {_size(changed.offloaded)} in the CPU's memory."
        return [*textwrap.wrap(text, _WIDTH), "It should fit with:", *flags]
    text += f" It needs more or larger GPUs, a smaller model, or a lower --{estimate.limit_key}."
    return textwrap.wrap(text, _WIDTH)


def _as_flag(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _size(size: int) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB / 10 else f"{size / 2**20:.1f} MiB"
