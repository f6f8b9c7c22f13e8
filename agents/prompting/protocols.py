"""Named ways to draw the tasks of a score, such as a paper's."""

from dataclasses import asdict, dataclass

from envhub.agents.records.codec import Json
from envhub.validation import PositiveInt, validated


@dataclass(frozen=True, kw_only=True)
@validated
class EvalProtocol:
    """A way to score a model, which a run reports beside its held-out score and never as that.

    Unlike a validation split, it may include training tasks. Its label then says so.

    Attributes:
        label: What every report calls it.
        split: The split from which each validation draws its tasks anew.
        tasks: How many tasks are drawn.
        env: If the run has several environments, the name of the one that it plays.
    """

    label: str
    split: str
    tasks: PositiveInt = 128
    env: str | None = None

    def saved(self, includes_training: bool) -> Json:
        """The protocol as a saved model lists it, with the label that its scores must carry."""
        caveat = " (not held out: it includes training tasks)" if includes_training else ""
        fields = {name: value for name, value in asdict(self).items() if name != "env"}
        return fields | {"label": self.label + caveat}
