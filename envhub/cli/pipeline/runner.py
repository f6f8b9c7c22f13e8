"""Running a pipeline's stages, each in a process of its own."""

import copy
import ctypes
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import yaml

from envhub.agents import Agent
from envhub.cli.options import agent_settings
from envhub.cli.pipeline.config import PipelineConfig
from envhub.cli.pipeline.stages import FIT_CONFIG, Stage, StagePlanner, naming
from envhub.cli.pipeline.state import RUN, PipelineState
from envhub.cli.players import workflow_maker
from envhub.errors import ConfigError, DataError, EnvHubError, suggestion
from envhub.io.files import claimed, free_place_in, remove_drafts, write_text
from envhub.io.redaction import unresolved
from envhub.processes.signals import STOP_SIGNALS

_PR_SET_PDEATHSIG = 1
_WRONG_SETTING = 2
_STOPPED = [128 + number for number in STOP_SIGNALS]


def run_pipeline(config: PipelineConfig, names: Sequence[str] | None, dry_run: bool) -> None:
    flow = StagePlanner(config)
    root = Path(config.folder).expanduser()
    stages = [flow.stage(entry) for entry in config.entries()]
    chosen = _choose(stages, names)
    for stage in chosen:
        with naming(stage.name):
            _check(stage, stages)
    with nullcontext() if dry_run else claimed(root / ".lock", "pipeline", "choose another folder"):
        state = PipelineState(root)
        stale = list[Stage]()
        for stage in stages[: stages.index(chosen[-1]) + 1]:
            waits_for = next((s for s in stale if s in _needs(stage, stages)), None)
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
                _run(stage, state, root, config.retries)
        if not dry_run:
            state.runs += chosen[-1] is stages[-1]
            state.save()
    if not dry_run:
        _say(f"The last stage's result is {chosen[-1].output}")


def _choose(stages: Sequence[Stage], names: Sequence[str] | None) -> list[Stage]:
    """The name of rounds stands for all stages in them."""

    def named(name: str) -> list[Stage]:
        if not (found := [s for s in stages if f"{s.name}/".startswith(f"{name}/")]):
            known = [stage.name for stage in stages]
            hint = suggestion(name, known)
            raise ConfigError(f"there is no stage {name!r}.{hint} They are: {', '.join(known)}")
        return found

    wanted = [s for given in names or () for name in given.split(",") for s in named(name)]
    return [stage for stage in stages if stage in wanted or not names]


def _needs(stage: Stage, stages: Sequence[Stage]) -> list[Stage]:
    """Those in whose folders its settings name something."""
    texts = stage.texts
    earlier = stages[: stages.index(stage)]
    return [s for s in earlier if any(str(s.folder / "_")[:-1] in text for text in texts)]


def _check(stage: Stage, stages: Sequence[Stage]) -> None:
    """Refuse now what would otherwise fail hours later."""
    if not stage.trains:
        options = stage.options()
        Agent(**agent_settings(options))
        if words := getattr(options, "workflow", None):
            workflow_maker(options, words)
        return
    from envhub.lightning_modules.cli.main import TrainingCLI
    from envhub.lightning_modules.cli.process import prepare_command

    prepare_command()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").touch()  # it stands in for the models that are yet to come
        settings = copy.deepcopy(stage.settings)
        model = settings["model"]["init_args"]
        if any(model["policy"] == str(other.output) for other in stages):
            model["policy"] = scratch
        Path(scratch, FIT_CONFIG).write_text(yaml.safe_dump(unresolved(settings)))
        TrainingCLI([f"--config={Path(scratch, FIT_CONFIG)}", *stage.shared_flags], run=False)


def _fit_config(stage: Stage) -> str:
    return yaml.safe_dump(unresolved(stage.settings), sort_keys=False, allow_unicode=True)


