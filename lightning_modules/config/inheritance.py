"""Using the settings saved with a model or a dataset as defaults for a command's flags."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from envhub.agents.prompting.play_settings import OWN_TASKS, PlaySettings
from envhub.agents.records.codec import Json
from envhub.integrations.saved_settings import Following, SavedSettings
from envhub.io.redaction import unresolved
from envhub.lightning_modules.models.inherited import inherited_from


def with_inherited(
    args: Sequence[str], config: Mapping[str, Any], following: Following, is_model_built: bool
) -> tuple[list[str], Json]:
    """A command's flags with the saved settings added as defaults, and those settings.

    Args:
        args: The flags, without the command's name.
        config: The config that the flags alone resolve to.
        is_model_built: Whether the module is an object, whose settings no flag can change.
    """
    model = (config.get("model") or {}).get("init_args") or {}
    data = (config.get("data") or {}).get("init_args") or {}
    plays = "path" not in data or data.get("env")
    if following == "none" or not (plays and isinstance(model.get("agent"), dict)):
        return list(args), {}
    saved = inherited_from(model.get("policy"), data.get("path"), following)
    if not saved:
        return list(args), {}
    data_args = _inherited_data_args(saved, data)
    env = data_args.get("env") or data.get("env") or (OWN_TASKS if data.get("tasks") else "")
    hooks = {name: data[name] for name in ("setup", "teardown", "user") if data.get(name)}
    given = (data.get("env_kwargs") or {}) | hooks
    kwargs = saved.env_kwargs(env, given, strict=False) if env else {}
    last = data_args | {f"env_kwargs.{name}": value for name, value in kwargs.items()}
    flags = [*args, *(f"--data.init_args.{key}={_as_argument(v)}" for key, v in last.items())]
    if is_model_built:
        return flags, data_args | kwargs
    model_args = _inherited_model_args(saved, model, env)
    first = {"model": {"class_path": config["model"]["class_path"], "init_args": model_args}}
    shown = model_args.get("agent", {}) | {k: v for k, v in model_args.items() if k != "agent"}
    return [f"--config={_as_argument(first)}", *flags], shown | data_args | kwargs


def _inherited_model_args(saved: SavedSettings, model: Mapping[str, Any], env: str) -> Json:
    overrides = PlaySettings.of_config({"model": {"init_args": model}, "data": {}}).agent
    settings: Json = {"agent": saved.agent(overrides)}
    if model.get("workflow", "") is None and saved.settings.entries_of(env):
        settings["workflow"] = saved.workflow(with_opponents=False)
    if model.get("val_temperature", "") is None:
        settings["val_temperature"] = saved.settings.val_temperature
    return {key: value for key, value in settings.items() if value not in (None, {})}


def _inherited_data_args(saved: SavedSettings, data: Mapping[str, Any]) -> Json:
    """The model's environment, for a config that names none."""
    is_named = any(data.get(key) for key in ("env", "envs", "tasks", "path"))
    if is_named or not (saved.following == "all" and saved.settings.envs):
        return {}
    entry = {key: value for key, value in saved.env().items() if value}
    return {key: entry[key] for key in entry if key != "env"} if "tasks" in entry else entry


def _as_argument(value: object) -> str:
    """The value as a flag's text, with `${` escaped, since in a prompt it is no interpolation."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    escape = r"\\\\${" if isinstance(value, dict | list) else r"\\${"
    return str(unresolved(re.sub(r"\$\{", escape, text)))
