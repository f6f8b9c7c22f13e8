"""A vLLM engine in the trainer's own process, on the same device."""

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

from envhub.agents.sampling.sampler import Reply, Request
from envhub.errors import ConfigError, EnvHubError, ModelError, describe, suggestion
from envhub.extras import require_extra
from envhub.integrations.batching import Batcher
from envhub.integrations.transformers.model.policy import Policy
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.transformers.sampling.policy_sampler import PolicySampler
from envhub.integrations.vllm.settings import (
    check_expansion,
    engine_settings,
    picture_prompt,
    sampling_settings,
)
from envhub.io.cache import locked, writable_dir
from envhub.io.files import staged

_CPU_DEFAULTS = {"enforce_eager": True, "kv_cache_memory_bytes": 2**30}
_GPU_DEFAULTS = {"enable_sleep_mode": True, "gpu_memory_utilization": 0.5}
_NOT_FOR_USERS = (
    *("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),
    *("speculative_config", "tokenizer"),
)


class VLLMSampler(PolicySampler):
    """One engine for each rank. Requests join and leave its batch between any two tokens.

    Args:
        policy: The model, whose weights reach the engine in memory.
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
        self._on_gpu = policy.model.device.type == "cuda"
        self.check(engine_args)
        self._folder = _describing_folder(policy)
        arguments = self._arguments(engine_args or {})
        self._can_sleep = arguments.get("enable_sleep_mode", False)
        self._asleep = False
        with self._engine_call("start"), torch.random.fork_rng([]):
            from vllm import EngineArgs, LLMEngine

            torch.cuda.empty_cache()
            self._engine = LLMEngine.from_engine_args(EngineArgs(**arguments))
        self.context_length = min(policy.context_length, self._engine.model_config.max_model_len)
        self._numbers = itertools.count()
        self._batcher = Batcher[str](self._step, lambda name: self._engine.abort_request([name]))
        self._version: int | None = None

    @staticmethod
    def check(engine_args: dict[str, Any] | None = None) -> None:
        """Refuse what can be refused before a model loads."""
        require_extra("vllm", "VLLMSampler")
        own = (*engine_settings(), *_NOT_FOR_USERS, *_fixed_arguments("", "", "", False))
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # or weights couldn't go in memory
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
        from vllm import EngineArgs

        for name in engine_args or ():
            if name in own:
                raise ConfigError(f"sampler.engine_args.{name} can't be set for an engine per rank")
            if name not in EngineArgs.__dataclass_fields__:
                hint = suggestion(name, EngineArgs.__dataclass_fields__)
                raise ConfigError(f"sampler.engine_args: vLLM has no argument {name!r}.{hint}")

    async def sample(self, request: Request) -> Reply:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        if self._version is None:
            self.update_weights(0)
        generation = Generation(request, self._policy, self.context_length)
        if not generation.finished:
            settings, extra = sampling_settings(request, generation, self._policy)
            kind = RequestOutputKind.FINAL_ONLY
            output = await self._generate(
                generation,
                SamplingParams(**settings, extra_args=extra, detokenize=False, output_kind=kind),
            )
            pairs = zip(output.token_ids, output.logprobs, strict=True)
            generation.accept(output.token_ids, [found[token].logprob for token, found in pairs])
        return generation.reply(self._version or 0)

    def update_weights(self, version: int) -> None:
        self._batcher.require_idle()
        with self._engine_call("take the new weights"):
            if self._asleep:
                torch.cuda.empty_cache()
                self._engine.wake_up(["weights"])  # the cache waits, as loading needs room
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
        if self._policy.ranks.is_joined:  # a full shutdown would end the trainer's process group
            from vllm.distributed import destroy_model_parallel

            self._engine.engine_core._finalizer.detach()  # which would do it on collection
            self._engine.model_executor.shutdown()
            destroy_model_parallel()
        else:
            self._engine.engine_core.shutdown()

    def _arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        if self._policy.model.device.index not in (None, int(os.environ.get("LOCAL_RANK", 0))):
            raise ConfigError("vLLM needs the first GPUs: choose with CUDA_VISIBLE_DEVICES")
        architecture = type(self._policy.model).__name__
        dtype = str(self.dtype).partition(".")[2]
        fixed = _fixed_arguments(
            str(self._folder), architecture, dtype, self._policy.ranks.is_joined
        )
        defaults = _GPU_DEFAULTS if self._on_gpu else _CPU_DEFAULTS
        return defaults | given | fixed | engine_settings()

    async def _generate(self, generation: Generation, parameters: Any) -> Any:
        name = str(next(self._numbers))
        ids = generation.all_ids
        vision = self._policy.vision
        with self._engine_call("take a request"):
            prompt = {"type": "token", "prompt_token_ids": ids}
            if vision and (images := generation.images):
                shown = picture_prompt([*vision.collapse(ids, images)], images, vision.settings)
                [prompt] = self._engine.renderer.render_cmpl([shown])
                check_expansion(prompt["prompt_token_ids"], ids)
            self._engine.add_request(name, prompt, parameters)
        return await self._batcher.result(name)

    def _step(self, waiting: Iterable[str]) -> list[tuple[str, Any]]:
        with self._engine_call("sample"):
            outputs = self._engine.step()
        return [(output.request_id, output.outputs[0]) for output in outputs if output.finished]

    @contextmanager
    def _engine_call(self, purpose: str) -> Iterator[None]:
        """The engine has its own precision, and its weights must stay writable."""
        try:
            with (
                torch.autocast(self._policy.model.device.type, enabled=False),
                torch.inference_mode(False),
                torch.no_grad(),
            ):
                yield
        except EnvHubError:
            raise
        except Exception as error:
            raise ModelError(f"vLLM could not {purpose}: {describe(error)}") from error


def _describing_folder(policy: Policy) -> Path:
    """The config and tokenizer. vLLM keys its compiled code on this path, so it must be stable."""
    with tempfile.TemporaryDirectory() as scratch:
        policy.model.config.save_pretrained(scratch)
        policy.save_processors(scratch)
        files = filter(Path.is_file, sorted(Path(scratch).rglob("*")))
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
        with locked(folder := writable_dir("vllm") / digest[:20]):
            if not folder.exists():
                with staged(folder) as draft:
                    shutil.copytree(scratch, draft)
    return folder


def _fixed_arguments(folder: str, architecture: str, dtype: str, in_group: bool) -> dict[str, Any]:
    return {
        "model": folder,
        "hf_overrides": {"architectures": [architecture]},
        "load_format": "dummy",  # the folder has no weights: the first update brings them
        "dtype": dtype,
        "disable_log_stats": True,
        "distributed_executor_backend": "external_launcher" if in_group else "uni",
    }
