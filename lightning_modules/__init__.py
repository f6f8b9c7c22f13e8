"""Training with Lightning: `fit`, the modules, and the small objects that they are made of."""
# ruff: noqa: E402

from envhub.extras import require_extra

require_extra("train", "Training")

from envhub.lightning_modules.algorithms.advantages import (
    GRPO,
    RLOO,
    DrGRPO,
    Estimator,
    GroupBaseline,
    Stepwise,
)
from envhub.lightning_modules.algorithms.aggregation import Aggregation
from envhub.lightning_modules.algorithms.allocation import Allocation
from envhub.lightning_modules.algorithms.critic import Critic
from envhub.lightning_modules.algorithms.gae import GAE, BiLevelGAE, CriticEstimator
from envhub.lightning_modules.algorithms.gigpo import GiGPO
from envhub.lightning_modules.algorithms.importance import ImportanceWeights
from envhub.lightning_modules.algorithms.kl import KL
from envhub.lightning_modules.algorithms.losses import (
    GSPO,
    ClippedLoss,
    Loss,
    LossInputs,
    TokenLosses,
)
from envhub.lightning_modules.algorithms.teacher import Teacher
from envhub.lightning_modules.data.curriculum import Curriculum
from envhub.lightning_modules.data.env_shares import EnvShare
from envhub.lightning_modules.data.samples import PairDataModule, SampleDataModule
from envhub.lightning_modules.data.tasks import TaskDataModule
from envhub.lightning_modules.dpo import DPOModule
from envhub.lightning_modules.memory.estimate import MemoryEstimate
from envhub.lightning_modules.models.snapshots import Snapshots
from envhub.lightning_modules.rl import RLModule
from envhub.lightning_modules.rollouts.filters import CompactFilter, Filter, VarianceFilter
from envhub.lightning_modules.rollouts.replay import Replay
from envhub.lightning_modules.sft import SFTModule
from envhub.lightning_modules.strategies.ddp import DDP
from envhub.lightning_modules.strategies.deepspeed import DeepSpeed
from envhub.lightning_modules.strategies.fsdp.strategy import FSDP
from envhub.lightning_modules.training.entry_points import (
    check_config,
    estimate_memory,
    fit,
    preflight,
    test,
    validate,
)
from envhub.lightning_modules.training.export import export_model
from envhub.lightning_modules.training.run import RunResult
from envhub.lightning_modules.update.schedule import Schedule

__all__ = [
    "DDP",
    "FSDP",
    "GAE",
    "GRPO",
    "GSPO",
    "KL",
    "RLOO",
    "Aggregation",
    "Allocation",
    "BiLevelGAE",
    "ClippedLoss",
    "CompactFilter",
    "Critic",
    "CriticEstimator",
    "Curriculum",
    "DPOModule",
    "DeepSpeed",
    "DrGRPO",
    "EnvShare",
    "Estimator",
    "Filter",
    "GiGPO",
    "GroupBaseline",
    "ImportanceWeights",
    "Loss",
    "LossInputs",
    "MemoryEstimate",
    "PairDataModule",
    "RLModule",
    "Replay",
    "RunResult",
    "SFTModule",
    "SampleDataModule",
    "Schedule",
    "Snapshots",
    "Stepwise",
    "TaskDataModule",
    "Teacher",
    "TokenLosses",
    "VarianceFilter",
    "check_config",
    "estimate_memory",
    "export_model",
    "fit",
    "preflight",
    "test",
    "validate",
]
