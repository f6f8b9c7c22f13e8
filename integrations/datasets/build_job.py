"""A build as `envhub dataset build` or a pipeline describes it: flat settings and a file."""

from pathlib import Path
from typing import Self

import yaml

from envhub.agents import Agent
from envhub.errors import ConfigError, describe
from envhub.integrations.datasets.build import build_dataset
from envhub.integrations.datasets.recordings import Coordinates
from envhub.integrations.datasets.settings import BuildSettings, ImageFormat, OutputFormat
from envhub.integrations.datasets.stats import BuildStats
from envhub.integrations.datasets.writers.outputs import validation_file
from envhub.integrations.settings.checking import SettingError, Settings
from envhub.integrations.settings.groups import PromptSettings
from envhub.io.terminal import printable
from envhub.io.yaml_text import load_yaml

_MAX_LISTED = 20


class BuildFiles(Settings):
    """What is read and written."""

    input: list[str] = []  # noqa: RUF012 (pydantic copies it)
    """The files to read, or folders to search."""
    output: str | None = None
    """The file to write. Its name ends in .jsonl."""
    config: str | None = None
    """A YAML file with any of these settings. A setting that is also given here wins."""


class BuildOverrides(Settings):
    """Formats, images and filters.

    These are arguments of `BuildSettings`, which has their defaults and bounds.
    """

    output_format: OutputFormat | None = None
    """By default, openai_messages."""
    val_fraction: float | None = None
    """The fraction of the tasks that go to NAME.val.jsonl."""
    image_format: ImageFormat | None = None
    """By default, base64."""
    jpeg_quality: int | None = None
    """Store images as JPEG, with this quality. By default, they stay as they are."""
    max_image_side: int | None = None
    """Shrink images whose longer side has more pixels."""
    coordinates: Coordinates | None = None
    """The unit of the coordinates in a trajectory.jsonl. By default, auto."""
    phase: str | None = None
    """Of EnvHub's episodes, read only this phase, or 'all'. By default, all but the held-out."""
    min_score: float | None = None
    """Skip episodes with a lower score, or with no score."""
    skip_failed_steps: bool | None = None
    """Skip replies that were malformed, or whose action did not run."""
    remove_duplicates: bool | None = None
    """Skip a sample that was written before."""


class BuildJob(PromptSettings, BuildOverrides, BuildFiles):
    """All the arguments of `build_dataset`."""

    def with_config(self) -> Self:
        """The same with the settings of the `config` file, where these leave a setting out."""
        if not self.config:
            return self
        path = Path(self.config).expanduser()
        try:
            values = load_yaml(path.read_bytes()) or {}
        except yaml.reader.ReaderError as error:
            raise ConfigError(f"can't read {path} as text: save it as UTF-8") from error
        except (OSError, yaml.YAMLError) as error:
            raise ConfigError(f"can't read {path}: {describe(error)}") from error
        if not isinstance(values, dict) or "config" in values:
            raise ConfigError(f"{path} must hold settings other than config, as in 'min_score: 1'")
        try:
            from_file = type(self)(**{str(name): value for name, value in values.items()})
        except ConfigError as error:
            raise ConfigError(f"{path}: {str(error).replace('`', '')}") from error
        # Such a file travels between systems, so its paths may have backslashes.
        inputs = [n if Path(n).exists() else n.replace("\\", "/") for n in from_file.input]
        overrides = self.chosen(BuildJob) | {"input": self.input or inputs, "config": None}
        return from_file.model_copy(update=overrides)

    def build_settings(self) -> BuildSettings:
        return BuildSettings(agent=Agent(**self.agent_arguments()), **self.chosen(BuildOverrides))

    def run(self) -> BuildStats:
        """Build the dataset, and print what was read, written and skipped."""
        job = self.with_config()
        if not (job.input and job.output):
            name = "output" if job.input else "input"
            raise SettingError(f"give `{name}`, or {name} in the config file")
        output = Path(job.output)
        stats = build_dataset(job.input, output, job.build_settings(), progress=True)
        empty = f" ({stats.empty_trajectories:,} empty)" if stats.empty_trajectories else ""
        lines = [
            f"Read {stats.total_steps:,} steps in {stats.total_trajectories:,} episodes{empty}",
            f"Wrote {stats.written_steps - stats.val_steps:,} steps to {output}",
        ]
        if job.val_fraction:
            lines.append(f"Wrote {stats.val_steps:,} steps to {validation_file(output)}")
        if stats.written_pairs:
            lines.append(f"They hold {stats.written_pairs:,} pairs of chosen and rejected replies")
        lines += [f"Skipped {count:,}: {reason}" for reason, count in stats.skipped.items()]
        lines += first_few("note", stats.notes, len(stats.notes))
        print(printable("\n".join(lines)), flush=True)
        return stats


def first_few(label: str, texts: list[str], count: int) -> list[str]:
    """Lines for the first of `count` notes, warnings or errors, and a line that counts the rest."""
    lines = [f"{label}: {text}" for text in texts[:_MAX_LISTED]]
    if count > _MAX_LISTED:
        lines.append(f"... and {count - _MAX_LISTED:,} more {label}s")
    return lines
