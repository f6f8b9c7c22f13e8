"""`envhub data alfworld`, against a server on loopback."""

import io
import json
import stat
import zipfile

import pytest

from envhub.cli import main
from tests.support.households import edit, follow_expert, make
from tests.support.servers import serving

TRIAL = "json_2.1.1/valid_unseen/pick_and_place_simple-A-None-B-1/trial_1"
GAME = json.dumps({"pddl_domain": "", "grammar": "", "pddl_problem": "x" * 9000, "solvable": True})


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch, cache):
    monkeypatch.setattr("envhub.io.download._PAUSE_SECONDS", 0)


def archive(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as zipped:
        for name, text in members.items():
            zipped.writestr(name, text)
    return content.getvalue()


def releases(games, trial=TRIAL, drop_after=None, asked=None):
    metadata = archive({f"{trial}/traj_data.json": "{}", f"{trial}x/traj_data.json": "{}"})
    files = {"/0.4.0/json_2.1.2_tw-pddl.zip": games, "/0.2.2/json_2.1.1_json.zip": metadata}

    def respond(handler):
        start = int(handler.headers.get("Range", "=0").partition("=")[2].rstrip("-"))
        if asked is not None:
            asked.append(start)
        if handler.path not in files or start >= len(files[handler.path]):
            return handler.send(416 if handler.path in files else 404)
        rest = files[handler.path][start:]
        return handler.send(206 if start else 200, rest[:drop_after], {"Content-Length": len(rest)})

    return serving(respond)


def files_in(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file())


@pytest.mark.reference
def test_downloaded_games_are_verified_and_played(game_file, tmp_path, capsys):
    name = game_file.relative_to(tmp_path / "data")
    with releases(archive({str(name): game_file.read_text()}), name.parent) as url:
        assert main(["data", "alfworld", "--mirror", url, "--verify"]) == 0
    assert "The expert wins all 1 games" in capsys.readouterr().out
    env = make(data_dir="official", split="test")
    env.reset()
    assert follow_expert(env)


@pytest.mark.reference
def test_verify_lists_each_game_that_fails(game_file, tmp_path, capsys):
    for trial, text in (("cut", game_file.read_text()[:999]), ("sound", game_file.read_text())):
        game_file.parent.with_name(trial).mkdir()
        (game_file.parent.with_name(trial) / "traj_data.json").touch()
        (game_file.parent.with_name(trial) / game_file.name).write_text(text)
    edit(game_file, "pddl_problem", " MicrowaveType)", " ToasterType)")
    assert main(["data", "alfworld", "--data-dir", str(tmp_path / "data"), "--verify"]) == 1
    printed = capsys.readouterr()
    assert "cut/game.tw-pddl is cut short" in printed.out
    assert f"{game_file.parent.name} in 50 steps" in printed.out
    assert "2 of 3 games fail" in printed.err


def test_it_resumes_unpacks_only_games_and_never_replaces_them(tmp_path, capsys):
    games, asked = archive({f"{TRIAL}/game.tw-pddl": GAME, f"{TRIAL}/run.sh": "", "a": ""}), []
    with releases(games, drop_after=4000, asked=asked) as url:
        command = ["data", "alfworld", "--mirror", url, "--data-dir", str(tmp_path / "d")]
        assert main(command) == 0
        assert "100%" in capsys.readouterr().err
        assert files_in(tmp_path / "d/json_2.1.1/valid_unseen") == [
            f"{TRIAL.split('/', 2)[2]}/{name}" for name in ("game.tw-pddl", "traj_data.json")
        ]
        assert main([*command, "--release", "2.1.2"]) == 0
        assert main([*command, "--release", "2.1.1"]) == 2
        assert main([*command, "--data-dir", str(tmp_path / "d/json_2.1.1")]) == 0
    assert asked == [0, 4000, 8000, 0]
    assert "not known to be release 2.1.1" in capsys.readouterr().err


@pytest.mark.parametrize("kept", [lambda games: games, lambda games: b"PK spoilt"], ids=range(2))
def test_a_whole_or_a_spoilt_part_ends_in_the_right_files(tmp_path, kept):
    games = archive({f"{TRIAL}/game.tw-pddl": GAME})
    (tmp_path / "archives").mkdir()
    (tmp_path / "archives/json_2.1.2_tw-pddl.zip.part").write_bytes(kept(games))
    with releases(games) as url:
        assert main(["data", "alfworld", "--mirror", url, "--data-dir", str(tmp_path)]) == 0
    assert (tmp_path / TRIAL / "game.tw-pddl").read_text() == GAME


def link():
    member = zipfile.ZipInfo(f"{TRIAL}/game.tw-pddl")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("games", "message"),
    [
        (archive({"../../../x/game.tw-pddl": GAME}), "could lead out"),
        (archive({"/a/b/c/game.tw-pddl": GAME}), "could lead out"),
        (archive({link(): "elsewhere"}), "could lead out"),
        (archive({f"{TRIAL}/game.tw-pddl": GAME * 20}), "unpacks to over"),
        (archive({f"{TRIAL}/game.tw-pddl": GAME}).replace(b"xxx", b"xyx", 1), "not a whole zip"),
        (archive({"README": "moved"}), "has no <split>"),
        (b"<html>Sign in", "not a whole zip"),
    ],
    ids=range(7),
)
def test_a_bad_archive_leaves_no_games(tmp_path, capsys, monkeypatch, games, message):
    monkeypatch.setattr("envhub.io.archives.MAX_UNPACKED_BYTES", len(GAME) * 19)
    folder = tmp_path / "a/b/c/d"
    with releases(games) as url:
        assert main(["data", "alfworld", "--mirror", url, "--data-dir", str(folder)]) == 1
    assert message in capsys.readouterr().err
    assert all(name.startswith("b/c/d/archives/") for name in files_in(tmp_path / "a"))
