"""What `gpu.py` runs on: random models of real shapes, and recorded episodes to replay.

A random model can't play, and its speed does not depend on what it says. So it samples every reply
in full, and the environment then shows whatever the expert saw next.
"""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from iteration_work import CHATML
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config

import envhub
from envhub.integrations.transformers import Policy

REPLAY = "gpu_work:Replay-v0"

_SOURCES = {"envhub/WebShop-v0": {}, "envhub/ALFWorld-v0": {"expert": "search"}}
_START = "<|im_start|>"
_END = "<|im_end|>"


@dataclass(frozen=True)
class Shape:
    """The sizes of a Qwen2 model.

    Attributes:
        is_sharded: Whether its optimizer state is too large for one GPU. The update then runs as on
            one rank of DeepSpeed, but with no communication and no optimizer step.
    """

    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    vocabulary: int
    is_tied: bool
    is_sharded: bool = False


SHAPES = {
    "1.5b": Shape(28, 1536, 8960, 12, 2, 151_936, is_tied=True),
    "7b": Shape(28, 3584, 18944, 28, 4, 152_064, is_tied=False, is_sharded=True),
    "small": Shape(2, 64, 128, 2, 1, 4096, is_tied=True),
}


def record_episodes(path: Path, count: int, max_turns: int) -> None:
    """Write the expert's prompts in `count` episodes, from WebShop and ALFWorld in turn."""
    envs = [gym.make(name, max_episode_steps=max_turns, **kw) for name, kw in _SOURCES.items()]
    episodes = []
    for seed in range(count):
        env: Any = envs[seed % len(envs)]
        observation, info = env.reset(seed=seed)
        prompts = []
        is_over = False
        while not is_over:
            prompts.append("\n".join([observation, "", "Admissible actions:", *info["actions"]]))
            observation, _, terminated, truncated, info = env.step(env.unwrapped.expert_action())
            is_over = terminated or truncated
        prompts[0] = f"{env.unwrapped.guide}\n\n{prompts[0]}"
        episodes.append(prompts)
    path.write_text(json.dumps(episodes))


class Replay(envhub.TextEnv):
    """Shows a recorded episode's prompts whatever the replies are. The score is random."""

    simulated = True
    guide = "Reason about the task, and then name one admissible action."

    def __init__(self, path: str, split: Any = "train") -> None:
        super().__init__(split)
        self._episodes = json.loads(Path(path).read_bytes())
        self.tasks = [str(number) for number in range(len(self._episodes))]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._task = self.choose_task(options)
        self._prompts = self._episodes[int(self._task)]
        self._turn = 0
        return self._prompts[0], self._info(0.0)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        self._turn += 1
        if self._turn < len(self._prompts):
            return self._prompts[self._turn], 0.0, False, False, self._info(0.0)
        score = zlib.crc32(action.encode()) / 2**32
        return "", score, True, False, self._info(score)

    def _info(self, score: float) -> dict[str, Any]:
        return {"task": self._task, "valid": True, "score": score, "success": False}


gym.register("Replay-v0", Replay)


def random_policy(shape: Shape, episodes: Path, device: torch.device, dtype: torch.dtype) -> Policy:
    """A model of that shape, with a tokenizer that is trained on the recorded episodes."""
    prompts = [prompt for episode in json.loads(episodes.read_bytes()) for prompt in episode]
    tokenizer = _train_tokenizer([*prompts, Replay.guide], shape.vocabulary)
    config = Qwen2Config(
        vocab_size=shape.vocabulary,
        hidden_size=shape.width,
        intermediate_size=shape.mlp_width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        tie_word_embeddings=shape.is_tied,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    return Policy(model, tokenizer)


def _train_tokenizer(texts: Sequence[str], size: int) -> PreTrainedTokenizerFast:
    """About a token for each word or digit, as in Qwen. Made-up words fill the vocabulary."""
    backend = Tokenizer(models.BPE())
    splitters = [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    backend.pre_tokenizer = pre_tokenizers.Sequence(splitters)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[_START, _END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    trained = json.loads(backend.to_str())["model"]
    fillers = {f"Ġx{number}": number for number in range(len(trained["vocab"]), size)}
    backend.model = models.BPE(trained["vocab"] | fillers, list(map(tuple, trained["merges"])))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=_END, pad_token=_END, chat_template=CHATML
    )
