"""A teacher on a vLLM server. It gives the log-probs that it would give here, or refuses.

A server normalizes over its whole vocabulary, at temperature 1. That serves for free replies. Where
a constraint lists the choices, the server scores each, and they are normalized here.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from envhub.agents import TokenRecord
from envhub.agents.sampling.event_loops import run_to_end
from envhub.errors import ConfigError, ModelError
from envhub.integrations.transformers import Policy
from envhub.integrations.vllm.access import Token
from envhub.integrations.vllm.remote.client import ServerLost
from envhub.integrations.vllm.remote.scorer import VLLMScorer
from envhub.io.urls import read_secret
from envhub.lightning_modules.algorithms.teacher import Teacher
from envhub.lightning_modules.packing.tree import Ids

Question = TypeVar("Question")
Answer = TypeVar("Answer")

_CONCURRENCY = 64
_RETRIES = 3
_IDS_AT_ONCE = 1024  # in the comparison of the tokenizers
_LOAD_IT_HERE = "Leave out teacher.url, so that the teacher is loaded here"


class _Choice(NamedTuple):
    """The `candidates` that a constraint allowed after `context`."""

    context: Ids
    candidates: Ids


class ServedTeacher:
    """Scores turns on the server of `settings`. Only training needs it, and calls `connect`."""

    def __init__(self, settings: Teacher) -> None:
        self._settings = settings

    def connect(self, policy: Policy) -> None:
        """Refuse a server that does not answer, or whose tokenizer is not the policy's."""
        settings = self._settings
        assert settings.url is not None
        secret = read_secret("teacher.api_key", None, settings.api_key_env)
        key = Token(secret, f"${settings.api_key_env}") if secret else None
        self._server = VLLMScorer(settings.url, settings.model, settings.timeout, _RETRIES, key)
        self._policy = policy
        size = len(policy.tokenizer)
        ids = range(size + 1)  # one more, which the server must not know either
        parts = [ids[start : start + _IDS_AT_ONCE] for start in ids[::_IDS_AT_ONCE]]
        with _as_teachers_error():
            if difference := next(filter(None, map(self._first_difference, parts)), None):
                raise ConfigError(
                    f"teacher {self._server.name} has another tokenizer than the policy: "
                    f"{difference}. It reads the policy's token ids, so choose a model with the "
                    "same tokenizer"
                )
            run_to_end(self._server.logprobs((0, size - 1)))
        # The policy may sample the padding of its embedding table, and the teacher may have less.
        self._known_ids = policy.model.config.get_text_config().vocab_size
        try:
            run_to_end(self._server.logprobs((0, self._known_ids - 1)))
        except ServerLost:
            self._known_ids = size

    def logprobs(self, records: Sequence[TokenRecord]) -> list[float]:
        """The log-prob of each sampled token, record after record. A forced token's is 0."""
        for record in records:
            self._check(record)
        choices = [[*self._choices(record)] for record in records]
        open_choices = {c for row in choices for c in row if len(c.candidates) > 1}
        longest = _longest_extensions(self._sendable(r.ids) for r in records if not r.constraint)
        with _as_teachers_error():
            by_choice = _ask(lambda choice: self._server.next_logprobs(*choice), open_choices)
            by_row = _ask(self._server.logprobs, set(longest.values()))

        logprobs = list[float]()
        for record, row in zip(records, choices, strict=True):
            if not record.constraint:
                found = by_row[longest[self._sendable(record.ids)]]
                logprobs += self._of_free_reply(record, found)
                continue
            for token, choice in zip(record.response_ids, row, strict=True):
                scaled = np.array(by_choice.get(choice, [0.0])) / self._temperature_of(record)
                logprobs.append(
                    scaled[choice.candidates.index(token)] - np.logaddexp.reduce(scaled)
                )
        return logprobs

    def _check(self, record: TokenRecord) -> None:
        vision = self._policy.vision
        if vision and vision.token in record.prompt_ids:
            raise ConfigError(f"a teacher on a server can't be shown images. {_LOAD_IT_HERE}")
        if not record.constraint:
            self._settings.check_free_replies(record.temperature)

    def _choices(self, record: TokenRecord) -> Iterator[_Choice]:
        """For each token of a constrained reply, what it was chosen from."""
        if not record.constraint:
            return
        for index in range(len(record.response_ids)):
            before = record.response_ids[:index]
            allowed = self._policy.grammar.allowed(record.constraint, before)
            if not allowed.is_listed:
                raise ConfigError(
                    "a teacher on a server can't be normalized over free text within a constraint, "
                    f"such as a search query or a JSON string. {_LOAD_IT_HERE}, or turn "
                    "agent.constrain off"
                )
            yield _Choice(self._sendable(record.prompt_ids + before), allowed.ids)

    def _of_free_reply(self, record: TokenRecord, row: Sequence[float]) -> list[float]:
        """A reply's part of the log-probs of a `row`. An unknown id is as likely as by chance."""
        found = zip(record.response_ids, row[len(record.prompt_ids) - 1 :], strict=False)
        chance = -math.log(self._known_ids)
        return [logprob if token < self._known_ids else chance for token, logprob in found]

    def _sendable(self, ids: Ids) -> Ids:
        """The ids, with a stand-in for any padding that the teacher lacks."""
        if max(ids) < self._known_ids:
            return ids
        return tuple(token if token < self._known_ids else 0 for token in ids)

    def _temperature_of(self, record: TokenRecord) -> float:
        return self._settings.temperature or record.temperature

    def _first_difference(self, ids: range) -> str | None:
        """The first of `ids` that the two tokenizers decode differently, found by halving."""
        ours = self._policy.tokenizer.decode([*ids])
        theirs = run_to_end(self._server.decode(ids))
        if ours == theirs:
            return None
        if len(ids) == 1:
            return f"id {ids[0]} is {theirs!r:.100} for it and {ours!r} for the policy"
        middle = len(ids) // 2
        return self._first_difference(ids[:middle]) or self._first_difference(ids[middle:])


def _longest_extensions(rows: Iterable[Ids]) -> dict[Ids, Ids]:
    """For each row, one that starts with it and that none extends. One request serves both."""
    longest = dict[Ids, Ids]()
    leaf: Ids = ()
    for row in sorted(set(rows), reverse=True):
        leaf = longest[row] = leaf if leaf[: len(row)] == row else row
    return longest


def _ask(
    ask: Callable[[Question], Awaitable[Answer]], questions: Iterable[Question]
) -> dict[Question, Answer]:
    """The answer to each question. They go in order, for the sake of the server's prefix cache."""
    waiting = iter(sorted(questions))  # type: ignore[type-var]
    answers = dict[Question, Answer]()

    async def work() -> None:
        for question in waiting:
            answers[question] = await ask(question)

    async def work_together() -> None:
        await asyncio.gather(*(work() for _ in range(_CONCURRENCY)))

    run_to_end(work_together())
    return answers


@contextmanager
def _as_teachers_error() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"the teacher's server {error}") from error
