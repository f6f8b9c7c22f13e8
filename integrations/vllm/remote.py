"""A sampler on one or more vLLM servers."""

import asyncio
import itertools
import logging
import secrets
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Annotated, Any

import safetensors.torch
import torch
from annotated_types import Interval
from torch import Tensor

from envhub.agents import Reply, Request
from envhub.agents.sampling.event_loops import run_to_end
from envhub.errors import ConfigError, ModelError
from envhub.integrations.transformers import Policy
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.transformers.sampling.policy_sampler import PolicySampler
from envhub.integrations.vllm import protocol
from envhub.integrations.vllm.client import ServerLost, VLLMClient
from envhub.integrations.vllm.settings import sampling_settings
from envhub.validation import PositiveFloat, validated

_log = logging.getLogger(__name__)

_PART_BYTES = 1 << 28
_START_HINT = "Start each server with `envhub serve-vllm`, and wait until it is ready"


class RemoteVLLMSampler(PolicySampler):
    """Samples on vLLM servers, and sends them the policy's weights after each update.

    Each task stays on one server. A lost server is left out until it accepts the next weights.

    Args:
        policy: The model, whose weights are sent over HTTP.
        dtype: Ignored, since each server has its own precision.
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
        statuses = ranks.each(lambda: [run_to_end(self._status(s)) for s in self._servers])[0]
        dtypes = {status["dtype"] for status in statuses}
        if len(dtypes) > 1:
            raise ConfigError(f"the servers differ in --dtype: {', '.join(sorted(dtypes))}")
        self.dtype = getattr(torch, dtypes.pop())
        self.context_length = min(policy.context_length, *(s["max_model_len"] for s in statuses))
        self._version: int | None = None
        self._lost: dict[str, str] = {}  # a server's name -> why it is left out
        numbers = itertools.count(ranks.index)  # new tasks go to the servers in turn
        self._task_number = lru_cache(1 << 16)(lambda task: next(numbers))

    @staticmethod
    @validated
    def check(
        *,
        urls: list[str],
        timeout: PositiveFloat = 600.0,
        retries: Annotated[int, Interval(ge=0, le=100)] = 3,
    ) -> None:
        names = [VLLMClient(url, timeout, retries).name for url in urls]
        if not names or len(set(names)) < len(names):
            raise ConfigError("sampler.urls must name one server or more, each once")

    async def sample(self, request: Request) -> Reply:
        if self._version is None:
            self.update_weights(0)
        generation = Generation(request, self._policy, self.context_length)
        version = self._version or 0
        if not generation.finished:
            route, body = self._completion_request(request, generation)
            number = self._task_number(request.task or request.seed)
            ids, logprobs, version = await self._complete(number, route, body)
            generation.accept(ids, logprobs)
        return generation.reply(version)

    def update_weights(self, version: int) -> None:
        ranks = self._policy.ranks
        lost = ranks.first(lambda: run_to_end(self._still_lost()))

        def upload(part: dict[str, Tensor], number: int) -> None:
            data = safetensors.torch.save({k: w.cpu().contiguous() for k, w in part.items()})
            run_to_end(self._broadcast(lost, version, "PUT", {"part": number}, data))

        # All ranks gather each part. They then wait in `first`, since a gather would time out.
        count = 0
        for part in _in_parts(self._policy.merged_weights(self.dtype)):
            ranks.first(partial(upload, part, count))
            count += 1
        load = partial(self._broadcast, lost, version, "POST", {"parts": count})
        lost = ranks.first(lambda: run_to_end(load()))
        if ranks.is_first:
            for name in lost.keys() - self._lost.keys():
                _log.warning("A server is left out: %s", lost[name])
        self._lost = lost
        self._version = version
        ranks.first(lambda: self._server_for(0).name)  # which raises if no server is left

    async def _still_lost(self) -> dict[str, str]:
        """The lost servers that fail one short probe. A frozen one would stall every sync."""
        lost = [server for server in self._servers if server.name in self._lost]
        are_up = await asyncio.gather(*(server.is_up(protocol.STATUS) for server in lost))
        return {s.name: self._lost[s.name] for s, up in zip(lost, are_up, strict=True) if not up}

    async def _status(self, server: VLLMClient) -> dict[str, Any]:
        """A server's status, checked against this release and the policy."""
        try:
            status: dict[str, Any] = (await server.call("GET", protocol.STATUS)).json()
            served = dict(status["model"])
            version = status["protocol"]
        except ServerLost as error:
            raise ModelError(f"{error}. {_START_HINT}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise ModelError(f"{server.name} is another kind of server. {_START_HINT}") from error
        if version != protocol.VERSION:
            raise ConfigError(f"{server.name} runs another release of EnvHub: install the same one")
        expected = protocol.describe_model(self._policy.model.config, self._policy.tokenizer)
        for name, value in expected.items():
            if served.get(name) != value:
                raise ConfigError(
                    f"{server.name} serves another model than the policy: its {name} is "
                    f"{served.get(name)}, not {value}"
                )
        return status

    def _completion_request(self, request: Request, generation: Generation) -> tuple[str, Any]:
        """The route and the JSON body that ask for the rest of `generation`."""
        settings, extra = sampling_settings(request, generation, self._policy)
        prompt = generation.all_ids
        vision = self._policy.vision
        if not (vision and generation.images):
            body = {"prompt": prompt, "vllm_xargs": extra, "return_token_ids": True}
            return "/v1/completions", body | settings
        return protocol.IMAGE_COMPLETIONS, {
            "prompt": prompt,
            "placeholders": vision.collapse(prompt, generation.images),
            "images": [image.data_url for image in generation.images],
            "settings": vision.settings,
            "sampling": settings | {"extra_args": extra},
        }

    async def _complete(
        self, task_number: int, route: str, body: Any
    ) -> tuple[list[int], list[float], int]:
        """The sampled ids, their log-probs and the policy version, from any server that is left."""
        while True:
            server = self._server_for(task_number)
            headers = self._headers(self._version or 0)
            try:
                response = await server.call("POST", route, json=body, headers=headers)
                choice = response.json()["choices"][0]
                version = int(response.headers[protocol.VERSION_HEADER])
                return choice["token_ids"], choice["logprobs"]["token_logprobs"], version
            except ServerLost as error:
                cause = str(error)
            except (ValueError, LookupError, TypeError):
                cause = f"{server.name} sent no completion"
            if server.name not in self._lost:
                self._lost[server.name] = cause
                _log.warning("A server is left out: %s", cause)

    def _server_for(self, task_number: int) -> VLLMClient:
        """A task's server. Only a lost server's tasks move, and they spread over the others."""
        left = [server for server in self._servers if server.name not in self._lost]
        if not left:
            raise ModelError(f"no vLLM server is left: {'; '.join(self._lost.values())}")
        rounds, home = divmod(task_number, len(self._servers))
        return self._servers[home] if self._servers[home] in left else left[rounds % len(left)]

    async def _broadcast(
        self,
        lost: dict[str, str],
        version: int,
        method: str,
        query: dict[str, int],
        data: bytes | None = None,
    ) -> dict[str, str]:
        """Send one step of a weight sync to all but the `lost`, and add to them those that fail."""
        options = {"params": query, "content": data, "headers": self._headers(version)}

        async def send(server: VLLMClient) -> None:
            try:
                await server.call(method, protocol.WEIGHTS, **options)
            except ServerLost as error:
                lost[server.name] = str(error)

        await asyncio.gather(*(send(server) for server in self._servers if server.name not in lost))
        return lost

    def _headers(self, version: int) -> dict[str, str]:
        return {protocol.RUN_HEADER: self._run, protocol.VERSION_HEADER: str(version)}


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
