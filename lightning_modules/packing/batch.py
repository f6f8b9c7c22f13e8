"""An iteration's sampled tokens in one row: episode after episode, and turn after turn."""

import copy
import itertools
import math
import random
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from envhub.agents import TokenRecord, Trajectory
from envhub.lightning_modules.algorithms.advantages import Floats
from envhub.lightning_modules.algorithms.aggregation import Unit
from envhub.lightning_modules.packing.division import Division
from envhub.lightning_modules.packing.exchange import Exchange
from envhub.lightning_modules.packing.packer import Pack, Packer


class BatchSlice(NamedTuple):
    """A pack, and the place of each of its tokens in the row."""

    pack: Pack
    places: Tensor


class Batch:
    """An iteration's sampled tokens, laid out in one row and packed on demand.

    Log-probs, advantages and values are tensors in the order of this row, and every rank has them.
    Only the first rank has all the turns. It sends each rank the turns of that rank's packs, so all
    ranks make a batch together, and pack it together.

    Args:
        groups: Each group's trajectories. Only the first rank's count.
        exchange: What brought the groups to the first rank, if other ranks hold their images.

    Attributes:
        trajectories: All trajectories on the first rank, and none on the others.
        records: Likewise, the tokens of all turns.
        tokens_in_turns: The tokens of all turns, with their prompts, as if nothing were shared.
        episodes: The turns of each trajectory.
        active: For each turn, whether it is packed. The others never go through a model.
    """

    def __init__(
        self,
        packer: Packer,
        groups: Sequence[Sequence[Trajectory]],
        device: torch.device,
        exchange: Exchange | None = None,
    ) -> None:
        self._packer = packer
        self._device = device
        self.ranks = packer.ranks
        self._exchange = exchange or Exchange(self.ranks)
        self.trajectories = [t for group in groups for t in group] if self.ranks.is_first else []
        turns = [turn for trajectory in self.trajectories for turn in trajectory.turns]
        self.records: list[TokenRecord] = [turn.tokens for turn in turns if turn.tokens]
        layout = self.ranks.first(
            lambda: (
                [len(group) for group in groups],
                [len(trajectory.turns) for trajectory in self.trajectories],
                [len(record.response_ids) for record in self.records],
            )
        )
        self._groups, self.episodes, self._turns = map(_ranges, layout)
        prompts = self.ranks.first(lambda: sum(r.usage.input_tokens for r in self.records))
        self.tokens_in_turns = prompts + len(self)
        self.active: Sequence[bool] = [True] * len(self._turns)
        self.sampler_logprobs = self.from_first([p for r in self.records for p in r.logprobs])

    def __len__(self) -> int:
        return self._turns[-1].stop if self._turns else 0

    @property
    def turns(self) -> range:
        return range(len(self._turns))

    @cached_property
    def parts(self) -> list[BatchSlice]:
        """This rank's packs of the whole batch."""
        return self._pack(self.turns, unlimited=False)

    def only(self, active: Sequence[bool]) -> Self:
        """A batch with the same row, in which only the `active` turns are packed.

        If those have no drawn token, the shortest turn that has one is packed too, so that the
        sampler is still checked and the entropy is still measured.
        """

        def first_drawn() -> int | None:
            records = self.records
            turns = sorted(self.turns, key=lambda t: (not active[t], records[t].usage.input_tokens))
            return next((t for t in turns if any(self._packer.drawn(records[t]))), None)

        measured = self.ranks.first(first_drawn)
        active = [is_active or turn == measured for turn, is_active in enumerate(active)]
        batch = copy.copy(self)
        batch.active = active
        if active != self.active:
            vars(batch).pop("parts", None)
        return batch

    def pack(self, turns: Sequence[int], unlimited: bool = False) -> list[BatchSlice]:
        """This rank's packs of the active ones among `turns`. See `Packer.pack`.

        The shares have about as many tokens. Ranks with the same share get the same packs.
        """
        if turns == self.turns and not unlimited:  # as in every epoch without mini-batches
            return self.parts
        return self._pack(turns, unlimited)

    def _pack(self, turns: Sequence[int], unlimited: bool) -> list[BatchSlice]:
        turns = [turn for turn in turns if self.active[turn]]
        shares = self.ranks.first(lambda: self._divide(turns))
        own = shares[self.ranks.share]
        records = self._exchange.scatter(self.records, shares)
        packs = self._packer.pack(records, unlimited)
        return [BatchSlice(pack, self.places([own[n] for n in pack.turns])) for pack in packs]

    def _divide(self, turns: list[int]) -> list[list[int]]:
        count = self.ranks.share_count
        return self._division.shares(turns, count) if count > 1 else [turns]

    @cached_property
    def _division(self) -> Division:
        episodes = self.episodes
        groups = (range(episodes[g[0]].start, episodes[g[-1]].stop) for g in self._groups if g)
        return Division(self.records, groups, self._packer.placeholder)

    def tokens_computed(self, parts: Sequence[BatchSlice]) -> int:
        """The nodes in the trees of all shares' `parts`."""
        own = sum(len(part.pack.tree) for part in parts if part.pack.turns)
        return sum(self.ranks.each_share(lambda: own))

    def places(self, turns: Sequence[int]) -> Tensor:
        """Where the tokens of those turns are in the row."""
        places = [place for turn in turns for place in self._turns[turn]]
        return torch.tensor(places, dtype=torch.long, device=self._device)

    def drawn(self) -> Tensor:
        """On the first rank, whether each token is active and the constraint left a choice."""
        pairs = zip(self.records, self.active, strict=True)
        drawn = [active and free for record, active in pairs for free in self._packer.drawn(record)]
        return torch.tensor(drawn, dtype=torch.bool, device=self._device)

    def gather(
        self, function: Callable[[Pack], Tensor], parts: Sequence[BatchSlice] | None = None
    ) -> Tensor:
        """The results of `function` for every pack, from all ranks, in the row's order.

        The last axis of a result has the pack's tokens. Tokens outside all ranks' `parts` get 0.
        """
        share = self.parts if parts is None else parts
        results = torch.cat([function(part.pack) for part in share], dim=-1)
        row = results.new_zeros(*results.shape[:-1], len(self))
        places = torch.cat([part.places for part in share])
        return self.ranks.sum_shares(row.index_copy(-1, places, results))

    def is_split_by(self, size: int | None) -> bool:
        """Whether mini-batches of `size` turns make more than one optimizer step."""
        return size is not None and size < len(self.turns)

    def mini_batches(self, size: int | None, rng: random.Random) -> list[Sequence[int]]:
        """The turns of each mini-batch: whole episodes, shuffled, about `size` turns in each.

        A group's episodes stay next to each other, or their common tokens would not be shared.
        """
        if size is None or not self.is_split_by(size):
            return [self.turns]
        total = len(self.turns)
        shares: list[list[int]] = [[] for _ in range(math.ceil(total / size))]
        before = 0
        for group in rng.sample(self._groups, len(self._groups)):
            for episode in rng.sample(group, len(group)):
                shares[before * len(shares) // total] += self.episodes[episode]
                before += len(self.episodes[episode])
        return [share for share in shares if share]

    def tensor(self, values: Sequence[float] | Floats) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)

    def from_first(self, values: Sequence[float] | Floats) -> Tensor:
        """The row of the first rank's `values`. Those of the other ranks are ignored."""
        row = self.tensor(values if self.ranks.is_first else np.zeros(len(self)))
        return self.ranks.broadcast(row.view(len(self)))

    def per_token(self, per_turn: Sequence[float]) -> Tensor:
        """Each turn's value, repeated on its tokens."""
        return self.tensor(np.repeat(per_turn, [len(turn) for turn in self._turns]))

    def turn_indices(self) -> Tensor:
        """The index of each token's turn within its trajectory."""
        return self.per_token([n for turns in self.episodes for n in range(len(turns))]).long()

    def per_turn(self, row: Tensor) -> list[float]:
        """The mean over each turn's tokens."""
        return [float(values.mean()) for episode in self.split(row) for values in episode]

    def sequences(self, unit: Unit) -> Tensor:
        """The number of each token's turn or episode."""
        numbers = np.arange(len(self._turns))
        if unit == "episode":
            numbers = np.arange(len(self.episodes)).repeat([len(e) for e in self.episodes])
        return torch.from_numpy(numbers.repeat([len(t) for t in self._turns])).to(self._device)

    def split(self, row: Tensor) -> list[list[Floats]]:
        """For each episode, for each turn, its tokens' values."""
        values = row.cpu().double().numpy()
        turns = [values[turn.start : turn.stop] for turn in self._turns]
        return [turns[episode.start : episode.stop] for episode in self.episodes]


def _ranges(lengths: Iterable[int]) -> list[range]:
    """Consecutive ranges of these lengths, from 0."""
    bounds = itertools.accumulate(lengths, initial=0)
    return [range(start, stop) for start, stop in itertools.pairwise(bounds)]
