"""A sampler that batches whatever requests are waiting."""

import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from envhub.agents.sampling.sampler import Reply, Request
from envhub.errors import EnvHubError, ModelError, check_count, describe
from envhub.integrations.batching import Batcher
from envhub.integrations.transformers import hardware
from envhub.integrations.transformers.forward.head import Head
from envhub.integrations.transformers.forward.tree_probe import works_on_trees
from envhub.integrations.transformers.model import roles
from envhub.integrations.transformers.model.policy import Policy
from envhub.integrations.transformers.model.weights import with_weights
from envhub.integrations.transformers.sampling.decoders import Cursor, PlainDecoder, TreeDecoder
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.transformers.sampling.policy_sampler import PolicySampler
from envhub.integrations.transformers.sampling.token_draws import draw_tokens

_TOKENS_PER_CHEAP_PASS = 96  # past this, a pass's time grows with its tokens


class TransformersSampler(PolicySampler):
    """Samples from `policy` in this process, with a prefix cache across turns and episodes.

    Requests join and leave the batch between any two tokens. The model runs in the event loop,
    so with simulated environments batches form in the same way in every run.

    Args:
        policy: The model. If its weights change, call `update_weights`.
        dtype: The precision to sample in. By default the model's, and then weights are shared.
        max_batch: How many replies are decoded at once.
        cache_tokens: Past this many cached tokens, those that no current request needs are dropped.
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
        model = policy.whole_model()
        self.dtype = dtype or model.dtype
        self.context_length = policy.context_length
        # Buffers keep their precision: rotary frequencies need it.
        self._model = with_weights(model, [w.detach().to(self.dtype) for w in model.parameters()])
        self._head = Head(self._model, policy.grammar)
        self._plain = PlainDecoder(self._model)
        self._trees: dict[str, TreeDecoder] = {}  # by adapter, since keys and values depend on it
        if works_on_trees(model, policy.vision, lambda sequences: _probe(model, sequences)):
            self._trees = {a: TreeDecoder(self._model, cache_tokens) for a in policy.roles or [""]}
        self._batcher = Batcher(self._step)

    @staticmethod
    def check(**settings: int) -> None:
        for name, value in settings.items():
            check_count(name, value)

    @property
    def tokens_computed(self) -> int:
        """How many tokens have passed through the model."""
        return self._plain.tokens_computed + sum(t.tokens_computed for t in self._trees.values())

    async def sample(self, request: Request) -> Reply:
        generation = Generation(request, self._policy)
        if not generation.finished:
            await self._batcher.result(generation)
        return generation.reply(self._version)

    def update_weights(self, version: int) -> None:
        self._batcher.require_idle()
        own = dict(self._model.named_parameters())
        for name, weight in self._policy.weights():
            if own[name].data_ptr() != weight.data_ptr():
                own[name].copy_(weight)
        self._forget()
        self._version = version

    def sleep(self) -> None:
        for tree in self._trees.values():
            tree.shrink()

    def prefix_cache(self) -> TreeDecoder | None:
        return self._trees.get("")

    def _forget(self) -> None:
        for tree in self._trees.values():
            tree.clear()

    def _step(self, waiting: Iterable[Generation]) -> list[tuple[Generation, None]]:
        """A broken pass leaves the cache half written, so everything under way fails with it."""
        batch = list(itertools.islice(waiting, self._max_batch))
        try:
            for adapter in dict.fromkeys(generation.adapter for generation in batch):
                self._advance(adapter, [g for g in batch if g.adapter == adapter])
        except Exception as error:
            self._forget()
            if isinstance(error, EnvHubError):
                raise
            raise ModelError(f"sampling failed: {describe(error)}") from error
        return [(generation, None) for generation in batch if generation.finished]

    @torch.no_grad()
    def _advance(self, adapter: str, batch: Sequence[Generation]) -> None:
        roles.choose(self._model, adapter)
        tree = self._trees.get(adapter)
        longest = self._policy.full_attention_length if tree else 0
        short = [generation for generation in batch if len(generation.cursor.ids) <= longest]
        long = [generation for generation in batch if len(generation.cursor.ids) > longest]
        guesses: list[Sequence[int]] = [()] * len(batch)
        states: list[Tensor] = []
        with torch.autocast(self._model.device.type, enabled=False), self._head.skipped():
            if tree and short:
                most = _TOKENS_PER_CHEAP_PASS // len(short) - 1
                guesses[: len(short)] = [
                    g.guess(min(most, longest - len(g.cursor.ids))) for g in short
                ]
                ahead = tree.logits_ahead([g.cursor for g in short], guesses[: len(short)])
                states += itertools.chain(*ahead)
            if long:
                states += self._plain.next_logits([g.cursor for g in long])
            plans = [*zip([*short, *long], guesses, strict=True)]
            draws = [draw for g, guessed in plans for draw in g.draws(len(guessed) + 1)]
            drawn = iter(draw_tokens(self._head, torch.stack(states), draws))
        for generation, guessed in plans:
            generation.advance([*itertools.islice(drawn, len(guessed) + 1)], guessed)
        if tree and any(guesses):
            tree.drop_wrong_guesses([generation.cursor for generation in short])


def load_sampler(model: str) -> TransformersSampler:
    """For a Hugging Face name or folder: on the best device, in its fast precision."""
    device = hardware.best_device()
    policy = Policy.load(model, hardware.fast_dtype(device))
    policy.model.to(device)
    return TransformersSampler(policy)


def _probe(model: PreTrainedModel, sequences: Sequence[tuple[int, ...]]) -> Tensor:
    decoder = TreeDecoder(model, capacity=1 << 10)
    decoder.next_logits([Cursor(list(sequences[0][:-1]))])  # the next pass then needs the cache
    return decoder.next_logits([Cursor(list(sequence)) for sequence in sequences])
