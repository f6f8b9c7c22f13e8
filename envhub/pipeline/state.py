"""Which stages are finished, and with what inputs: a pipeline's `pipeline.json`."""

import json
from pathlib import Path
from typing import Any

from envhub.errors import DataError, describe
from envhub.integrations.evaluation.reuse import has_unknown_weights
from envhub.io.files import write_text
from envhub.pipeline.fingerprints import Fingerprints, short_hash
from envhub.pipeline.sources import hub_revisions
from envhub.pipeline.stages import Stage

VERSION = 1
ENDPOINT_RUN = "the run that asked the endpoint"


class PipelineState:
    """The content of `pipeline.json`, and the digests that decide whether a stage is up to date.

    Attributes:
        stages: For each stage that has begun, its `fingerprint`, `sources` and `finished`.
        runs: How often the pipeline has come to its end.
    """

    def __init__(self, root: Path) -> None:
        self.path = root / "pipeline.json"
        self.stages: dict[str, dict[str, Any]] = {}
        self.runs = 0
        self._fingerprints = Fingerprints(root, {})
        try:
            if self.path.exists():
                saved = json.loads(self.path.read_bytes())
                if saved["version"] > VERSION:
                    raise DataError(f"{self.path} has a newer format: upgrade EnvHub to read it")
                self.stages = {name: dict(stage) for name, stage in saved["stages"].items()}
                self._fingerprints.digests = dict(saved["digests"])
                self.runs = int(saved.get("runs", 0))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError(f"{self.path} is damaged ({describe(error)}): move it away") from error

    def record(self, stage: Stage, **entry: Any) -> None:
        self.stages[stage.name] = entry
        self.save()

    def save(self) -> None:
        saved = {"version": VERSION, "stages": self.stages, "runs": self.runs}
        saved["digests"] = self._fingerprints.digests
        write_text(self.path, json.dumps(saved, indent=2) + "\n")

    def changes(self, stage: Stage) -> set[str]:
        """What has changed since the stage last began, each as words for a message."""
        entry = self.stages[stage.name]
        if entry.get("fingerprint") != self.fingerprint(stage):
            return {"its inputs or settings"}
        before = entry.get("sources", {})
        return {name for name, now in self.sources(stage).items() if before.get(name, now) != now}

    def fingerprint(self, stage: Stage) -> str:
        """A digest of a stage's settings, and of the content of the files that they name."""
        return self._fingerprints.of_settings(stage.kind, stage.settings)

    def sources(self, stage: Stage) -> dict[str, object]:
        """What else a stage depends on, as far as that can be found out now.

        Nothing shows whether the weights behind an endpoint have changed. So their result serves
        until the pipeline has come to its end, and no longer.
        """
        code = self._fingerprints.of_code(stage.settings)
        sources: dict[str, object] = {"your code": code, **hub_revisions(stage)}
        sources["the shared settings"] = short_hash(_override_flags(stage))
        if stage.kind in ("rollout", "eval") and has_unknown_weights(stage.episode_settings()):
            sources[ENDPOINT_RUN] = self.runs
        return sources


def _override_flags(stage: Stage) -> list[str]:
    """A stage's overrides, written as flags. Stored digests depend on this spelling."""
    flags = []
    for key, value in stage.overrides.items():
        name = key if stage.trains else key.replace("_", "-")
        flags.append(f"--{name}={value if key == 'saved_settings' else json.dumps(value)}")
    return flags
