"""Cutting sorted token sequences into runs whose prefix trees have even sizes."""

import bisect
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from envhub.agents.records.model_calls import TokenRecord, shared_length


class Extent(NamedTuple):
    """A sequence's number of tokens, and how many of them the sequence before it has too.

    Attributes:
        starts_run: Whether it can't be in one tree with the sequence before it.
    """

    length: int
    shared: int
    starts_run: bool = False


def cut_runs(extents: Sequence[Extent], budget: int) -> list[range]:
    """The fewest runs whose trees have at most `budget` nodes. A longer sequence is never cut."""
    starts = list[int]()
    size = 0
    for index, (length, shared, starts_run) in enumerate(extents):
        size += length - shared
        if not starts or size > budget or starts_run:
            starts.append(index)
            size = length
    return [range(*bounds) for bounds in itertools.pairwise([*starts, len(extents)])]


def even_runs(extents: Sequence[Extent], count: int) -> list[range]:
    """At most `count` runs, of which the largest tree is as small as it can be."""
    lengths = [extent.length for extent in extents]
    budgets = range(max(lengths, default=0), sum(lengths) + 1)
    lowest = bisect.bisect_left(budgets, True, key=lambda b: len(cut_runs(extents, b)) <= count)
    return cut_runs(extents, budgets[lowest])


class Division:
    """Divides the turns of any step among shares. It needs no image's size or bytes.

    Args:
        records: Every turn's tokens.
        groups: The turns of each group. A share gets consecutive groups, since prefixes and images
            recur mostly within a group.
        placeholder: The id that stands for a token of an image.
    """

    def __init__(
        self, records: Sequence[TokenRecord], groups: Iterable[range], placeholder: int | None
    ) -> None:
        self._extents = dict[int, Extent]()  # by turn, with each group's turns sorted by their ids
        for group in groups:
            before: TokenRecord | None = None
            before_ids: tuple[int, ...] = ()
            for _, ids, turn in sorted((records[t].adapter, records[t].ids, t) for t in group):
                record = records[turn]
                shared = shared_length(before_ids, ids)
                if before and any(map(operator.ne, before.images, record.images)):
                    shared = min(shared, ids.index(placeholder))
                self._extents[turn] = Extent(len(ids), shared)
                before = record
                before_ids = ids

    def shares(self, turns: Iterable[int], count: int) -> list[list[int]]:
        """`turns` in `count` lists, whose prefix trees have about the same size."""
        chosen = set(turns)
        order = [turn for turn in self._extents if turn in chosen]
        extents = []
        common = 0  # what all turns share since the last chosen one
        for turn, (length, shared, _) in self._extents.items():
            common = min(common, shared)
            if turn in chosen:
                extents.append(Extent(length, common))
                common = length
        shares = [sorted(order[run.start : run.stop]) for run in even_runs(extents, count)]
        return shares + [[] for _ in range(count - len(shares))]
