"""Checking that an episode from a user's file holds what the records' types say."""

from functools import cache

import pydantic

from envhub.agents.records.episodes import Episode
from envhub.errors import DataError
from envhub.validation import explain


def check_record(episode: Episode, where: str) -> None:
    """Raise a `DataError` that names `where` and the first field with a wrong value."""
    try:
        _adapter().validate_python(episode)
    except pydantic.ValidationError as invalid:
        raise DataError(explain(invalid, where)) from None
    for tokens in (turn.tokens for turn in episode.turns if turn.tokens):
        if len(tokens.logprobs) != len(tokens.response_ids):
            raise DataError(f"{where} must have one log-prob for each sampled token")


@cache
def _adapter() -> pydantic.TypeAdapter[Episode | None]:
    config = pydantic.ConfigDict(strict=True, allow_inf_nan=False, revalidate_instances="always")
    return pydantic.TypeAdapter(Episode | None, config=config)  # a bare dataclass takes no config
