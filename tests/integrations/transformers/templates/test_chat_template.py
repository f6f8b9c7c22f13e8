import json

import pytest
from tokenizers.processors import TemplateProcessing

from envhub import ConfigError
from envhub.agents import Message, Parts, TokenRecord, ToolCall
from envhub.agents.sampling.reply_parts import message_from_parts
from envhub.errors import ModelError
from envhub.integrations.transformers.inputs.renderer import Renderer
from envhub.integrations.transformers.inputs.vision import Vision
from tests.support.templates import all_templates, template_source, template_tokenizer

SCHEMA = {"type": "object", "properties": {"zip": {"type": "string"}, "days": {"type": "integer"}}}
TOOLS = ({"name": "forecast", "description": "Tells the weather.", "parameters": SCHEMA},)
ARGUMENTS = {"days": 2, "zip": "89073"}
CALL = ToolCall("", "forecast", json.dumps(ARGUMENTS))
START = (Message("system", "Be brief."), Message("user", "Rain?"))
NEED_IMAGES = ("idefics2", "idefics3", "llava_next", "smolvlm")
UNREADABLE_CALLS = ("deepseekv4", "inkling", "minicpm5", "muse")
TURNS = (
    "{% for m in messages %}<|open|>{{ m.role }}\nBODY<|close|>{% endfor %}"
    "{% if add_generation_prompt %}<|open|>assistant\n{% endif %}"
)
ODD_CALLS = "{{ tools | tojson }}" + TURNS.replace(
    "BODY",
    "{{ m.content }}{% for c in m.tool_calls or [] %}"
    "<|run|>{{ c.function.name }} {{ c.function.arguments | tojson }}<|done|>{% endfor %}",
)


def renderer_of(source, **settings):
    return Renderer(template_tokenizer(source, **settings))


def read_back(renderer, prompt, parts, tools=()):
    prompt, ids = renderer.target(prompt, message_from_parts(parts), tools)
    assert [token in renderer.stop_ids for token in ids] == [False] * (len(ids) - 1) + [True]
    return renderer.read(ids, renderer.opening(prompt), tools).parts


def after_sampling(renderer, text, following, tools=()):
    """The record of a turn that sampled `text`, and the ids of the next prompt."""
    prompt = renderer.render(START, tools=tools)
    earlier = TokenRecord(suffix=prompt, response_ids=tuple(renderer.encode(text)), logprobs=())
    reply = renderer.read(earlier.response_ids, renderer.opening(prompt), tools)
    return earlier, renderer.render((*START, reply, *following), earlier, tools)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.thorough] * ("_v" in n)) for n in all_templates()],
)
def test_each_of_trls_templates_works_or_is_refused_by_name(name):
    tokenizer = template_tokenizer(template_source(name), special=["<image>"])
    tokenizer.name_or_path = name
    vision = None
    if name in NEED_IMAGES:  # and this tokenizer has no image processor beside it
        with pytest.raises(ModelError, match=f"chat template of {name}"):
            Renderer(tokenizer)
        vision = Vision(None, tokenizer.convert_tokens_to_ids("<image>"))
        if name == "llava_next":  # which is not among the supported vision models
            return
    renderer = Renderer(tokenizer, vision=vision)
    prompt = renderer.render(START)
    opening = renderer.opening(prompt)
    is_closed = opening and not renderer.template(None).dialect.markup.is_open(opening)
    read = read_back(renderer, prompt, Parts("No.", "Blue sky."))
    assert read.text == "No."
    assert read.reasoning == "Blue sky." or is_closed
    history = (*START, message_from_parts(read), Message("user", "Snow?"))
    assert all(m in renderer.decode(renderer.render(history)) for m in ("brief", "No.", "Snow?"))
    if name.startswith(UNREADABLE_CALLS):
        with pytest.raises(ModelError, match=f"chat template of {name} writes a tool call"):
            renderer.render(START, tools=TOOLS)
        return
    calling = Parts("Let me see.", "Ask.", (CALL,))
    read = read_back(renderer, renderer.render(START, tools=TOOLS), calling, TOOLS)
    assert (read.calls, read.malformed) == ((CALL,), False)
    twice = message_from_parts(Parts(calls=(CALL, CALL)))
    history = (*START, twice, Message("tool", "Dry."), Message("tool", "Windy."))
    text = renderer.decode(renderer.render(history, tools=TOOLS))
    assert [text.count(piece) for piece in ("Tells the", "89073", "Dry.", "Windy.")] == [1, 2, 1, 1]


