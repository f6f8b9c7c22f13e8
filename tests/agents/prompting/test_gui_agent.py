import asyncio
import json
import sqlite3

import pytest

from envhub import ConfigError
from envhub.actions import fill_slots
from envhub.agents import (
    Agent,
    EpisodeStore,
    ExpertPlayer,
    Grounder,
    Image,
    MobileUse,
    MultiTurn,
    ToolCalls,
)
from envhub.cli import main
from envhub.gui import Action
from envhub.gui.mai_ui import write_reply
from envhub.integrations.exports import export, read_episodes
from envhub.integrations.openai import OpenAISampler
from tests.support.scripts import Rule, Script, play
from tests.support.servers import serving
from tests.support.vision import noise

LAMPS, LONG = "Lamps-v0", {"env_kwargs": {"max_episode_steps": 9}}
TAP, ASK, CALL, END = (
    write_reply(action, (48, 96), "Hm.")
    for action in (
        Action("click", 24, 24),
        Action("ask_user", text="Which?"),
        Action("mcp", action_name="count", action_json={}),
        Action("finished"),
    )
)


def layout(request):
    return [
        (m.role, m.content if m.role == "user" else "", len(m.images)) for m in request.messages
    ]


def test_the_conversation_is_laid_out_as_in_mai_ui():
    sampler = Script(TAP, TAP, ASK, CALL, TAP, END)
    episode = play(LAMPS, sampler, Agent(reply_format=MobileUse(), screenshots=2), **LONG)
    said, shot = ("assistant", "", 0), ("user", "", 1)
    assert layout(last := sampler.requests[-1]) == [
        *(("system", "", 0), ("user", "Tap what is lit.", 0), said, said, shot, said),
        *(("user", "The lit one.", 0), said, ("user", "The tool returns: 12", 0), said, shot),
    ]
    assert [m.images[0] for m in last.messages if m.images] == [
        episode.turns[n].image for n in (2, 5)
    ]
    assert 'The apps: Lamps\nThe tools:\n{"name": "count"' in last.messages[0].content
    assert (episode.turns[0].action, episode.termination) == (str(Action("click", 24, 24)), "done")


def test_the_system_prompt_is_replaceable_and_an_unreadable_reply_ends_the_episode():
    agent = Agent(reply_format=MobileUse(), system_prompt="Use {apps}.")
    [turn] = play(LAMPS, sampler := Script("Tap it!"), agent).turns
    assert sampler.requests[0].messages[0].content == "Use Lamps."
    assert (json.loads(turn.action)["action_type"], turn.well_formed) == ("unknown", False)
    with pytest.raises(ConfigError, match="needs a GUI environment with screenshots"):
        play(LAMPS, Script(TAP), agent, env_kwargs={"observation_mode": "text"})


def test_one_message_keeps_the_latest_screenshots():
    agent = Agent(reply_format=MobileUse(), turn_prompt="{history}", screenshots=2)
    episode = play(LAMPS, sampler := Script(TAP, TAP, END), agent, **LONG)
    _, message = sampler.requests[-1].messages
    assert message.images == tuple(turn.image for turn in episode.turns[1:])


@pytest.mark.parametrize("form", [None, MobileUse(), ToolCalls()])
def test_every_constrained_reply_names_an_action_that_the_screen_admits(form):
    agent = Agent(reply_format=form, constrain=True)
    play(LAMPS, sampler := Script("?"), agent)
    request = sampler.requests[0]
    assert (len(request.messages[-1].images), '"' in request.constraint.banned) == (1, True)
    for choice in request.constraint.choices:
        turn = play(LAMPS, Script(fill_slots(choice, "x")), agent).turns[0]
        assert (turn.valid, turn.well_formed) == (True, True)


@pytest.mark.parametrize("isolation", ["inline", "process"])
def test_screenshots_reach_an_endpoint(isolation):
    bodies = []
    with serving(lambda handler: bodies.append(handler.body) or handler.send_chat(END)) as url:
        agent = Agent(reply_format=MobileUse())
        [turn] = play(LAMPS, OpenAISampler(url, "m"), agent, isolation=isolation).turns
    [part] = bodies[0]["messages"][-1]["content"]
    assert Image.from_data_url(part["image_url"]["url"]) == turn.image


def test_each_screenshot_is_stored_once(tmp_path):
    episodes = [play(LAMPS, Rule(lambda _: TAP), Agent(reply_format=MobileUse()))] * 3
    with EpisodeStore(path := tmp_path / "store.sqlite", create=True) as store:
        store.add(episodes[:2])
        store.add(episodes[2:])
        assert [*store.episodes()] == episodes
    database = sqlite3.connect(path)
    [(count,)] = database.execute("SELECT count(*) FROM images")
    database.close()
    assert count == len({turn.image for turn in episodes[0].turns}) < len(episodes[0].turns)
    export(episodes, tmp_path / "all.jsonl")
    assert [*read_episodes(tmp_path / "all.jsonl")] == episodes
    assert export(episodes, tmp_path / "all.parquet").rows == 3


def test_episodes_are_logged_in_mobileworlds_layout(tmp_path, capsys):
    asked = play(LAMPS, Script(ASK, CALL, END), Agent(reply_format=MobileUse()))
    won = play(LAMPS, None, Agent(), lambda envs, _: MultiTurn(envs, ExpertPlayer()))
    with EpisodeStore(tmp_path / "store.sqlite", create=True) as store:
        store.add([asked, won])
    command = ["export", str(store.path), "--format=mobileworld", f"--output={tmp_path / 'logs'}"]
    assert main(command) == 0
    first, second = sorted((tmp_path / "logs").iterdir())
    steps = json.loads((first / "traj.json").read_text())["0"]["traj"]
    assert [(s["step"], s["action"]["action_type"], s["ask_user_response"]) for s in steps] == [
        *((1, "ask_user", None), (2, "mcp", "The lit one."), (3, "finished", None))
    ]
    assert (steps[2]["tool_call"], steps[0]["prediction"]) == (
        [{"type": "text", "text": "12"}],
        ASK,
    )
    assert (first / "screenshots/train_0-0-1.png").read_bytes() == asked.turns[0].image.data
    assert (second / "result.txt").read_text() == "score: 1.0\nreason: success"
    assert (main(command), "exists" in capsys.readouterr().err) == (2, True)


def test_zoom_in_asks_again_about_the_enlarged_crop():
    def locate(*points, **settings):
        replies = (f'<answer>{{"coordinate": {point}}}</answer>' for point in points)
        grounder = Grounder(sampler := Script(*replies), **settings)
        return asyncio.run(grounder.locate(screenshot, "the corner")), sampler.requests

    screenshot = noise(0, 200, 100)
    point, (_, second) = locate([990, 10], [500, 500])
    crop = screenshot.open().crop((50, 0, 100, 100)).resize((100, 200))
    assert (point, second.messages[-1].images) == ((75, 50), (Image.of(crop),))
    assert locate([990, 10], zoom_in=False)[0] == locate([990, 10], "null")[0] == (99, 2)
    assert locate("null")[0] is None
