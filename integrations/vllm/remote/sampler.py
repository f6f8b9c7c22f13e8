"""A sampler on one or more vLLM servers."""

import itertools
import logging
import secrets
from functools import lru_cache
from typing import Annotated, Any, Literal

import torch
from annotated_types import Interval

from envhub.agents import Reply, Request
from envhub.agents.sampling.event_loops import run_to_end
from envhub.errors import ConfigError, ModelError
from envhub.integrations.transformers import Policy
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.transformers.sampling.policy_sampler import PolicySampler
from envhub.integrations.vllm import protocol
from envhub.integrations.vllm.access import find_token
from envhub.integrations.vllm.images import prepare_images
from envhub.integrations.vllm.remote import nccl
from envhub.integrations.vllm.remote.client import ServerLost, TokenRefused, VLLMClient
from envhub.integrations.vllm.remote.weight_sender import WeightSender
from envhub.integrations.vllm.settings import sampling_settings
from envhub.validation import PositiveFloat, validated

_log = logging.getLogger(__name__)

_NO_VLLM = "the trainer needs the extra `vllm` for NCCL"
_START_HINT = "Start each server with `envhub serve-vllm`, and wait until it is ready"


class RemoteVLLMSampler(PolicySampler):
    """Samples on vLLM servers, and sends them the policy's weights after each update.

    Each task stays on one server. A lost server is left out until it accepts the next weights.
    The servers' token comes from `$ENVHUB_VLLM_TOKEN`, or else from this user's token file.

    Args:
        policy: The model, whose weights the servers get.
        dtype: Ignored, since each server has its own precision.
        urls: The servers, each started by `envhub serve-vllm`.
        timeout: Seconds to wait for one reply, or for a server to take weights.
        retries: How often a call is sent again before its server counts as lost.
        weight_transfer: With `auto`, weights go from GPU to GPU by NCCL where that works, and
            otherwise over HTTP. With `http`, they always go over HTTP.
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
        weight_transfer: Literal["auto", "http"] = "auto",
    ) -> None:
        self.check(urls=urls, timeout=timeout, retries=retries, weight_transfer=weight_transfer)
        self._policy = policy
        ranks = policy.ranks
        token = ranks.together(find_token)
        self._servers = [VLLMClient(url, timeout, retries, token) for url in urls]
        self._run = ranks.first(lambda: secrets.token_hex(8))
        statuses = ranks.each(lambda: [run_to_end(self._status(s)) for s in self._servers])[0]
        dtypes = {status["dtype"] for status in statuses}
        if len(dtypes) > 1:
            raise ConfigError(f"the servers differ in --dtype: {', '.join(sorted(dtypes))}")
        self.dtype = getattr(torch, dtypes.pop())
        self.context_length = min(policy.context_length, *(s["max_model_len"] for s in statuses))
        links = self._links(statuses) if weight_transfer == "auto" and ranks.is_first else {}
        self._sender = WeightSender(policy, self.dtype, self._servers, links)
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
        weight_transfer: Literal["auto", "http"] = "auto",
    ) -> None:
        names = [VLLMClient(url, timeout, retries).name for url in urls]
        if not names or len(set(names)) < len(names):
            raise ConfigError("sampler.urls must name one server or more, each once")

    async def sample(self, request: Request) -> Reply:
        if self._version is None:
            self.update_weights(0)
        await prepare_images(request, self._policy)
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
        lost = self._sender.send(self._headers(version), self._lost)
        if ranks.is_first:
            for name in lost.keys() - self._lost.keys():
                _log.warning("A server is left out: %s", lost[name])
        self._lost = lost
        self._version = version
        ranks.first(lambda: self._server_for(0).name)  # which raises if no server is left

    def close(self) -> None:
        self._sender.close()

    def _links(self, statuses: list[dict[str, Any]]) -> dict[str, nccl.NcclLink]:
        """A link to each server that can take weights from this rank's GPU."""
        device = self._policy.model.device
        links = {}
        for server, status in zip(self._servers, statuses, strict=True):
            if status["nccl_workers"] and nccl.can_send_from(device):
                links[server.name] = nccl.NcclLink(server, status["nccl_workers"], device)
            elif device.type == "cuda":
                cause = _NO_VLLM if status["nccl_workers"] else "it does not offer NCCL"
                _log.warning("%s gets its weights over HTTP, because %s.", server.name, cause)
        return links

    async def _status(self, server: VLLMClient) -> dict[str, Any]:
        """A server's status, checked against this release and the policy."""
        try:
            status: dict[str, Any] = (await server.call("GET", protocol.STATUS)).json()
            served = dict(status["model"])
            version = status["protocol"]
        except TokenRefused as error:
            raise ConfigError(str(error)) from error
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
            causes = "; ".join(self._lost.values())
            raise ModelError(f"no vLLM server is left: {causes}. A server's log may say why")
        rounds, home = divmod(task_number, len(self._servers))
        return self._servers[home] if self._servers[home] in left else left[rounds % len(left)]

    def _headers(self, version: int) -> dict[str, str]:
        return {protocol.RUN_HEADER: self._run, protocol.VERSION_HEADER: str(version)}
