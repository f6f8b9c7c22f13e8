"""Datasets of episodes whose history is part of one user message."""

import json

from envhub.cli import main

LAKE = "envhub/FrozenLake-v0"
PROMPT = ["--turn-prompt={history}|{step}", "--history-prompt={step}:{action}", "--history=1"]


def build(tmp_path, *flags):
    files = [f"--input={tmp_path / 'e.sqlite'}", f"--output={tmp_path / 's.jsonl'}"]
    return main(["dataset", "build", *files, "--val-fraction=0", *flags])


def test_rebuilt_prompts_are_those_that_were_played(tmp_path):
    datasets = []
    for command in (["rollout", *PROMPT], ["eval"]):  # an evaluated script records no prompts
        folder = tmp_path / command[0]
        play = ["--player=expert", "--tasks=1", "--split=train", f"--output={folder / 'e.sqlite'}"]
        assert main([*command, LAKE, *play]) == 0
        assert build(folder, *PROMPT, "--phase=all") == 0
        rows = map(json.loads, (folder / "s.jsonl").read_text().splitlines())
        datasets.append([[m["content"][0]["text"] for m in row["messages"]] for row in rows])
    played, rebuilt = datasets
    assert played == rebuilt
    assert played[2][-2] == f"2:{played[1][-1]}|3"


def test_a_shorter_history_is_refused(tmp_path, capsys):
    play = ["--player=expert", "--tasks=1", f"--output={tmp_path / 'e.sqlite'}"]
    assert main(["rollout", LAKE, *play, *PROMPT]) == 0
    assert build(tmp_path, "--history=0") != 0
    assert "whose turn_prompt has {history}" in capsys.readouterr().err
