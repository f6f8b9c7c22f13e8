"""Tiny models with the real chat templates that the installed TRL ships."""

import importlib.util
import re
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from envhub.integrations.transformers import Policy

_SPECIAL = re.compile(
    r"""<[|｜][\w▁]+[|｜]?>|<\w+\|>|<\|"\|>|<\w+_of_\w+>|</?assistant>|\[/?[A-Z_]{4,}\]"""  # noqa: RUF001
)
_WORDS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
_WIDTH = 32


def _folder():
    return Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"


def all_templates():
    return sorted(path.stem for path in _folder().glob("*.jinja") if "training" not in path.stem)


def template_source(name):
    return (_folder() / f"{name}.jinja").read_text("utf-8")


def template_tokenizer(source, words=(), special=()):
    """A tokenizer that spells in bytes, with a token for each of the template's own marks."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    raw = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    raw.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    raw.decoder = decoders.ByteLevel()
    special = list(dict.fromkeys(["</s>", "<s>", *_SPECIAL.findall(source), *special]))
    raw.add_special_tokens(special)
    raw.add_tokens([word for word in (*_WORDS, *words) if word not in special])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=raw, bos_token="<s>", eos_token="</s>", chat_template=source
    )


def template_policy(name):
    """A random model with the template `name`."""
    tokenizer = template_tokenizer(template_source(name))
    return Policy(_model(tokenizer), tokenizer)


def reciter(source, pieces, special=()):
    """A model whose weights make it answer any prompt with `pieces`, which are a token each."""
    tokenizer = template_tokenizer(source, pieces, special)
    model = _model(tokenizer)
    units = torch.eye(_WIDTH)
    with torch.no_grad():
        layer = model.model.layers[0]
        for linear in (layer.self_attn.o_proj, layer.mlp.down_proj, model.lm_head):
            linear.weight.zero_()
        rows = model.model.embed_tokens.weight
        rows[:] = units[0]
        for place, token in enumerate(tokenizer.convert_tokens_to_ids(pieces)):
            model.lm_head.weight[token, place] = 10
            if place < len(pieces) - 1:
                rows[token] = units[place + 1]
    return Policy(model, tokenizer)


def _model(tokenizer):
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=_WIDTH,
        intermediate_size=_WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=8192,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config).eval()
