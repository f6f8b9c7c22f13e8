"""The private parts of vLLM and DeepSpeed are still what EnvHub expects. No engine starts here.

After an upgrade, a failure names what to fix in `vllm/internals.py` or `strategies/zero.py`.
"""

import inspect
import pkgutil

import pytest

from envhub.integrations.vllm.internals import has_v1_model_runner
from envhub.integrations.vllm.settings import engine_settings

pytestmark = pytest.mark.scale

EMBEDDING = "vllm.model_executor.layers.vocab_parallel_embedding"
ZERO = "deepspeed.runtime.zero.stage_1_and_2:DeepSpeedZeroOptimizer"
LAUNCHER = "vllm.entrypoints.launchers.api_server"
TRANSFER = "vllm.distributed.weight_transfer"
NCCL = "vllm.distributed.device_communicators"
LAYERWISE = "vllm.model_executor.model_loader.reload.layerwise"
WORKER = "vllm.v1.worker.gpu_worker:Worker"
# Our function, the library's object, and the code in it that our function relies on.
USES = [
    ("shut_down", "vllm:LLMEngine.__init__", "self.engine_core = "),
    ("shut_down", "vllm:LLMEngine.__init__", "self.model_executor = "),
    ("shut_down", "vllm.v1.engine.core_client:InprocClient", "self._finalizer = weakref.finalize("),
    ("shut_down", "vllm.v1.executor.abstract:Executor.shutdown", "def shutdown(self)"),
    ("shut_down", "vllm.distributed:destroy_model_parallel", "def destroy_model_parallel()"),
    ("refresh_tied_head", "vllm.v1.worker.worker_base:WorkerBase", "def get_model(self)"),
    ("refresh_tied_head", f"{EMBEDDING}:VocabParallelEmbedding", "self.quant_method"),
    ("refresh_tied_head", f"{EMBEDDING}:UnquantizedEmbeddingMethod", "def process_weights_after"),
    ("drop_half_read_layers", f"{LAYERWISE}:finalize_layerwise_processing", "info.reset()"),
    ("hide_false_alarms", LAYERWISE, '"%s: Failed to load weights", layer.__class__.__name__'),
    ("new_nccl_id", f"{NCCL}.pynccl_wrapper:NCCLLibrary", "def ncclGetUniqueId(self)"),
    ("new_nccl_id", f"{NCCL}.pynccl_wrapper:ncclUniqueId", '("internal", ctypes.c_byte * '),
    ("lead_nccl_group", f"{TRANSFER}.nccl_common:uid_init_process_group", "from_unique_id_bytes("),
    ("lead_nccl_group", f"{NCCL}.pynccl:PyNcclCommunicator.broadcast", "src: int, stream"),
    ("lead_nccl_group", f"{NCCL}.pynccl:PyNcclCommunicator.destroy", "ncclCommAbort("),
    ("abort_nccl", f"{WORKER}.load_model", "self.weight_transfer_engine = "),
    ("abort_nccl", f"{TRANSFER}.nccl_engine:NCCLWeightTransferEngine.shutdown", ".destroy()"),
    ("runs_on_gpus", "vllm.platforms.interface:Platform", "def is_cuda_alike(self)"),
    ("engine_of", f"{LAUNCHER}.app_state:init_app_state", "state.engine_client = engine_client"),
    ("run_api_server", f"{LAUNCHER}.entry:main", "parser.parse_args()"),
    ("ZeroLearner", "deepspeed.comm.torch:build_shm_op", "ops.__compatible_ops__.get(builder.NAME"),
    ("ZeroLearner", "deepspeed.ops.op_builder.cpu.comm:ShareMemCommBuilder", "deepspeed_shm_comm"),
    ("ZeroLearner._link_state", ZERO, "def _relink_hp_params_optimizer_state(self)"),
]


@pytest.mark.parametrize(("ours", "theirs", "code"), USES)
def test_a_private_part_is_unchanged(ours, theirs, code):
    is_unchanged = code in inspect.getsource(pkgutil.resolve_name(theirs))
    assert is_unchanged, f"{theirs} has no `{code}`: update {ours}"


def test_the_cpu_build_gets_a_complete_processor_for_the_v1_model_runner():
    assert has_v1_model_runner()
    [name] = engine_settings()["logits_processors"]
    assert not inspect.isabstract(pkgutil.resolve_name(name))
