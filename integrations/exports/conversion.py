"""`convert`: exporting the episodes of a file or folder, as `envhub export` does."""

from pathlib import Path
from typing import Any, Literal

from envhub.errors import ConfigError
from envhub.integrations.exports.files import FORMATS, ExportStats, export
from envhub.integrations.exports.phases import ALL
from envhub.integrations.exports.sources import Location, locate, read_entries
from envhub.integrations.settings.checking import Settings
from envhub.validation import NonNegativeFloat, PositiveInt, UnitFloat


class ConvertSettings(Settings):
    """Which episodes are written, and how."""

    source: str
    """An episode store, a run's folder, an EnvHub JSONL file, or a folder of Strands sessions."""
    output: str
    """The file to write."""
    format: Literal[FORMATS] | None = None  # type: ignore[valid-type]
    """By default, it follows from the file's ending: .jsonl, .parquet or .npz."""
    phase: str | None = None
    """Write only this phase, or with 'all' every phase. By default, those that are not held out."""
    iteration: int | None = None
    """Write only the episodes of this iteration."""
    min_score: UnitFloat | None = None
    """Write only episodes with at least this score."""
    compact: bool = False
    """Leave out episodes that a fault or a limit cut short."""
    by: Literal["episode", "step"] = "episode"
    """For verl, what a row holds."""
    pad_id: int = 0
    """For verl, the token to pad with."""
    pairs: bool = False
    """For trl, write preference pairs for DPO instead of replies for SFT."""
    min_gap: NonNegativeFloat = 0.0
    """The smallest difference between the scores of a pair."""
    pairs_per_task: PositiveInt | None = None
    """The most pairs of one task. By default, there is no limit."""
    images: bool = False
    """For trl, write the episodes that have images instead of those that have none."""
    model: str | None = None
    """For trl, a model's folder or id on the Hub. The messages are fitted to its chat template."""


def convert(source: Location | ConvertSettings, **settings: Any) -> ExportStats:
    """Read stored episodes, and `export` them.

    Args:
        source: Where the episodes are, or a `ConvertSettings`.
        **settings: Any fields of `ConvertSettings`. `output` is required.
    """
    chosen = ConvertSettings.of_call(source, "source", settings)
    path = locate(chosen.source)
    output = Path(chosen.output).expanduser()
    if output.exists() and output.samefile(path):
        raise ConfigError(f"{output} is the source: write to another file")
    entries = read_entries(path, None if chosen.phase == ALL else chosen.phase, chosen.iteration)
    return export(entries, output, **chosen.model_dump(exclude={"source", "output", "iteration"}))
