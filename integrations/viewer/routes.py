"""What the viewer answers at each address."""

import json
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import NamedTuple

from envhub.agents import EpisodeStore
from envhub.agents.storage.store import StoreEntry
from envhub.errors import ConfigError, EnvHubError
from envhub.integrations.evaluation.reports.charts import training_charts
from envhub.integrations.evaluation.reports.curves import read_curves
from envhub.integrations.evaluation.reports.page import look
from envhub.integrations.viewer.listing import EpisodeQuery, group_of, page_of, phases_of
from envhub.integrations.viewer.subject import ViewedFiles
from envhub.integrations.viewer.tree import tree_of
from envhub.integrations.viewer.turns import episode_json, in_order, prompt_json

Query = Mapping[str, str]

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_PICTURES = ("image/png", "image/jpeg", "image/webp", "image/gif")
_OWN_FILES = "script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'"
_NO_SCRIPT = "style-src 'unsafe-inline'; img-src data:"


class NotFound(EnvHubError):
    """An address names nothing."""


class Answer(NamedTuple):
    """`allowed` is what the browser may load for it, as in a content security policy."""

    body: bytes
    media_type: str
    allowed: str = _OWN_FILES


def is_public(path: str) -> bool:
    """Whether it is a script, style or icon. These hold nothing of a run, and need no token."""
    return path.endswith((".js", ".css", ".svg"))


def answer(subject: ViewedFiles, path: str, query: Query) -> Answer:
    name = path.removeprefix("/") or "index.html"
    static = {file.name: file for file in (files(__package__) / "static").iterdir()}
    if name in static:
        return Answer(static[name].read_bytes(), _TYPES[name.rpartition(".")[2]])
    if name == "look.css":
        return Answer(look().encode(), _TYPES["css"])
    if name == "report.html" and (report := subject.report):
        return Answer(report.read_bytes(), _TYPES["html"], _NO_SCRIPT)
    if name == "api/overview":
        return as_json(_overview(subject))
    if name == "api/curves":
        return as_json(training_charts(read_curves(file)) if (file := subject.metrics) else {})
    if name not in _OF_A_STORE:
        raise NotFound(f"there is nothing at {path}")
    stores = subject.stores
    if not (chosen := stores.get(query.get("store") or next(iter(stores), ""))):
        raise NotFound(f"{subject.name} has no such episodes")
    with EpisodeStore(chosen, read_only=True) as store:
        return _OF_A_STORE[name](store, query)


def as_json(data: object) -> Answer:
    # A browser refuses NaN and Infinity, which a diverged run may have stored. They become text.
    plain = json.loads(json.dumps(data), parse_constant=str)
    return Answer(json.dumps(plain).encode(), "application/json")


def _overview(subject: ViewedFiles) -> dict[str, object]:
    """`changes` differs whenever a file has been written, so the page asks again only then."""
    stores = subject.stores
    metrics = subject.metrics
    changes = [
        (s.st_mtime_ns, s.st_size) for p in (*stores.values(), metrics) if p and (s := p.stat())
    ]
    return {
        "name": subject.name,
        "stores": [*stores],
        "has_curves": bool(metrics),
        "has_report": bool(subject.report),
        "changes": str(changes),
    }


def _episodes(store: EpisodeStore, query: Query) -> Answer:
    iteration = _number(query, "iteration") if query.get("iteration") else None
    task, outcome, phase = (query.get(name, "") for name in ("task", "outcome", "phase"))
    page = _number(query, "page") if query.get("page") else 1
    found = page_of(store, EpisodeQuery(task, outcome, phase, iteration), page)
    return as_json(found | {"phases": phases_of(store)})


def _episode(store: EpisodeStore, query: Query) -> Answer:
    return as_json(episode_json(_entry(store, _number(query, "episode"))))


def _prompt(store: EpisodeStore, query: Query) -> Answer:
    turns = in_order(_entry(store, _number(query, "episode")).episode)
    if not 1 <= (number := _number(query, "turn")) <= len(turns):
        raise NotFound(f"that episode has no turn {number}")
    return as_json(prompt_json(turns[number - 1][1]))


def _group(store: EpisodeStore, query: Query) -> Answer:
    ids, size = group_of(store, number := _number(query, "episode"))
    return as_json({"size": size, "tree": tree_of([_entry(store, n) for n in ids or [number]])})


def _image(store: EpisodeStore, query: Query) -> Answer:
    select = "SELECT data, media_type FROM images WHERE digest = ?"
    if not (rows := store.query(select, [query.get("digest", "")])):
        raise NotFound("there is no such picture")
    [(data, media_type)] = rows
    # A store may come from anyone, and must not get to serve a page or a script.
    return Answer(data, media_type if media_type in _PICTURES else "application/octet-stream")


def _entry(store: EpisodeStore, number: int) -> StoreEntry:
    if not (entry := store.get(number)):
        raise NotFound(f"there is no episode {number}")
    return entry


def _number(query: Query, name: str) -> int:
    text = query.get(name, "")
    if not (text.isdecimal() and len(text) < 19):
        raise ConfigError(f"{name} must be a whole number, not {text!r:.40}")
    return int(text)


_OF_A_STORE: Mapping[str, Callable[[EpisodeStore, Query], Answer]] = {
    "api/episodes": _episodes,
    "api/episode": _episode,
    "api/prompt": _prompt,
    "api/group": _group,
    "api/image": _image,
}
