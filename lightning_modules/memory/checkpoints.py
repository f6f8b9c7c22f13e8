"""The size of a run's checkpoints and of its trained model."""

from collections.abc import Sequence
from typing import NamedTuple

from envhub.lightning_modules.memory.optimizer_trial import OptimizerMemory
from envhub.lightning_modules.memory.plan import Plan
from envhub.lightning_modules.memory.strategies.sharding import FLOAT32
from envhub.lightning_modules.memory.weightless import Weight


class DiskUse(NamedTuple):
    """The bytes on disk.

    Attributes:
        files: Each file of a checkpoint.
        model: The `model/` folder that a run ends with.
    """

    files: list[int]
    model: int


def disk_use(plan: Plan, weights: Sequence[Weight], optimizer: OptimizerMemory) -> DiskUse:
    """Each file has every N-th weight, and the optimizer's state of every N-th trained one."""
    files = [0.0] * plan.sharding.checkpoint_files
    frozen_size = plan.sharding.weights_dtype.itemsize
    policy = [weight for weight in weights if weight.role == "policy"]
    is_reloaded = plan.spec.lora and isinstance(plan.spec.policy, str)
    saved = [weight for weight in policy if weight.is_adapter or not is_reloaded]
    saved += [weight for weight in weights if weight.role == "critic"]
    for number, weight in enumerate(saved):
        files[number % len(files)] += weight.size * (FLOAT32 if weight.is_trained else frozen_size)
    trained = [weight for weight in saved if weight.is_trained]
    for number, weight in enumerate(trained):
        files[number % len(files)] += weight.size * optimizer.state
    snapshot = sum(weight.size for weight in policy if weight.is_trained)
    files[0] += plan.snapshots * snapshot * plan.sharding.dtype.itemsize
    model = frozen_size * sum(weight.size for weight in policy)
    return DiskUse([round(file) for file in files], model)
