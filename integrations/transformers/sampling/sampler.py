"""Sampling from a Hugging Face model, with continuous batching and a shared KV cache."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from envhub.agents import Reply, Request
from envhub.agents.records.model_calls import TokenRecord, shared_length
from envhub.errors import EnvHubError, ModelError, describe
from envhub.integrations.batching import Batcher
from envhub.integrations.transformers import hardware
from envhub.integrations.transformers.forward.head import Head
from envhub.integrations.transformers.forward.recurrence import is_recurrent
from envhub.integrations.transformers.forward.tree_probe import deepest_tree, has_sound_cache
from envhub.integrations.transformers.model import roles
from envhub.integrations.transformers.model.policy import Policy
from envhub.integrations.transformers.model.weights import with_weights
from envhub.integrations.transformers.sampling.decoders import Cursor, TreeDecoder
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.transformers.sampling.gpu_decoder import GPUDecoder
from envhub.integrations.transformers.sampling.plain_decoder import PlainDecoder
from envhub.integrations.transformers.sampling.policy_sampler import PolicySampler
from envhub.integrations.transformers.sampling.recurrent_decoder import RecurrentDecoder
from envhub.integrations.transformers.sampling.token_draws import draw_tokens
from envhub.validation import PositiveInt, check

_TOKENS_PER_CHEAP_PASS = 96  # past this, a pass's time grows with its tokens
_LONGEST_OPENING = 32  # tokens at the end of a prompt that the next prompt may leave out


class TransformersSampler(PolicySampler):
    """Samples from `policy` in this process, with a prefix cache across turns and episodes.

    Requests join and leave the batch between any two tokens. The model runs in the event loop,
    so with simulated environments batches form in the same way in every run.

    Args:
        policy: The model. When its weights change, call `update_weights`.
        dtype: The precision to sample in. By default the model's, whose weights it then shares.
        max_batch: How many replies are decoded at once.
        cache_tokens: Past this many cached tokens, those that no current request needs are dropped.
            A model with recurrent layers also keeps one state for every 256 of them.
    """

    def __init__(
        self,
        policy: Policy,
        dtype: torch.dtype | None = None,
        *,
        max_batch: int = 64,
        cache_tokens: int = 32_768,
    ) -> None:
        self.check(max_batch=max_batch, cache_tokens=cache_tokens)
        self._policy = policy
        self._max_batch = max_batch
        self._version = 0
        self.dtype = dtype or policy.model.dtype
        model = policy.whole_model(self.dtype)
        self.context_length = policy.context_length
        # Buffers keep their precision: rotary frequencies need it.
        self._model = with_weights(model, [w.detach().to(self.dtype) for w in model.parameters()])
        self._head = Head(self._model, policy.grammar)
        self._trees: dict[str, TreeDecoder] = {}  # by adapter, since keys and values depend on it
        self._max_depth = deepest_tree(
            model, policy.vision, policy.full_attention_length, partial(_probe_tree, model)
        )
        if self._max_depth:
            self._trees = {a: _decoder(self._model, cache_tokens) for a in policy.roles or [""]}
        is_unused = self._max_depth >= self.context_length
        uses_cache = is_unused or has_sound_cache(
            model, policy.vision, partial(_probe_cache, model)
        )
        self._plain = PlainDecoder(self._model, uses_cache)
        self._batcher = Batcher(self._step)

    @staticmethod
    def check(**settings: int) -> None:
        for name, value in settings.items():
            check(name, value, PositiveInt)

    @property
    def tokens_computed(self) -> int:
        """How many tokens have passed through the model."""
        return self._plain.tokens_computed + sum(t.tokens_computed for t in self._trees.values())

    async def sample(self, request: Request) -> Reply:
        generation = Generation(request, self._policy)
        if vision := self._policy.vision:
            for image in generation.images:  # within a step, a damaged one would fail all requests
                vision.check(image)
        if not generation.finished:
            generation.cursor.checkpoint = _lasting_length(generation, request.earlier)
            await self._batcher.result(generation)
        return generation.reply(self._version)

    def update_weights(self, version: int) -> None:
        self._batcher.require_idle()
        parameters = dict(self._model.named_parameters())
        for name, weight in self._policy.weights():
            if parameters[name].data_ptr() != weight.data_ptr():
                parameters[name].copy_(weight)
        self._clear_caches()
        self._version = version

    def sleep(self) -> None:
        for tree in self._trees.values():
            tree.shrink()

    def prefix_cache(self) -> TreeDecoder | None:
        return self._trees.get("")

    def _clear_caches(self) -> None:
        for tree in self._trees.values():
            tree.clear()

    def _step(self, waiting: Iterable[Generation]) -> list[tuple[Generation, None]]:
        batch = list(itertools.islice(waiting, self._max_batch))
        try:
            for adapter in dict.fromkeys(generation.adapter for generation in batch):
                self._advance(adapter, [g for g in batch if g.adapter == adapter])
        except Exception as error:  # the cache is half written, so all waiting requests fail
            self._clear_caches()
            if isinstance(error, EnvHubError):
                raise
            raise ModelError(f"sampling failed: {describe(error)}") from error
        return [(generation, None) for generation in batch if generation.finished]

    @torch.no_grad()
    def _advance(self, adapter: str, batch: Sequence[Generation]) -> None:
        """Add at least one token to each reply in `batch`."""
        roles.choose(self._model, adapter)
        tree = self._trees.get(adapter)
        max_length = self._max_depth if tree else 0
        in_tree = [g for g in batch if len(g.cursor.ids) <= max_length]
        plain = [g for g in batch if len(g.cursor.ids) > max_length]
        cursors = [g.cursor for g in in_tree]
        cheap_tokens = _TOKENS_PER_CHEAP_PASS if tree and tree.takes_drafts else 0
        budget = cheap_tokens // max(len(in_tree), 1) - 1
        # A draft must end within `max_length`, so those in `plain` get none.
        drafts = {g: g.draft(min(budget, max_length - len(g.cursor.ids))) for g in in_tree + plain}

        with torch.autocast(self._model.device.type, enabled=False), self._head.skipped():
            states: list[Tensor] = []  # a row for each of `draws`
            if tree and in_tree:
                states += tree.next_logits(cursors, [drafts[g] for g in in_tree])
            states += [self._plain.next_logits(g.cursor) for g in plain]
            draws = [draw for g, draft in drafts.items() for draw in g.draws(len(draft) + 1)]
            drawn = iter(draw_tokens(self._head, torch.stack(states), draws))
        for generation, draft in drafts.items():
            generation.advance(list(itertools.islice(drawn, len(draft) + 1)), draft)
        if tree and any(drafts.values()):
            tree.evict_rejected_drafts(cursors)


def load_sampler(model: str) -> TransformersSampler:
    """A sampler for a model's folder or Hub id, on the best device in its fastest precision."""
    device = hardware.best_device()
    policy = Policy.load(model, hardware.fast_dtype(device))
    policy.model.to(device)
    return TransformersSampler(policy)


