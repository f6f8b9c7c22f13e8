"""Named players: reading their file, and putting each one's settings over the shared settings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from envhub.errors import ConfigError, ModelError, describe
from envhub.integrations.evaluation.settings import CompareSettings
from envhub.integrations.settings.groups import PlayerChoice, PromptSettings, SamplingSettings
from envhub.io.files import read_settings_file
from envhub.io.yaml_text import load_sections

_OF_A_MODEL = {
    *("model", "endpoint", "api_key_env"),
    *PromptSettings.model_fields,
    *SamplingSettings.model_fields,
}
_OWN = {
    *("endpoint_version", "concurrency", "timeout", "retries"),
    *PlayerChoice.model_fields,
    *_OF_A_MODEL,
}


def settings_by_player(shared: CompareSettings) -> dict[str, CompareSettings]:
    """The whole settings of each of `shared.players`, by name."""
    players = shared.players
    where = "players"
    if isinstance(players, str):
        where = players
        players = _read(players)
    if not (isinstance(players, Mapping) and players):
        raise ConfigError(f"{where} must have each player's name, and its settings under the name")
    if not all(name.strip() for name in players):
        raise ConfigError(f"{where} has a player without a name")
    settings = {}
    for name, own in players.items():
        with naming(name):
            settings[name] = _over(shared, {} if own is None else own)
    return settings


@contextmanager
def naming(player: str | None) -> Iterator[None]:
    """Have an error about a setting or a model name its player, if there is one."""
    try:
        yield
    except (ConfigError, ModelError) as error:
        if player is None:
            raise
        kind = ConfigError if isinstance(error, ConfigError) else ModelError
        raise kind(f"player {player!r}: {error}") from error


def _read(path: str) -> Any:
    try:
        return load_sections(read_settings_file(Path(path).expanduser(), path))
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"can't read {path} as text: save it as UTF-8") from error
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"can't read the players in {path}: {describe(error)}") from error


def _over(shared: CompareSettings, own: object) -> CompareSettings:
    """A player's own settings, with those shared settings that can apply to it."""
    if not (isinstance(own, Mapping) and all(isinstance(key, str) for key in own)):
        raise ConfigError("its settings go under its name, as in `model: NAME` or `player: expert`")
    for name in own:
        if name in CompareSettings.model_fields and name not in _OWN:
            raise ConfigError(f"`{name}` is the same for all players: give it outside the players")
    left_out = {"players"}
    if own.get("player"):
        left_out |= _OF_A_MODEL
    if own.get("model") is not None:
        left_out.add("player")
    if own.get("endpoint", shared.endpoint) != shared.endpoint:
        left_out.add("api_key_env")  # a key goes only to the endpoint that it was given with
    inherited = {name: getattr(shared, name) for name in shared.model_fields_set - left_out}
    values = inherited | dict(own)
    is_nobody = values.get("player") is None and values.get("model") is None
    if is_nobody and own.keys() <= _OWN:  # a misspelled key gets a better error
        raise ConfigError("give it a `model`, or a scripted `player`")
    return CompareSettings(**values)
