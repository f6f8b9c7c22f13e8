"""Decoding with recurrent layers: a trie of keys and values, with states at a few nodes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.recurrence import (
    KeptStates,
    Recurrence,
    Run,
    continues_by_many,
)
from envhub.integrations.transformers.inputs.patches import is_inside_image
from envhub.integrations.transformers.sampling.decoders import Cursor, TreeDecoder
from envhub.integrations.transformers.sampling.spans import TokenSpan

_TOKENS_PER_STATE = 256  # of the cache's capacity
_TOKENS_PER_RUN = 512
_STEP_COST = 16  # about how many tokens of a prefill take as long as one single step
_FEW_STEPS = 32


class RecurrentDecoder(TreeDecoder):
    """A `TreeDecoder` that also keeps the states of recurrent layers.

    A state is as large as the keys and values of hundreds of tokens, and can't be rewound. So one
    is kept only where a sequence is likely to continue: at its end, at its cursor's `checkpoint`,
    where sequences fork, and after each pass of a long prefill. A sequence is computed from the
    last state on its path.

    Beside the states of the current sequences, it keeps the newest one for every 256 of `capacity`.
    """

    takes_drafts = False  # a rejected draft would have changed the state

    def __init__(self, model: PreTrainedModel, capacity: int) -> None:
        super().__init__(model, capacity)
        self._continues_by_many = continues_by_many(model)

    def clear(self) -> None:
        super().clear()
        self._states: KeptStates = {}  # by the slot of the last token in them, the oldest first
        self._stops: set[int] = set()  # the slots whose states the current `_compute` keeps

    def shrink(self) -> None:
        super().shrink()
        self._states.clear()

    def _compute(self, wanted: Mapping[Cursor, int]) -> dict[int, Tensor]:
        outgrown = {cursor.slots[cursor.cached - 1] for cursor in wanted if cursor.cached}
        logits = super()._compute(wanted)
        current = {cursor.slots[-1] for cursor in wanted}
        for cursor in wanted:
            cursor.cached = len(cursor.ids)
        for slot in outgrown - current:
            self._states.pop(slot, None)
        for slot in sorted(current):  # they become the newest
            self._states[slot] = self._states.pop(slot)
        room = self._capacity // _TOKENS_PER_STATE + len(current)
        for slot in list(self._states)[:-room]:
            del self._states[slot]
        return logits

    def _evict_all_but(self, cursors: Sequence[Cursor]) -> None:
        super()._evict_all_but(cursors)
        for slot in self._states.keys() & self._free:
            del self._states[slot]

    def _spans(self, wanted: Mapping[Cursor, int]) -> Iterator[TokenSpan]:
        cursors = sorted(wanted, key=lambda cursor: cursor.ids)  # neighbors share the most
        self._stops = set()
        for cursor in cursors:
            self._match_prefix(cursor)
            self._stops.update(cursor.slots[-1:])  # where it leaves the known sequences
            self._allocate(cursor)
            self._stops.add(cursor.slots[-1])
            if cursor.checkpoint and not is_inside_image(cursor.ids[cursor.checkpoint]):
                self._stops.add(cursor.slots[cursor.checkpoint - 1])

        known = set(self._states)
        for cursor in {cursor.slots[-1]: cursor for cursor in cursors}.values():
            for start, stop in itertools.pairwise(self._bounds(cursor, known)):
                positions = cursor.positions(start, stop)
                yield TokenSpan(cursor.ids[start:stop], cursor.slots[:stop], positions)
                if cursor.slots[stop - 1] in self._stops:
                    known.add(cursor.slots[stop - 1])

    def _bounds(self, cursor: Cursor, known: set[int]) -> list[int]:
        """Where the cursor's runs start and stop, given the slots that have a state."""
        slots = cursor.slots
        end = len(slots)
        start = next((n for n in range(end - 1, 0, -1) if slots[n - 1] in known), 0)
        if not self._continues_by_many:
            if not start or end - start > _FEW_STEPS + end // _STEP_COST:  # then start anew
                return [0, *range(cursor.checkpoint or end, end + 1)]
            return list(range(start, end + 1))
        bounds = [start]
        for stop in range(start + 1, end + 1):
            if slots[stop - 1] in self._stops or stop - bounds[-1] == _TOKENS_PER_RUN:
                bounds.append(stop)
        return bounds

    def _recurrence(self, spans: Sequence[TokenSpan]) -> Recurrence:
        bounds = itertools.accumulate((len(span.tokens) for span in spans), initial=0)
        runs = [
            Run(range(start, stop), span.parent, span.path[-1])
            for span, (start, stop) in zip(spans, itertools.pairwise(bounds), strict=True)
        ]
        keep = [span.path[-1] for span in spans[:-1] if span.path[-1] in self._stops]
        keep.append(spans[-1].path[-1])  # the next pass may continue it
        return Recurrence(runs, self._model.device, self._states, keep)
