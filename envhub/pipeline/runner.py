"""Running a pipeline's stages, each in a process of its own."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from envhub.components import to_config
from envhub.errors import ConfigError, DataError, EnvHubError, config_errors_of, suggestion
from envhub.io.files import claimed, next_numbered_path
from envhub.io.redaction import unresolved
from envhub.io.terminal import printable
from envhub.pipeline.config import ConfigSource, read_config
from envhub.pipeline.planner import StagePlanner
from envhub.pipeline.stages import Stage
from envhub.pipeline.state import ENDPOINT_RUN, PipelineState
from envhub.processes.jobs import ChildStopped, run_in_child


def run_pipeline(
    config: ConfigSource,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    stages: Sequence[str] | None = None,
    dry_run: bool = False,
) -> dict[str, Path]:
    """Run the stages that are unfinished or out of date, as `envhub pipeline` does.

    Args:
        config: A YAML file's path, or a dict with the same keys.
        overrides: Changes to the config, as `{"stages.rl.trainer.max_steps": 10}` or as a list of
            the texts that `--set` takes.
        stages: Run only these stages. The stages that they depend on must be finished.
        dry_run: Only check the settings, and print what would run.

    Returns:
        By name, the path of each selected stage's result: an episode store, a dataset, a model's
        folder or a `report.json`.
    """
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={json.dumps(to_config(value))}" for key, value in overrides.items()]
    pipeline = read_config(config, overrides)
    root = Path(pipeline.folder).expanduser()
    planner = StagePlanner(pipeline, root)
    planned = [planner.stage(entry) for entry in pipeline.entries()]
    chosen = _choose(planned, stages)
    for stage in chosen:
        with config_errors_of(f"stage {stage.name}"):
            stage.check([str(other.output) for other in planned])
    with nullcontext() if dry_run else claimed(root / ".lock", "pipeline", "choose another folder"):
        state = PipelineState(root)
        stale = list[Stage]()
        for stage in planned[: planned.index(chosen[-1]) + 1]:
            waits_for = next((other for other in stale if stage.reads_from(other)), None)
            if not waits_for and _is_finished(stage, state, is_chosen=stage in chosen):
                _say(f"{stage.name}: up to date")
                if "sources" not in state.stages[stage.name]:
                    state.stages[stage.name]["sources"] = state.sources(stage)
            elif dry_run or stage not in chosen:
                stale.append(stage)
                _say(f"{stage.name}: {'would run' if stage in chosen else 'left out'}")
            elif waits_for:
                raise ConfigError(
                    f"stage {stage.name} needs {waits_for.name}, which is not finished or has "
                    "changed: add it to --stages"
                )
            else:
                _run(stage, state, root, pipeline.retries)
        if not dry_run:
            if chosen[-1] is planned[-1]:
                state.runs += 1
            state.save()
            _say(f"The last stage's result is {chosen[-1].output}")
    return {stage.name: stage.output for stage in chosen}


def _choose(stages: list[Stage], names: Sequence[str] | None) -> list[Stage]:
    """The stages with these names, or all. The name of rounds stands for every stage in them."""
    if not names:
        return stages
    known = [stage.name for stage in stages]
    wanted = set[str]()
    for name in (names if isinstance(names, str) else ",".join(names)).split(","):
        found = [other for other in known if f"{other}/".startswith(f"{name}/")]
        if not found:
            hint = suggestion(name, known)
            raise ConfigError(f"there is no stage {name!r}.{hint} They are: {', '.join(known)}")
        wanted.update(found)
    return [stage for stage in stages if stage.name in wanted]


def _is_finished(stage: Stage, state: PipelineState, is_chosen: bool) -> bool:
    is_done = state.stages.get(stage.name, {}).get("finished") and stage.output.exists()
    if not is_done or _has_faults(stage):
        return False
    changes = state.changes(stage)
    if not is_chosen:  # a stage that was left out may keep what an endpoint gave it
        changes.discard(ENDPOINT_RUN)
    return not changes


def _has_faults(stage: Stage) -> bool:
    if stage.kind != "eval":
        return False
    try:
        report = json.loads(stage.output.read_bytes())
        return any(entry["faults"] for entry in report["checkpoints"])
    except (OSError, ValueError, LookupError, TypeError):  # the evaluation writes it again
        return True


def _run(stage: Stage, state: PipelineState, root: Path, retries: int) -> None:
    if stage.name not in state.stages and stage.folder.exists():
        raise ConfigError(f"{stage.folder} is in the way, and is not from this pipeline")
    # An evaluation works out for itself which of its results still hold.
    if stage.name in state.stages and stage.kind != "eval":
        changes = state.changes(stage)
        if changes == {ENDPOINT_RUN}:
            why = "the weights behind its endpoint may have changed, as no endpoint_version is set"
            _set_aside(stage, root, why)
        elif changes:
            _set_aside(stage, root, f"{' and '.join(sorted(changes - {ENDPOINT_RUN}))} changed")
    inputs = {"fingerprint": state.fingerprint(stage), "sources": state.sources(stage)}
    state.record(stage, **inputs, finished=False)
    started = time.monotonic()
    _attempt(stage, retries)
    seconds = round(time.monotonic() - started, 1)
    state.record(stage, **inputs, finished=True, seconds=seconds)
    _say(f"{stage.name}: finished in {seconds:.0f} s")


def _attempt(stage: Stage, retries: int) -> None:
    """Run a stage in a child process, again after any failure other than a wrong setting."""
    for attempt in range(retries + 1):
        _say(f"{stage.name}: {'trying again' if attempt else 'running'}")
        try:
            with config_errors_of(f"stage {stage.name}"):
                run_in_child(stage.run)
            return
        except ChildStopped:
            with suppress(OSError):  # after SIGHUP there is no terminal
                _say("Stopped. Run the same command to go on from here.")
            raise
        except ConfigError:
            raise
        except EnvHubError as error:
            print(f"error: {printable(unresolved(str(error)))}", file=sys.stderr, flush=True)
            if attempt == retries:
                advice = "Run the same command to go on from there"
                raise EnvHubError(f"stage {stage.name} failed. {advice}") from error


def _set_aside(stage: Stage, root: Path, why: str) -> None:
    if stage.folder.exists():
        place = next_numbered_path(root / "previous" / stage.name)
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            stage.folder.rename(place)
        except OSError as error:
            raise DataError(f"can't move {stage.folder} to {place}: {error.strerror}") from error
        _say(f"{stage.name}: {why}. The old result is in {place}")


def _say(text: str) -> None:
    print(text, flush=True)
