"""Game files and data folders, as people really have them."""

import json
import pickle
import re
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envhub import ConfigError, DataError
from envhub.envs.alfworld.files.problem import parse_problem
from envhub.envs.alfworld.files.versions import identify_version
from envhub.envs.alfworld.world.game import HouseholdGame
from tests.support.households import edit, follow_expert, make

needs_games = pytest.mark.reference


def start(game_file):
    env = make(data_dir=game_file.parents[3], split="test")
    return env, env.reset(seed=0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut short or is not JSON"),
        (b'{"pddl_domain": "(define', "cut short or is not JSON"),
        (b"\x89PNG\r\n\x1a\n\xff", "cut short or is not JSON"),
        (b"[" * 100_000, "cut short or is not JSON"),
        (b"[1]", "no ALFWorld game: it has no 'pddl_domain'"),
        (b'{"pddl_domain": "", "grammar": 3}', "no ALFWorld game: it has no 'grammar'"),
        (b" " * (17 << 20), "over 16 MiB"),
    ],
    ids=range(7),
)
def test_a_damaged_or_foreign_file_stays_listed_and_is_named(tmp_path, content, cause):
    path = tmp_path / "valid_unseen/pick_and_place_simple-A-None-B-1/trial_1/game.tw-pddl"
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    with pytest.raises(DataError, match=f"{re.escape(str(path))}.*{cause}"):
        start(path)


def test_a_wrong_folder_is_named(tmp_path, cache):
    with pytest.raises(DataError, match="nowhere does not exist"):
        make(data_dir=tmp_path / "nowhere")
    with pytest.raises(DataError, match=f"{tmp_path} is no ALFWorld data folder"):
        make(data_dir=tmp_path)
    (tmp_path / "json_2.1.1/train").mkdir(parents=True)
    with pytest.raises(DataError, match=r"json_2.1.1 has no game.tw-pddl"):
        make(data_dir=tmp_path)
    with pytest.raises(DataError, match="envhub data alfworld"):
        make(data_dir="official")


@needs_games
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_spacing_comments_line_ends_and_encodings_change_nothing(game_file, encoding):
    env, first = start(game_file)
    commands = follow_expert(env)
    game = json.loads(game_file.read_text())
    for part in ("pddl_domain", "pddl_problem"):
        game[part] = "; a (note\n" + game[part].replace("(", "( ").replace("\n", "\r\n").upper()
    game["grammar"] = "# a note\n" + game["grammar"].replace("\n    }", "\n\n\t}")
    game = {"solvable": True, "walkthrough": ["look"] * 500} | game
    game_file.write_text(json.dumps(game, indent=2), encoding=encoding)
    shutil.copytree(game_file.parents[3], game_file.parents[4] / "a copy")  # no listing is cached
    env, again = start(
        game_file.parents[4] / "a copy" / game_file.relative_to(game_file.parents[3])
    )
    assert (again, follow_expert(env)) == (first, commands)


@needs_games
@pytest.mark.parametrize(
    ("part", "old", "new", "cause"),
    [
        ("pddl_domain", "(not (isCool ?o))", "", "pddl_domain is not a version"),
        ("grammar", "You open the", "You  open the", "grammar is not a version"),
        ("grammar", "Your task is to:", "#look#", "computes the text"),
        ("pddl_problem", "(isHot ?o)", "(isSliced ?o)", "none of the six"),
        ("pddl_problem", "(isHot ?o)", "(not (isHot ?o))", "none of the six"),
        ("pddl_problem", "(:goal", "", "cut short"),
        ("pddl_problem", "(:init", "(:init (holdsAny agent1)", "unknown kind, 'holdsany'"),
        ("pddl_problem", "(:init", "(:init (openable)", "wrong number of arguments"),
        ("pddl_problem", "(:init", "(:init (not (openable a))", "more than plain facts"),
        ("pddl_problem", "(:init", "(:init (openable a_bar_1)", "a_bar_1 has 0 'receptacletype'"),
    ],
)
def test_other_rules_are_refused_and_never_played_wrongly(game_file, part, old, new, cause):
    edit(game_file, part, old, new)
    with pytest.raises(DataError, match=f"game.tw-pddl: .*{cause}.*backend='official'"):
        start(game_file)


@needs_games
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1), st.integers(0, 80), st.sampled_from(["", "(", ")", "()", " x ", "(a b)"]))
def test_a_mangled_problem_loads_or_raises_value_error(game_file, place, length, text):
    game = json.loads(game_file.read_text())
    problem, at = game["pddl_problem"], int(place**0.3 * len(game["pddl_problem"]))
    rules, sentence = identify_version(game["pddl_domain"], game["grammar"])
    try:
        facts, goal = parse_problem(problem[:at] + text + problem[at + length :])
        outcome = HouseholdGame(facts, goal, sentence, rules).goal.task_type
    except ValueError as error:
        outcome = str(error)
    assert re.match("pick_heat|its? |a '|the identifier|one identifier|.* facts, not one", outcome)


@needs_games
def test_which_games_count(game_file):
    trial, split = game_file.parent, game_file.parents[2]
    task = trial.parent.name
    for name in (task.replace("-None-", "Sliced-None-"), "pick_and_place_with_movable_recep-A"):
        shutil.copytree(trial, split / name / "trial_1")
    for name in ("unsolvable", "bare", "second"):
        shutil.copytree(trial, trial.with_name(name))
    game = json.loads(game_file.read_text())
    (trial.with_name("unsolvable") / game_file.name).write_text(json.dumps(game | {"solvable": 0}))
    (trial.with_name("bare") / "traj_data.json").unlink()
    (split / ".DS_Store").touch()
    shutil.copytree(split, split.with_suffix(".bak"))
    tasks = make(data_dir=split.parent, split="all").unwrapped.tasks
    assert tasks == [f"valid_unseen/{task}/{name}" for name in ("second", trial.name)]
    with pytest.raises(
        ConfigError, match=r"'train' split has no tasks in .*which has valid_unseen"
    ):
        make(data_dir=split.parent).reset()


@needs_games
def test_a_pickle_holds_one_game_and_not_the_list(roots):
    env = make(data_dir=roots / "patched", split="all")
    env.reset(seed=0)
    pickled = pickle.dumps(env)
    assert pickled.count(b"trial_") < 5
    assert follow_expert(pickle.loads(pickled)) == follow_expert(env)
