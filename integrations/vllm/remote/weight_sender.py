"""Sending the policy's weights to all servers, by NCCL where that works and otherwise by HTTP."""

import asyncio
import logging
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from envhub.agents.sampling.event_loops import run_to_end
from envhub.integrations.transformers import Policy
from envhub.integrations.vllm import protocol
from envhub.integrations.vllm.remote.client import ServerLost, VLLMClient
from envhub.integrations.vllm.remote.nccl import NcclLink

_log = logging.getLogger(__name__)

_PART_BYTES = 1 << 28

Failures = dict[str, str]
"""For a server's name, why it is left out."""


@dataclass
class WeightSender:
    """All ranks gather the weights together, a part at a time, and the first rank sends each part.

    Attributes:
        links: The NCCL links by their servers' names. Only the first rank has any.
    """

    policy: Policy
    dtype: torch.dtype
    servers: Sequence[VLLMClient]
    links: dict[str, NcclLink]

    def send(self, headers: Mapping[str, str], lost: Failures) -> Failures:
        """Send the weights that `headers` name. It returns the servers that don't have them.

        Args:
            headers: The run and the policy version.
            lost: The servers that have failed before. Each gets the weights if it answers now.
        """
        lost = self._on_first(self._still_down, lost)
        failed = self._send_to({server.name for server in self.servers} - lost.keys(), headers)
        if unlinked := self._on_first(self._unlink, failed):
            down = self._on_first(self._still_down, unlinked)
            failed = {name: failed[name] for name in failed.keys() - unlinked.keys()} | down
            failed |= self._send_to(unlinked.keys() - down.keys(), headers)
        return lost | failed

    def close(self) -> None:
        while self.links:
            self.links.popitem()[1].close()

    def _send_to(self, names: Collection[str], headers: Mapping[str, str]) -> Failures:
        if not names:
            return {}
        servers = [server for server in self.servers if server.name in names]
        delivery = _Delivery(servers, self.links, headers)
        self._on_first(delivery.begin)
        for part in _in_parts(self.policy.merged_weights(self.dtype)):
            self._on_first(delivery.send, part)
        return self._on_first(delivery.finish)

    def _on_first(self, step: Callable[..., Coroutine[Any, Any, Failures]], *args: Any) -> Failures:
        """Run a step on the first rank. The others wait here, since a gather would time out."""
        return self.policy.ranks.first(lambda: run_to_end(step(*args)))

    async def _still_down(self, failures: Failures) -> Failures:
        """The failed servers that fail one short probe too. A frozen one would stall every sync."""
        failed = [server for server in self.servers if server.name in failures]
        are_up = await asyncio.gather(*(server.is_up(protocol.STATUS) for server in failed))
        return {s.name: failures[s.name] for s, up in zip(failed, are_up, strict=True) if not up}

    async def _unlink(self, failures: Failures) -> Failures:
        """Drop the links that have failed, and return their failures."""
        unlinked = {name: cause for name, cause in failures.items() if name in self.links}
        for name, cause in unlinked.items():
            del self.links[name]
            _log.warning("%s gets its weights over HTTP from now on, because %s", name, cause)
        return unlinked


@dataclass
class _Delivery:
    """The first rank's steps in sending one version. A server that fails a step gets no more."""

    servers: Sequence[VLLMClient]
    links: Mapping[str, NcclLink]
    headers: Mapping[str, str]
    _parts: int = 0
    _failures: Failures = field(default_factory=dict)

    async def begin(self) -> Failures:
        await self._by_nccl(lambda link: link.begin(self.headers))
        return self._failures

    async def send(self, part: Mapping[str, Tensor]) -> Failures:
        await self._by_nccl(lambda link: link.send(part, self.headers))
        if self._left(linked=False):
            data = safetensors.torch.save({k: w.cpu().contiguous() for k, w in part.items()})
            await self._by_http("PUT", params={"part": self._parts}, content=data)
        self._parts += 1
        return self._failures

    async def finish(self) -> Failures:
        await self._by_nccl(lambda link: link.finish(self.headers))
        await self._by_http("POST", params={"parts": self._parts})
        return self._failures

    async def _by_nccl(self, step: Callable[[NcclLink], Awaitable[None]]) -> None:
        for server in self._left(linked=True):  # in turn: groups that share a GPU can deadlock
            link = self.links[server.name]
            try:
                await step(link)
            except ServerLost as error:
                self._failures[server.name] = str(error)
                link.close()

    async def _by_http(self, method: str, **options: Any) -> None:
        async def call(server: VLLMClient) -> None:
            try:
                await server.call(method, protocol.WEIGHTS, headers=self.headers, **options)
            except ServerLost as error:
                self._failures[server.name] = str(error)

        await asyncio.gather(*map(call, self._left(linked=False)))

    def _left(self, linked: bool) -> list[VLLMClient]:
        left = (server for server in self.servers if server.name not in self._failures)
        return [server for server in left if (server.name in self.links) == linked]


def _in_parts(weights: Iterable[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    part = {}
    size = 0
    for name, weight in weights:
        # A copy, since safetensors refuses views of one buffer, which DeepSpeed makes them.
        part[name] = weight.clone()
        size += weight.nbytes
        if size >= _PART_BYTES:
            yield part
            part = {}
            size = 0
    if part:
        yield part
