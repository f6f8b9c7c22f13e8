"""The weights that a server holds, and the rule for when it may sample with them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from envhub.errors import ModelError, describe


class WeightsId(NamedTuple):
    run: str | None
    version: int


class Refusal(Exception):
    """An error to answer a request with."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ServedWeights:
    """Changes an engine's weights, and admits requests only while it has all of one version.

    A change waits for the replies in progress, and new requests wait for the change. The engine
    stays paused from the start of a change until one has succeeded and the caches are clear.

    Attributes:
        loaded: The weights that the engine has, or None if a change has begun and not succeeded.
    """

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self.loaded: WeightsId | None = WeightsId(None, 0)  # the model that the server started with
        self._group_run: str | None = None  # the run whose NCCL group the workers are in
        self._arriving: WeightsId | None = None  # by NCCL or, if that fails, by HTTP
        self._is_receiving = False  # whether every step of that NCCL transfer has succeeded
        self._gate = asyncio.Condition()
        self._replies = 0
        self._idle = asyncio.Event()
        self._idle.set()

    @asynccontextmanager
    async def sampling(self, wanted: WeightsId | None) -> AsyncIterator[int]:
        """A context in which the weights stay as they are. It gives their version.

        Args:
            wanted: The run, and its oldest acceptable version. None accepts any whole weights.
        """
        async with self._gate:
            while wanted and self._arriving and self._arriving.run == wanted.run:
                await self._gate.wait()
            loaded = self.loaded
            if loaded is None:
                raise Refusal(409, "its weights are incomplete, until a trainer has sent them all")
            if wanted and (loaded.run != wanted.run or loaded.version < wanted.version):
                raise Refusal(409, "it holds other weights: was it restarted, or is it shared?")
            self._replies += 1
            self._idle.clear()
        try:
            yield loaded.version
        finally:
            self._replies -= 1
            if not self._replies:
                self._idle.set()

    async def load_folder(self, wanted: WeightsId, folder: Path) -> None:
        """Load the weights that came over HTTP."""
        async with self._step("load the weights"):
            self._arriving = None
            await self._pause()
            await self._call_workers("envhub_load_folder", str(folder))
            await self._resume(wanted)

    async def stop_waiting(self) -> None:
        """Refuse the requests that wait for new weights, since those will not come."""
        async with self._step("stop waiting"):
            self._arriving = None

    async def join(self, wanted: WeightsId, init_info: dict[str, Any], seconds: float) -> None:
        """Have the workers join a run's NCCL group."""
        async with self._step("join the NCCL group"):
            self._group_run = None
            self._is_receiving = False
            await self._call_workers("envhub_nccl_join", init_info, seconds)
            self._group_run = wanted.run

    async def begin(self, wanted: WeightsId) -> None:
        """Start a transfer by NCCL."""
        async with self._step("start the transfer"):
            if wanted.run != self._group_run:
                raise Refusal(409, "it is not in this run's NCCL group: was it restarted?")
            self._arriving = wanted
            await self._pause()
            await self._call_workers("envhub_nccl_begin")
            self._is_receiving = True

    async def receive(self, wanted: WeightsId, update_info: dict[str, Any], seconds: float) -> None:
        """Load the tensors that the trainer is broadcasting."""
        async with self._step("receive the weights"):
            self._require_transfer(wanted)
            self._is_receiving = False
            await self._call_workers("envhub_nccl_receive", update_info, seconds)
            self._is_receiving = True

    async def finish(self, wanted: WeightsId) -> None:
        """End a transfer by NCCL, and sample with its weights."""
        async with self._step("finish the transfer"):
            self._require_transfer(wanted)
            self._is_receiving = False
            await self._call_workers("envhub_nccl_finish")
            await self._resume(wanted)
            self._arriving = None

    def _require_transfer(self, wanted: WeightsId) -> None:
        if wanted != self._arriving or not self._is_receiving:
            raise Refusal(409, "no transfer of these weights is under way")

    @asynccontextmanager
    async def _step(self, purpose: str) -> AsyncIterator[None]:
        """A context that no other step and no new request enters."""
        async with self._gate:
            try:
                yield
            except Refusal:
                raise
            except Exception as error:
                raise Refusal(500, f"vLLM could not {purpose}: {describe(error)}") from error
            finally:
                self._gate.notify_all()

    async def _pause(self) -> None:
        await self._idle.wait()
        self.loaded = None
        self._is_receiving = False
        # On a GPU, a reload can borrow the cache's memory only during such a pause.
        await self._engine.pause_generation(mode="keep", clear_cache=True)

    async def _resume(self, loaded: WeightsId) -> None:
        if self._engine.model_config.is_multimodal_model:
            await self._engine.reset_encoder_cache()
        if not await self._engine.reset_prefix_cache(reset_running_requests=True):
            raise Refusal(500, "vLLM kept a prefix cache that the old weights computed")
        await self._engine.resume_generation()
        self.loaded = loaded

    async def _call_workers(self, method: str, *args: Any) -> None:
        errors = await self._engine.collective_rpc("envhub_try", args=(method, *args))
        if error := next(filter(None, errors), None):
            raise ModelError(error)
