"""TRL's side: its `GRPOTrainer`, with our environments behind `rollout_func`."""

import inspect
import os
import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym
import torch
from harness import peak_megabytes
from iteration_work import LEARNING_RATE, MAX_TOKENS, Work, wait_for_turn

from envhub.agents import Task
from envhub.agents.sampling.seeds import derive_seed
from envhub.integrations.transformers import hardware

Ids = list[int]


@dataclass
class Row:
    """An episode as the one sequence that TRL trains on."""

    env: Any
    ids: Ids
    seed: int
    sampled: list[bool] = field(default_factory=list)  # after the first prompt
    turns: int = 0
    valid: int = 0
    score: float = 0.0


class SharedDraws:
    """Draws a turn's tokens with the random numbers of our side, which then plays the same episodes
    until rounding tips a draw. Otherwise luck would decide which side has more work."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rngs = [random.Random(derive_seed(row.seed, row.turns)) for row in rows]

    def draw(self, logits: torch.Tensor, rows: Iterable[int]) -> torch.Tensor:
        """From [rows, vocabulary] to [rows, 1]."""
        cumulative = logits.double().softmax(-1).cumsum(-1)
        points = cumulative.new_tensor([[self._rngs[row].random()] for row in rows])
        return torch.searchsorted(cumulative, points * cumulative[:, -1:], right=True)

    def __call__(self, ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """As a logits processor."""
        drawn = self.draw(logits, range(len(logits)))
        return torch.full_like(logits, -torch.inf).scatter_(1, drawn, 0.0)


class StockGeneration:
    """What TRL's own tool loop does: each turn, all unfinished rows go to its generation."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def __call__(self, rows: Sequence[Row]) -> list[Ids]:
        generate = self._trainer._generate_single_turn
        options: dict[str, Any] = {"images": None, "num_generations": 1}
        if "multimodal_fields" in inspect.signature(generate).parameters:  # before TRL 1.21
            options["multimodal_fields"] = {}
        return generate([row.ids for row in rows], **options)[0]


class OwnGeneration(StockGeneration):
    """TRL's generation, with the random numbers of our side."""

    def __call__(self, rows: Sequence[Row]) -> list[Ids]:
        model = self._trainer.model
        model.generate = partial(type(model).generate, model, logits_processor=[SharedDraws(rows)])
        return super().__call__(rows)