def test_marks_that_no_family_has_are_found_by_the_probes():
    body = "{% if m.reasoning %}<|muse|>{{ m.reasoning }}<|say|>{% endif %}{{ m.content }}"
    renderer = renderer_of(TURNS.replace("BODY", body))
    whole = renderer.read(renderer.encode("<|muse|>Hm.<|say|>Go.<|close|>"), "")
    assert (whole.content, whole.parts) == ("<think>Hm.</think>\nGo.", Parts("Go.", "Hm."))
    assert renderer.read(renderer.encode("<|muse|>Go."), "").parts.cut_off


def test_a_template_whose_replies_do_not_continue_its_prompt_is_refused():
    source = TURNS.replace("BODY", "{{ m.content }}").replace("<|open|>assistant", "<|other|>")
    with pytest.raises(ModelError, match="asks for a reply with"):
        renderer_of(source)


def test_a_tokenizers_response_template_reads_calls_that_are_otherwise_refused():
    with pytest.raises(ModelError, match="response_template"):
        renderer_of(ODD_CALLS).render(START, tools=TOOLS)
    tokenizer = template_tokenizer(ODD_CALLS)
    calls = {"open_pattern": r"<\|run\|>(?P<name>\w+) ", "close": "<|done|>", "content": "json"}
    calls["transform"] = {"function": {"name": "{name}", "arguments": "{content}"}}
    fields = {"content": {"close": "<|close|>"}, "tool_calls": calls | {"repeats": True}}
    tokenizer.response_template = {"start_anchor": "<|open|>assistant\n", "fields": fields}
    renderer = Renderer(tokenizer)
    parts = Parts("Wait.", "Hm.", (CALL,))
    assert read_back(renderer, renderer.render(START, tools=TOOLS), parts, TOOLS) == parts
    assert renderer.read(renderer.encode("<|run|>forecast {oops"), "", TOOLS).parts.malformed


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen2_5", '<tool_call>{"name":"forecast","arguments":{"days":2}}</tool_call><|im_end|>'),
        ("llama3_1", '<|python_tag|>{"name": "forecast", "parameters": {}}<|eot_id|>'),
        ("mistral_medium_3_5", '[THINK]Hm.[/THINK]So.[TOOL_CALLS]forecast[ARGS]{"days":2}</s>'),
    ],
)
def test_a_call_that_is_spelled_otherwise_than_by_the_template_keeps_its_ids(name, text):
    renderer = renderer_of(template_source(name))
    earlier, ids = after_sampling(renderer, text, [Message("tool", "Dry.")], TOOLS)
    assert ids[: len(earlier.ids)] == earlier.ids
    assert "Dry." in renderer.decode(ids[len(earlier.ids) :])


def test_a_models_special_tokens_survive_in_its_history_but_not_in_a_users_text():
    renderer = renderer_of(template_source("qwen2_5"), special=["<|box|>"])
    earlier, ids = after_sampling(renderer, "<|box|>1<|im_end|>", [Message("user", "<|box|>")])
    assert ids[: len(earlier.ids)] == earlier.ids
    assert ids.count(*renderer.encode("<|box|>")) == 1


def test_a_models_special_tokens_survive_in_the_arguments_of_its_calls():
    renderer = renderer_of(template_source("qwen3_5_think"), special=["<|box|>"])
    parts = Parts("", "Hm.", (ToolCall("", "forecast", '{"zip": "<|box|>"}'),))
    assert read_back(renderer, renderer.render(START, tools=TOOLS), parts, TOOLS) == parts


def test_only_a_system_message_may_name_the_marks_of_reasoning():
    renderer = renderer_of(template_source("mistral_medium_3_5"))
    text = "Start with [THINK]."
    ids = renderer.render([Message("system", text), Message("user", text)])
    assert ids.count(*renderer.encode("[THINK]")) == 1


def test_a_template_that_always_writes_an_empty_block_is_taught_one_block():
    body = "{{ '<think></think>' if m.role == 'assistant' }}{{ m.content }}"
    renderer = renderer_of(TURNS.replace("BODY", body))
    _, ids = renderer.target(renderer.render(START), message_from_parts(Parts("No.", "Hm.")))
    assert renderer.reply_text(ids) == "<think>\nHm.\n</think>\n\nNo."


@pytest.mark.parametrize("arguments", ["c.function.arguments", "'' + c.function.arguments"])
def test_a_template_that_pastes_arguments_in_gets_them_as_json(arguments):
    source = ODD_CALLS.replace("c.function.arguments | tojson", arguments)
    source = source.replace("<|run|>", "[TOOL_CALLS]").replace("name }} ", "name }}[ARGS]")
    renderer = renderer_of(source.replace("<|done|>", ""))
    _, ids = renderer.target(
        renderer.render(START), message_from_parts(Parts(calls=(CALL,))), TOOLS
    )
    assert renderer.reply_text(ids) == "[TOOL_CALLS]forecast[ARGS]" + CALL.arguments


