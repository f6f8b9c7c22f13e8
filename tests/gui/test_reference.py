"""Real logs, dumps and grounding replies."""

import gzip
import json

import pytest

from envhub.gui import Action
from envhub.gui.geometry import stroke
from envhub.gui.mai_ui import read_grounding, read_reply, write_reply
from envhub.gui.uiautomator import read_dump, write_dump

pytestmark = pytest.mark.reference
SIZE = (1080, 2400)


def logged_actions(folder):
    for path in folder.rglob("*.json.gz"):
        runs = json.loads(gzip.decompress(path.read_bytes()))
        yield from (s["action"] for n, run in runs.items() if n != "_meta" for s in run["traj"])
    for path in folder.rglob("traj.json"):
        yield from (s["action"] for s in json.loads(path.read_bytes()).get("0", {}).get("traj", ()))


def test_every_logged_action_round_trips(reference):
    logged = [*logged_actions(reference / "mobile")]
    assert logged
    for data in logged:
        action = Action.from_json(data)
        assert json.loads(str(action)) == data
        swipes = "swipe" if action.action_type == "swipe" else "scroll"
        back = read_reply(write_reply(action, SIZE), SIZE, swipes).action
        assert back.action_type == action.action_type.replace("status", "finished")
        if action.action_type in ("drag", "scroll", "swipe"):
            assert stroke(back, SIZE) == pytest.approx(stroke(action, SIZE), abs=2)
        elif action.x is not None:
            on_screen = [min(at, side - 1) for at, side in zip(action[1:3], SIZE, strict=True)]
            assert [back.x, back.y] == pytest.approx(on_screen, abs=2)
        elif back.action_type not in ("unknown", "finished"):
            assert back == action


def test_grounding_replies_give_the_published_points(reference):
    lines = (reference / "mobile/maiui_grounding_outputs.jsonl").read_text().splitlines()
    assert lines
    for row in map(json.loads, lines):
        point = read_grounding(row["raw_response"], row["img_size"], grid=1000)
        assert point == pytest.approx(row["pred"], abs=1)


def test_real_dumps_parse_and_round_trip(reference):
    paths = [*(reference / "mobile/uiautomator").glob("*.xml")]
    assert paths
    for path in paths:
        screen = read_dump(path.read_bytes())
        assert any(node.takes_taps and (node.text or node.description) for node in screen.elements)
        assert read_dump(write_dump(screen.root, screen.app)) == screen
