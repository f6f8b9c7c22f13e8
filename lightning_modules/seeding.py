"""One seed for a whole run: on every rank, and after every resume."""

import os
from typing import Any

from lightning.pytorch import Trainer

from envhub.lightning_modules.policy_module import PolicyModule
from envhub.lightning_modules.strategies.ddp import ranks_of


class SeededModule(PolicyModule):
    """Takes the first rank's seed, and on a resume the checkpoint's, unless the user names one.

    Each rank works out on its own which tokens are whose, so ranks with different seeds would
    train on some tokens twice and on others never.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._seed_is_named = os.environ.get("PL_GLOBAL_SEED") == str(self._seed)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._seed = first_ranks_seed(self.trainer, self._seed)
        self._seed_is_named = self.ranks.first(lambda: self._seed_is_named)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["seed"] = self._seed

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get("seed", self._seed)
        if saved != self._seed and not self._seed_is_named:
            self._seed = saved
            if "seed_everything" in self._structure:  # a random model, which its reference copies
                del self.model
                self.configure_model()
        super().on_load_checkpoint(checkpoint)


def first_ranks_seed(trainer: Trainer | None, own: int) -> int:
    """The seed that the first rank gives. All ranks call it together."""
    return ranks_of(trainer).first(lambda: own) if trainer else own
