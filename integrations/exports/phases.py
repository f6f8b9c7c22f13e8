"""Which of a store's phases go into a file, so that held-out episodes are not trained on."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Self

from envhub.agents import Episode
from envhub.agents.storage.store import StoreEntry

ALL = "all"
PROTOCOL = "protocol"
"""The phase of a run's `protocols`. Their tasks may come from any split, held-out ones too."""
RUN_HELD_OUT = ("val", "test", PROTOCOL)
HELD_OUT = (*RUN_HELD_OUT, "eval")


def why_excluded(phase: str, wanted: str | None, held_out: Collection[str] = HELD_OUT) -> str:
    """The reason to leave out an episode of `phase`, or an empty string if there is none."""
    if wanted is None and phase in held_out:
        return f"held out (--phase {phase} or --phase {ALL} takes them)"
    return "" if wanted in (None, phase, ALL) else "of another phase"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class StoredEpisode(Episode):
    """An episode with its phase and iteration. It equals the plain `Episode`.

    However a program filters or edits such episodes, `export` can still tell the held-out ones.
    """

    phase: str
    iteration: int

    @classmethod
    def of(cls, entry: StoreEntry) -> Self:
        values = {field.name: getattr(entry.episode, field.name) for field in fields(Episode)}
        return cls(**values, phase=entry.phase, iteration=entry.iteration)

    def __eq__(self, other: object) -> bool:
        names = (field.name for field in fields(Episode) if field.compare)
        return isinstance(other, Episode) and all(
            getattr(self, name) == getattr(other, name) for name in names
        )

    def __hash__(self) -> int:
        return Episode.__hash__(self)
