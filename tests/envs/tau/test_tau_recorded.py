"""Comparisons with what tau2-bench itself gave."""

import gzip
import hashlib
import json

import pytest

from envhub.envs.tau import TauEnv
from envhub.envs.tau.official import fetch
from envhub.tools.schema import ToolSchema
from tests.support.tau import call, follow_expert

pytestmark = pytest.mark.reference

TABLES = {
    "retail": ("products", "users", "orders"),
    "airline": ("flights", "users", "reservations"),
}
both_domains = pytest.mark.parametrize("domain", TABLES)


def official(reference, domain, **settings):
    settings = {"user": ["Hello."], "max_errors": 1_000} | settings
    return TauEnv(data_dir=reference / "tau", domain=domain, split="all", **settings)


class Hasher:
    """The original's hash of a whole database. Each unchanged record is turned into JSON once."""

    def __init__(self, domain):
        self.tables = sorted(TABLES[domain])
        self.texts = {}

    def __call__(self, db):
        parts = (f'"{name}": {{{self.members(db.table(name))}}}' for name in self.tables)
        return hashlib.sha256(f"{{{', '.join(parts)}}}".encode()).hexdigest()

    def members(self, table):
        for key, record in table.items():
            if id(record) not in self.texts:  # the record is kept, so that its id is not reused
                self.texts[id(record)] = record, json.dumps({key: record}, sort_keys=True)[1:-1]
        return ", ".join(self.texts[id(table[key])][1] for key in sorted(table))


@both_domains
def test_recorded_episodes_replay_identically(reference, domain):
    with gzip.open(reference / "tau/recorded/episodes.jsonl.gz", "rt") as file:
        episodes = [e for e in map(json.loads, file) if e["domain"] == domain]
    assert episodes
    env = official(reference, domain, judge=lambda attempt: 1)
    hash_of = Hasher(domain)
    for episode in episodes:
        env.reset(options={"task": episode["task"]})
        for made in episode["calls"]:
            assert env.step(call(made["name"], **made["arguments"]))[0] == made["output"]
        info = env.step(episode["said"])[4]
        failures = [entry["failed"] for entry in env._attempt.transcript if "failed" in entry]
        assert failures == [made["error"] for made in episode["calls"]]
        assert hash_of(env.database) == episode["db_hash"]
        assert info["db_reward"] == episode["db_reward"]
        assert info["score"] == (1 if episode["reward"] is None else episode["reward"])


def shape(schema):
    """A schema's names, types and order. The original also lets any object stand for a record."""
    if "anyOf" in schema:
        return shape(schema["anyOf"][0])
    fields = [(name, shape(field)) for name, field in schema.get("properties", {}).items()]
    items = shape(schema["items"]) if "items" in schema else None
    return schema["type"], schema.get("enum"), schema.get("required", []), fields, items


@both_domains
def test_the_tools_have_the_recorded_names_and_parameters(reference, domain):
    recorded = json.loads((reference / f"tau/recorded/{domain}_tools.json").read_text())
    functions = [tool["function"] for tool in recorded]
    theirs = [ToolSchema.of(f["name"], "", f["parameters"], final=False) for f in functions]
    *ours, _ = official(reference, domain).tools
    assert [(t.name, shape(t.parameters)) for t in ours] == [
        (t.name, shape(t.parameters)) for t in theirs
    ]


def test_the_user_gets_the_recorded_requests(reference):
    recorded = json.loads((reference / "tau/recorded/user_requests.json").read_text())
    chat = [message["content"] for message in recorded[-1]["messages"]]
    requests = []

    def user(messages):
        requests.append(messages)
        return [*chat, "Bye."][len(messages)]

    env = official(reference, "retail", user=user)
    env.reset(options={"task": "0"})
    for text in chat[3::2]:
        env.step(text)
    assert requests == [request["messages"] for request in recorded]


@both_domains
def test_the_expert_wins_every_task(reference, domain):
    env = official(reference, domain, max_errors=1)
    for task in env.tasks:
        env.reset(options={"task": task})
        assert follow_expert(env)[1]["success"], task


def test_the_checksums_are_those_of_the_official_files(reference):
    for name, expected in fetch.FILES.items():
        [path] = (reference / "tau").glob(f"{name}*")
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert (len(data), hashlib.sha256(data).hexdigest()) == expected
