"""Next-token logits for growing sequences, with and without a shared prefix cache."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.attention import Block, tree_logits
from envhub.integrations.transformers.forward.layers import decoder_layers
from envhub.integrations.transformers.inputs.patches import (
    Place,
    has_grids,
    is_within_picture,
    model_inputs,
    place_after,
)

ROOT = -1
_KEYS, _VALUES, _OUTPUTS = range(3)
_TOKENS_PER_PASS = 2048
_TOKENS_PER_SPAN = 256  # a long prompt in pieces skips most of the masked half of its attention
_PAIRS_PER_BLOCK, _PAIRS_PER_GATHERED_KEY = 8192, 16  # overheads, in query-key pairs


@dataclass(eq=False)
class Cursor:
    """A sequence being decoded. Its owner appends to `ids`; the rest belongs to the decoder."""

    ids: list[int]
    slots: list[int] = field(default_factory=list)
    cache: Any = None
    cached: int = 0

    def __post_init__(self) -> None:
        self._places: list[Place] | None = [-1] if has_grids(self.ids) else None

    def places(self, start: int, stop: int) -> Sequence[Place]:
        """The positions of those tokens."""
        if (places := self._places) is None:
            return range(len(self.ids))[start:stop]
        for token in self.ids[len(places) - 1 :]:
            places.append(place_after(places[-1], token))
        return places[start + 1 : stop + 1]


class _Span(NamedTuple):
    """Tokens to run. They end a path through the trie."""

    tokens: Sequence[int]
    path: Sequence[int]
    places: Sequence[Place]

    @property
    def slots(self) -> Sequence[int]:
        return self.path[-len(self.tokens) :]


class TreeDecoder:
    """Keeps keys and values in a trie, so each distinct prefix is computed once.

    Past `capacity` tokens, all that the current sequences don't need is dropped.
    """

    def __init__(self, model: PreTrainedModel, capacity: int) -> None:
        self._model = model
        self._capacity = capacity
        self._pools: dict[tuple[int, int], Tensor] = {}  # by layer and part, a row for each slot
        self.kept_layer: int | None = None
        self.tokens_computed = 0
        self.clear()

    def keep_outputs_of(self, layer: int) -> None:
        """From now on, also cache what that layer returns for each token."""
        self.clear()
        self.kept_layer = layer

    @torch.no_grad()
    def slots_of(self, ids: Sequence[int]) -> list[int]:
        """Where the tokens of a sequence are, until more is computed. Missing ones run first."""
        if not ids:
            return []
        self._follow(cursor := Cursor([*ids]))
        if len(cursor.slots) < len(ids):
            self._compute({cursor: 1})
        return cursor.slots

    def find(self, parent: int, token: int) -> int | None:
        """The slot of `token` after the one in the slot `parent`, or after `ROOT`."""
        return self._children.get((parent, token))

    def keys_and_values(self, layer: int, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Each is [slots, key heads, size]."""
        keys = self._pools[layer, _KEYS]
        values = self._pools[layer, _VALUES]
        return keys.index_select(0, slots), values.index_select(0, slots)

    def kept_outputs(self, slots: Tensor) -> Tensor | None:
        """[slots, width], if the outputs of `kept_layer` could be kept."""
        pool = None if self.kept_layer is None else self._pools.get((self.kept_layer, _OUTPUTS))
        return None if pool is None else pool.index_select(0, slots)

    def clear(self) -> None:
        """Forget everything. No cursor from before may be used again."""
        self._children: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self._free: list[int] = []
        self._newest: list[tuple[int, int]] = []  # what the latest computation added to those

    def shrink(self) -> None:
        """Give up the room that holds nothing."""
        for name, pool in self._pools.items():
            if len(pool) > self._size:
                self._pools[name] = pool[: self._size].clone()

    def next_logits(self, cursors: Sequence[Cursor]) -> Tensor:
        """The logits after each cursor's last token: [cursors, vocabulary]."""
        return torch.stack([row for [row] in self.logits_ahead(cursors, [()] * len(cursors))])

    def logits_ahead(
        self, cursors: Sequence[Cursor], guesses: Sequence[Sequence[int]]
    ) -> list[list[Tensor]]:
        """For each cursor, the logits after its last token and after each that is guessed."""
        for cursor in cursors:
            self._follow(cursor)
        lasts = {
            Cursor([*cursor.ids, *guess], [*cursor.slots]) if guess else cursor: len(guess) + 1
            for cursor, guess in zip(cursors, guesses, strict=True)
        }
        logits = self._compute(lasts)
        return [[logits[slot] for slot in cursor.slots[-n:]] for cursor, n in lasts.items()]

    def drop_wrong_guesses(self, cursors: Sequence[Cursor]) -> None:
        """After `logits_ahead`, and once the cursors have grown, free what none of them took."""
        for cursor in cursors:
            self._follow(cursor)
        taken = {slot for cursor in cursors for slot in cursor.slots}
        wrong = [key for key in self._newest if self._children[key] not in taken]
        self._free += map(self._children.pop, wrong)
        self._newest = []

    def _compute(self, lasts: Mapping[Cursor, int]) -> dict[int, Tensor]:
        """By slot, the logits after that many of each cursor's last tokens."""
        cursors = [*lasts]
        missing = sum(len(cursor.ids) - len(cursor.slots) for cursor in cursors)
        if len(self._children) + missing > self._capacity:
            self._drop_all_but(cursors)

        self._newest = []
        spans: list[_Span] = []
        computed: set[int] = set()
        for cursor in sorted(cursors, key=lambda cursor: cursor.ids):  # neighbours share most
            self._follow(cursor)
            start = len(cursor.slots)
            end = len(cursor.ids)
            # Only keys and values are cached, so a token whose logits are wanted must run again.
            again = (
                n for n in range(end - lasts[cursor], start) if cursor.slots[n] not in computed
            )
            start = next(again, start)
            self._extend(cursor)
            computed.update(cursor.slots[start:])
            for first in range(start, end, _TOKENS_PER_SPAN):
                last = first + _TOKENS_PER_SPAN
                spans.append(
                    _Span(cursor.ids[first:last], cursor.slots[:last], cursor.places(first, last))
                )

        wanted = {slot for cursor, n in lasts.items() for slot in cursor.slots[-n:]}
        logits: dict[int, Tensor] = {}
        for batch in _passes(spans):
            logits |= self._forward(batch, wanted)
        return logits

    def _follow(self, cursor: Cursor) -> None:
        slot = cursor.slots[-1] if cursor.slots else ROOT
        for token in cursor.ids[len(cursor.slots) :]:
            if (slot := self._children.get((slot, token), ROOT)) == ROOT:
                return
            cursor.slots.append(slot)

    def _extend(self, cursor: Cursor) -> None:
        for token in cursor.ids[len(cursor.slots) :]:
            slot = self._free.pop() if self._free else len(self._children)
            self._newest.append((cursor.slots[-1] if cursor.slots else ROOT, token))
            self._children[self._newest[-1]] = slot
            cursor.slots.append(slot)

    def _drop_all_but(self, cursors: Sequence[Cursor]) -> None:
        live = {slot for cursor in cursors for slot in cursor.slots}
        self._free += (slot for slot in self._children.values() if slot not in live)
        self._children = {key: slot for key, slot in self._children.items() if slot in live}

    def _forward(self, spans: Sequence[_Span], wanted: set[int]) -> dict[int, Tensor]:
        tokens = [token for span in spans for token in span.tokens]
        slots = [slot for span in spans for slot in span.slots]
        positions = [place for span in spans for place in span.places]
        rows = [row for row, slot in enumerate(slots) if slot in wanted]
        blocks = [_block(neighbours) for neighbours in _neighbourhoods(spans)]
        written = torch.tensor(slots, device=self._model.device)
        with self._keeping_outputs(written):
            store = partial(self._store, written)
            logits = tree_logits(self._model, tokens, positions, blocks, rows, store)
        self.tokens_computed += len(tokens)
        return {slots[row]: values for row, values in zip(rows, logits, strict=True)}

    def _keeping_outputs(self, slots: Tensor) -> AbstractContextManager[object]:
        if (layer := self.kept_layer) is None:
            return nullcontext()

        def keep(module: object, inputs: object, output: object) -> None:
            if isinstance(output, Tensor):  # and not a tuple, of which later layers may need more
                self._write((layer, _OUTPUTS), slots, output[0])

        return decoder_layers(self._model)[layer].register_forward_hook(keep)

    def _store(
        self, slots: Tensor, layer: int, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor]:
        all_keys = self._write((layer, _KEYS), slots, keys)
        all_values = self._write((layer, _VALUES), slots, values)
        return all_keys, all_values

    def _write(self, name: tuple[int, int], slots: Tensor, states: Tensor) -> Tensor:
        pool = self._pools.get(name, states[:0])
        if len(pool) < self._size:
            room = self._size + self._size // 8
            pool = torch.cat([pool, pool.new_empty(room - len(pool), *pool.shape[1:])])
        self._pools[name] = pool.index_copy_(0, slots, states)
        return pool

    @property
    def _size(self) -> int:
        return len(self._children) + len(self._free)


