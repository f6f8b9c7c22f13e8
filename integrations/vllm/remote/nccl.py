"""Broadcasting weights from the first rank's GPU to the GPUs of one server.

The server receives with vLLM's own NCCL engine. This side follows vLLM's protocol for trainers that
share the group's id themselves. vLLM's trainer class would open an unguarded port, whose messages
the server unpickles, and it would wait forever for a server that has failed.
"""

import asyncio
import base64
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from envhub.agents.sampling.event_loops import together
from envhub.errors import describe
from envhub.integrations.vllm import internals, protocol
from envhub.integrations.vllm.remote.client import ServerLost, VLLMClient
from envhub.integrations.vllm.threads import start_on

_MAX_STEP_SECONDS = 120.0


def can_send_from(device: torch.device) -> bool:
    return device.type == "cuda" and find_spec("vllm") is not None


class NcclLink:
    """An NCCL group of this process and a server's `workers`.

    A step that fails raises `ServerLost`, and the link can then only be closed. No step is sent
    twice, since the two sides would no longer agree on which broadcast comes next.
    """

    def __init__(self, server: VLLMClient, workers: int, device: torch.device) -> None:
        self._server = server
        self._size = 1 + workers
        self._device = device
        # Short enough for a stuck server to give up, and to take the weights over HTTP in time.
        self._seconds = min(_MAX_STEP_SECONDS, server.timeout / 4)
        self._group: Any = None

    async def begin(self, headers: Mapping[str, str]) -> None:
        """Form the group if that is still to do, and have the server stop sampling."""
        if self._group is None:
            await self._join(headers)
        await self._post(protocol.NCCL_BEGIN, headers)

    async def send(self, part: Mapping[str, Tensor], headers: Mapping[str, str]) -> None:
        """Broadcast tensors while the server loads them."""
        update_info = {
            "names": list(part),
            "dtype_names": [str(weight.dtype).removeprefix("torch.") for weight in part.values()],
            "shapes": [list(weight.shape) for weight in part.values()],
        }
        group = self._group
        with self._as_server_lost():
            # NCCL reads from a tensor's address, whatever its strides are.
            weights = [weight.to(self._device).contiguous() for weight in part.values()]
            torch.get_device_module(self._device).synchronize(self._device)

        def broadcast() -> None:
            for weight in weights:
                group.broadcast(weight, src=0, stream=self._stream)
            self._stream.synchronize()

        await self._on_both_sides(broadcast, protocol.NCCL_RECEIVE, headers, update_info)

    async def finish(self, headers: Mapping[str, str]) -> None:
        """Have the server clear its caches and sample with what it has received."""
        await self._post(protocol.NCCL_FINISH, headers)

    def close(self) -> None:
        """Leave the group, which also ends a broadcast that is stuck."""
        if self._group is not None:
            self._group.destroy()
            self._group = None

    async def _join(self, headers: Mapping[str, str]) -> None:
        with self._as_server_lost():
            group_id = internals.new_nccl_id()
        init_info = {
            "nccl_unique_id_b64": base64.b64encode(group_id).decode(),
            "rank_offset": 1,
            "world_size": self._size,
            "packed": False,  # one broadcast for each tensor, which needs no buffers
        }

        def join() -> None:
            self._stream = torch.Stream(self._device)  # a stuck broadcast must not block training's
            self._group = internals.lead_nccl_group(group_id, self._size, self._device)

        await self._on_both_sides(join, protocol.NCCL_JOIN, headers, init_info)

    async def _on_both_sides(
        self, work: Callable[[], None], route: str, headers: Mapping[str, str], body: Any
    ) -> None:
        """Run this side of a collective call while the server runs its side."""

        async def here() -> None:
            async with asyncio.timeout(self._seconds):
                await asyncio.wrap_future(start_on(self._device, work))

        there = self._post(route, headers, json=body, params={"seconds": self._seconds})
        with self._as_server_lost():
            await together([there, here()])

    async def _post(self, route: str, headers: Mapping[str, str], **options: Any) -> None:
        await self._server.call("POST", route, once=True, headers=headers, **options)

    @contextmanager
    def _as_server_lost(self) -> Iterator[None]:
        try:
            yield
        except ServerLost:
            raise
        except Exception as error:
            cause = "it timed out" if isinstance(error, TimeoutError) else describe(error)
            raise ServerLost(f"NCCL did not reach {self._server.name}: {cause}") from error
