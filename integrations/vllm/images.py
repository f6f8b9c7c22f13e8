"""Turning a prompt with images into vLLM's input, without holding up the event loop."""

import asyncio
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from envhub.agents import Request
from envhub.errors import ModelError
from envhub.images import Image
from envhub.integrations.transformers import Policy

_REMEMBERED = 4_096


async def prepare_images(request: Request, policy: Policy) -> None:
    """Encode and measure a request's images in a thread. The policy keeps the result."""
    vision = policy.vision
    images = [image for message in request.messages for image in message.images]
    if vision and images:
        await asyncio.to_thread(lambda: [vision.process(image) for image in images])


class ImagePrompts:
    """Renders prompts with vLLM's renderer. An image that vLLM has goes as its digest alone.

    Decoding and vLLM's image processor run in threads, so the engine keeps stepping meanwhile.
    """

    def __init__(self) -> None:
        self._sent = OrderedDict[str, None]()  # digests, the latest last

    async def render(
        self,
        renderer: Any,
        placeholders: Sequence[int],
        expanded: Sequence[int],
        images: Sequence[Image],
        settings: Mapping[str, Any],
    ) -> Any:
        """The engine's input for a prompt.

        Args:
            renderer: The engine's renderer.
            placeholders: The prompt's ids, with one placeholder for each image.
            expanded: The ids that the trainer made of them, which vLLM must make too.
            images: The prompt's images.
            settings: The trainer's settings of the image processor.
        """
        digests = [image.digest for image in images]

        async def attempt(cached: Collection[str]) -> Any:
            pairs = list(zip(images, digests, strict=True))
            pixels = await asyncio.to_thread(
                lambda: [None if digest in cached else image.open() for image, digest in pairs]
            )
            raw = {
                "prompt_token_ids": list(placeholders),
                "mm_processor_kwargs": dict(settings),
                "multi_modal_data": {"image": pixels},
                "multi_modal_uuids": {"image": digests},
            }
            # vLLM's default cache assumes that the engine gets every rendered prompt, in order,
            # which a canceled request would break. With this flag, the renderer keeps the pixels.
            return (await renderer.render_cmpl_async([raw], skip_mm_cache=True))[0]

        prompt = None
        if cached := self._sent.keys() & digests:
            with suppress(Exception):  # vLLM has dropped an image. Any other error comes again.
                prompt = await attempt(cached)
        prompt = prompt or await attempt(())
        self._remember(digests)
        _check_expansion(prompt["prompt_token_ids"], expanded)
        return prompt

    def _remember(self, digests: Sequence[str]) -> None:
        for digest in digests:
            self._sent[digest] = None
            self._sent.move_to_end(digest)
        while len(self._sent) > _REMEMBERED:
            self._sent.popitem(last=False)


def _check_expansion(rendered: Sequence[int], expected: Sequence[int]) -> None:
    if list(rendered) != list(expected):
        raise ModelError(
            f"vLLM made {len(rendered)} tokens of a prompt with images, which differ from the "
            f"trainer's {len(expected)}: both need the same settings of the image processor"
        )
