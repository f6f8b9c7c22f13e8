"""One model on one device: its attention kernel, its sampler, and its update in two layouts."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from gpu_work import REPLAY, Shape, random_policy
from harness import forward_flops, peak_megabytes
from iteration_work import AGENT
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from envhub.agents import Agent, EnvPool, Episode, ModelPlayer, MultiTurn, RolloutEngine
from envhub.integrations.transformers import Policy, TransformersSampler, hardware
from envhub.integrations.transformers.forward import flex
from envhub.lightning_modules import ClippedLoss, LossInputs
from envhub.lightning_modules.models.layers import checkpoint_layers
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.rollouts.mismatch import LogProbGap, rounding_limit
from envhub.lightning_modules.update.gradient import accumulate_gradient
from envhub.lightning_modules.update.learner import Learner
from envhub.lightning_modules.update.objective import Objective
from envhub.lightning_modules.update.targets import OldScores, Targets

Result = tuple[str, dict[str, Any]]

GROUP_SIZE = 8
PACK_TOKENS = 8192  # as in the shipped GPU configs
_KERNEL_NODES = 4096
_ERROR_LIMITS = {torch.float32: 1e-3, torch.bfloat16: 0.05}  # a wrong mask gives about 1


@dataclass(frozen=True)
class Setup:
    """What all measurements share.

    Attributes:
        episodes: The file of recorded episodes. Each is replayed by one group.
        peak_flops: The device's peak speed, of which the utilization is a share.
    """

    device: torch.device
    episodes: Path
    reply_tokens: int
    peak_flops: float

    @property
    def dtype(self) -> torch.dtype:
        return hardware.fast_dtype(self.device)

    def autocast(self) -> torch.autocast:
        is_mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype, enabled=is_mixed, cache_enabled=False)

    def timed(self, function: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
        """The result of a second call, with its time and memory. The first call compiles."""
        first_seconds = self._call(function)[1]
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        result, seconds = self._call(function)
        peak = peak_megabytes(self.device.type) / 1e3
        return result, {"seconds": seconds, "first_seconds": first_seconds, "peak_gigabytes": peak}

    def _call(self, function: Callable[[], Any]) -> tuple[Any, float]:
        started = time.perf_counter()
        result = function()
        torch.get_device_module(self.device).synchronize()
        return result, time.perf_counter() - started


def measure_model(setup: Setup, shape: Shape) -> Iterator[Result]:
    """The results for a model of that shape, each as soon as it is known."""
    weights_dtype = setup.dtype if shape.is_sharded else torch.float32
    policy = random_policy(shape, setup.episodes, setup.device, weights_dtype)
    yield "flex_attention", check_kernel(setup, shape, policy)
    episodes, figures = measure_sampler(setup, policy)
    yield "sampler", figures
    yield from measure_updates(setup, shape, policy, episodes)


def check_kernel(setup: Setup, shape: Shape, policy: Policy) -> dict[str, Any]:
    """FlexAttention's output and gradients against those of dense attention."""
    if setup.device.type != "cuda":
        return {"unmeasured": "its backward pass needs a GPU"}
    with setup.autocast():
        is_used = flex.can_flex(policy.model)
    sizes = shape.heads, shape.kv_heads, shape.width // shape.heads, _KERNEL_NODES
    error = flex.kernel_error(setup.device, setup.dtype, *sizes)
    return {"error": error, "passed": is_used and error <= _ERROR_LIMITS[setup.dtype]}


def measure_sampler(setup: Setup, policy: Policy) -> tuple[list[Episode], dict[str, Any]]:
    """A group for each recorded episode, and the figures of sampling them from an empty cache."""
    sampler = TransformersSampler(policy, setup.dtype)
    player = ModelPlayer(sampler, Agent(**AGENT | {"max_tokens": setup.reply_tokens}))

    def roll_out() -> tuple[list[Episode], int]:
        sampler.update_weights(0)
        before = sampler.tokens_computed
        with EnvPool(REPLAY, {"path": str(setup.episodes)}) as envs:
            tasks = [envs.task(number) for number in range(len(envs))]
            groups = RolloutEngine().run(MultiTurn(envs, player), tasks, group_size=GROUP_SIZE)
        episodes = [episode for group in groups for episode in group.episodes]
        return episodes, sampler.tokens_computed - before

    (episodes, computed), figures = setup.timed(roll_out)
    if failed := [episode.error for episode in episodes if episode.error]:
        raise RuntimeError(f"an episode failed: {failed[0]}")
    sampled = sum(len(turn.tokens.response_ids) for e in episodes for turn in e.turns)
    flops = forward_flops(policy.model, computed, pairs=0, heads_applied=sampled)
    return episodes, figures | {
        "episodes": len(episodes),
        "tokens_per_episode": sum(len(_row(episode)) for episode in episodes) / len(episodes),
        "sampled_tokens_per_second": sampled / figures["seconds"],
        "utilization": flops / figures["seconds"] / setup.peak_flops,
    }


