"""Next-token logits for growing sequences, with a KV cache that they share."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.attention import tree_logits
from envhub.integrations.transformers.forward.layers import decoder_layers
from envhub.integrations.transformers.forward.recurrence import Recurrence
from envhub.integrations.transformers.inputs.patches import PositionId, has_grids, position_after
from envhub.integrations.transformers.sampling.spans import (
    TokenSpan,
    attention_blocks,
    forward_passes,
    joined,
)

ROOT = -1
"""The parent slot of a sequence's first token."""

_KEYS, _VALUES, _OUTPUTS = range(3)
_TOKENS_PER_SPAN = 256  # a chunked prefill skips most of the masked half of its attention


@dataclass(eq=False)
class Cursor:
    """A sequence being decoded. Its owner appends to `ids`, and may set `checkpoint`."""

    ids: list[int]
    # Those of a prefix of `ids`, in a `TreeDecoder`. NumPy reads an array without converting it.
    slots: "array[int]" = field(default_factory=lambda: array("q"))
    cache: Any = None  # the model's own cache, in a `PlainDecoder`
    cached: int = 0  # how many tokens that holds, or the cursor's state in a `RecurrentDecoder`
    checkpoint: int = 0  # how many of the first `ids` a later prompt is likely to start with

    def __post_init__(self) -> None:
        self._positions: list[PositionId] | None = [-1] if has_grids(self.ids) else None

    def positions(self, start: int, stop: int) -> Sequence[PositionId]:
        """The positions of `ids[start:stop]`."""
        if self._positions is None:
            return range(len(self.ids))[start:stop]
        for token in self.ids[len(self._positions) - 1 :]:
            self._positions.append(position_after(self._positions[-1], token))
        return self._positions[start + 1 : stop + 1]