def _decoder(model: PreTrainedModel, capacity: int) -> TreeDecoder:
    if is_recurrent(model):
        return RecurrentDecoder(model, capacity)
    return (GPUDecoder if model.device.type == "cuda" else TreeDecoder)(model, capacity)


def _lasting_length(generation: Generation, earlier: TokenRecord | None) -> int:
    """How many of the prompt's tokens the next turn's prompt is likely to start with.

    A template such as Qwen3.5's opens a reply with `<think>`, which it leaves out of the history.
    This prompt will probably lose as many tokens as the `earlier` one did.
    """
    ids = generation.all_ids
    lost = _LONGEST_OPENING
    if earlier:
        lost = min(lost, len(earlier.prompt_ids) - shared_length(earlier.prompt_ids, tuple(ids)))
    # One more, since the tokenizer may join the last token with whatever comes to follow it.
    return max(len(ids) - len(generation.ids) - lost - 1, 0)


def _probe_tree(model: PreTrainedModel, sequences: Sequence[tuple[int, ...]]) -> Tensor:
    decoder = _decoder(model, capacity=1 << 10)
    decoder.next_logits([Cursor(list(sequences[0][:-1]))])  # the next pass then needs the cache
    return torch.stack(decoder.next_logits([Cursor(list(sequence)) for sequence in sequences]))


def _probe_cache(model: PreTrainedModel, sequences: Sequence[tuple[int, ...]]) -> Tensor:
    decoder = PlainDecoder(model)
    cursors = [Cursor(list(sequence[:-1])) for sequence in sequences]
    for cursor, sequence in zip(cursors, sequences, strict=True):  # they take turns, as in a batch
        decoder.next_logits(cursor)
        cursor.ids.append(sequence[-1])
    return torch.stack([decoder.next_logits(cursor) for cursor in cursors])
