"""What the viewer answers at each address."""

import hashlib
import json
from collections.abc import Callable, Mapping
from importlib import resources
from typing import NamedTuple

from envhub.agents import EpisodeStore
from envhub.agents.storage.store import StoreEntry
from envhub.errors import ConfigError, EnvHubError
from envhub.integrations.charts import pages
from envhub.integrations.charts.chart import Zoom
from envhub.integrations.viewer.curves.overlay import Overlay
from envhub.integrations.viewer.listing import EpisodeQuery, SqlInt, group_of, page_of, phases_of
from envhub.integrations.viewer.replays import replays_in
from envhub.integrations.viewer.tree import tree_of
from envhub.integrations.viewer.turns import episode_json, in_order, prompt_json
from envhub.integrations.viewer.viewed_runs import ViewedRuns, stores_of
from envhub.io.terminal import printable
from envhub.validation import parse

Query = Mapping[str, str]

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")
_OWN_FILES = "script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'"
_CHART_FILES = {"charts.js": pages.script, "look.css": pages.styles}


class NotFound(EnvHubError):
    """An address names nothing."""


class Answer(NamedTuple):
    """A response. `sources` is the part of the content security policy that allows loading."""

    body: bytes
    media_type: str
    sources: str = _OWN_FILES


def is_public(path: str) -> bool:
    """Whether `path` is a script, style or icon. These show nothing of a run, so need no token."""
    return path.endswith((".js", ".css", ".svg"))


def answer(viewed: ViewedRuns, overlay: Overlay, path: str, query: Query) -> Answer:
    """The response to a GET request."""
    name = path.removeprefix("/") or "index.html"
    static = {file.name: file for file in (resources.files(__package__) / "static").iterdir()}
    if name in static:
        return Answer(static[name].read_bytes(), _TYPES[name.rpartition(".")[2]])
    if name in _CHART_FILES:
        return Answer(_CHART_FILES[name]().encode(), _TYPES[name.rpartition(".")[2]])
    if name == "report.html" and (report := viewed.report):
        # A report may come from anyone, and only our own script may run beside the token.
        return Answer(report.read_bytes(), _TYPES["html"], pages.page_policy())
    if name == "api/overview":
        return as_json(_overview(viewed))
    if name == "api/curves":
        zoom = parse(Zoom, query, "the query", error=ConfigError) if "axis" in query else None
        content = json.dumps(overlay.content(viewed.runs(), zoom), separators=(",", ":"))
        return Answer(content.encode(), "application/json")
    if name not in _STORE_ROUTES:
        raise NotFound(f"there is nothing at {path}")
    stores = stores_of(viewed.runs())
    chosen = stores.get(query.get("store") or next(iter(stores), ""))
    if not chosen:
        raise NotFound(f"{viewed.name} has no such episodes")
    with EpisodeStore(chosen, read_only=True) as store:
        return _STORE_ROUTES[name](store, query)


def as_json(data: object) -> Answer:
    # A browser refuses NaN and Infinity, which a diverged run may have stored. They become text.
    plain = json.loads(json.dumps(data), parse_constant=str)
    return Answer(json.dumps(plain).encode(), "application/json")


def _overview(viewed: ViewedRuns) -> dict[str, object]:
    """What there is to view. The page reloads its data only when `changes` differs."""
    runs = viewed.runs()
    stamps = [(run.name, run.files.stamp(), run.files.failure) for run in runs]
    return {
        "name": viewed.name,
        "runs": [run.name for run in runs],
        "stores": [*stores_of(runs)],
        "store_noun": "Run" if len(runs) > 1 else "Checkpoint",
        "awaited": [printable(str(path)) for path in viewed.awaited],
        "has_curves": any(run.files.metrics or run.files.failure for run in runs),
        "has_report": bool(viewed.report),
        "lacks_report": [run.name for run in runs if run.files.lacks_report],
        "changes": hashlib.sha256(ascii(stamps).encode()).hexdigest(),
    }


def _episodes(store: EpisodeStore, query: Query) -> Answer:
    wanted = parse(EpisodeQuery, query, "the query", error=ConfigError)
    return as_json(page_of(store, wanted) | {"phases": phases_of(store)})


def _episode(store: EpisodeStore, query: Query) -> Answer:
    return as_json(episode_json(_entry(store, _number(query, "episode"))))


def _prompt(store: EpisodeStore, query: Query) -> Answer:
    turns = in_order(_entry(store, _number(query, "episode")).episode)
    number = _number(query, "turn")
    if not 1 <= number <= len(turns):
        raise NotFound(f"that episode has no turn {number}")
    return as_json(prompt_json(turns[number - 1][1]))


def _group(store: EpisodeStore, query: Query) -> Answer:
    number = _number(query, "episode")
    replays = replays_in(store)
    ids, size = group_of(store, number, without=replays)
    tree = tree_of([_entry(store, member) for member in ids or [number]])
    return as_json({"size": size, "tree": tree, "replaced_by": replays.get(number)})


def _image(store: EpisodeStore, query: Query) -> Answer:
    select = "SELECT data, media_type FROM images WHERE digest = ?"
    if not (rows := store.query(select, [query.get("digest", "")])):
        raise NotFound("there is no such image")
    [(data, media_type)] = rows
    # A store may come from anyone, and must not get to serve a page or a script.
    return Answer(data, media_type if media_type in _IMAGE_TYPES else "application/octet-stream")


def _entry(store: EpisodeStore, number: int) -> StoreEntry:
    if not (entry := store.get(number)):
        raise NotFound(f"there is no episode {number}")
    return entry


def _number(query: Query, name: str) -> int:
    return int(parse(SqlInt, query.get(name), name, error=ConfigError))


_STORE_ROUTES: Mapping[str, Callable[[EpisodeStore, Query], Answer]] = {
    "api/episodes": _episodes,
    "api/episode": _episode,
    "api/prompt": _prompt,
    "api/group": _group,
    "api/image": _image,
}
