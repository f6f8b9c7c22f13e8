import pytest

from envhub.io.redaction import note_variables, resolved, storable, unresolved
from envhub.provenance import user_code_digest, user_files

FILES = {
    "shop.py": """
import json, numpy, envhub
from pathlib import Path
from kit.grading import grade
LOG, PRICES = "log.txt", Path(__file__).parent / "prices.json"
KEY = Path("key.txt")
def reward(attempt):
    import late
    open(LOG, "a").write(open("log.txt").read() + KEY.read_text())
CONF = "conf"
open(os.path.join(os.path.dirname(__file__), CONF, "a.txt")), open(f"{CONF}/b" + ".txt")
Path(CONF, "c.txt").read_text(), (Path(__file__).parent / CONF / "d.txt").open()
register(entry_point="made:Env", kwargs={"tasks": "rows.csv"})
""",
    "kit/__init__.py": "",
    "kit/grading.py": "from . import units\nfrom .loose.deep import thing",
    "kit/units.py": "import shop",
    "kit/loose/deep.py": "this is not Python",
    "late.py": "",
    "made.py": "",
    "key.txt": "",
    "rows.csv": "",
} | {f"conf/{name}.txt": "" for name in "abcd"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in (FILES | dict.fromkeys(("log.txt", "kit/unused.py"), "")).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["shop:Shop-v0", "shop:team/Shop-v0", "shop.reward"])
def test_a_module_depends_on_what_it_imports_and_reads(folder, name):
    assert {path.relative_to(folder).as_posix() for path in user_files([name])} == {*FILES}
    before = user_code_digest([name])
    (folder / "log.txt").write_text("a line")
    assert user_code_digest([name]) == before
    (folder / "kit/units.py").write_text("import shop # edited")
    assert user_code_digest([name]) != before


def test_libraries_and_plain_texts_are_not_the_users():
    names = [
        "torch.optim.SGD",
        "os:system",
        "envhub:envhub/WebShop-v0",
        "a.b c",
        "nothing.here",
        "",
    ]
    assert user_code_digest(names) == ""


def test_values_from_variables_and_keys_stay_out_of_settings(monkeypatch):
    monkeypatch.setenv("ENVHUB_CONFIG_VARIABLES", "")
    monkeypatch.setenv("LONG", "sk-0123456789")
    monkeypatch.setenv("SHORT", "10")
    settings = {"a": ["Bearer sk-0123456789", "10", "100", 10], "token": "sk-0123456789"}
    assert unresolved(settings) == settings
    note_variables(["${oc.env:LONG} and ${oc.env:SHORT,5}"])
    hidden = {
        "a": ["Bearer ${oc.env:LONG}", "${oc.env:SHORT}", "100", 10],
        "token": "${oc.env:LONG}",
    }
    assert (storable(settings), resolved(hidden)) == (hidden, settings)
    typed = {"servers": [{"url": "http://me:pw@here/", "env": {"API_KEY": "k"}}], "max_tokens": 3}
    assert storable(typed) == {
        "servers": [{"url": "http://here/", "env": {}}],
        "max_tokens": 3,
    }


@pytest.mark.parametrize(
    ("settings", "stored"),
    [
        ({"headers": {"X": "S"}, "passwd": "S", "password": 1234, "api_tokens": ["S"]}, {}),
        ({"access_tokens": {"bob": "S"}, "token": "${oc.env:NOPE,S}"}, {}),
        ({"auth": {"me": "S"}}, {}),
        ({"url": "http://h/v1?k=S"}, {"url": "http://h/v1"}),
        (["redis://:S/a@h", "redis://me:S/a@h/0"], ["redis://h", "redis://h/0"]),
        (["host=h password='S S' port=1", "db://h?api_key=S&a=1"], ["host=h port=1", "db://h?a=1"]),
        ({"headers": ["name"], "stop_tokens": ["."], "secret": 7, "sort_key": ["a"]}, None),
        ({"start": "http://h:80/@me?page=2", "prompt": "Log in with password=abc"}, None),
        ({"headers": {"X": "${oc.env:KEY}"}, "ask_password": True}, None),
    ],
)
def test_credentials_are_not_stored_and_what_a_replay_needs_is(settings, stored):
    assert storable(settings) == (settings if stored is None else stored)
