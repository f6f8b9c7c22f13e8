"""A teacher on a real vLLM server, against the same teacher in the trainer's process."""

import math
import os

import pytest
import torch

from envhub import ConfigError, ModelError
from envhub.agents import Agent, EnvPool, ModelPlayer, MultiTurn, RolloutEngine
from envhub.agents.sampling.event_loops import run_to_end
from envhub.cli import lightning
from envhub.integrations.transformers import Policy, TransformersSampler
from envhub.integrations.vllm.access import find_token
from envhub.integrations.vllm.settings import CPU_DEFAULTS
from envhub.lightning_modules import Teacher
from envhub.lightning_modules.models.model_set import ModelSet
from tests.lightning_modules.batches import make_batch, roll_out
from tests.scale.launch import Process, Server, free_port, small_policy
from tests.support.runs import TINY, metrics, weights

pytestmark = pytest.mark.scale

KEY = "sk-a-key-of-the-teachers-own"


class StockServer(Server):
    """vLLM's own server, with none of EnvHub's settings."""

    def __init__(self, model, log):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        flags = [f"--model={model}", "--host=127.0.0.1", f"--port={self.port}", "--dtype=float32"]
        flags += [
            "--enforce-eager",
            f"--kv-cache-memory-bytes={CPU_DEFAULTS['kv_cache_memory_bytes']}",
        ]
        module = "vllm.entrypoints.openai.api_server"
        Process.__init__(self, log, "-m", module, *flags, VLLM_API_KEY=KEY)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A teacher whose own sampling settings must not reach its log-probs."""
    folder = tmp_path_factory.mktemp("teacher") / "model"
    teacher = small_policy("qwen3", seed=1, head_dim=32, initializer_range=0.2)
    teacher.model.generation_config.update(do_sample=True, top_k=2, repetition_penalty=1.5)
    teacher.save(folder)
    return str(folder)


@pytest.fixture(
    scope="module", params=[StockServer, pytest.param(Server, marks=pytest.mark.thorough)]
)
def served(request, folder, tmp_path_factory):
    """The settings of the teacher on a server."""
    server = request.param(folder, tmp_path_factory.mktemp("teacher") / "log")
    try:
        server.wait_until_ready()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(
                "TEACHER_KEY", KEY if request.param is StockServer else find_token().secret
            )
            yield {"url": server.url, "api_key_env": "TEACHER_KEY"}
    finally:
        server.kill()


def logprobs(policy, groups, teacher):
    models = ModelSet(policy, 4096, teacher=teacher)
    if models.served_teacher:
        models.served_teacher.connect(policy)
    return models.teacher_logprobs(make_batch(models, groups))


def play(policy, **settings):
    envs = EnvPool("envhub/ALFWorld-v0", {"max_episode_steps": 3})
    agent = Agent(system_prompt="", turn_prompt="{observation}", **settings)
    workflow = MultiTurn(envs, ModelPlayer(TransformersSampler(policy), agent))
    return RolloutEngine().run(workflow, envs.sample_tasks(1), group_size=3)


@pytest.mark.parametrize(
    ("agent", "temperature"),
    [
        ({"constrain": True, "temperature": 2.0}, None),
        ({"constrain": True}, 0.5),
        ({"max_tokens": 8}, None),
        ({"max_tokens": 8, "temperature": 2.0, "history": 0}, 1),
    ],
)
def test_a_server_gives_the_log_probs_of_a_local_teacher(model, folder, served, agent, temperature):
    policy = Policy.load(model)
    groups = play(policy, **agent)
    expected = logprobs(policy, groups, Teacher(folder, temperature=temperature))
    found = logprobs(policy, groups, Teacher(**served, temperature=temperature))
    assert expected.std() > 0.3
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


def test_a_server_scores_more_choices_than_one_request_takes(model, folder, served):
    policy = Policy.load(model)
    teacher = ModelSet(policy, 4096, teacher=Teacher(**served)).served_teacher
    teacher.connect(policy)
    found = run_to_end(teacher._server.next_logprobs((5, 6), range(300)))
    logits = Policy.load(folder).model(torch.tensor([[5, 6]])).logits[0, -1]
    torch.testing.assert_close(torch.tensor(found), logits.log_softmax(0)[:300], atol=1e-3, rtol=0)


def test_a_server_takes_a_policy_with_more_padding(served):
    policy = small_policy()
    policy.model.resize_token_embeddings(2000, mean_resizing=False)
    groups = play(policy, max_tokens=8)
    ids = [t for e in groups[0].episodes for turn in e.turns for t in turn.tokens.response_ids]
    of_padding = logprobs(policy, groups, Teacher(**served))[torch.tensor(ids) >= 700]
    assert of_padding.unique().tolist() == [pytest.approx(-math.log(700))]


def test_what_a_server_cannot_score_exactly_is_refused(model, served):
    policy = Policy.load(model)
    with pytest.raises(ConfigError, match="free text within a constraint"):
        logprobs(policy, roll_out(policy, suggest_query=False), Teacher(**served))
    with pytest.raises(ConfigError, match="at temperature 1, not 2"):
        logprobs(policy, play(policy, max_tokens=2, temperature=2.0), Teacher(**served))


def test_another_tokenizer_a_wrong_key_and_a_wrong_name_are_refused(model, served, monkeypatch):
    policy, other = Policy.load(model), Policy.load(model)
    other.tokenizer.add_tokens(["<think>"])
    with pytest.raises(ConfigError, match="id 700 is '' for it and '<think>' for the policy"):
        logprobs(other, [], Teacher(**served))
    with pytest.raises(ModelError, match="`nobody` does not exist"):
        logprobs(policy, [], Teacher("nobody", **served))
    with pytest.raises(ModelError, match=r"needs a key: .* api_key_env"):
        logprobs(policy, [], Teacher(url=served["url"]))
    monkeypatch.setenv("TEACHER_KEY", "another")
    with pytest.raises(ModelError, match=r"refused the key in \$TEACHER_KEY"):
        logprobs(policy, [], Teacher(**served))


def test_a_run_trains_as_with_a_local_teacher_and_stores_no_key(model, folder, served, tmp_path):
    flags = ["fit", f"--config={TINY}", f"--model.policy={model}", "--trainer.max_steps=2"]
    flags += ["--data.groups=2", "--data.group_size=2", "--trainer.limit_val_batches=0"]
    flags += ["--trainer.precision=32-true", "--model.optimizer=SGD", "--model.optimizer.lr=0.1"]
    runs = {"local": [f"--model.teacher={folder}"]}
    runs["served"] = [
        f"--model.teacher={served['url']}/v1",
        "--model.teacher.api_key_env=TEACHER_KEY",
    ]
    for name, own in runs.items():
        assert lightning([*flags, *own, f"--trainer.default_root_dir={tmp_path / name}"]) == 0
    found, expected = (weights(tmp_path / name / "model") for name in ("served", "local"))
    assert metrics(tmp_path / "served")[-1]["train/grad_norm"] > 0.1
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    files = [path for path in (tmp_path / "served").rglob("*") if path.is_file()]
    assert not any(os.environ["TEACHER_KEY"].encode() in path.read_bytes() for path in files)
