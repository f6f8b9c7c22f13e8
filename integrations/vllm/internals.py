"""Every use of vLLM that is outside its public API, which has no way to do these things.

pyproject.toml bounds vLLM's version for them, and tests/scale/test_internals.py checks each.
"""

import logging
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def has_v1_model_runner() -> bool:
    """Whether vLLM has its V1 model runner, as CPU builds do. The official build has only V2.

    It looks for files, since the choice of runner must be made before vLLM is imported.
    """
    spec = find_spec("vllm")
    folders = (spec.submodule_search_locations or []) if spec else []
    return any(Path(folder, "v1", "sample", "logits_processor").is_dir() for folder in folders)


def shut_down(engine: Any, keep_process_group: bool) -> None:
    """Stop an `LLMEngine`. Its own shutdown also destroys torch's default process group."""
    if not keep_process_group:
        engine.engine_core.shutdown()
        return
    from vllm.distributed import destroy_model_parallel

    engine.engine_core._finalizer.detach()  # or garbage collection would run that shutdown
    engine.model_executor.shutdown()
    destroy_model_parallel()


def refresh_tied_head(worker: Any) -> None:
    """On a CPU, repack a tied LM head's copy of the embeddings, which a reload leaves stale."""
    if worker.device.type == "cpu" and worker.model_config.hf_config.tie_word_embeddings:
        model = worker.get_model()
        if worker.model_config.is_multimodal_model:
            model = model.get_language_model()
        model.lm_head.quant_method.process_weights_after_loading(model.lm_head)


def hide_false_alarms(worker: Any) -> None:
    """Drop the warnings that would come again and again, and that report no fault.

    Each reload names the layers that have no weights of their own. On a CPU, the renderer tries to
    set torch's threads for each image.
    """
    is_tied = getattr(worker.model_config.hf_config, "tie_word_embeddings", False)
    harmless = ("RotaryEmbedding", "ParallelLMHead") if is_tied else ("RotaryEmbedding",)
    endings = tuple(f"{layer}: Failed to load weights" for layer in harmless)
    logger = logging.getLogger("vllm.model_executor.model_loader.reload.layerwise")
    logger.filters = [lambda record: not record.getMessage().endswith(endings)]
    logger = logging.getLogger("vllm.v1.worker.cpu_worker")
    logger.filters = [lambda record: "torch.set_num_threads" not in record.getMessage()]


def drop_half_read_layers(worker: Any) -> None:
    """End a reload that was interrupted. The next would mix its weights with those already read."""
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader.reload.layerwise import finalize_layerwise_processing

    with set_current_vllm_config(worker.vllm_config):
        finalize_layerwise_processing(worker.get_model(), worker.model_config)


def new_nccl_id() -> bytes:
    """The id of a new NCCL group, which has this process's address in it."""
    from vllm.distributed.device_communicators.pynccl_wrapper import NCCLLibrary

    return bytes(NCCLLibrary().ncclGetUniqueId().internal)


def lead_nccl_group(group_id: bytes, size: int, device: Any) -> Any:
    """Rank 0's `PyNcclCommunicator`, made as vLLM's workers make theirs. It waits for them."""
    from vllm.distributed.weight_transfer.nccl_common import uid_init_process_group

    return uid_init_process_group(group_id, 0, size, device)


def abort_nccl(worker: Any) -> None:
    """Take a worker out of the trainer's group. vLLM's own method refuses during a transfer."""
    worker.weight_transfer_engine.shutdown()


def runs_on_gpus() -> bool:
    from vllm.platforms import current_platform

    return bool(current_platform.is_cuda_alike())


def engine_of(request: Any) -> Any:
    """The `EngineClient` of the server that received `request`."""
    return request.app.state.engine_client


def run_api_server(arguments: Sequence[str]) -> None:
    """Run vLLM's server in this process. The `vllm serve` command crashes in CPU builds."""
    from vllm.entrypoints.launchers.api_server.entry import main

    sys.argv[1:] = arguments
    main()
