"""One stage of a pipeline: its settings, how they are checked, and the function that runs it."""

import copy
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from envhub.agents import Agent
from envhub.comparison import CompareSettings, compare
from envhub.integrations.datasets.build_job import BuildJob
from envhub.integrations.evaluation import CollectSettings, collect
from envhub.io.files import clean_up_drafts, write_text
from envhub.io.redaction import unresolved
from envhub.processes.startup import escape_unencodable_output, lasting_imports
from envhub.provenance import texts_in

OUTPUTS = {"rollout": "episodes.sqlite", "dataset": "samples.jsonl", "eval": "report.json"}
"""The result in the folder of each kind of stage. A training stage's result is `model`."""


@dataclass(frozen=True)
class Stage:
    """One step of a pipeline, with a folder of its own.

    Attributes:
        settings: Its settings as plain data, from which its fingerprint is computed. For a
            training stage, they are the config of `fit`.
        overrides: Further settings by their dotted keys, which follow from what all stages share.
    """

    name: str
    kind: str
    folder: Path
    settings: dict[str, Any]
    overrides: dict[str, Any] = field(default_factory=dict)

    @property
    def trains(self) -> bool:
        return self.kind not in OUTPUTS

    @property
    def output(self) -> Path:
        return self.folder / OUTPUTS.get(self.kind, "model")

    def reads_from(self, other: "Stage") -> bool:
        """Whether its settings name something in the other stage's folder."""
        return any(f"{other.folder}{os.sep}" in text for text in texts_in(self.settings))

    def episode_settings(self) -> CollectSettings | CompareSettings:
        """The typed settings of a `rollout` or `eval` stage."""
        values = self.settings | self.overrides
        values["env_kwargs"] = values.pop("set", None)
        values.pop("json", None)
        if self.kind == "rollout":
            values["resume"] = True
            return CollectSettings(**values)
        return CompareSettings(**values)

    def check(self, planned_outputs: Sequence[str]) -> None:
        """Raise at once for a setting that would otherwise fail hours later.

        Args:
            planned_outputs: The paths that other stages have yet to write.
        """
        if self.kind == "dataset":
            BuildJob(**self.settings).with_config().build_settings()
        elif self.trains:
            self._check_training(planned_outputs)
        else:
            settings = self.episode_settings()
            Agent(**settings.agent_arguments())
            if settings.workflow:
                settings.workflow_maker(settings.workflow)

    def run(self) -> None:
        """Run the stage, or continue it, and print its result. This needs a process of its own."""
        escape_unencodable_output()
        if self.kind == "dataset":
            clean_up_drafts(self.folder)  # a killed build's drafts are as large as its output
            BuildJob(**self.settings).run()
        elif self.trains:
            self._train()
        else:
            self._play()

    def _play(self) -> None:
        as_json = bool(self.settings.get("json"))
        settings = self.episode_settings()
        if isinstance(settings, CollectSettings):
            collect(settings).show(as_json)
        else:
            comparison = compare(settings)
            comparison.show(as_json)
            comparison.raise_for_faults()

    def _train(self) -> None:
        with lasting_imports():
            from envhub.integrations.transformers.hardware import prepare_process
            from envhub.lightning_modules import fit

        prepare_process()
        config = self.folder / "fit.yaml"
        text = yaml.safe_dump(unresolved(self.settings), sort_keys=False, allow_unicode=True)
        write_text(config, text)
        fit(config, self.overrides, ckpt_path="last")

    def _check_training(self, planned_outputs: Sequence[str]) -> None:
        from envhub.lightning_modules import check_config

        with tempfile.TemporaryDirectory() as scratch:
            settings = copy.deepcopy(self.settings)
            model = settings["model"]["init_args"]
            if model["policy"] in planned_outputs:
                Path(scratch, "config.json").touch()  # it stands in for the model to come
                model["policy"] = scratch
            check_config(unresolved(settings), self.overrides)
