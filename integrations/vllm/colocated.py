"""A vLLM engine in the trainer's own process, on the same device."""

import dataclasses
import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from envhub.agents import Reply, Request
from envhub.errors import ConfigError, EnvHubError, ModelError, describe, suggestion
from envhub.extras import require_extra
from envhub.integrations.batching import Batcher
from envhub.integrations.transformers import Policy
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.transformers.sampling.policy_sampler import PolicySampler
from envhub.integrations.vllm.images import ImagePrompts, prepare_images
from envhub.integrations.vllm.internals import shut_down
from envhub.integrations.vllm.settings import (
    CPU_DEFAULTS,
    NO_VIDEO,
    engine_settings,
    sampled_logprobs,
    sampling_settings,
)
from envhub.io.cache import locked, writable_dir
from envhub.io.files import staged

_GPU_DEFAULTS: dict[str, Any] = {
    "enable_sleep_mode": True,
    "gpu_memory_utilization": 0.5,
    # An `LLMEngine` would get vLLM's smallest limits: 2,048 tokens a step, and 128 replies at once.
    "max_num_batched_tokens": 16_384,
    "max_num_seqs": 256,
}
_RESERVED_ARGS = (
    *("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),
    *("speculative_config", "tokenizer", "model", "hf_overrides", "load_format", "dtype"),
    *("disable_log_stats", "distributed_executor_backend"),
)


class VLLMSampler(PolicySampler):
    """Samples with one vLLM engine on each rank's own device, with continuous batching.

    Args:
        policy: The model, whose weights are copied to the engine in memory.
        dtype: The precision to sample in. By default, the model's.
        engine_args: Further arguments of vLLM's `EngineArgs`, such as `max_model_len`.
    """

    def __init__(
        self,
        policy: Policy,
        dtype: torch.dtype | None = None,
        *,
        engine_args: dict[str, Any] | None = None,
    ) -> None:
        self._policy = policy
        self.dtype = dtype or policy.model.dtype
        self.check(engine_args)
        arguments = self._arguments(engine_args or {})
        self._can_sleep = arguments.get("enable_sleep_mode", False)
        self._asleep = False
        with self._engine_call("start"), torch.random.fork_rng([]):
            from vllm import EngineArgs, LLMEngine

            torch.cuda.empty_cache()
            self._engine = LLMEngine.from_engine_args(EngineArgs(**arguments))
        self.context_length = min(policy.context_length, self._engine.model_config.max_model_len)
        self._image_prompts = ImagePrompts()
        self._request_ids = itertools.count()
        self._batcher = Batcher[str](self._step, lambda name: self._engine.abort_request([name]))
        self._version: int | None = None

    @staticmethod
    def check(engine_args: dict[str, Any] | None = None) -> None:
        require_extra("vllm", "VLLMSampler")
        reserved = (*engine_settings(), *_RESERVED_ARGS)
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # or weights couldn't go in memory
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")  # such as of weights not loaded
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
        from vllm import EngineArgs

        known = [field.name for field in dataclasses.fields(EngineArgs)]
        for name in engine_args or ():
            if name in reserved:
                raise ConfigError(f"sampler.engine_args.{name} can't be set for an engine per rank")
            if name not in known:
                hint = suggestion(name, known)
                raise ConfigError(f"sampler.engine_args: vLLM has no argument {name!r}.{hint}")

    async def sample(self, request: Request) -> Reply:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        if self._version is None:
            self.update_weights(0)
        await prepare_images(request, self._policy)
        generation = Generation(request, self._policy, self.context_length)
        if not generation.finished:
            settings, extra = sampling_settings(request, generation, self._policy)
            settings |= {"detokenize": False, "output_kind": RequestOutputKind.FINAL_ONLY}
            output = await self._generate(generation, SamplingParams(**settings, extra_args=extra))
            generation.accept(output.token_ids, sampled_logprobs(output))
        return generation.reply(self._version or 0)

    def update_weights(self, version: int) -> None:
        self._batcher.require_idle()
        with self._engine_call("take the new weights"):
            if self._asleep:
                torch.cuda.empty_cache()
                self._engine.wake_up(["weights"])  # not yet the KV cache: loading needs room
            weights = self._policy.merged_weights(self.dtype)
            self._engine.collective_rpc("envhub_load", args=(weights,))
            if self._asleep:
                torch.cuda.empty_cache()
                self._engine.wake_up(["kv_cache"])
            if self._policy.vision:
                self._engine.reset_encoder_cache()
            if not self._engine.reset_prefix_cache():
                raise ModelError("vLLM kept a prefix cache that the old weights computed")
        self._version = version
        self._asleep = False

    def sleep(self) -> None:
        if self._can_sleep and not self._asleep:
            with self._engine_call("go to sleep"):
                self._engine.sleep(level=2)  # which drops the weights too: new ones will come
            self._asleep = True

    def close(self) -> None:
        shut_down(self._engine, keep_process_group=self._policy.ranks.is_joined)

    def _arguments(self, engine_args: dict[str, Any]) -> dict[str, Any]:
        policy = self._policy
        device = policy.model.device
        if device.index not in (None, int(os.environ.get("LOCAL_RANK", 0))):
            raise ConfigError("vLLM needs the first GPUs: choose with CUDA_VISIBLE_DEVICES")
        executor = "external_launcher" if policy.ranks.is_joined else "uni"
        fixed = {  # each is among `_RESERVED_ARGS`
            "model": str(_config_folder(policy)),
            "hf_overrides": {"architectures": [policy.architecture]},
            "load_format": "dummy",  # the folder has no weights: the first update brings them
            "dtype": str(self.dtype).removeprefix("torch."),
            "disable_log_stats": True,
            "distributed_executor_backend": executor,
        }
        defaults = _GPU_DEFAULTS if device.type == "cuda" else CPU_DEFAULTS
        if not policy.ranks.is_first:  # which would repeat the first rank's warnings
            defaults = defaults | {"log_level": "ERROR"}
        arguments: dict[str, Any] = defaults | engine_args | fixed | engine_settings()
        if policy.vision:
            arguments["limit_mm_per_prompt"] = NO_VIDEO | arguments.get("limit_mm_per_prompt", {})
        return arguments

    async def _generate(self, generation: Generation, parameters: Any) -> Any:
        name = str(next(self._request_ids))
        with _as_model_error("prepare the images"):
            prompt = await self._prompt(generation)
        with self._engine_call("take a request"):
            self._engine.add_request(name, prompt, parameters)
        return await self._batcher.result(name)

    async def _prompt(self, generation: Generation) -> Any:
        ids = generation.all_ids
        images = generation.images
        vision = self._policy.vision
        if not (vision and images):
            return {"type": "token", "prompt_token_ids": ids}
        placeholders = vision.collapse(ids, images)
        renderer = self._engine.renderer
        return await self._image_prompts.render(
            renderer, placeholders, ids, images, vision.settings
        )

    def _step(self, waiting: Iterable[str]) -> list[tuple[str, Any]]:
        with self._engine_call("sample"):
            outputs = self._engine.step()
        return [(output.request_id, output.outputs[0]) for output in outputs if output.finished]

    @contextmanager
    def _engine_call(self, purpose: str) -> Iterator[None]:
        """A context without autocast or inference mode, whose errors become `ModelError`."""
        with (
            _as_model_error(purpose),
            torch.autocast(self._policy.model.device.type, enabled=False),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            yield


@contextmanager
def _as_model_error(purpose: str) -> Iterator[None]:
    try:
        yield
    except EnvHubError:
        raise
    except Exception as error:
        raise ModelError(f"vLLM could not {purpose}: {describe(error)}") from error


def _config_folder(policy: Policy) -> Path:
    """A folder with the config and tokenizer, at a stable path for vLLM's compile cache."""
    with tempfile.TemporaryDirectory() as scratch:
        policy.model.config.save_pretrained(scratch)
        policy.save_processors(scratch)
        files = filter(Path.is_file, sorted(Path(scratch).rglob("*")))
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
        folder = writable_dir("vllm") / digest[:20]
        with locked(folder):
            if not folder.exists():
                with staged(folder) as draft:
                    shutil.copytree(scratch, draft)
    return folder
