"""Starting from the settings that a model, or a data set, carries. A config overrides each."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from envhub.agents.prompting.agent import Agent
from envhub.agents.prompting.play_settings import OWN_TASKS, PlaySettings, beside
from envhub.agents.records.codec import Json
from envhub.components import from_config
from envhub.integrations.saved_settings import Following, SavedSettings, saved_settings
from envhub.io.redaction import unresolved

USUAL_AGENT = Agent()
"""The default of a module's `agent`, which stands for the one that is inherited."""


def inherited_from(
    policy: object, data_set: str | Path | None = None, following: Following = "all"
) -> SavedSettings | None:
    """A data set's settings come first, since its prompts are the ones that the model learns."""
    if data_set and (played := PlaySettings.read(beside(path := Path(data_set).expanduser()))):
        return SavedSettings(str(path), played, following)
    return saved_settings(policy, following) if isinstance(policy, str) else None


def inherited_agent(given: Agent, saved: SavedSettings | None) -> Agent:
    """For a module that is made in Python."""
    return Agent(**from_config(saved.agent({}))) if saved and given is USUAL_AGENT else given


def with_inherited(
    args: Sequence[str], config: Mapping[str, Any], following: Following
) -> tuple[list[str], Json]:
    """A command's arguments with the inherited settings under them, and those settings.

    Args:
        args: Without the subcommand.
        config: What they amount to by themselves.
    """
    model, data = ((config.get(name) or {}).get("init_args") or {} for name in ("model", "data"))
    plays = "path" not in data or data.get("env")
    if following == "none" or not (plays and isinstance(model.get("agent"), dict)):
        return [*args], {}
    if not (saved := inherited_from(model.get("policy"), data.get("path"), following)):
        return [*args], {}
    of_data = _of_data(saved, data)
    env = of_data.get("env") or data.get("env") or OWN_TASKS * bool(data.get("tasks"))
    given = data.get("env_kwargs") or {}
    kwargs = saved.env_kwargs(env, given, strict=False) if env else {}
    of_model = _of_model(saved, model, env)
    first = {"model": {"class_path": config["model"]["class_path"], "init_args": of_model}}
    # A mapping in a file would replace all of `env_kwargs`, so each argument gets a flag.
    last = of_data | {f"env_kwargs.{name}": value for name, value in kwargs.items()}
    flags = (f"--data.init_args.{key}={_as_argument(value)}" for key, value in last.items())
    shown = of_model.get("agent", {}) | {k: v for k, v in of_model.items() if k != "agent"}
    return [f"--config={_as_argument(first)}", *args, *flags], shown | of_data | kwargs


def _of_model(saved: SavedSettings, model: Mapping[str, Any], env: str) -> Json:
    given = PlaySettings.of_config({"model": {"init_args": model}, "data": {}}).agent
    settings: Json = {"agent": saved.agent(given)}
    if model.get("workflow", "") is None and saved.settings.entries_of(env):
        settings["workflow"] = saved.workflow(with_opponents=False)
    if model.get("val_temperature", "") is None:
        settings["val_temperature"] = saved.settings.val_temperature
    return {key: value for key, value in settings.items() if value not in (None, {})}


def _of_data(saved: SavedSettings, data: Mapping[str, Any]) -> Json:
    """The model's environment, for a config that names none."""
    is_named = any(data.get(key) for key in ("env", "envs", "tasks", "path"))
    if is_named or not (saved.following == "all" and saved.settings.envs):
        return {}
    entry = {key: value for key, value in saved.env().items() if value}
    return {key: entry[key] for key in entry if key != "env"} if "tasks" in entry else entry


def _as_argument(value: object) -> str:
    """In a prompt, `${` is no interpolation."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    escape = r"\\\\${" if isinstance(value, dict | list) else r"\\${"
    return str(unresolved(re.sub(r"\$\{", escape, text)))
