"""The statistics of a dataset build."""

from collections import Counter
from dataclasses import dataclass, field

from envhub.agents.records.codec import Json
from envhub.integrations.datasets.recordings import Recording

VERSION = 1


@dataclass(kw_only=True)
class BuildStats:
    """What a build read, wrote and skipped. Written and skipped steps sum to `total_steps`.

    Attributes:
        skipped: How many steps were left out, for each reason.
        successful_steps: The steps read whose reply was well formed, and whose action ran.
        written_pairs: The preference pairs in both files. Each is two episodes.
        val_steps: The written steps that went to the validation file.
        total_output_samples: The rows of both files.
        notes: Remarks for the user, such as which files were skipped.
    """

    total_trajectories: int = 0
    empty_trajectories: int = 0
    written_trajectories: int = 0
    written_pairs: int = 0
    total_steps: int = 0
    successful_steps: int = 0
    written_steps: int = 0
    val_steps: int = 0
    total_output_samples: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    action_type_counts: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def count_input(self, recording: Recording) -> None:
        self.total_trajectories += 1
        self.empty_trajectories += 0 if recording.steps else 1
        self.total_steps += len(recording.steps)
        self.successful_steps += sum(step.success for step in recording.steps)
        self.action_type_counts.update(s.action_type for s in recording.steps if s.action_type)

    def to_json(self) -> Json:
        return {
            "version": VERSION,
            **vars(self),
            "failed_steps": self.total_steps - self.successful_steps,
            "skipped_steps": self.skipped.total(),
            "avg_steps_per_trajectory": self.total_steps / max(self.total_trajectories, 1),
        }
