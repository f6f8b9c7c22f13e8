"""The rows of a TRL file. Each has one prompt, and TRL puts loss only on the replies after it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from envhub.agents import Episode
from envhub.agents.prompting.play_settings import PlaySettings
from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Message, Tools
from envhub.agents.sampling.reply_parts import parts_of
from envhub.errors import ConfigError
from envhub.integrations.chat_format import write_tools
from envhub.integrations.exports.columns import untyped, without_empty
from envhub.integrations.exports.trl.messages import CommonTemplate
from envhub.integrations.exports.trl.numbers import can_load, with_exact_numbers
from envhub.integrations.exports.trl.pairing import first_difference, pair_attempts
from envhub.integrations.exports.turns import (
    Exchange,
    SeenTargets,
    exchanges,
    flaw_of,
    is_first_copy,
    metadata_of,
    typed_calls,
    with_calls_apart,
)

_OPTIONS = "chat_template_kwargs"
_MAX_LENGTH = (
    "By default, TRL cuts a row at 1,024 tokens, and drops it if its prompt is that long: "
    "set max_length=None there"
)
_ANY_MODEL = (
    "A chat template leaves out any reasoning and tools that it has no place for: "
    "to fit the messages to your model's, give --model"
)


class Template(Protocol):
    """Writes messages in the form that a chat template takes."""

    takes_several_calls: bool

    def write(
        self, messages: Sequence[Message], tools: Tools, options: Json
    ) -> tuple[list[Json], Tools]:
        """The messages and the tools for the template, which will get these `options`."""


@dataclass
class Tally:
    """What was noticed while the rows were made.

    Attributes:
        paired: A number for each episode that is in a pair.
        flaws: How many replies got no row, for each reason.
    """

    paired: set[int] = field(default_factory=set)
    flaws: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def admits(self, turn: Exchange) -> bool:
        """Whether a turn's reply may be taught. If not, it is counted."""
        if flaw := flaw_of(turn.messages[-1], turn.tools):
            self.flaws[flaw] += 1
        return not flaw


@dataclass(frozen=True, kw_only=True)
class TrlFormat:
    """Makes the rows of one file. The attributes are the arguments of `export`."""

    pairs: bool = False
    min_gap: float = 0.0
    pairs_per_task: int | None = None
    images: bool = False
    model: str | None = None

    def __post_init__(self) -> None:
        if (self.min_gap or self.pairs_per_task) and not self.pairs:
            raise ConfigError("min_gap and pairs_per_task are settings of pairs: add --pairs")

    @property
    def notes(self) -> list[str]:
        """What to know before training on the file."""
        return [_MAX_LENGTH] if self.model else [_MAX_LENGTH, _ANY_MODEL]

    def why_unfit(self, episode: Episode) -> str:
        """Why TRL would not learn an episode rightly from this file, or an empty string."""
        turns = [turn for trajectory in episode.own for turn in exchanges(trajectory)]
        messages = [m for turn in turns for m in with_calls_apart(turn.messages, turn.tools)]
        has_images = any(message.images for message in messages)
        has_tools = any(turn.tools for turn in turns) or any(m.role == "tool" for m in messages)
        calls = [typed_calls(parts_of(m)) for m in messages if m.role == "assistant"]
        reasons = {
            "with images and tools, which TRL can't take together": has_images and has_tools,
            "with images, which need a file of their own (--images)": has_images > self.images,
            "without images": has_images < self.images,
            "with a number in a call that `datasets` can't hold": not can_load(calls),
            "with several calls in a reply, which the model's template can't take": (
                not self._template.takes_several_calls and any(len(some) > 1 for some in calls)
            ),
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def rows(self, episodes: Iterable[Episode], folder: Path, tally: Tally) -> Iterator[Json]:
        """The file's rows. Some wait in temporary files in `folder`."""
        if self.pairs:
            rows = self._pair_rows(episodes, folder, tally)
        else:
            rows = self._sft_rows(episodes, tally)
        rows = without_empty(rows, {"tools": "[]", _OPTIONS: {}}, folder)
        return untyped(with_exact_numbers(rows, tally.notes))

    def _sft_rows(self, episodes: Iterable[Episode], tally: Tally) -> Iterator[Json]:
        seen = SeenTargets()
        for episode in episodes:
            options = _options_of(episode)
            for trajectory in episode.own:
                metadata = metadata_of(episode, trajectory)
                for turn in exchanges(trajectory):
                    if is_first_copy(turn, seen) and tally.admits(turn):
                        yield self._row({"completion": turn}, options, metadata)

    def _pair_rows(self, episodes: Iterable[Episode], folder: Path, tally: Tally) -> Iterator[Json]:
        for good, bad in pair_attempts(episodes, self.min_gap, self.pairs_per_task, folder):
            turns = first_difference(good.trajectory, bad.trajectory)
            if not (turns and tally.admits(turns[0])):
                continue
            tally.paired |= {good.number, bad.number}
            task = good.episode.task
            metadata: Json = {"env": task.env, "task": task.id, "agent": good.trajectory.agent}
            metadata["chosen_score"] = good.episode.score_of(good.trajectory)
            metadata["rejected_score"] = bad.episode.score_of(bad.trajectory)
            replies = {"chosen": turns[0], "rejected": turns[1]}
            yield self._row(replies, _options_of(good.episode), metadata)

    def _row(self, turns: dict[str, Exchange], options: Json, metadata: Json) -> Json:
        """A row with the prompt that the turns share, and a column for each turn's reply."""
        replies = dict[str, list[Json]]()
        for column, turn in turns.items():
            messages = with_calls_apart(turn.messages, turn.tools)
            (*prompt, reply), tools = self._template.write(messages, turn.tools, options)
            replies[column] = [reply]
        if not all("tool_calls" in reply for [reply] in replies.values()):
            # gpt-oss drops earlier reasoning before a final reply. If the prompt alone showed it,
            # TRL would start the loss there, and teach the tools' results.
            prompt = [
                entry | {"thinking": ""} if "thinking" in entry else entry for entry in prompt
            ]
        row: Json = {"prompt": prompt, **replies}
        # As text, the tools load exactly, whatever the first rows hold. TRL decodes them.
        row["tools"] = json.dumps(write_tools(tools), ensure_ascii=False)
        if self.images:
            row["images"] = [image.data_url for message in messages for image in message.images]
        return row | {_OPTIONS: options, "metadata": metadata}

    @cached_property
    def _template(self) -> Template:
        if self.model is None:
            return CommonTemplate(self.images)
        from envhub.integrations.exports.trl.fitted import ModelTemplate  # it needs an extra

        return ModelTemplate(self.model, self.images)


def _options_of(episode: Episode) -> Json:
    """The options of the chat template with which an episode was played."""
    if not episode.settings:
        return {}
    where = f"the settings of an episode of the task {episode.task.id!r:.80}"
    return dict(PlaySettings.from_json(episode.settings, where).agent.get(_OPTIONS) or {})
