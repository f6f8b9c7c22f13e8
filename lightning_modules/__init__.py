"""Training with Lightning: the modules, and the small objects that a config composes into them."""
# ruff: noqa: E402

from envhub.extras import require_extra

require_extra("train", "Training")

from envhub.lightning_modules.advantages import (
    GRPO,
    RLOO,
    DrGRPO,
    Estimator,
    GroupBaseline,
    Stepwise,
)
from envhub.lightning_modules.aggregation import Aggregation
from envhub.lightning_modules.allocation import Allocation
from envhub.lightning_modules.critic import Critic
from envhub.lightning_modules.curriculum import Curriculum
from envhub.lightning_modules.data import EnvShare, TaskDataModule
from envhub.lightning_modules.ddp import DDP
from envhub.lightning_modules.deepspeed import DeepSpeed
from envhub.lightning_modules.dpo import DPOModule
from envhub.lightning_modules.filters import CompactFilter, Filter, VarianceFilter
from envhub.lightning_modules.gae import GAE, BiLevelGAE, CriticEstimator
from envhub.lightning_modules.gigpo import GiGPO
from envhub.lightning_modules.importance import ImportanceWeights
from envhub.lightning_modules.kl import KL
from envhub.lightning_modules.losses import GSPO, ClippedLoss, Loss, LossInputs, TokenLosses
from envhub.lightning_modules.replay import Replay
from envhub.lightning_modules.rl import RLModule
from envhub.lightning_modules.sample_data import PairDataModule, SampleDataModule
from envhub.lightning_modules.schedule import Schedule
from envhub.lightning_modules.sft import SFTModule
from envhub.lightning_modules.snapshots import Snapshots

__all__ = [
    "DDP",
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
    "PairDataModule",
    "RLModule",
    "Replay",
    "SFTModule",
    "SampleDataModule",
    "Schedule",
    "Snapshots",
    "Stepwise",
    "TaskDataModule",
    "TokenLosses",
    "VarianceFilter",
]
