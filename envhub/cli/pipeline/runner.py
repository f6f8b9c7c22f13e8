"""Running a pipeline's stages, each in a process of its own."""

import ctypes
import itertools
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import yaml

from envhub.agents import Agent
from envhub.cli.options import agent_settings
from envhub.cli.pipeline.config import Config
from envhub.cli.pipeline.stages import FIT_CONFIG, Flow, Stage, naming
from envhub.cli.pipeline.state import State
from envhub.cli.players import workflow_maker
from envhub.errors import ConfigError, DataError, EnvHubError, suggestion
from envhub.files import claimed, recover, remove_drafts, write_text

_PR_SET_PDEATHSIG = 1
_WRONG_SETTING, _STOPPED = 2, (128 + signal.SIGINT, 128 + signal.SIGTERM)


def run_pipeline(config: Config, names: Sequence[str] | None, dry_run: bool) -> None:
    flow, root = Flow(config), Path(config.folder).expanduser()
    stages = [flow.stage(entry) for entry in config.entries()]
    chosen = _choose(stages, names)
    for stage in chosen:
        with naming(stage.name):
            _check(stage, stages)
    with nullcontext() if dry_run else claimed(root / ".lock", "pipeline", "choose another folder"):
        state, stale = State(root), list[Stage]()
        for stage in stages[: stages.index(chosen[-1]) + 1]:
            waits_for = next((s for s in stale if s in _needs(stage, stages)), None)
            if not waits_for and _is_finished(stage, state):
                _say(f"{stage.name}: up to date")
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
    texts, earlier = stage.texts, stages[: stages.index(stage)]
    return [s for s in earlier if any(str(s.folder / "_")[:-1] in text for text in texts)]


def _check(stage: Stage, stages: Sequence[Stage]) -> None:
    """Refuse now what would otherwise fail hours later."""
    if not stage.trains:
        options = stage.options()
        Agent(**agent_settings(options))
        if words := getattr(options, "workflow", None):
            workflow_maker(options, words)
        return
    from envhub.lightning_modules.cli import TrainingCLI
    from envhub.lightning_modules.process import prepare_command

    prepare_command()
    text = _fit_config(stage)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").touch()  # it stands in for the models that are yet to come
        settings = yaml.safe_load(text)
        model = settings["model"]["init_args"]
        if any(model["policy"] == str(other.output) for other in stages):
            model["policy"] = scratch
        Path(scratch, FIT_CONFIG).write_text(yaml.safe_dump(settings))
        TrainingCLI([f"--config={Path(scratch, FIT_CONFIG)}"], run=False)


def _fit_config(stage: Stage) -> str:
    return yaml.safe_dump(stage.settings, sort_keys=False, allow_unicode=True)


def _is_finished(stage: Stage, state: State) -> bool:
    known = state.stages.get(stage.name, {})
    is_whole = known.get("finished", False) and stage.output.exists()
    return bool(is_whole and known.get("fingerprint") == state.fingerprint(stage))


def _run(stage: Stage, state: State, root: Path, retries: int) -> None:
    facts = {"fingerprint": state.fingerprint(stage), "code": state.code(stage)}
    known = state.stages.get(stage.name)
    if known is None and stage.folder.exists():
        raise ConfigError(f"{stage.folder} is in the way, and is not from this pipeline")
    # An evaluation tells for itself which of its results still hold, but sees no change of code.
    key = "code" if stage.kind == "eval" else "fingerprint"
    if known and known.get(key, []) != facts[key]:
        _set_aside(stage, root)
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
    if stage.kind == "rollout":  # the same episodes are played again, and would be there twice
        for path in stage.folder.glob(f"{stage.output.name}*"):
            path.unlink()
    if stage.kind == "dataset":  # a killed build's are as large as its output
        remove_drafts(stage.folder / "*")
    if not stage.trains:
        return []
    write_text(stage.folder / FIT_CONFIG, _fit_config(stage))
    recover(last := stage.folder / "checkpoints" / "last.ckpt")
    return ["--ckpt_path=last"] * last.exists()


def _set_aside(stage: Stage, root: Path) -> None:
    if stage.folder.exists():
        places = (root / "previous" / stage.name / str(number) for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            stage.folder.rename(place)
        except OSError as error:
            raise DataError(f"can't move {stage.folder} to {place}: {error.strerror}") from error
        _say(f"{stage.name}: its inputs or settings have changed. The old result is in {place}")


def _call(arguments: Sequence[str]) -> int:
    """A signal is passed on, so that the stage can save its work. Then it ends the pipeline."""
    received = list[int]()

    def pass_on(number: int, frame: object) -> None:
        received.append(number)
        process.send_signal(number)

    process = subprocess.Popen(
        [sys.executable, "-m", "envhub", *arguments],
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # or a terminal's Ctrl-C would reach it twice
        preexec_fn=_die_with_parent if sys.platform == "linux" else None,
    )
    earlier = {n: signal.signal(n, pass_on) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        status = process.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if received or status in _STOPPED:
        _say("Stopped. Run the same command to go on from here.")
        raise SystemExit(128 + received[0] if received else status)
    return status


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _say(text: str) -> None:
    print(text, flush=True)