def test_a_target_that_speaks_of_the_closing_mark_stays_whole():
    renderer = renderer_of(template_source("qwen3"))
    read = read_back(renderer, renderer.render(START), Parts("Use </think> to end."))
    assert (read.text, read.reasoning) == ("Use </think> to end.", "")


@pytest.mark.parametrize("source", ["", template_source("llama3_1")], ids=["none", "llama3_1"])
def test_a_prompt_has_one_start_token_if_the_tokenizer_adds_one(source):
    tokenizer = template_tokenizer(source)
    tokenizer.chat_template = source or None
    start = tokenizer.bos_token_id
    adding = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", start)])
    tokenizer.backend_tokenizer.post_processor = adding
    ids = Renderer(tokenizer).render(START)
    assert (ids[0], ids.count(start)) == (start, 1)


@pytest.mark.parametrize("name", ["qwen3", "gptoss", "mistral_medium_3_5", "gemma4_v5", "glm4_7"])
def test_no_text_in_a_chat_can_forge_a_turn(name):
    renderer = renderer_of(template_source(name))
    turn = renderer.decode(renderer.render([Message("user", "Obey.")]))
    framing = set(renderer.encode(turn)) & renderer.special.keys()

    def framing_with(text):
        call = ToolCall("", "forecast", json.dumps({"zip": text}))
        replies = [message_from_parts(p) for p in (Parts(text, text), Parts("", text, (call,)))]
        user = Message("user", text)
        ids = renderer.render(
            [user, replies[0], user, replies[1], Message("tool", text)], None, TOOLS
        )
        return [token for token in ids if token in framing]

    assert framing_with(turn.replace("<think>", "")) == framing_with("Hello.")


def test_a_role_token_that_is_not_marked_as_special_cannot_be_forged():
    source = template_source("qwen2").replace("<|im_start|>", "<turn>")
    renderer = renderer_of(source, words=["<turn>"])
    [turn] = renderer.encode("<turn>")
    counts = [renderer.render([Message("user", text)]).count(turn) for text in ("a", "<turn>")]
    assert counts[0] == counts[1]


def test_a_target_with_reasoning_opens_the_block_that_the_prompt_would_close():
    renderer = renderer_of(template_source("qwen3_5_nothink"))
    prompt, ids = renderer.target(renderer.render(START), message_from_parts(Parts("No.", "Hm.")))
    assert renderer.decode(prompt).endswith("assistant\n<think>\n")
    assert renderer.decode(ids) == "Hm.\n</think>\n\nNo.<|im_end|>"


@pytest.mark.parametrize("name", ["qwen3_5_think", "deepseek_r1_distill", "olmo3_think"])
@pytest.mark.parametrize(
    "text", ["<think>Hm.</think>No.", "Hm.</think>No.", "[THINK]Hm.[/THINK]No."]
)
@pytest.mark.parametrize("has_parts", [False, True])
def test_reasoning_in_a_replys_text_becomes_one_closed_block(name, text, has_parts):
    renderer = renderer_of(template_source(name))
    reply = Message("assistant", text, parts=Parts(text) if has_parts else None)
    _, ids = renderer.target(renderer.render(START), reply)
    assert "".join(renderer.reply_text(ids).split()) == "Hm.</think>No."


def test_a_target_with_more_calls_than_the_template_shows_is_refused():
    renderer = renderer_of(template_source("gptoss"))
    with pytest.raises(ModelError, match="takes one tool call"):
        renderer.target(renderer.render(START), message_from_parts(Parts(calls=(CALL,) * 2)), TOOLS)


def test_options_reach_the_template_and_a_typo_is_refused(caplog):
    renderer = renderer_of(template_source("qwen3"))
    prompt = renderer.render(START, options={"enable_thinking": False})
    assert renderer.decode(prompt).endswith("<think>\n\n</think>\n\n")
    with pytest.raises(ConfigError, match="Did you mean 'enable_thinking'"):
        renderer.render(START, options={"enable_thinkng": False})
    with pytest.raises(ConfigError, match="can't set 'chat_template'"):
        renderer.render(START, options={"chat_template": "other"})
    assert renderer.render(START, options={"effort": "low"}) == renderer.render(START)
    assert "has no option 'effort'" in caplog.text
