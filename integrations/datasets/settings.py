"""The settings of a dataset build."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval
from pydantic import StrictBool

from envhub.agents import Agent, FullHistory, Window
from envhub.errors import ConfigError
from envhub.integrations.datasets.recordings import Coordinates
from envhub.validation import PositiveInt, UnitFloat, validated

OutputFormat = Literal["openai_messages", "prompt_response", "full_trajectory"]
ImageFormat = Literal["base64", "path", "skip"]


@dataclass(frozen=True, kw_only=True)
@validated
class BuildSettings:
    """How to build a dataset. The defaults skip only held-out episodes, and alter no image.

    Attributes:
        output_format: Whether a row is a step's messages, a step's two texts, or an episode.
        image_format: Whether to embed images, store them in a folder, or leave them out.
        jpeg_quality: Store images as JPEG, with this quality.
        max_image_side: Shrink images whose longer side has more pixels.
        agent: Builds the prompts that were not recorded. Its history and screenshots also
            shorten recorded prompts.
        phase: Keep only the EnvHub episodes of this phase. `all` keeps every phase.
        min_score: Skip episodes with a lower score, or with no score.
        skip_failed_steps: Skip replies that were malformed, or whose action did not run.
        remove_duplicates: Skip a sample that was written before.
        val_fraction: The share of tasks that go to the validation file.
        coordinates: The unit of the coordinates in a `trajectory.jsonl`.
    """

    output_format: OutputFormat = "openai_messages"
    image_format: ImageFormat = "base64"
    jpeg_quality: Annotated[int, Interval(ge=1, le=100)] | None = None
    max_image_side: PositiveInt | None = None
    agent: Agent = Agent()
    phase: str | None = None
    min_score: UnitFloat | None = None
    skip_failed_steps: StrictBool = False
    remove_duplicates: StrictBool = False
    val_fraction: UnitFloat = 0.0
    coordinates: Coordinates = "auto"

    def __post_init__(self) -> None:
        if type(self.agent.effective_memory) not in (FullHistory, Window):
            raise ConfigError(
                "a dataset's memory is full or a window. For any other memory, collect the "
                "episodes with it, so that their prompts are recorded"
            )