def _passes(spans: Sequence[_Span]) -> Iterator[list[_Span]]:
    batch = list[_Span]()
    tokens = 0
    for span in spans:
        if tokens + len(span.tokens) > _TOKENS_PER_PASS and not is_within_picture(span.tokens[0]):
            yield batch
            batch = []
            tokens = 0
        batch.append(span)
        tokens += len(span.tokens)
    yield batch


def _neighbourhoods(spans: Sequence[_Span]) -> Iterator[list[_Span]]:
    """Runs of spans for which one block of attention is cheaper than a block each."""
    run = list[_Span]()
    keys = set[int]()
    queries = 0
    for span in spans:
        shared = len(keys.intersection(span.path))
        masked = queries * (len(span.path) - shared) + len(span.tokens) * (len(keys) - shared)
        if masked > _PAIRS_PER_BLOCK + _PAIRS_PER_GATHERED_KEY * shared:
            yield run
            run = []
            keys = set()
            queries = 0
        run.append(span)
        keys.update(span.path)
        queries += len(span.tokens)
    yield run


def _block(spans: Sequence[_Span]) -> Block:
    keys = np.unique(np.concatenate([span.path for span in spans]))
    visible = np.zeros((sum(len(span.tokens) for span in spans), len(keys)), bool)
    row = 0
    for tokens, path, _ in spans:
        causal = np.tri(len(tokens), len(path), len(path) - len(tokens), bool)
        visible[row : row + len(tokens), keys.searchsorted(path)] = causal
        row += len(tokens)
    return Block(keys, visible)