class TreeDecoder:
    """Decodes with a KV cache in the form of a trie, so that each prefix is computed once.

    Each node of the trie is one token. It owns a *slot*: one row in every layer's cache tensors.
    Past `capacity` tokens, all nodes that the current sequences don't need are evicted.
    """

    takes_drafts = True

    def __init__(self, model: PreTrainedModel, capacity: int) -> None:
        self._model = model
        self._capacity = capacity
        self._tensors: dict[tuple[int, int], Tensor] = {}  # (layer, `_KEYS`...) -> [slots, ...]
        self.kept_layer: int | None = None
        self.tokens_computed = 0
        self.clear()

    def clear(self) -> None:
        """Empty the cache. No earlier cursor may be used again."""
        self._children: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self._free: list[int] = []  # with the slots in `_children`, these make up `range(_size)`
        self._newest: list[tuple[int, int]] = []  # what the last `_compute` added to `_children`

    def shrink(self) -> None:
        """Release the memory of rows that are not slots yet."""
        for name, tensor in self._tensors.items():
            if len(tensor) > self._size:
                self._tensors[name] = tensor[: self._size].clone()

    def keep_outputs_of(self, layer: int) -> None:
        """Empty the cache, and from then on also cache that layer's output for each token."""
        self.clear()
        self.kept_layer = layer

    @torch.no_grad()
    def slots_of(self, ids: Sequence[int]) -> list[int]:
        """The slots of a sequence, after a prefill of what is missing. The next pass may evict."""
        if not ids:
            return []
        cursor = Cursor(list(ids))
        self._match_prefix(cursor)
        if len(cursor.slots) < len(ids):
            self._compute({cursor: 1})
        return cursor.slots.tolist()

    def find(self, parent: int, token: int) -> int | None:
        """The slot of `token` after the slot `parent`, if it is cached."""
        return self._children.get((parent, token))

    def keys_and_values(self, layer: int, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Copies of a layer's keys and values in `slots`, each [slots, KV heads, head size]."""
        keys = self._tensors[layer, _KEYS]
        values = self._tensors[layer, _VALUES]
        return keys.index_select(0, slots), values.index_select(0, slots)

    def kept_outputs(self, slots: Tensor) -> Tensor | None:
        """The outputs of `kept_layer` in `slots`, [slots, width], if they could be cached."""
        if self.kept_layer is None or (self.kept_layer, _OUTPUTS) not in self._tensors:
            return None
        return self._tensors[self.kept_layer, _OUTPUTS].index_select(0, slots)

    def next_logits(
        self, cursors: Sequence[Cursor], drafts: Sequence[Sequence[int]] | None = None
    ) -> list[Tensor]:
        """For each cursor in turn, the logits after its last token and after each draft token."""
        wanted: dict[Cursor, int] = {}
        for cursor, draft in zip(cursors, drafts or [()] * len(cursors), strict=True):
            self._match_prefix(cursor)
            extended = Cursor([*cursor.ids, *draft], cursor.slots[:]) if draft else cursor
            wanted[extended] = len(draft) + 1
        logits = self._compute(wanted)
        return [logits[slot] for cursor, count in wanted.items() for slot in cursor.slots[-count:]]

    def evict_rejected_drafts(self, cursors: Sequence[Cursor]) -> None:
        """Free the last pass's slots that no cursor took. Call it once the cursors have grown."""
        for cursor in cursors:
            self._match_prefix(cursor)
        taken = {slot for cursor in cursors for slot in cursor.slots}
        for key in self._newest:
            if self._children[key] not in taken:
                self._free.append(self._children.pop(key))
        self._newest = []

    def _compute(self, wanted: Mapping[Cursor, int]) -> dict[int, Tensor]:
        """Cache the cursors, and return the logits of each one's last `wanted` tokens by slot."""
        missing = sum(len(cursor.ids) - len(cursor.slots) for cursor in wanted)
        if len(self._children) + missing > self._capacity:
            self._evict_all_but(list(wanted))

        self._newest = []
        spans = list(self._spans(wanted))
        wanted_slots = {slot for cursor, count in wanted.items() for slot in cursor.slots[-count:]}
        logits: dict[int, Tensor] = {}
        for batch in forward_passes(spans):
            logits |= self._forward(batch, wanted_slots)
        return logits

    def _spans(self, wanted: Mapping[Cursor, int]) -> Iterator[TokenSpan]:
        """Give the cursors' new tokens their slots, and yield what must go through the model."""
        scheduled: set[int] = set()
        for cursor in sorted(wanted, key=lambda cursor: cursor.ids):  # neighbors share the most
            self._match_prefix(cursor)
            cached = len(cursor.slots)
            end = len(cursor.ids)
            # Logits are not cached, so a cached token whose logits are wanted must run again.
            repeats = range(end - wanted[cursor], cached)
            start = next((n for n in repeats if cursor.slots[n] not in scheduled), cached)
            self._allocate(cursor)
            scheduled.update(cursor.slots[start:])
            for first in range(start, end, _TOKENS_PER_SPAN):
                stop = first + _TOKENS_PER_SPAN
                positions = cursor.positions(first, stop)
                yield TokenSpan(cursor.ids[first:stop], cursor.slots[:stop], positions)

    def _match_prefix(self, cursor: Cursor) -> None:
        """Extend `cursor.slots` over the longest prefix of its ids that is cached."""
        slot = cursor.slots[-1] if cursor.slots else ROOT
        for token in cursor.ids[len(cursor.slots) :]:
            slot = self._children.get((slot, token), ROOT)
            if slot == ROOT:
                return
            cursor.slots.append(slot)

    def _allocate(self, cursor: Cursor) -> None:
        for token in cursor.ids[len(cursor.slots) :]:
            key = (cursor.slots[-1] if cursor.slots else ROOT, token)
            slot = self._free.pop() if self._free else len(self._children)
            self._children[key] = slot
            self._newest.append(key)
            cursor.slots.append(slot)

    def _evict_all_but(self, cursors: Sequence[Cursor]) -> None:
        live = {slot for cursor in cursors for slot in cursor.slots}
        self._free += (slot for slot in self._children.values() if slot not in live)
        self._children = {key: slot for key, slot in self._children.items() if slot in live}

    def _forward(self, spans: Sequence[TokenSpan], wanted: set[int]) -> dict[int, Tensor]:
        slots = [slot for span in spans for slot in span.slots]
        rows = [row for row, slot in enumerate(slots) if slot in wanted]
        logits = self._logits(spans, rows)
        self.tokens_computed += len(slots)
        return {slots[row]: values for row, values in zip(rows, logits, strict=True)}

    def _logits(self, spans: Sequence[TokenSpan], rows: Sequence[int]) -> Tensor:
        """Cache the spans' tokens in one pass, and return the logits after those in `rows`."""
        tokens, slots, positions = joined(spans)
        blocks = list(attention_blocks(spans))
        written = torch.tensor(slots, device=self._model.device)
        update = partial(self._update_cache, written)
        recurrence = self._recurrence(spans)
        with self._keeping_outputs(written):
            return tree_logits(self._model, tokens, positions, blocks, rows, update, recurrence)

    def _update_cache(
        self, slots: Tensor, layer: int, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self._write(layer, _KEYS, slots, keys), self._write(layer, _VALUES, slots, values)

    def _recurrence(self, spans: Sequence[TokenSpan]) -> Recurrence | None:
        """What the model's recurrent layers need for a pass over `spans`, if it has any."""
        return None

    def _keeping_outputs(self, slots: Tensor) -> AbstractContextManager[object]:
        if (layer := self.kept_layer) is None:
            return nullcontext()

        def keep(module: object, inputs: object, output: object) -> None:
            if isinstance(output, Tensor):  # and not a tuple, of which later layers may need more
                self._write(layer, _OUTPUTS, slots, output[0])

        return decoder_layers(self._model)[layer].register_forward_hook(keep)

    def _write(self, layer: int, part: int, slots: Tensor, states: Tensor) -> Tensor:
        """Store `states` in one of a layer's tensors, which grows as needed, and return that."""
        tensor = self._tensors.get((layer, part), states[:0])
        if len(tensor) < self._size:
            added = self._grown_size() - len(tensor)
            tensor = torch.cat([tensor, tensor.new_empty(added, *tensor.shape[1:])])
        self._tensors[layer, part] = tensor.index_copy_(0, slots, states)
        return tensor

    def _grown_size(self) -> int:
        return self._size + self._size // 8

    @property
    def _size(self) -> int:
        return len(self._children) + len(self._free)
