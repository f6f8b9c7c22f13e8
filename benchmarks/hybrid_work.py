"""Random models with hybrid attention, and an environment in which their rewards differ."""

import itertools
import random
import string
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
import transformers
from iteration_work import CHATML
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import envhub

ENV = "hybrid_work:Pages-v0"
SIZES = {"tiny": (64, 4), "small": (256, 8)}  # width and layers

_WORDS = [" " + "".join(word) for word in itertools.product(string.ascii_lowercase[:16], repeat=3)]


class Pages(envhub.TextEnv):
    """A task of 300 tokens, and then pages of 40 to 160. Pages and scores are hashes of actions."""

    guide = "Read on."
    simulated = True

    def __init__(self, split: envhub.Split = "train") -> None:
        super().__init__(split)
        self.tasks = [f"{split}-{number}" for number in range(100)]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self.task = self.choose_task(options)
        self.score = 0.0
        return "".join(random.Random(self.task).choices(_WORDS, k=300)), self.info()

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        rng = random.Random(f"{self.task} {self.score} {action!r}")
        reward = rng.random() / 4
        self.score += reward
        page = "".join(rng.choices(_WORDS, k=rng.randint(40, 160)))
        return page, reward, False, False, self.info()

    def info(self) -> dict[str, Any]:
        about = {"task": self.task, "source": "generated", "instruction": self.guide}
        state = {"actions": (), "valid": True, "anchor": str(self.score)}
        return about | state | {"score": self.score, "success": False}


gym.register("Pages-v0", Pages, max_episode_steps=4)


def _qwen3_5(width: int, layers: int) -> dict[str, Any]:
    """Three recurrent layers for each attention layer. Their values are twice the model's width."""
    return {
        "model_type": "qwen3_5_text",
        "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * (layers // 4),
        "linear_key_head_dim": width // 4,
        "linear_value_head_dim": width // 4,
        "linear_num_key_heads": 8,
        "linear_num_value_heads": 8,
    }


def _gemma3(width: int, layers: int) -> dict[str, Any]:
    """Three layers with a window for each layer without one."""
    return {
        "model_type": "gemma3_text",
        "layer_types": (["sliding_attention"] * 3 + ["full_attention"]) * (layers // 4),
        "sliding_window": 256,
        "query_pre_attn_scalar": width // 4,
    }


FAMILIES = {"qwen3.5": _qwen3_5, "gemma3": _gemma3}


def save_model(family: str, size: str, folder: Path) -> str:
    """Save a model with random weights, and return its folder."""
    width, layers = SIZES[size]
    tokenizer = _tokenizer()
    config = transformers.AutoConfig.for_model(
        **FAMILIES[family](width, layers),
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=1,
        head_dim=width // 4,
        tie_word_embeddings=False,  # or a random model would only repeat its last token
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def _tokenizer() -> transformers.PreTrainedTokenizerFast:
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    words = [piece for piece, _ in splitter.pre_tokenize_str("".join(_WORDS))]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *words]
    backend = Tokenizer(models.BPE({t: n for n, t in enumerate(tokens)}, [], ignore_merges=True))
    backend.pre_tokenizer = splitter
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=CHATML,
    )
