"""A sweep's figures as text, each with the caveats that a reader needs beside it."""

from collections.abc import Sequence

from envhub.agents.records.codec import Json

NONE = "-"
NOT_COUNTED = "not counted"


def noted(text: str, *caveats: str, faults: int = 0) -> str:
    """A text, and in parentheses its caveats and the number of faults that it rests on."""
    notes = [*caveats, faults_text(faults)] if faults else caveats
    return f"{text} ({'; '.join(notes)})" if notes else text


def faults_text(count: int) -> str:
    return "1 fault" if count == 1 else f"{count:,} faults"


def seeds_text(seeds: Sequence[int | str]) -> str:
    numbers = [int(seed) for seed in seeds]
    if len(numbers) > 2 and numbers == list(range(numbers[0], numbers[-1] + 1)):
        return f"{numbers[0]} to {numbers[-1]}"
    return ", ".join(map(str, numbers)) or "none"


def spread_text(figure: Json | None, setting: Json | None = None, spec: str = ".3f") -> str:
    """A mean and its spread. If it lacks some of the setting's seeds, it names those it has."""
    if figure is None:
        return NONE
    if figure["mean"] is None:
        return "not finite"
    text = format(figure["mean"], spec)
    if figure["sd"] is not None:
        text += f" ± {figure['sd']:{spec.lstrip('+')}}"
    is_partial = setting and len(figure["by_seed"]) < len(setting["seeds"])
    caveats = [f"seeds: {seeds_text(list(figure['by_seed']))}"] if is_partial else []
    return noted(text, *caveats, faults=figure["faults"])


def range_text(figure: Json | None) -> str:
    if not figure or figure["mean"] is None:
        return NONE
    return noted(f"{figure['low']:.3f} to {figure['high']:.3f}", faults=figure["faults"])


def mean_cost_text(costs: Json, name: str) -> str:
    """One of a setting's mean costs. `costs` is empty if the setting has no mean."""
    return NOT_COUNTED if costs and name not in costs else spread_text(costs.get(name), spec=",.0f")


def cost_text(costs: Json, name: str) -> str:
    return f"{costs[name]:,}" if name in costs else NOT_COUNTED


def number_text(value: float | None, spec: str, faults: int = 0) -> str:
    return NONE if value is None else noted(format(value, spec), faults=faults)
