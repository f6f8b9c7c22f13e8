"""One reply in the making: which tokens may come next, and which have been drawn."""

import math
import random
from collections import deque
from collections.abc import Sequence
from functools import cached_property

from envhub.agents.records.model_calls import TokenRecord, shared_length
from envhub.agents.sampling.grammar import AllowedTokens
from envhub.agents.sampling.sampler import PromptTooLong, Reply, Request
from envhub.errors import Fault, ModelError
from envhub.integrations.transformers.model.policy import Policy
from envhub.integrations.transformers.model.roles import adapter_for
from envhub.integrations.transformers.sampling.decoders import Cursor
from envhub.integrations.transformers.sampling.speculation import guess
from envhub.integrations.transformers.sampling.token_draws import DrawnToken, DrawRequest

_MAX_CHARS_PER_TOKEN = 32
_NOT_FINITE = "the model's logits are not finite: its weights are damaged or diverged"


class Generation:
    """Tokens that the constraint forces are appended at once, without asking the model."""

    def __init__(self, request: Request, policy: Policy, context_length: int | None = None) -> None:
        self._request = request
        self._policy = policy
        self.adapter = adapter_for(policy.model, request.role)
        context_length = context_length or policy.context_length
        size = sum(len(message.content) for message in request.messages) + len(str(request.tools))
        if size > _MAX_CHARS_PER_TOKEN * context_length:  # tokenising it would hold up all others
            raise PromptTooLong(
                f"the prompt has {size:,} characters; the limit is {context_length} tokens"
            )
        self._prompt = policy.renderer.render(request.messages, request.earlier, request.tools)
        limit = min(context_length - 1, request.max_prompt_tokens or context_length)
        if len(self._prompt) > limit:
            raise PromptTooLong(f"the prompt has {len(self._prompt)} tokens; the limit is {limit}")
        self._max_tokens = context_length - len(self._prompt)
        if not request.constraint:  # which ends a reply by itself, and never in mid-action
            self._max_tokens = min(self._max_tokens, request.max_tokens)
        self._rng = random.Random(request.seed)
        self._quantiles = deque[float]()  # taken from the generator, and not yet used
        self._ids: list[int] = []
        self._logprobs: list[float] = []
        self._allowed: AllowedTokens | None = None
        self._met_stop = False
        self.images = tuple(image for message in request.messages for image in message.images)
        self.cursor = Cursor([*policy.keyed(self._prompt, self.images)])
        self._skip_forced()

    @property
    def finished(self) -> bool:
        return self._stopped or len(self._ids) >= self._max_tokens

    @property
    def ids(self) -> Sequence[int]:
        """The reply so far."""
        return self._ids

    @property
    def so_far(self) -> list[int]:
        """The ids of the prompt and of the reply's start."""
        return [*self._prompt, *self._ids]

    @property
    def room(self) -> int:
        """How many more tokens it may have."""
        return self._max_tokens - len(self._ids)

    def accept(self, ids: Sequence[int], logprobs: Sequence[float]) -> None:
        """Finish with the tokens that another engine drew, if they keep to the request."""
        constraint = self._request.constraint
        grammar = self._policy.grammar
        for token, logprob in zip(ids, logprobs, strict=True):
            if self._met_stop:  # the engine does not look for these
                break
            allowed = grammar.allowed(constraint, self._ids) if constraint else None
            if self.finished or (allowed and not grammar.permits(allowed, token)):
                raise ModelError(f"the engine drew token {token}, which the request ruled out")
            if not math.isfinite(logprob):
                raise ModelError(_NOT_FINITE)
            certain = self._request.temperature == 0 or (allowed and allowed.forced)
            self._append(token, 0.0 if certain else logprob)
        if not self.finished:
            raise Fault("the engine broke off a reply")

    def guess(self, most: int) -> Sequence[int]:
        """Up to `most` tokens that may come next. A constraint skips ahead by itself."""
        most = min(most, self.room - 1)
        is_worth_it = most > 0 and not (self._request.constraint or self.images)
        return guess(self.cursor.ids, most) if is_worth_it else ()

    def draws(self, count: int) -> list[DrawRequest]:
        """How its next `count` tokens are to be drawn. Under a constraint, `count` is 1."""
        while len(self._quantiles) < count:
            self._quantiles.append(self._rng.random())
        temperature = self._request.temperature
        return [DrawRequest(self._allowed, temperature, self._quantiles[n]) for n in range(count)]

    def advance(self, drawn: Sequence[DrawnToken], guessed: Sequence[int] = ()) -> None:
        """Take the drawn tokens for as long as they are the guessed ones, and then one more."""
        for (token, logprob), expected in zip(drawn, (*guessed, None), strict=True):
            if not math.isfinite(logprob):
                raise ModelError(_NOT_FINITE)
            self._quantiles.popleft()
            self._append(token, logprob if self._request.temperature else 0.0)
            self._skip_forced()
            if self.finished:
                return
            if self._request.on_text:
                self._request.on_text(self._opening + self._policy.renderer.reply_text(self._ids))
            if token != expected:
                return

    def reply(self, policy_version: int) -> Reply:
        earlier = self._request.earlier
        kept = shared_length(earlier.ids, self._prompt) if earlier else 0
        tokens = TokenRecord(
            earlier=earlier if kept else None,
            kept=kept,
            suffix=self._prompt[kept:],
            response_ids=tuple(self._ids),
            logprobs=tuple(self._logprobs),
            temperature=self._request.temperature,
            constraint=self._request.constraint,
            policy_version=policy_version,
            adapter=self.adapter,
            images=self.images,
        )
        text = self._policy.renderer.reply_text(self._ids)
        return Reply(text, "stop" if self._stopped else "length", tokens)

    @property
    def _stopped(self) -> bool:
        return self._met_stop or not self._policy.renderer.stop_ids.isdisjoint(self._ids[-1:])

    @cached_property
    def _opening(self) -> str:
        """A listener can't know that the chat template has opened the reasoning."""
        end = self._policy.renderer.reply_text(self._prompt[-8:])
        return "<think>" * end.rstrip().endswith("<think>")

    def _append(self, token: int, logprob: float) -> None:
        self._ids.append(token)
        self._logprobs.append(logprob)
        self.cursor.ids.append(token)
        if stops := self._request.stop:
            longest = max(len(stop.encode(errors="replace")) for stop in stops)
            end = self._policy.renderer.reply_text(self._ids[-longest - 1 :])
            self._met_stop = any(stop in end for stop in stops)

    def _skip_forced(self) -> None:
        while self._request.constraint and not self.finished:
            self._allowed = self._policy.grammar.allowed(self._request.constraint, self._ids)
            if not self._allowed.forced:
                return
            self._append(self._allowed.ids[0], 0.0)
