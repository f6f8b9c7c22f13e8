"""Every use of vLLM that is outside its public API, which has no way to do these things.

pyproject.toml bounds vLLM's version for them, and tests/scale/test_internals.py checks each.
"""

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


def engine_of(request: Any) -> Any:
    """The `EngineClient` of the server that received `request`."""
    return request.app.state.engine_client


def run_api_server(arguments: Sequence[str]) -> None:
    """Run vLLM's server in this process. The `vllm serve` command crashes in CPU builds."""
    from vllm.entrypoints.launchers.api_server.entry import main

    sys.argv[1:] = arguments
    main()