def measure_updates(
    setup: Setup, shape: Shape, policy: Policy, episodes: Sequence[Episode]
) -> Iterator[Result]:
    """One step on the episodes as prefix trees, and as padded rows. The weights stay the same."""
    if shape.is_sharded:
        checkpoint_layers(policy.model)
    weights = list(policy.model.parameters())
    idle = torch.optim.SGD(weights, lr=0.0) if shape.is_sharded else None
    optimizer = idle or torch.optim.AdamW(weights, lr=0.0, fused=True)
    learner = Learner(optimizer, 1.0, policy.ranks, Tensor.backward)
    models = ModelSet(policy, PACK_TOKENS)
    layers = policy.model.get_decoder().layers
    compared = [*layers[0].parameters(), *layers[-1].parameters()]
    tokens = sum(len(_row(episode)) for episode in episodes)

    def update(backward: Callable[[], float]) -> tuple[float, Tensor]:
        with setup.autocast():
            flops = backward()
        gradient = torch.cat([weight.grad.flatten().float() for weight in compared])
        learner.step(loss_is_finite=True)
        return flops, gradient

    gradients = []
    layouts = {"tree": partial(on_trees, models), "padded_rows": partial(on_rows, policy)}
    for name, layout in layouts.items():
        backward = partial(layout, episodes)
        (flops, gradient), figures = setup.timed(partial(update, backward))
        gradients.append(gradient)
        figures["tokens_per_second"] = tokens / figures["seconds"]
        yield name, figures | {"utilization": flops / figures["seconds"] / setup.peak_flops}

    error = float(torch.dist(*gradients) / gradients[1].norm())
    yield "gradient_against_rows", {"error": error, "passed": error <= _ERROR_LIMITS[setup.dtype]}
    with setup.autocast():
        gap = LogProbGap.to_sampler(_batch(models, episodes), models)
    limit = rounding_limit({setup.dtype}, temperature=1.0)
    yield "sampler_against_trainer", {"mean_gap": gap.mean, "passed": gap.is_within(limit)}


def on_trees(models: ModelSet, episodes: Sequence[Episode]) -> float:
    """Add the gradient as the trainer does, and return the FLOPs."""
    batch = _batch(models, episodes)
    targets = Targets(batch.per_token([_advantage(e) for e in episodes for _ in e.turns]))
    objective = Objective(ClippedLoss())
    accumulate_gradient(objective, models, batch, batch.turns, targets, OldScores())
    packs = [part.pack for part in batch.parts]
    tokens = sum(len(pack.tree) for pack in packs)
    pairs = tokens + sum(sum(pack.tree.depths) for pack in packs)
    decisions = sum(len(pack.decisions) for pack in packs)
    return 3 * forward_flops(models.policy.model, tokens, pairs, decisions)


def on_rows(policy: Policy, episodes: Sequence[Episode]) -> float:
    """Add the same gradient with the stock model, on a padded row for each episode.

    Rows of similar length go together, and the LM head runs only where a token was sampled.
    """
    model = policy.model
    sampled = sum(len(turn.tokens.response_ids) for e in episodes for turn in e.turns)
    waiting = sorted(episodes, key=lambda episode: -len(_row(episode)))
    while waiting:
        count = max(PACK_TOKENS // len(_row(waiting[0])), 1)
        members = waiting[:count]
        del waiting[:count]
        ids = pad_sequence([torch.tensor(_row(e)) for e in members], True).to(model.device)
        places = [(n, at) for n, episode in enumerate(members) for at in _sampled_at(episode)]
        rows, columns = torch.tensor(places, device=model.device).T
        hidden = model.model(input_ids=ids, use_cache=False).last_hidden_state
        table = model.lm_head(hidden[rows, columns - 1]).float().log_softmax(-1)
        logprobs = table.gather(1, ids[rows, columns, None])[:, 0]
        advantages = logprobs.new_tensor([_advantage(episode) for episode in members])[rows]
        inputs = LossInputs(logprobs, logprobs.detach(), advantages, torch.zeros_like(logprobs))
        loss = ClippedLoss()(inputs).losses.sum() / sampled
        with torch.autocast(model.device.type, enabled=False):
            loss.backward()
    lengths = [len(_row(episode)) for episode in episodes]
    pairs = sum(length * (length + 1) // 2 for length in lengths)
    return 3 * forward_flops(policy.model, sum(lengths), pairs, sampled)


def _batch(models: ModelSet, episodes: Sequence[Episode]) -> Batch:
    return Batch(models.packer, [e.trajectories for e in episodes], models.policy.model.device)


def _advantage(episode: Episode) -> float:
    return episode.score - 0.5


def _row(episode: Episode) -> tuple[int, ...]:
    return episode.turns[-1].tokens.ids


def _sampled_at(episode: Episode) -> Iterator[int]:
    for turn in episode.turns:
        usage = turn.tokens.usage
        yield from range(usage.input_tokens, usage.input_tokens + usage.output_tokens)