class KeptCache:
    """A sampler that TRL does not have, but a user could write. It keeps each episode's keys and
    values between turns, runs no padding through the prompts, and decodes as one batch."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._caches = dict[int, Any]()

    @torch.no_grad()
    def __call__(self, rows: Sequence[Row]) -> list[Ids]:
        from transformers import DynamicCache

        model = self._trainer.model
        end = self._trainer.processing_class.eos_token_id
        caches = [self._caches.setdefault(id(row), DynamicCache()) for row in rows]
        for row, cache in zip(rows, caches, strict=True):
            new = torch.tensor([row.ids[cache.get_seq_length() : -1]])
            model.model(input_ids=new, cache=cache)
        lengths = torch.tensor([len(row.ids) - 1 for row in rows])
        longest = int(lengths.max())
        batch = DynamicCache()
        for number, layers in enumerate(zip(*(cache.layers for cache in caches), strict=True)):
            keys = [layer.keys for layer in layers]
            values = [layer.values for layer in layers]
            batch.update(_left_padded(keys, longest), _left_padded(values, longest), number)
        mask = torch.arange(longest + MAX_TOKENS) >= (longest - lengths)[:, None]
        tokens = torch.tensor([row.ids[-1:] for row in rows])
        live = torch.arange(len(rows))
        replies = [list[int]() for _ in rows]
        draws = SharedDraws(rows)
        for step in range(MAX_TOKENS):
            seen = mask[live, : longest + step + 1]
            places = lengths[live, None] + step
            output = model(tokens, attention_mask=seen, position_ids=places, cache=batch)
            tokens = draws.draw(output.logits[:, -1], live.tolist())
            for index, token in zip(live.tolist(), tokens[:, 0].tolist(), strict=True):
                replies[index].append(token)
            going = tokens[:, 0] != end
            if not going.any():
                break
            if not going.all():
                batch.batch_select_indices(going)
                tokens = tokens[going]
                live = live[going]
        return replies


def _left_padded(states: Sequence[torch.Tensor], length: int) -> torch.Tensor:
    return torch.cat([torch.nn.functional.pad(s, (0, 0, length - s.shape[2], 0)) for s in states])


def play(
    work: Work, tasks: Sequence[Task], seed: int, generate: Callable[..., list[Ids]], tokenizer: Any
) -> list[Row]:
    """The prompts are those of our agent, token for token, and the seeds those of our engine."""

    def start(number: int, place: int) -> Row:
        task = tasks[number]
        env = gym.make(work.env, **work.env_kwargs)
        page, _ = env.reset(seed=task.seed, options={"task": task.id})
        chat = [("system", env.unwrapped.guide), ("user", page)]
        messages = [{"role": role, "content": text} for role, text in chat]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        return Row(env, ids, derive_seed(seed, number, place))

    rows = live = [start(n, k) for n in range(len(tasks)) for k in range(work.group_size)]
    while live:
        replies = generate(live)
        playing = live
        live = []
        for row, reply in zip(playing, replies, strict=True):
            text = tokenizer.decode(reply, skip_special_tokens=True)
            page, _, terminated, truncated, info = row.env.step(text.strip().partition("\n")[0])
            row.turns += 1
            row.valid += int(info["valid"])
            row.score = info["score"]
            shown = []
            if not (terminated or truncated):
                closing = "" if reply[-1] == tokenizer.eos_token_id else "<|im_end|>"
                after = f"{closing}\n<|im_start|>user\n{page}<|im_end|>\n<|im_start|>assistant\n"
                shown = tokenizer.encode(after, add_special_tokens=False)
                live.append(row)
            row.ids += reply + shown
            row.sampled += [True] * len(reply) + [False] * len(shown)
    return rows


def train(work: Work, folder: str, turns: Connection, sampler: type[Any], micro_batch: int) -> None:
    os.dup2(2, 1)
    os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"
    from datasets import Dataset
    from transformers import PrinterCallback, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    hardware.prepare_process()  # our allocator settings speed it up too
    draws = iter(work.draws())
    measured = dict[str, Any]()
    episodes = work.groups * work.group_size

    def rollout(prompts: Sequence[str], trainer: Any) -> dict[str, Any]:
        started = time.perf_counter()
        drawn = next(draws)
        seed = derive_seed(0, trainer.state.global_step)
        with trainer.accelerator.autocast():
            rows = play(work, drawn, seed, sampler(trainer), trainer.processing_class)
        moves = sum(row.turns for row in rows)
        measured.update(
            tasks=[task.id for task in drawn],
            rollout_seconds=time.perf_counter() - started,
            sampled_tokens=sum(sum(row.sampled) for row in rows),
            episode_tokens=sum(len(row.ids) for row in rows),
            turns=moves / episodes,
            valid=sum(row.valid for row in rows) / moves,
            score=sum(row.score for row in rows) / episodes,
        )
        return {
            "prompt_ids": [row.ids[: -len(row.sampled)] for row in rows],
            "completion_ids": [row.ids[-len(row.sampled) :] for row in rows],
            "logprobs": None,
            "env_mask": [list(map(int, row.sampled)) for row in rows],
            "score": [row.score for row in rows],
        }

    class TakeTurns(TrainerCallback):
        def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
            wait_for_turn(turns)
            measured["started"] = time.perf_counter()

        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            seconds = time.perf_counter() - measured.pop("started")
            peak = peak_megabytes(work.device)
            turns.send(measured | {"seconds": seconds, "peak_megabytes": peak})

    settings = GRPOConfig(
        output_dir=folder,
        use_cpu=work.device == "cpu",
        bf16=hardware.fast_dtype(torch.device(work.device)) == torch.bfloat16,
        model_init_kwargs={"dtype": torch.float32},
        max_steps=work.iterations,
        num_generations=work.group_size,
        per_device_train_batch_size=micro_batch,  # it trims each micro-batch's padding
        gradient_accumulation_steps=episodes // micro_batch,
        max_completion_length=work.max_tokens,
        gradient_checkpointing=False,
        beta=0.0,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        optim="adamw_torch_fused",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(
        work.policy,
        reward_funcs=lambda score, **_: score,
        args=settings,
        train_dataset=Dataset.from_dict({"prompt": ["task"] * work.groups * work.iterations}),
        rollout_func=rollout,
        callbacks=[TakeTurns()],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    turns.send(None)
