import copy
import gzip
import hashlib

import pytest

import envhub
from envhub.agents import ModelJudge, Reply, RuleJudge
from envhub.cli import main
from envhub.envs.tau import TauEnv
from envhub.envs.tau.official import fetch
from tests.support.servers import serving
from tests.support.tau import follow_expert, write_data

SCRIPT = ["Hello.", "Go on."]


@pytest.fixture
def cancel(tmp_path):
    """Writes the data, and is the action that solves its retail tasks."""
    return write_data(tmp_path / "data/tau2")


@pytest.fixture
def root(tmp_path, cancel):
    return tmp_path / "data/tau2"


def play(root, task, *actions, **settings):
    env = TauEnv(data_dir=root, split="all", user=["Hello."], **settings)
    env.reset(options={"task": task})
    return [env.step(action) for action in actions][-1][4]


@pytest.mark.parametrize("folder", ["", "data", "data/tau2"])
def test_the_data_is_found_from_each_folder_of_a_checkout(tmp_path, root, folder):
    ids = [
        TauEnv(data_dir=tmp_path / folder, split=split, user=SCRIPT).tasks
        for split in ("train", "val", "test", "all")
    ]
    assert ids == [("0", "1"), (), ("2",), ("0", "1", "2")]


def test_the_contract_holds_and_the_expert_skips_calls_that_fail(root, cancel):
    envhub.check_env("envhub/Tau-v0", data_dir=root, user=SCRIPT)
    env = TauEnv(data_dir=root, user=["Hello."])
    env.reset(options={"task": "0"})
    assert follow_expert(env)[0] == [cancel, "That is done."]


def test_only_the_user_sees_the_scenario_and_only_the_agent_sees_calls(root, cancel):
    requests = []

    def user(messages):
        requests.append(messages)
        return "Help." if len(messages) == 2 else "###TRANSFER###"

    env = TauEnv(data_dir=root, user=user)
    shown = [env.reset(options={"task": "0"}), env.step(cancel), env.step("Done.")]
    assert shown[-1][1:3] == (1, True)
    assert "changed your mind" not in f"{shown}{env.guide}{env._attempt}"
    assert [message["content"] for message in requests[-1]] == [
        "Play a customer.\nBe real.\n\n\n<scenario>\nInstructions:\n\tDomain: retail\n"
        "\tReason for call:\n\t\tYou changed your mind.\n\n\t\tCancel the order.\n"
        "\tKnown info:\n\t\tYou are Zoë.\n\tTask instructions:\n\t\tBe brief.\n</scenario>",
        "Hi! How can I help you today?",
        "Help.",
        "Done.",
    ]


def test_a_user_that_fails_is_a_fault_and_a_fork_has_its_own_dialogue(root):
    env = TauEnv(data_dir=root, user=lambda messages: ["a", "b"][len(messages) // 2 - 1])
    env.reset(seed=0)
    fork = copy.deepcopy(env)
    assert env.step("Yes?")[0] == fork.step("What?")[0] == "b"
    with pytest.raises(envhub.Fault, match="the user raised IndexError"):
        env.step("And?")


def test_without_a_judge_texts_stand_in_for_assertions_and_the_source_says_so(root, cancel):
    assert play(root, "1", cancel, "It is $1,200.")["score"] == 1
    info = play(root, "1", cancel, "Done.")
    assert (info["score"], info["db_reward"]) == (0, 1)
    assert info["source"] == "tau2-bench retail, no judge, scripted user"
    assert play(root, "2", cancel, "Done.")["score"] == 1


def test_a_judge_must_uphold_each_assertion_and_is_asked_only_if_it_matters(root, cancel):
    cases = []

    def rule(case):
        cases.append(case)
        return "polite" not in case.instruction or "Thanks" in case.answer

    judge = RuleJudge(rule)
    assert play(root, "1", "Thanks.", judge=judge)["score"] == 0
    assert cases == []
    assert play(root, "1", cancel, "Go away.", judge=judge)["score"] == 0
    info = play(root, "1", cancel, "Thanks.", judge=judge)
    assert (info["score"], info["source"]) == (1, "tau2-bench retail, scripted user")
    assert [entry["role"] for entry in cases[-1].transcript][:3] == ["user", "tool", "assistant"]
    assert [order["status"] for order in cases[-1].state["orders"].values()] == ["cancelled"]


@pytest.mark.parametrize(("points", "score"), [(9, 1), (5, 0)])
def test_a_model_judges_the_whole_transcript(root, cancel, points, score):
    class Sampler:
        async def sample(self, request):
            assert "cancel_pending_order" in request.messages[0].content
            return Reply(f"Score: {points}")

    assert play(root, "1", cancel, "Done.", judge=ModelJudge(Sampler()))["score"] == score


@pytest.mark.parametrize("judge", [lambda attempt: 1 / 0, lambda attempt: "yes", lambda attempt: 7])
def test_a_judge_that_fails_is_a_fault(root, cancel, judge):
    with pytest.raises(envhub.Fault, match="the judge"):
        play(root, "1", cancel, "Done.", judge=judge)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_saved_give_the_same_episode(root, cancel, encoding):
    def episode():
        env = TauEnv(data_dir=root, user=lambda messages: messages[0]["content"])
        return env.guide, env.reset(options={"task": "0"}), env.step(cancel)

    clean = episode()
    for path in root.rglob("*.*"):
        path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert episode() == clean


def test_a_packed_database_is_read(root, cancel):
    plain = root / "domains/retail/db.json"
    plain.with_suffix(".json.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    assert play(root, "0", cancel, "Done.")["success"]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("db.json", '"email"', '"mail"', r"db.json: users\.\w+\.email is missing"),
        ("db.json", "}", "", "db.json"),
        ("tasks.json", '"id": "1"', '"id": "0"', "two tasks with the id '0'"),
        ("tasks.json", '"NL_ASSERTION"', '"ACTION"', "entry 2: evaluation_criteria.reward_basis"),
        ("tasks.json", '"initial_state": null', '"initial_state": {}', "entry 1: initial_state"),
        ("split_tasks.json", '"2"', '"1"', "task '1' is in train and in test"),
        ("split_tasks.json", '"2"', '"9"', "test has the task '9', which tasks.json lacks"),
        ("policy.md", "# retail\nBe fair.", "", "policy.md is empty"),
    ],
)
def test_a_damaged_file_is_named(root, name, old, new, message):
    path = root / "domains/retail" / name
    path.write_text(path.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")
    with pytest.raises(envhub.DataError, match=message):
        TauEnv(data_dir=root, user=SCRIPT)


def test_a_folder_without_the_domain_is_named(tmp_path):
    with pytest.raises(envhub.DataError, match="has no folder domains/retail"):
        TauEnv(data_dir=tmp_path, user=SCRIPT)


def test_the_data_command_downloads_what_the_environment_reads(root, cache, monkeypatch, capsys):
    contents = {path: (root / path).read_bytes() for path in fetch.FILES}
    sums = {path: (len(data), hashlib.sha256(data).hexdigest()) for path, data in contents.items()}
    monkeypatch.setattr(fetch, "FILES", sums)
    with serving(lambda handler: handler.send(200, contents[handler.path[1:]])) as url:
        assert main(["data", "tau", "--mirror", url]) == 0
    assert "3 retail, 1 airline" in capsys.readouterr().out
    assert TauEnv(data_dir="official", user=SCRIPT).tasks == ("0", "1")
