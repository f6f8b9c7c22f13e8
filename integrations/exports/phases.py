"""Which of a store's phases go into a file, so that held-out episodes are not trained on."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Self

from envhub.agents.records.episodes import Episode
from envhub.agents.storage.store import PHASES, StoreEntry

ALL = "all"
OF_A_RUN = ("val", "test")
HELD_OUT = (*OF_A_RUN, "eval")

PHASE_HELP = f"{', '.join(PHASES)}, or {ALL} (default: those that are not held out)"


def why_excluded(phase: str, wanted: str | None, held_out: Collection[str] = HELD_OUT) -> str:
    """The reason to leave out an episode of `phase`, or an empty string if there is none."""
    if wanted is None:
        return f"held out (--phase {phase} or --phase {ALL} takes them)" * (phase in held_out)
    return "of another phase" * (wanted not in (phase, ALL))


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class StoredEpisode(Episode):
    """An episode with its phase and iteration. It equals the plain `Episode`.

    However a program filters or edits such episodes, `export` can still tell the held-out ones.
    """

    phase: str
    iteration: int

    @classmethod
    def of(cls, entry: StoreEntry) -> Self:
        facts = {field.name: getattr(entry.episode, field.name) for field in fields(Episode)}
        return cls(**facts, phase=entry.phase, iteration=entry.iteration)

    def __eq__(self, other: object) -> bool:
        names = (field.name for field in fields(Episode) if field.compare)
        return isinstance(other, Episode) and all(
            getattr(self, name) == getattr(other, name) for name in names
        )

    def __hash__(self) -> int:
        return Episode.__hash__(self)