class PlainDecoder:
    """One sequence at a time, through the model's own cache. It works for any model."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        parameters = inspect.signature(model.forward).parameters
        names = ("cache", "cache_params", "past_key_values")  # by model and by library version
        self._cache_name = next((name for name in names if name in parameters), "")
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        self.tokens_computed = 0

    def next_logits(self, cursors: Sequence[Cursor]) -> Tensor:
        """The logits after each cursor's last token: [cursors, vocabulary]."""
        return torch.stack([self._forward(cursor) for cursor in cursors])

    def _forward(self, cursor: Cursor) -> Tensor:
        # Some recurrent caches advance by one token only.
        resume = cursor.cache is not None and cursor.cached == len(cursor.ids) - 1
        ids = cursor.ids[-1:] if resume else cursor.ids
        # Qwen-VL would go on from the positions of whichever sequence it began last.
        has_own = resume and hasattr(self._model.base_model, "rope_deltas")
        places = cursor.places(cursor.cached, cursor.cached + 1) if has_own else None
        output = self._model(
            **model_inputs(self._model, ids, places),
            use_cache=True,
            **self._options,
            **({self._cache_name: cursor.cache} if resume else {}),
        )
        cursor.cache = output.get(self._cache_name)
        cursor.cached = len(cursor.ids)
        self.tokens_computed += len(ids)
        logits: Tensor = output.logits[0, -1]
        return logits
