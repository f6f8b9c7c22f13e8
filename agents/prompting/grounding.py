"""Finding the point of a screenshot that some words describe."""

from dataclasses import dataclass
from typing import Any

from envhub.agents.records.messages import Message
from envhub.agents.runtime.episode_context import ask
from envhub.agents.sampling.sampler import Request, Sampler, or_default
from envhub.gui.actions import BadAction
from envhub.gui.geometry import GRID, from_crop, zoom_box
from envhub.gui.mai_ui import read_grounding
from envhub.images import Image
from envhub.validation import NonNegativeFloat, PositiveInt, validated

_PROMPT = """Find the element of the screenshot that the user describes. Reason inside \
<grounding_think> </grounding_think> tags. Then give its centre, with coordinates from 0 to 999:
<answer>
{"coordinate": [x, y]}
</answer>"""


@dataclass(frozen=True)
@validated
class Grounder:
    """Asks a model to point at an element of a screenshot, in MAI-UI's grounding format.

    Attributes:
        zoom_in: Ask again, with the half-size crop around the first answer enlarged to full size.
        grid: What a coordinate is divided by. MAI-UI's agent takes 999, and its evaluation 1000.
        temperature: By default 0 for a local model, and an endpoint's own.
        max_tokens: By default 2,048 for a local model, and an endpoint's own.
    """

    sampler: Sampler
    system_prompt: str = _PROMPT
    zoom_in: bool = True
    grid: PositiveInt = GRID
    temperature: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None

    async def locate(self, screenshot: Any, words: str, seed: int = 0) -> tuple[int, int] | None:
        """The pixel that `words` describe, or None. `screenshot` is anything `Image.of` takes."""
        image = Image.of(screenshot)
        screen = image.open()
        first = await self._ask(image, screen.size, words, seed)
        if not (first and self.zoom_in):
            return first
        box = zoom_box(first, screen.size)
        enlarged = Image.of(screen.crop(box).resize(screen.size))
        second = await self._ask(enlarged, screen.size, words, seed + 1)
        return from_crop(second, box, screen.size) if second else first

    async def _ask(
        self, image: Image, size: tuple[int, int], words: str, seed: int
    ) -> tuple[int, int] | None:
        system = [Message("system", self.system_prompt)] if self.system_prompt else []
        request = Request(
            messages=(*system, Message("user", words, (image,))),
            temperature=or_default(self.temperature, 0.0),
            max_tokens=or_default(self.max_tokens, 2048),
            seed=seed,
        )
        try:
            return read_grounding((await ask(self.sampler, request)).answer, size, self.grid)
        except BadAction:
            return None
