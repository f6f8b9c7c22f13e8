"""The state of one reply while it is sampled, whichever engine draws its tokens."""

import math
import random
from collections import deque
from collections.abc import Sequence
from functools import partial

from envhub.agents import Parts, PromptTooLong, Reply, Request
from envhub.agents.records.model_calls import Constraint, TokenRecord, shared_length
from envhub.agents.sampling.grammar import AllowedTokens
from envhub.errors import Fault, ModelError
from envhub.integrations.transformers.model.policy import Policy
from envhub.integrations.transformers.model.roles import adapter_for
from envhub.integrations.transformers.sampling.decoders import Cursor
from envhub.integrations.transformers.sampling.speculation import propose_draft
from envhub.integrations.transformers.sampling.token_draws import DrawnToken, DrawRequest

_MAX_CHARS_PER_TOKEN = 32
_NOT_FINITE = "the model's logits are not finite: its weights are damaged or diverged"


class Generation:
    """A request's prompt, and the tokens of its reply so far.

    Tokens that the constraint forces are appended at once, without a forward pass.

    Attributes:
        constraint: The request's constraint, in the model's own markup.
    """

    def __init__(self, request: Request, policy: Policy, context_length: int | None = None) -> None:
        self._request = request
        self._policy = policy
        self.adapter = adapter_for(policy.model, request.role)
        context_length = context_length or policy.context_length
        size = sum(len(message.content) for message in request.messages) + len(str(request.tools))
        if size > _MAX_CHARS_PER_TOKEN * context_length:  # tokenizing it would stall the batch
            raise PromptTooLong(
                f"the prompt has {size:,} characters; the limit is {context_length} tokens"
            )
        renderer = policy.renderer
        options = self._options = renderer.options(request)
        self._prompt = renderer.render(request.messages, request.earlier, request.tools, options)
        self._template = renderer.template(options)
        self._opening = renderer.opening(self._prompt, options)
        self.constraint = self._spelled_constraint()
        limit = min(context_length - 1, request.max_prompt_tokens or context_length)
        if len(self._prompt) > limit:
            raise PromptTooLong(f"the prompt has {len(self._prompt)} tokens; the limit is {limit}")
        self._max_tokens = context_length - len(self._prompt)
        if not (self.constraint and self.constraint.choices):  # those end the reply themselves
            self._max_tokens = min(self._max_tokens, request.max_tokens)
        self._rng = random.Random(request.seed)
        self._quantiles = deque[float]()  # taken from the generator, and not yet used
        self.ids: list[int] = []  # the reply so far
        self._logprobs: list[float] = []
        self._allowed: AllowedTokens | None = None
        self._hit_stop_string = False
        self.images = tuple(image for message in request.messages for image in message.images)
        self.cursor = Cursor(list(policy.keyed(self._prompt, self.images)))
        self._skip_forced()

    @property
    def finished(self) -> bool:
        return self._stopped or len(self.ids) >= self._max_tokens

    @property
    def all_ids(self) -> list[int]:
        """The prompt, followed by the reply so far."""
        return [*self._prompt, *self.ids]

    @property
    def tokens_left(self) -> int:
        return self._max_tokens - len(self.ids)

    def accept(self, ids: Sequence[int], logprobs: Sequence[float]) -> None:
        """Finish with the tokens that another engine drew, if they keep to the request."""
        constraint = self.constraint
        grammar = self._policy.grammar
        for token, logprob in zip(ids, logprobs, strict=True):
            if self._hit_stop_string:  # the engine does not look for stop strings
                break
            allowed = grammar.allowed(constraint, self.ids) if constraint else None
            if self.finished or (allowed and not grammar.permits(allowed, token)):
                raise ModelError(f"the engine drew token {token}, which the request ruled out")
            if not math.isfinite(logprob):
                raise ModelError(_NOT_FINITE)
            self._append(token, 0.0 if allowed and allowed.forced else logprob)
        if not self.finished:
            raise Fault("the engine broke off a reply")

    def draft(self, limit: int) -> Sequence[int]:
        """Up to `limit` tokens that may come next. A constraint skips ahead without a draft."""
        limit = min(limit, self.tokens_left - 1)
        if limit <= 0 or self.constraint or self.images:
            return ()
        return propose_draft(self.cursor.ids, limit)

    def draws(self, count: int) -> list[DrawRequest]:
        """How its next `count` tokens are to be drawn. Under a constraint, `count` is 1."""
        while len(self._quantiles) < count:
            self._quantiles.append(self._rng.random())
        draw = partial(DrawRequest, self._allowed, self._request.temperature)
        return [draw(self._quantiles[n], self._request.truncation) for n in range(count)]

    def advance(self, drawn: Sequence[DrawnToken], draft: Sequence[int]) -> None:
        """Append the drawn tokens while they agree with `draft`, and then one more."""
        for (token, logprob), expected in zip(drawn, (*draft, None), strict=True):
            if not math.isfinite(logprob):
                raise ModelError(_NOT_FINITE)
            self._quantiles.popleft()
            self._append(token, logprob)
            self._skip_forced()
            if self.finished:
                return
            if self._request.on_text:
                start = self._policy.renderer.reply_text(self.ids)
                self._request.on_text(self._template.read_start(start, self._opening))
            if token != expected:
                return

    def reply(self, policy_version: int) -> Reply:
        if self.constraint:
            self._policy.grammar.check(self.constraint, self.ids[:-1])
        earlier = self._request.earlier
        kept = shared_length(earlier.ids, self._prompt) if earlier else 0
        tokens = TokenRecord(
            earlier=earlier if kept else None,
            kept=kept,
            suffix=self._prompt[kept:],
            response_ids=tuple(self.ids),
            logprobs=tuple(self._logprobs),
            temperature=self._request.temperature,
            constraint=self.constraint,
            policy_version=policy_version,
            adapter=self.adapter,
            images=self.images,
        )
        request = self._request
        read = self._policy.renderer.read
        message = read(self.ids, self._opening, request.tools, self._options)
        parts = None if message.parts == Parts(message.content.strip()) else message.parts
        return Reply(message.content, "stop" if self._stopped else "length", tokens, parts=parts)

    @property
    def _stopped(self) -> bool:
        stop_ids = self._policy.renderer.stop_ids
        return self._hit_stop_string or not stop_ids.isdisjoint(self.ids[-1:])

    def _spelled_constraint(self) -> Constraint | None:
        request = self._request
        choices = request.constraint and self._template.speller.constraint(
            request.constraint, self._opening, bool(request.tools)
        )
        if request.json_schema is None and not request.must_call:
            return choices
        writer = self._policy.grammar.writer(self._template, self._opening)
        if request.json_schema is None or request.must_call:
            grammars = writer.of_call(request.tools)
        else:
            grammars = writer.of_answer(request.json_schema, request.tools, choices)
        return Constraint((), request.max_tokens, grammars=grammars)

    def _append(self, token: int, logprob: float) -> None:
        self.ids.append(token)
        self._logprobs.append(logprob if self._request.temperature else 0.0)  # greedy is certain
        self.cursor.ids.append(token)
        if stops := self._request.stop:
            longest = max(len(stop.encode(errors="replace")) for stop in stops)
            end = self._policy.renderer.reply_text(self.ids[-longest - 1 :])
            self._hit_stop_string = any(stop in end for stop in stops)

    def _skip_forced(self) -> None:
        while self.constraint and not self.finished:
            self._allowed = self._policy.grammar.allowed(self.constraint, self.ids)
            if not self._allowed.forced:
                return
            self._append(self._allowed.ids[0], 0.0)
