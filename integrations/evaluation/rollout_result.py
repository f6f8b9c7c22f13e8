"""What `evaluate` and `collect` return, and how it is printed."""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from envhub.agents import EnvPool
from envhub.agents.records.episodes import Outcome
from envhub.agents.scoring.summaries import Summary, SummaryBuilder
from envhub.errors import Fault
from envhub.integrations.evaluation.splits import split_name
from envhub.io.terminal import printable


@dataclass(frozen=True, kw_only=True)
class RolloutResult(Summary):
    """A `Summary` of the episodes that ran. As text, it is the table that the commands print.

    Attributes:
        first_errors: The error of the first episode that `failed`, and of the first `fault`.
        stored: For a collection, how many episodes it kept.
        protocol: The label of the protocol that chose the tasks, if one did.
    """

    env: str
    split: str
    first_errors: dict[Outcome, str]
    stored: int | None = None
    protocol: str = ""

    @classmethod
    def of(cls, totals: SummaryBuilder, envs: EnvPool) -> Self:
        figures = vars(totals.summary())
        errors = totals.first_errors
        return cls(**figures, env=envs.env, split=split_name(envs), first_errors=errors)

    def as_dict(self) -> dict[str, Any]:
        """The figures as plain data, as `--json` prints them."""
        figures = {"env": self.env, "split": self.split, "protocol": ""} | asdict(self)
        if not self.protocol:
            del figures["protocol"]
        del figures["first_errors"]
        if self.stored is None:
            del figures["stored"]
        return figures

    def show(self, as_json: bool = False) -> None:
        """Print the figures, and on standard error any errors and warnings."""
        print(json.dumps(self.as_dict()) if as_json else self, flush=True)
        print_first_errors(self.first_errors)
        if self.cut_off:
            advice = "--max-tokens sets that limit"
            print(f"{self.cut_off:.1%} of the replies were cut off: {advice}.", file=sys.stderr)

    def raise_for_faults(self) -> None:
        """Raise a `Fault` if an infrastructure error ended any episode."""
        if self.faults:
            raise Fault(
                f"{self.faults} of {self.episodes} episodes faulted, and count as unsolved. "
                "With --report (compare in Python), a rerun plays only those again"
            )

    def __str__(self) -> str:
        figures = self.as_dict()
        del figures["task_types"], figures["roles"], figures["look_ahead"], figures["info"]
        if self.look_ahead:
            caveat = "it saw the scores of futures that it did not play"
            figures["look_ahead"] = f"{self.look_ahead}: {caveat}"
        else:
            del figures["model_calls"]
        lines = [f"{name:<12} {_cell(value)}" for name, value in figures.items()]
        for heading, parts in (("type", self.task_types), ("role", self.roles)):
            if parts:
                lines.append(f"success by {heading}")
            for name, part in parts.items():
                width = max(map(len, parts))
                lines.append(f"  {name:<{width}}  {part.success:.3f} of {part.episodes}")
        width = max(map(len, self.info), default=0)
        lines += ["info"] if self.info else []
        for name, number in self.info.items():
            lines.append(f"  {name:<{width}}  last {number.last:.4g}  mean {number.mean:.4g}")
        return printable("\n".join(lines))


def print_first_errors(errors: Mapping[Outcome, str], checkpoint: str = "") -> None:
    """Print the first failure's and the first fault's error on standard error."""
    whose = f" of {checkpoint}" if checkpoint else ""
    for outcome, error in errors.items():
        noun = "fault" if outcome == "fault" else "failure"
        print(printable(f"The first {noun}{whose}: {error}"), file=sys.stderr)


def _cell(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{count} {reason}" for reason, count in value.items())
    return f"{value:.3f}" if isinstance(value, float) else str(value)
