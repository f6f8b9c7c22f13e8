"""Real vLLM engines against the trainer's own log-probs."""

import asyncio
import json
import signal
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import torch

from envhub import ConfigError, ModelError
from envhub.agents import Constraint, Message, PromptTooLong, Request, Task
from envhub.agents.sampling.call_constraint import calls_constraint
from envhub.agents.sampling.sampler import Truncation
from envhub.cli import main
from envhub.integrations.transformers import LoRA, Policy
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.vllm import VLLMSampler, protocol
from envhub.integrations.vllm.access import VARIABLE, find_token, token_file
from envhub.integrations.vllm.settings import CONSTRAINT, sampling_settings
from tests.scale.launch import bearer, free_port, small_policy
from tests.scale.sampling import LONG, assert_follows_an_update, largest_gap, remote, sample, train
from tests.support.templates import template_tokenizer

pytestmark = pytest.mark.scale

SHOPPING = Constraint(("search[<query>]", "click[buy now]", "click[back to search]"), 12)
CHANNELS = (  # in the manner of gpt-oss's template
    "{{ tools | tojson }}{% for m in messages %}<|start|>{{ m.role }}{% if m.tool_calls %}"
    "{% set call = m.tool_calls[0].function %} to=functions.{{ call.name }}"
    "<|channel|>commentary<|message|>{{ call.arguments | tojson }}<|call|>"
    "{% elif m.role == 'assistant' %}<|channel|>final<|message|>{{ m.content }}<|return|>"
    "{% else %}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
REQUESTS = [
    Request(messages=LONG, max_tokens=10, temperature=t, constraint=c, seed=seed)
    for seed, (t, c) in enumerate(
        (t, c)
        for t in (1.0, 0.6)
        for c in (None, SHOPPING, SHOPPING, Constraint(("search[<query>]",), 12))
    )
]
NOTE = {"note": {"type": "string", "maxLength": 9}, "sure": {"type": "boolean"}}
JSON_REQUEST = Request(
    messages=LONG,
    temperature=0.6,
    json_schema={
        "type": "object",
        "properties": NOTE,
        "required": [*NOTE],
        "additionalProperties": False,
    },
)


def replies_sampled(server):
    lines = server.call("GET", "/metrics").text.splitlines()
    return sum(float(x.split()[-1]) for x in lines if x.startswith("vllm:request_success_total"))


@pytest.fixture(scope="module", params=["tied", "untied", "lora"])
def colocated(request):
    policy = small_policy("qwen2" if request.param == "untied" else "llama")
    if request.param == "lora":
        policy.add_adapters(LoRA(rank=2))
    sampler = VLLMSampler(
        policy, engine_args={"max_model_len": 1024, "kv_cache_memory_bytes": 10**8}
    )
    assert sampler.context_length == min(1024, policy.context_length)
    yield policy, sampler
    sampler.close()


def assert_follows_the_trainer(policy, sampler):
    for version in (1, 2):
        requests = [*REQUESTS, JSON_REQUEST]
        *after, note = assert_follows_an_update(policy, sampler, requests, version)
    assert json.loads(note.text).keys() == NOTE.keys()
    for request, reply in zip(REQUESTS, after, strict=True):
        if request.constraint:
            assert reply.text.startswith(("search[", "click[")), reply.text
            assert (reply.text[-1], reply.finish_reason) == ("]", "stop")
    assert [r.text for r in sample(sampler, *REQUESTS[:3])] == [r.text for r in after[:3]]
    [greedy] = sample(sampler, replace(REQUESTS[0], temperature=0))
    logits = policy.model(torch.tensor([greedy.tokens.ids[:-1]])).logits[0]
    assert logits.argmax(-1)[-len(greedy.tokens.logprobs) :].tolist() == [
        *greedy.tokens.response_ids
    ]


def test_a_colocated_engine_follows_the_trainer(colocated):
    assert_follows_the_trainer(*colocated)


def test_an_unsupported_schema_or_a_truncation_is_refused_and_the_engine_goes_on(colocated):
    _, sampler = colocated
    with pytest.raises(ConfigError, match="uniqueItems"):
        sample(sampler, replace(JSON_REQUEST, json_schema={"type": "array", "uniqueItems": True}))
    with pytest.raises(ConfigError, match="top_p"):
        sample(sampler, replace(JSON_REQUEST, truncation=Truncation(top_p=0.5)))
    assert sample(sampler, JSON_REQUEST)[0].finish_reason == "stop"


def test_a_constrained_call_is_sampled_in_the_models_own_markup():
    tokenizer = template_tokenizer(CHANNELS)
    model = small_policy("llama").model
    model.resize_token_embeddings(len(tokenizer))
    model.config.eos_token_id = model.generation_config.eos_token_id = tokenizer.eos_token_id
    policy = Policy(model, tokenizer)
    schema = {"properties": {"way": {"enum": ["up", "down"]}}, "required": ["way"]}
    tools = ({"name": "go", "parameters": schema},)
    constraint = calls_constraint(tools, 99, or_text=False)
    request = Request(messages=(Message("user", "Go."),), tools=tools, constraint=constraint)
    engine_args = {"max_model_len": 1024, "kv_cache_memory_bytes": 10**8}
    with closing(VLLMSampler(policy, engine_args=engine_args)) as sampler:
        [reply] = sample(sampler, request)
    assert [call.name for call in reply.parts.calls] == ["go"]
    assert tokenizer.decode(reply.tokens.response_ids).endswith('"}<|call|>')
    assert largest_gap(policy, [reply]) < 1e-3


def test_a_short_reply_overtakes_a_long_one_and_a_cancelled_one_frees_the_engine(colocated):
    policy, sampler = colocated

    async def scenario():
        endless = Constraint(("search[" + "red " * 200 + "<query>]", "x" + " x" * 600), 700)
        long = asyncio.create_task(sampler.sample(replace(REQUESTS[0], constraint=endless)))
        await asyncio.sleep(0.01)
        short = await sampler.sample(replace(REQUESTS[0], max_tokens=2))
        assert not long.done()
        long.cancel()
        await asyncio.wait([long])
        return short

    assert largest_gap(policy, [asyncio.run(scenario())]) < 1e-3
    sampler.update_weights(3)  # which needs every block of the cache back
    with pytest.raises(PromptTooLong, match="the limit is 1023"):
        sample(sampler, Request(messages=(Message("user", "\x01" * 1100),)))


@pytest.mark.parametrize(
    ("engine_args", "message"),
    [
        ({"max_model_lenght": 9}, "Did you mean 'max_model_len'"),
        ({"logprobs_mode": "x"}, "can't be set"),
    ],
)
def test_engine_arguments_are_checked(engine_args, message):
    with pytest.raises(ConfigError, match=message):
        VLLMSampler.check(engine_args=engine_args)


def test_the_gpu_runners_processor_masks_by_slot_and_position(model):
    """That runner needs Triton, so only its interface is real here."""
    from vllm import SamplingParams
    from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext

    from envhub.integrations.vllm.engine.logits_processor_v2 import ConstraintProcessorV2

    policy, request = Policy.load(model), replace(REQUESTS[0], constraint=SHOPPING)
    extra = sampling_settings(request, Generation(request, policy), policy)[1]
    drawn = policy.renderer.encode_plain("click[")
    states = SimpleNamespace(
        prompt_len=SimpleNamespace(np=np.array([1, 1, 3])),
        all_token_ids=SimpleNamespace(gpu=torch.tensor([[9] * 3 + drawn + [9]] * 3)),
    )
    config = SimpleNamespace(tokenizer=str(model), tokenizer_revision=None)
    processor = ConstraintProcessorV2(SimpleNamespace(model_config=config), states)
    assert all(processor.add_request(slot, SamplingParams(extra_args=extra)) for slot in (0, 2))
    assert not processor.add_request(0, SamplingParams())  # which takes over the slot
    slots, positions = torch.tensor([2, 0]), torch.tensor([2 + len(drawn), 2])
    context = LogitsContext(slots, slots, slots.numpy(), 0 * slots, 0 * slots, positions, None)
    logits = processor.apply(torch.zeros(2, 704), context)
    expected = policy.grammar.allowed(SHOPPING, drawn).ids
    assert logits[0].isfinite().nonzero()[:, 0].tolist() == [*expected] != []
    assert logits[1].isfinite().all()


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("which", [0, 1], ids=["one_worker", "tensor_parallel"])
def test_a_server_follows_the_trainer(model, servers, which, lora, monkeypatch):
    monkeypatch.setattr("envhub.integrations.vllm.remote.weight_sender._PART_BYTES", 30_000)
    policy = Policy.load(model)
    if lora:
        policy.add_adapters(LoRA(rank=2))
    assert_follows_the_trainer(policy, remote(policy, servers[which]))


def test_each_task_stays_on_one_server(model, servers):
    sampler, before = remote(Policy.load(model), *servers), [*map(replies_sampled, servers)]
    tasks = [Task("shop", name) for name in "aaaaabbb"]
    sample(sampler, *(replace(REQUESTS[0], task=task, seed=n) for n, task in enumerate(tasks)))
    assert [replies_sampled(s) - n for s, n in zip(servers, before, strict=True)] == [5, 3]


def test_a_server_with_another_runs_weights_is_not_sampled_from(model, servers):
    first, _ = (remote(Policy.load(model), servers[0]) for _ in range(2))
    with pytest.raises(ModelError, match="it holds other weights"):
        sample(first, REQUESTS[0])


def test_a_frozen_server_times_out_and_rejoins_with_the_next_weights(model, servers):
    policy = Policy.load(model)
    sampler = remote(policy, *servers, timeout=8, retries=0)
    servers[0].popen.send_signal(signal.SIGSTOP)
    try:
        assert largest_gap(policy, sample(sampler, *REQUESTS[:2])) < 1e-3
    finally:
        servers[0].popen.send_signal(signal.SIGCONT)
    train(policy)
    sampler.update_weights(1)
    before = replies_sampled(servers[0])
    assert largest_gap(policy, sample(sampler, *REQUESTS[:2])) < 1e-3
    assert replies_sampled(servers[0]) == before + 1


def test_a_server_refuses_a_key_that_would_not_guard_its_weights(model, capsys):
    assert main(["serve-vllm", str(model), "--api-key=secret"]) == 2
    assert "lock the trainer out" in capsys.readouterr().err


def test_every_route_but_the_health_check_needs_the_token(servers):
    server = servers[0]
    paths = server.call("GET", "/openapi.json").json()["paths"]
    routes = {(method.upper(), path) for path in paths for method in paths[path]}
    assert {("POST", "/v1/completions"), ("POST", "/invocations"), ("GET", "/health")} < routes
    routes |= {("GET", protocol.STATUS), ("PUT", protocol.WEIGHTS), ("POST", protocol.NCCL_JOIN)}
    for headers in ({}, {"Authorization": "Bearer not-the-token-of-this-server"}):
        with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as client:
            unguarded = {route for route in routes if client.request(*route).status_code != 401}
        assert unguarded == {("GET", "/health")}


def test_a_server_says_where_its_token_is_and_never_shows_it(servers):
    import psutil

    token = find_token()
    assert f"Requests need the token in {token_file()}." in servers[0].output
    server = psutil.Process(servers[0].popen.pid)
    processes = [server, *server.children(recursive=True)]
    shown = [servers[0].output, *([p.cmdline(), p.environ()] for p in processes)]
    assert token.secret not in str(shown)


def test_a_trainer_is_told_about_a_missing_or_wrong_token(model, servers, tmp_path, monkeypatch):
    policy = Policy.load(model)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(ConfigError, match=f"needs a token, and there is none in {tmp_path}"):
        remote(policy, servers[0])
    monkeypatch.setenv(VARIABLE, "not-the-token-of-this-server")
    with pytest.raises(ConfigError, match=rf"refused the token in \${VARIABLE}") as error:
        remote(policy, servers[0])
    assert "not-the-token" not in str(error.value)


def test_a_wrong_server_is_named_before_any_weights_are_sent(model, servers):
    with pytest.raises(ConfigError, match="its hidden_size is 64, not 128"):
        remote(small_policy(hidden_size=128), servers[0])
    nobody = SimpleNamespace(url=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(ModelError, match=f"{nobody.url} failed 1 times.*serve-vllm"):
        remote(Policy.load(model), nobody, retries=0)


def test_a_server_listens_on_loopback_and_survives_bad_requests(model, servers):
    import psutil

    listening = [
        c for c in psutil.Process(servers[0].popen.pid).net_connections() if c.status == "LISTEN"
    ]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    sampler = remote(Policy.load(model), servers[0])
    headers = {protocol.RUN_HEADER: "other", protocol.VERSION_HEADER: "1"}
    with httpx.Client(base_url=servers[0].url, headers=bearer(), trust_env=False) as client:
        answers = [
            client.put(protocol.WEIGHTS, params={"part": 0}, content=b"junk", headers=headers),
            client.put(protocol.WEIGHTS, params={"part": "first"}, headers=headers),
            client.post(protocol.WEIGHTS, params={"parts": 1}, headers=headers),
            client.post("/v1/completions", json={"prompt": [1], "vllm_xargs": {CONSTRAINT: "[1]"}}),
        ]
    assert [answer.status_code for answer in answers] == [400, 400, 409, 400]
    assert sample(sampler, REQUESTS[1])[0].finish_reason == "stop"
