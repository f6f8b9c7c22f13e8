"""What the runs on several ranks plug in. As a script, it does a list of runs in one process."""

import json
import math
import os
import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch import distributed

from envhub.cli import main
from envhub.lightning_modules import ClippedLoss, Filter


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


class NaNOnOneRank(ClippedLoss):
    def __call__(self, tokens):
        losses = super().__call__(tokens)
        return losses._replace(losses=losses.losses + (math.nan if distributed.get_rank() else 0))


if __name__ == "__main__":
    for arguments in json.loads(Path(sys.argv[1]).read_text()):
        print(arguments[3], flush=True)  # its folder, for the log
        torch.manual_seed(int(os.environ["RANK"]))  # for the runs without seed_everything
        if status := main(arguments):
            sys.exit(status)