def _is_finished(stage: Stage, state: PipelineState, is_chosen: bool) -> bool:
    """A stage that was left out of `--stages` may keep what an endpoint gave it."""
    known = state.stages.get(stage.name, {})
    if not (known.get("finished") and stage.output.exists()) or _has_faults(stage):
        return False
    return not _what_changed(stage, state) - ({RUN} if not is_chosen else set())


def _has_faults(stage: Stage) -> bool:
    if stage.kind != "eval":
        return False
    try:
        return any(
            entry["faults"] for entry in json.loads(stage.output.read_bytes())["checkpoints"]
        )
    except (OSError, ValueError, LookupError, TypeError):  # the evaluation writes it again
        return True


def _what_changed(stage: Stage, state: PipelineState) -> set[str]:
    known = state.stages[stage.name]
    if known.get("fingerprint") != state.fingerprint(stage):
        return {"its inputs or settings"}
    before = known.get("sources", {})
    return {name for name, now in state.sources(stage).items() if before.get(name, now) != now}


def _run(stage: Stage, state: PipelineState, root: Path, retries: int) -> None:
    if stage.name not in state.stages and stage.folder.exists():
        raise ConfigError(f"{stage.folder} is in the way, and is not from this pipeline")
    # An evaluation tells for itself which of its results still hold.
    if stage.name in state.stages and stage.kind != "eval":
        if (changed := _what_changed(stage, state)) == {RUN}:
            why = "the weights behind its endpoint may have changed, as no endpoint_version is set"
            _set_aside(stage, root, why)
        elif changed:
            _set_aside(stage, root, f"{' and '.join(sorted(changed - {RUN}))} changed")
    facts = {"fingerprint": state.fingerprint(stage), "sources": state.sources(stage)}
    state.note(stage, **facts, finished=False)
    started = time.monotonic()
    for attempt in range(retries + 1):
        _say(f"{stage.name}: {'trying again' if attempt else 'running'}")
        if not (status := _call([*stage.command(), *_prepare(stage)])):
            seconds = round(time.monotonic() - started, 1)
            state.note(stage, **facts, finished=True, seconds=seconds)
            return _say(f"{stage.name}: finished in {seconds:.0f} s")
        if status == _WRONG_SETTING:
            raise ConfigError(f"stage {stage.name} refused its settings")
    how = f"was killed by signal {-status}" if status < 0 else "failed"
    raise EnvHubError(f"stage {stage.name} {how}. Run the same command to go on from there")


def _prepare(stage: Stage) -> list[str]:
    """Ready its folder for an attempt, and return any flags with which that resumes."""
    if stage.kind == "rollout":
        return ["--resume"]
    if stage.kind == "dataset":  # a killed build's are as large as its output
        remove_drafts(stage.folder / "*")
    if not stage.trains:
        return []
    write_text(stage.folder / FIT_CONFIG, _fit_config(stage))
    return ["--ckpt_path=last"]


def _set_aside(stage: Stage, root: Path, why: str) -> None:
    if stage.folder.exists():
        place = free_place_in(root / "previous" / stage.name)
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            stage.folder.rename(place)
        except OSError as error:
            raise DataError(f"can't move {stage.folder} to {place}: {error.strerror}") from error
        _say(f"{stage.name}: {why}. The old result is in {place}")


def _call(arguments: Sequence[str]) -> int:
    """A signal is passed on, so that the stage can save its work. Then it ends the pipeline."""
    received = list[int]()

    def pass_on(number: int, frame: object) -> None:
        received.append(number)
        process.send_signal(number)

    process = subprocess.Popen(
        [sys.executable, "-m", __package__, *unresolved([*arguments])],
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # or a terminal's Ctrl-C would reach it twice
        preexec_fn=_die_with_parent if sys.platform == "linux" else None,
    )
    heeded = (number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN)
    earlier = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        status = process.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if received or status in _STOPPED:
        with suppress(OSError):  # after SIGHUP there is no terminal
            _say("Stopped. Run the same command to go on from here.")
        raise SystemExit(128 + received[0] if received else status)
    return status


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _say(text: str) -> None:
    print(text, flush=True)
