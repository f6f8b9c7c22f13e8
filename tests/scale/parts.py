"""What the runs on several ranks plug in. As a script, it does a list of runs in one process."""

import json
import math
import os
import sys
from dataclasses import replace
from pathlib import Path

import torch
from lightning.pytorch import Callback
from torch import distributed

from envhub.cli import main
from envhub.lightning_modules import ClippedLoss, Filter
from envhub.lightning_modules.strategies.fsdp.shards import local


class Scarce(Filter):
    """Of two environments' groups, keeps all; one episode, which is one pack; nothing; and all."""

    def __init__(self):
        self._calls = 0

    def __call__(self, groups):
        iteration, second = divmod(self._calls, 2)
        self._calls += 1
        if iteration == 1 and not second:
            return [replace(groups[0], episodes=groups[0].episodes[:1])]
        return [] if iteration in (1, 2) else groups


class Brighter(Filter):
    """Drops each group's episode with the darkest screens, for which it reads every image."""

    def __call__(self, groups):
        def brightness(episode):
            return sum(t.image.open().getpixel((0, 0))[0] for t in episode.turns if t.image)

        return [replace(g, episodes=tuple(sorted(g.episodes, key=brightness)[1:])) for g in groups]


class NaNOnOneRank(ClippedLoss):
    def __call__(self, tokens):
        losses = super().__call__(tokens)
        return losses._replace(losses=losses.losses + (math.nan if distributed.get_rank() else 0))


class Measuring(ClippedLoss):
    """Has a metric, which a rank without tokens does not give."""

    def __call__(self, tokens):
        metrics = {"turn": tokens.turns} if len(tokens.turns) else {}
        return super().__call__(tokens)._replace(metrics=metrics)


class HeldWeights(Callback):
    """Writes down how many weights this rank had before sharding, and how many it holds after."""

    def setup(self, trainer, pl_module, stage):
        shard = trainer.strategy.shard

        def counting(models, dtype):
            every = torch.nn.ModuleList(models.modules())
            self.counts = {"whole": sum(w.numel() for w in every.parameters())}
            self.counts["loaded"] = sum(w.numel() for w in every.parameters() if not w.is_meta)
            self.models = every
            return shard(models, dtype)

        trainer.strategy.shard = counting

    def on_train_end(self, trainer, pl_module):
        self.counts["held"] = sum(local(w).numel() for w in self.models.parameters())
        path = Path(trainer.default_root_dir, f"held-{trainer.global_rank}.json")
        path.write_text(json.dumps(self.counts))


def shrink_zeros_limits():
    """Make a tiny model take a real one's paths: weights are released, and some exceed a bucket."""
    os.environ["DS_ACCELERATOR"] = "cpu"
    from envhub.lightning_modules.strategies import zero

    zero._BUCKET = 20_000
    zero._KEPT_WHOLE = 1000


if __name__ == "__main__":
    for arguments in json.loads(Path(sys.argv[1]).read_text()):
        print(arguments[3], flush=True)  # its folder, for the log
        if any("deepspeed_stage" in argument for argument in arguments):
            shrink_zeros_limits()
        torch.manual_seed(int(os.environ["RANK"]))  # for the runs without seed_everything
        if status := main(arguments):
            sys.exit(status)
