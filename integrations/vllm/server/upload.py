"""Weights that arrive over HTTP, which wait on disk until all parts are there."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from safetensors import SafetensorError, safe_open

from envhub.errors import describe
from envhub.integrations.vllm.server.weights import Refusal, ServedWeights, WeightsId


class Upload:
    """The numbered parts of one version of the weights."""

    def __init__(self, weights: ServedWeights) -> None:
        self._weights = weights
        self._scratch = tempfile.TemporaryDirectory(prefix="envhub-weights-")
        self._folder = Path(self._scratch.name)
        self._uploading: WeightsId | None = None
        self._loading = asyncio.Lock()

    async def add(self, wanted: WeightsId, number: int, chunks: AsyncIterator[bytes]) -> None:
        async with self._loading:  # the workers may be reading the folder
            if wanted != self._uploading:
                self._discard()
                self._uploading = wanted
        path = self._folder / f"{number}.safetensors"
        try:
            with path.open("wb") as file:
                async for chunk in chunks:
                    file.write(chunk)
            safe_open(path, "pt")
        except (OSError, SafetensorError) as error:
            path.unlink(missing_ok=True)
            await self._weights.stop_waiting()
            problem = f"can't keep the weights in {path.parent}: {describe(error)}"
            raise Refusal(400, problem) from error

    async def load(self, wanted: WeightsId, parts: int) -> None:
        async with self._loading:
            if wanted != self._uploading and wanted == self._weights.loaded:
                return  # the trainer missed the first answer
            received = len(list(self._folder.iterdir())) if wanted == self._uploading else 0
            if not received or received != parts:
                raise Refusal(409, f"it has {received} of the {parts} parts of these weights")
            await self._weights.load_folder(wanted, self._folder)
            self._discard()  # only now, so that the trainer can ask again after a failure

    def _discard(self) -> None:
        self._uploading = None
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(mode=0o700)
