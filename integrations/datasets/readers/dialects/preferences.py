"""Rows that judge their replies: pairs of a chosen and a rejected reply, and single labels."""

import os
import re
from collections.abc import Mapping
from typing import Any

from envhub.agents.records.codec import Json
from envhub.errors import DataError
from envhub.integrations.datasets.readers.dialects import columns
from envhub.integrations.datasets.readers.dialects.masks import AS_HISTORY, truth_of
from envhub.integrations.datasets.readers.dialects.turns import role_of
from envhub.integrations.datasets.readers.dialects.values import given, is_null

CHOSEN_KEYS = ["chosen", "chosen_response", "response_chosen", "chosen_messages"]
CHOSEN_KEYS += ["preferred_output"]
REJECTED_KEYS = ["rejected", "rejected_response", "response_rejected", "rejected_messages"]
REJECTED_KEYS += ["non_preferred_output"]
LABEL_KEYS = ("label", "kto_tag")

_VERDICTS = dict.fromkeys(("good", "desirable", "chosen", "correct"), True)
_VERDICTS |= dict.fromkeys(("bad", "undesirable", "rejected", "incorrect", "-1"), False)
_VERDICTS_OR_CLASSES = ("yes", "no", "positive", "negative")
_SIDE_KEYS = {*CHOSEN_KEYS, *REJECTED_KEYS}


def is_pair(row: Mapping[str, Any]) -> bool:
    """Whether a row has a chosen or a rejected reply. A Boolean of that name is only a label."""
    keys = _SIDE_KEYS.intersection(row)
    return bool(keys) and any(not isinstance(row[key], bool) for key in given(row, keys))


def sides_of(row: Mapping[str, Any]) -> tuple[list[Json], list[Json]]:
    """The whole chat that ends in the chosen reply, and the one that ends in the rejected reply."""
    chosen_key, rejected_key = (_key(row, keys) for keys in (CHOSEN_KEYS, REJECTED_KEYS))
    if rejected_key is None:
        raise DataError(f"there is a {chosen_key!r} reply, and no 'rejected' one")
    if chosen_key is None:  # ms-swift's rows have the chosen reply where SFT has its reply
        chosen = columns.messages_of(row) if columns.holds_chat(row) else []
        if not chosen or role_of(chosen[-1]) != "assistant":
            raise DataError(f"there is a {rejected_key!r} reply, and no 'chosen' one")
        rejected = columns.reply_of(row[rejected_key], rejected_key)
        return chosen, _continued(_before_reply(chosen, rejected), rejected, rejected_key)
    keys = chosen_key, rejected_key
    prompt = columns.prompt_of(row)
    if all(isinstance(row[key], str) and not columns.as_messages(row[key]) for key in keys):
        texts = [row[key] for key in keys]
        if all(map(columns.transcript, texts)):
            return columns.transcript(texts[0]), columns.transcript(texts[1])
        if not prompt:
            return _split_texts(row, keys)
    chosen, rejected = (columns.reply_of(row[key], key) for key in keys)
    prompt = [*columns.history_of(row), *prompt]
    if prompt and chosen and _said(prompt[-1]) == _said(chosen[-1]):
        prompt = prompt[: -len(chosen)]  # a copy of the chosen chat, for SFT
    return _continued(prompt, chosen, chosen_key), _continued(prompt, rejected, rejected_key)


def label_of(row: Mapping[str, Any], reply: str = "") -> bool | None:
    """Whether a row's label calls its reply good. A topic, or the answer itself, says neither."""
    if row.get("rejected") is True or row.get("chosen") is False:
        return False
    for key in given(row, LABEL_KEYS):
        value = row[key]
        word = str(value).strip().lower()
        verdict = _VERDICTS.get(word, truth_of(value))
        if key == "label" and not isinstance(value, bool) and _is_answer(word, reply):
            continue
        if verdict is not None:
            return verdict
        if key != "label" or not isinstance(value, str) or word in _VERDICTS_OR_CLASSES:
            raise DataError(
                f"{key!r} must be true or false, not {value!r:.40}. If it does not judge the "
                "reply, rename it"
            )
    return None


def _is_answer(label: str, reply: str) -> bool:
    """Whether a label is the class or the number that the reply gives, as for a classifier."""
    said = reply.lower().strip(" \n.")
    return said == label or (label in _VERDICTS_OR_CLASSES and label in re.findall(r"\w+", said))


def _key(row: Mapping[str, Any], keys: list[str]) -> str | None:
    """The first of the keys that has a value. An empty text counts, since a reply may be empty."""
    return next(iter(given(row, keys) or [key for key in keys if not is_null(row.get(key))]), None)


def _said(message: Json) -> tuple[str, Any]:
    return role_of(message), message.get("content") or message.get("value")


def _before_reply(chosen: list[Json], rejected: list[Json]) -> list[Json]:
    """What a rejected reply answers. It replaces the last reply, or several steps of a turn."""
    asked = [at for at, message in enumerate(chosen) if role_of(message) == "user"]
    return chosen[: asked[-1] + 1] if asked and len(rejected) > 1 else chosen[:-1]


def _continued(prompt: list[Json], side: list[Json], key: str) -> list[Json]:
    """The whole chat of one side, which either follows the prompt or repeats it."""
    history = [message | AS_HISTORY for message in prompt]
    ends_in_reply = bool(prompt) and role_of(prompt[-1]) == "assistant"
    if not side or role_of(side[0]) == "assistant":
        if not prompt:
            raise _no_prompt(key)
        if ends_in_reply:
            raise DataError(
                f"{key!r} continues a reply in the prompt, and a reply is learned whole"
            )
        return [*history, *side]
    spoken = [[_said(m) for m in chat if role_of(m) != "system"] for chat in (prompt, side)]
    if ends_in_reply and spoken[0][0] != spoken[1][0]:
        return [*history, *side]
    system = [message for message in prompt if role_of(message) == "system"]
    return side if role_of(side[0]) == "system" else [*system, *side]


def _split_texts(row: Mapping[str, Any], keys: tuple[str, str]) -> tuple[list[Json], list[Json]]:
    """Two texts that start with their prompt, which is all the words that they share."""
    texts = [row[key] for key in keys]
    shared = os.path.commonprefix([f"{text} " for text in texts])  # noqa: RUF071 (not paths)
    prompt = re.sub(r"\A\S*\s*", "", shared[::-1])[::-1]
    prose = [k for k, v in row.items() if k not in keys and isinstance(v, str) and " " in v]
    if not prompt or set(prose) - {"system", "metadata"}:  # the prompt may be under another name
        raise _no_prompt(keys[0])
    asked = {"role": "user", "content": prompt}
    chosen, rejected = ({"role": "assistant", "content": text[len(prompt) :]} for text in texts)
    return [asked, chosen], [asked, rejected]


def _no_prompt(key: str) -> DataError:
    return DataError(f"the {key!r} reply has no prompt: put it under 'prompt' or 'messages'")
