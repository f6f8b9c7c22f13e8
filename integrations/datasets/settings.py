"""What a build can be told."""

from dataclasses import dataclass
from typing import Literal, get_args

from envhub.agents.prompting.agent import Agent
from envhub.agents.prompting.memory import FullHistory, Window
from envhub.errors import ConfigError, check_choice, check_count, check_range
from envhub.integrations.datasets.recordings import Coordinates

OutputFormat = Literal["openai_messages", "prompt_response", "full_trajectory"]
ImageFormat = Literal["base64", "path", "skip"]


@dataclass(frozen=True, kw_only=True)
class BuildSettings:
    """By default only held-out episodes are filtered, and no picture is altered.

    Attributes:
        jpeg_quality: Store pictures as JPEG, with this quality.
        max_image_side: Shrink pictures whose longer side has more pixels.
        agent: Builds the prompts that were not recorded. Its history and screenshots also
            shorten those that were.
        phase: Of our own episodes, keep only those of this phase, or with `all` every one.
        min_score: Skip episodes with a lower score, or with no score.
        skip_failed_steps: Skip replies that were malformed, or whose action did not run.
        remove_duplicates: Skip a sample that was written before.
        val_fraction: The share of tasks that go to the validation file.
        coordinates: The unit of those in a `trajectory.jsonl`.
    """

    output_format: OutputFormat = "openai_messages"
    image_format: ImageFormat = "base64"
    jpeg_quality: int | None = None
    max_image_side: int | None = None
    agent: Agent = Agent()
    phase: str | None = None
    min_score: float | None = None
    skip_failed_steps: bool = False
    remove_duplicates: bool = False
    val_fraction: float = 0.0
    coordinates: Coordinates = "auto"

    def __post_init__(self) -> None:
        check_choice("output_format", self.output_format, get_args(OutputFormat))
        check_choice("image_format", self.image_format, get_args(ImageFormat))
        check_choice("coordinates", self.coordinates, get_args(Coordinates))
        check_choice("skip_failed_steps", self.skip_failed_steps, (True, False))
        check_choice("remove_duplicates", self.remove_duplicates, (True, False))
        check_range("val_fraction", self.val_fraction, 0, 1)
        if self.jpeg_quality is not None:
            check_count("jpeg_quality", self.jpeg_quality, 1, 100)
        if self.max_image_side is not None:
            check_count("max_image_side", self.max_image_side)
        if self.min_score is not None:
            check_range("min_score", self.min_score, 0, 1)
        if type(self.agent.recollection) not in (FullHistory, Window):
            raise ConfigError(
                "a data set's memory is full or a window. For another, play the episodes with it: "
                "their prompts are recorded"
            )
