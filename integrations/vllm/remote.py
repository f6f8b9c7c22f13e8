"""A sampler on one or more vLLM servers."""

import asyncio
import itertools
import logging
import secrets
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from envhub.agents.sampling.event_loops import run_to_end
from envhub.agents.sampling.sampler import Reply, Request
from envhub.errors import ConfigError, ModelError, check_count, check_range
from envhub.integrations.transformers.model.policy import Policy
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.transformers.sampling.policy_sampler import PolicySampler
from envhub.integrations.vllm import protocol
from envhub.integrations.vllm.connection import ServerLost, VLLMClient
from envhub.integrations.vllm.settings import sampling_settings

_log = logging.getLogger(__name__)

_PART_BYTES = 1 << 28
_START_HINT = "Start each server with `envhub serve-vllm`, and wait until it is ready"


class RemoteVLLMSampler(PolicySampler):
    """Keeps each task on one server. A lost server is left out until it takes the next weights.

    Args:
        policy: The model, whose weights are sent over HTTP.
        dtype: Not used: each server has its own.
        urls: The servers, each started by `envhub serve-vllm`.
        timeout: Seconds to wait for one reply, or for a server to take weights.
        retries: How often a call is sent again before its server counts as lost.
    """

    is_remote = True

    def __init__(
        self,
        policy: Policy,
        dtype: torch.dtype | None = None,
        *,
        urls: list[str],
        timeout: float = 600.0,
        retries: int = 3,
    ) -> None:
        self.check(urls=urls, timeout=timeout, retries=retries)
        self._policy = policy
        ranks = policy.ranks
        self._servers = [VLLMClient(url, timeout, retries) for url in urls]
        self._run = ranks.first(lambda: secrets.token_hex(8))
        statuses = ranks.each(lambda: [run_to_end(self._greet(s)) for s in self._servers])[0]
        if len(dtypes := {status["dtype"] for status in statuses}) > 1:
            raise ConfigError(f"the servers differ in --dtype: {', '.join(sorted(dtypes))}")
        self.dtype = getattr(torch, dtypes.pop())
        self.context_length = min(policy.context_length, *(s["max_model_len"] for s in statuses))
        self._version: int | None = None
        self._lost: dict[str, str] = {}  # by a server's name, why
        turns = itertools.count(ranks.index)
        self._place = lru_cache(1 << 16)(lambda task: next(turns))

    @staticmethod
    def check(*, urls: list[str], timeout: float = 600.0, retries: int = 3) -> None:
        check_range("sampler.timeout", timeout, 1e-3)
        check_count("sampler.retries", retries, 0, 100)
        names = [VLLMClient(url, timeout, retries).name for url in urls]
        if not names or len(set(names)) < len(names):
            raise ConfigError("sampler.urls must name one server or more, each once")

    async def sample(self, request: Request) -> Reply:
        if self._version is None:
            self.update_weights(0)
        generation = Generation(request, self._policy, self.context_length)
        version = self._version or 0
        if not generation.finished:
            settings, extra = sampling_settings(request, generation, self._policy)
            prompt = generation.all_ids
            route = "/v1/completions"
            body = {"prompt": prompt, "vllm_xargs": extra, "return_token_ids": True} | settings
            if (vision := self._policy.vision) and (images := generation.images):
                route = protocol.PICTURES
                body = {"prompt": prompt, "placeholders": vision.collapse(prompt, images)}
                body |= {
                    "images": [image.data_url for image in images],
                    "settings": vision.settings,
                }
                body |= {"sampling": settings | {"extra_args": extra}}
            place = self._place(request.task or request.seed)
            ids, logprobs, version = await self._complete(place, route, body)
            generation.accept(ids, logprobs)
        return generation.reply(version)

    def update_weights(self, version: int) -> None:
        ranks = self._policy.ranks
        count = 0
        lost = ranks.first(lambda: run_to_end(self._still_lost()))

        def send(part: dict[str, Tensor], number: int) -> None:
            data = safetensors.torch.save({k: w.cpu().contiguous() for k, w in part.items()})
            run_to_end(self._tell_all(lost, version, "PUT", {"part": number}, data))

        for part in _in_parts(self._policy.merged_weights(self.dtype)):  # all ranks gather them
            ranks.first(partial(send, part, count))  # or they'd wait in a gather, which times out
            count += 1
        lost = ranks.first(
            lambda: run_to_end(self._tell_all(lost, version, "POST", {"parts": count}))
        )
        if ranks.is_first:
            for name in lost.keys() - self._lost.keys():
                _log.warning("A server is left out: %s", lost[name])
        self._lost = lost
        self._version = version
        ranks.first(lambda: self._choose(0).name)

    async def _still_lost(self) -> dict[str, str]:
        """A frozen server would hold up every sync for all its tries, so it gets one short one."""
        gone = [server for server in self._servers if server.name in self._lost]
        answers = await asyncio.gather(*(server.answers(protocol.STATUS) for server in gone))
        return {s.name: self._lost[s.name] for s, up in zip(gone, answers, strict=True) if not up}

    async def _greet(self, server: VLLMClient) -> dict[str, Any]:
        try:
            status: dict[str, Any] = (await server.call("GET", protocol.STATUS)).json()
            theirs = dict(status["model"])
            version = status["protocol"]
        except ServerLost as error:
            raise ModelError(f"{error}. {_START_HINT}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise ModelError(f"{server.name} is another kind of server. {_START_HINT}") from error
        if version != protocol.VERSION:
            raise ConfigError(f"{server.name} runs another release of EnvHub: install the same one")
        own = protocol.describe_model(self._policy.model.config, self._policy.tokenizer)
        for name, value in own.items():
            if theirs.get(name) != value:
                raise ConfigError(
                    f"{server.name} serves another model than the policy: its {name} is "
                    f"{theirs.get(name)}, not {value}"
                )
        return status

    async def _complete(
        self, place: int, route: str, body: Any
    ) -> tuple[list[int], list[float], int]:
        while True:
            server = self._choose(place)
            version = self._version or 0
            try:
                response = await server.call(
                    "POST", route, json=body, headers=self._headers(version)
                )
                choice = response.json()["choices"][0]
                sampled_by = int(response.headers[protocol.VERSION_HEADER])
                return choice["token_ids"], choice["logprobs"]["token_logprobs"], sampled_by
            except (ServerLost, ValueError, LookupError, TypeError) as error:
                if server.name not in self._lost:
                    odd = f"{server.name} sent no completion"
                    self._lost[server.name] = str(error) if isinstance(error, ServerLost) else odd
                    _log.warning("A server is left out: %s", self._lost[server.name])

    def _choose(self, place: int) -> VLLMClient:
        """A lost server's tasks are spread over the others, and no other task moves."""
        left = [server for server in self._servers if server.name not in self._lost]
        if not left:
            raise ModelError(f"no vLLM server is left: {'; '.join(self._lost.values())}")
        rounds, home = divmod(place, len(self._servers))
        return self._servers[home] if self._servers[home] in left else left[rounds % len(left)]

    async def _tell_all(
        self,
        lost: dict[str, str],
        version: int,
        method: str,
        query: dict[str, int],
        data: bytes | None = None,
    ) -> dict[str, str]:
        """One step of a sync, on each server that has not failed an earlier one."""

        async def tell(server: VLLMClient) -> None:
            headers = self._headers(version)
            try:
                await server.call(
                    method, protocol.WEIGHTS, params=query, content=data, headers=headers
                )
            except ServerLost as error:
                lost[server.name] = str(error)

        await asyncio.gather(*(tell(server) for server in self._servers if server.name not in lost))
        return lost

    def _headers(self, version: int) -> dict[str, str]:
        return {protocol.RUN_HEADER: self._run, protocol.VERSION_HEADER: str(version)}


def _in_parts(weights: Iterable[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    part = {}
    size = 0
    for name, weight in weights:
        # A copy, since safetensors refuses views of one buffer, which DeepSpeed makes them.
        part[name] = weight.clone()
        size = size + weight.nbytes
        if size >= _PART_BYTES:
            yield part
            part = {}
            size = 0
    if part:
        yield part
