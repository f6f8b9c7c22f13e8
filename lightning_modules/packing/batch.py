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
from envhub.lightning_modules.packing.packer import FILLER, Pack, Packer


class BatchSlice(NamedTuple):
    """A pack, and the place of each of its tokens in the row."""

    pack: Pack
    places: Tensor


class Batch:
    """An iteration's sampled tokens, laid out in one row and packed on demand.

    Log-probs, advantages and values are tensors in the order of this row. Every rank has the whole
    batch, and runs only its share of the packs.

    Args:
        groups: Each group's trajectories.

    Attributes:
        active: For each turn, whether it is packed. The others never go through a model.
    """

    def __init__(
        self, packer: Packer, groups: Sequence[Sequence[Trajectory]], device: torch.device
    ) -> None:
        self._packer = packer
        self._device = device
        self.ranks = packer.ranks
        self.trajectories = [trajectory for group in groups for trajectory in group]
        turns = [turn for trajectory in self.trajectories for turn in trajectory.turns]
        self.records: list[TokenRecord] = [turn.tokens for turn in turns if turn.tokens]
        self._groups = _ranges(map(len, groups))
        self._episodes = _ranges(len(trajectory.turns) for trajectory in self.trajectories)
        self._turns = _ranges(len(record.response_ids) for record in self.records)
        self.active: Sequence[bool] = [True] * len(self.records)
        self.sampler_logprobs = self.tensor([p for r in self.records for p in r.logprobs])

    def __len__(self) -> int:
        return len(self.sampler_logprobs)

    @property
    def turns(self) -> range:
        return range(len(self.records))

    @cached_property
    def parts(self) -> list[BatchSlice]:
        """The whole batch, packed."""
        return self._pack(self.turns, unlimited=False)

    @property
    def tokens_in_turns(self) -> int:
        """The tokens of all turns, with their prompts, as if nothing were shared."""
        return sum(record.usage.input_tokens for record in self.records) + len(self)

    def only(self, active: Sequence[bool]) -> Self:
        """A batch with the same row, in which only the `active` turns are packed.

        If those have no drawn token, the shortest turn that has one is packed too, so that the
        sampler is still checked and the entropy is still measured.
        """
        records = self.records
        ranked = sorted(self.turns, key=lambda t: (not active[t], records[t].usage.input_tokens))
        measured = next((t for t in ranked if any(self._packer.drawn(records[t]))), None)
        active = [is_active or turn == measured for turn, is_active in enumerate(active)]
        batch = copy.copy(self)
        batch.active = active
        if active != self.active:
            vars(batch).pop("parts", None)
        return batch

    def pack(self, turns: Sequence[int], unlimited: bool = False) -> list[BatchSlice]:
        """The active ones among `turns`, in at least one pack. See `Packer.pack`."""
        if turns == self.turns and not unlimited:  # as in every epoch without mini-batches
            return self.parts
        return self._pack(turns, unlimited)

    def _pack(self, turns: Sequence[int], unlimited: bool) -> list[BatchSlice]:
        turns = [turn for turn in turns if self.active[turn]]
        parts = []
        for pack in self._packer.pack([self.records[turn] for turn in turns], unlimited):
            parts.append(BatchSlice(pack, self.places([turns[index] for index in pack.turns])))
        return parts or [BatchSlice(FILLER, self.places([]))]

    def places(self, turns: Sequence[int]) -> Tensor:
        """Where the tokens of those turns are in the row."""
        places = [place for turn in turns for place in self._turns[turn]]
        return torch.tensor(places, dtype=torch.long, device=self._device)

    def drawn(self) -> Tensor:
        """For each token, whether its turn is active and the constraint left a choice."""
        pairs = zip(self.records, self.active, strict=True)
        drawn = [active and free for record, active in pairs for free in self._packer.drawn(record)]
        return torch.tensor(drawn, dtype=torch.bool, device=self._device)

    def rank_share(self, parts: Sequence[BatchSlice]) -> list[BatchSlice]:
        """This rank's share of `parts`. All ranks get equally many, with about as many tokens."""
        count = self.ranks.share_count
        if count == 1:
            return list(parts)
        filler = BatchSlice(FILLER, self.places([]))
        waiting = sorted(parts, key=_size, reverse=True) + [filler] * (-len(parts) % count)
        shares: list[list[BatchSlice]] = [[] for _ in range(count)]
        for start in range(0, len(waiting), count):
            lightest_first = sorted(shares, key=lambda share: sum(map(_size, share)))
            for share, part in zip(lightest_first, waiting[start:], strict=False):
                share.append(part)
        return shares[self.ranks.share]

    def gather(
        self, function: Callable[[Pack], Tensor], parts: Sequence[BatchSlice] | None = None
    ) -> Tensor:
        """The results of `function` for every pack, from all ranks, in the row's order.

        The last axis of a result has the pack's tokens. Tokens outside `parts` get 0.
        """
        share = self.rank_share(self.parts if parts is None else parts)
        results = torch.cat([function(part.pack) for part in share], dim=-1)
        row = results.new_zeros(*results.shape[:-1], len(self))
        places = torch.cat([part.places for part in share])
        return self.ranks.sum_shares(row.index_copy(-1, places, results))

    def is_split_by(self, size: int | None) -> bool:
        """Whether mini-batches of `size` turns make more than one optimizer step."""
        return size is not None and size < len(self.records)

    def mini_batches(self, size: int | None, rng: random.Random) -> list[Sequence[int]]:
        """The turns of each mini-batch: whole episodes, shuffled, about `size` turns in each.

        A group's episodes stay next to each other, or their common tokens would not be shared.
        """
        if size is None or not self.is_split_by(size):
            return [self.turns]
        total = len(self.records)
        shares: list[list[int]] = [[] for _ in range(math.ceil(total / size))]
        before = 0
        for group in rng.sample(self._groups, len(self._groups)):
            for episode in rng.sample(group, len(group)):
                shares[before * len(shares) // total] += self._episodes[episode]
                before += len(self._episodes[episode])
        return [share for share in shares if share]

    def tensor(self, values: Sequence[float] | Floats) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)

    def per_token(self, per_turn: Sequence[float]) -> Tensor:
        """Each turn's value, repeated on its tokens."""
        return self.tensor(np.repeat(per_turn, [len(turn) for turn in self._turns]))

    def per_turn(self, row: Tensor) -> list[float]:
        """The mean over each turn's tokens."""
        return [float(values.mean()) for episode in self.split(row) for values in episode]

    def sequences(self, unit: Unit) -> Tensor:
        """The number of each token's turn or episode."""
        numbers = np.arange(len(self._turns))
        if unit == "episode":
            numbers = np.arange(len(self._episodes)).repeat([len(e) for e in self._episodes])
        return torch.from_numpy(numbers.repeat([len(t) for t in self._turns])).to(self._device)

    def split(self, row: Tensor) -> list[list[Floats]]:
        """For each episode, for each turn, its tokens' values."""
        values = row.cpu().double().numpy()
        turns = [values[turn.start : turn.stop] for turn in self._turns]
        return [turns[episode.start : episode.stop] for episode in self._episodes]


def _size(part: BatchSlice) -> int:
    return len(part.pack.tree)


def _ranges(lengths: Iterable[int]) -> list[range]:
    """Consecutive ranges of these lengths, from 0."""
    bounds = itertools.accumulate(lengths, initial=0)
    return [range(start, stop) for start, stop in itertools.pairwise(bounds)]
