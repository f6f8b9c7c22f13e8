"""The reinforcement-learning module: roll out, estimate advantages, update."""

import logging
import math
import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from envhub.agents.players.player import Player
from envhub.agents.prompting.agent import Agent
from envhub.agents.prompting.play_settings import PlaySettings
from envhub.agents.records.episodes import Episode, Group
from envhub.agents.runtime.engine import RolloutEngine
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.scoring.rewards import Reward
from envhub.agents.workflows.env_workflows import EnvWorkflow
from envhub.components import changed_fields
from envhub.errors import ConfigError, check_count, check_range
from envhub.integrations.transformers import LoRA, Policy, RandomModel, TransformersSampler
from envhub.integrations.transformers.forward.layers import last_frozen_layer
from envhub.integrations.transformers.sampling.decoders import TreeDecoder
from envhub.integrations.transformers.sampling.policy_sampler import PolicySampler, check_sampler
from envhub.lightning_modules.algorithms.advantages import GRPO, Estimator
from envhub.lightning_modules.algorithms.aggregation import Aggregation
from envhub.lightning_modules.algorithms.allocation import Allocation
from envhub.lightning_modules.algorithms.gae import CriticEstimator
from envhub.lightning_modules.algorithms.importance import ImportanceWeights
from envhub.lightning_modules.algorithms.kl import KL
from envhub.lightning_modules.algorithms.losses import ClippedLoss, Loss
from envhub.lightning_modules.data.task_order import TaskFeed
from envhub.lightning_modules.data.tasks import TaskBatch, TaskDataModule
from envhub.lightning_modules.inheritance import USUAL_AGENT, inherited_agent, inherited_from
from envhub.lightning_modules.models.snapshots import SnapshotPool, Snapshots
from envhub.lightning_modules.models.spec import ModelSpec
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.policy_module import DTYPES
from envhub.lightning_modules.rollouts.collection import GroupCollector, choose_rewards
from envhub.lightning_modules.rollouts.filters import Filter, VarianceFilter
from envhub.lightning_modules.rollouts.mismatch import LogProbGap, sample_probes, usual_limit
from envhub.lightning_modules.rollouts.replay import Replay, ReplayBuffer
from envhub.lightning_modules.rollouts.runner import RolloutRunner
from envhub.lightning_modules.rollouts.setup import RolloutSetup
from envhub.lightning_modules.seeding import SeededModule
from envhub.lightning_modules.update.diagnostics import (
    RunMonitor,
    batch_metrics,
    episode_metrics,
)
from envhub.lightning_modules.update.objective import Objective
from envhub.lightning_modules.update.schedule import Schedule
from envhub.lightning_modules.update.targets import TargetBuilder, with_advantages

_log = logging.getLogger(__name__)


class RLModule(SeededModule):
    """Improves a language model by RL. One step of the Trainer is one iteration.

    Args:
        policy: A model's name on the Hugging Face Hub, its folder, or a random model's settings.
        agent: How the model is prompted and sampled. By default, as the policy was trained.
        workflow: How an episode, or a group of them, is played. By default, `MultiTurn`, and for a
            game self-play.
        snapshots: Keep frozen earlier versions, for a game's `earlier` seats.
        rewards: The terms whose sum is maximised. By default, the environment's reward.
        allocation: Which tokens an episode's rewards are placed on.
        replay: Bring back an earlier success when a whole group fails.
        resample_rounds: How many times more tasks may be played to replace flat groups.
        filters: Which episodes and groups to train on.
        estimator: From rewards to advantages. By default, GRPO. A GAE brings a critic with it.
        loss: From advantages to each token's loss.
        aggregation: From the tokens' losses to a step's.
        kl: A penalty for straying from a reference model.
        importance: Weights that correct for a sampler that differs from the trainer.
        epochs: Passes over each iteration's episodes.
        mini_batch_size: About how many turns an optimiser step takes. By default, all.
        optimizer: By default, AdamW at a learning rate of 1e-6.
        schedule: How the learning rate changes.
        max_grad_norm: The gradient is scaled down to this norm; null for no limit.
        lora: Train adapters, and not the model's own weights.
        freeze_embeddings: Leave the input and output embeddings as they are.
        freeze_layers: The share of the layers, from the lowest, to leave as they are. With frozen
            embeddings, the backward pass then skips them.
        freeze_vision: Leave a vision model's image encoder and projector as they are.
        images: Settings of its image processor, such as `max_pixels`.
        gradient_checkpointing: Save memory by computing each layer again in the backward pass.
        pack_tokens: The most tokens in one forward pass, unless a single turn has more.
        sampler: Makes the sampler, given the policy and the precision.
        overlap: With a remote sampler, play ahead during the update, at most this many policy
            versions behind. `importance` is then on by default.
        max_sampler_gap: A larger mean gap between the sampler's and the trainer's log-probs stops
            the run. By default, what rounding can explain.
        engine: Concurrency, timeouts and retries of episodes.
        val_temperature: The temperature on held-out tasks. By default, the agent's.
        val_workflow: How those are played. By default as in training, but with no search or
            branching, and against fixed opponents.
    """

    data_kind = TaskDataModule
    headline = ("score", "success")

    def __init__(
        self,
        policy: str | RandomModel,
        *,
        agent: Agent = USUAL_AGENT,
        workflow: Callable[[EnvPool, Player], EnvWorkflow] | None = None,
        snapshots: Snapshots | None = None,
        rewards: list[Reward] | None = None,
        allocation: Allocation = Allocation(),
        replay: Replay | None = None,
        resample_rounds: int = 0,
        filters: list[Filter] | None = None,
        estimator: Estimator | CriticEstimator | None = GRPO(),
        loss: Loss | None = ClippedLoss(),
        aggregation: Aggregation = Aggregation(),
        kl: KL | None = None,
        importance: ImportanceWeights | None = None,
        epochs: int = 1,
        mini_batch_size: int | None = None,
        optimizer: Callable[[Iterable[Tensor]], Optimizer] | None = None,
        schedule: Schedule = Schedule(),
        max_grad_norm: float | None = 1.0,
        lora: LoRA | None = None,
        freeze_embeddings: bool = False,
        freeze_layers: float = 0.0,
        freeze_vision: bool = True,
        images: dict[str, Any] | None = None,
        gradient_checkpointing: bool = False,
        pack_tokens: int = 2048,
        sampler: Callable[[Policy, torch.dtype], PolicySampler] | None = None,
        overlap: int = 0,
        max_sampler_gap: float | None = None,
        engine: RolloutEngine = RolloutEngine(),
        val_temperature: float | None = None,
        val_workflow: Callable[[EnvPool, Player], EnvWorkflow] | None = None,
    ) -> None:
        estimator = estimator or GRPO()
        agent = inherited_agent(agent, inherited_from(policy) if agent is USUAL_AGENT else None)
        critic = estimator.critic if isinstance(estimator, CriticEstimator) else None
        super().__init__(
            ModelSpec(
                policy=policy,
                critic=critic,
                kl=kl,
                lora=lora,
                freeze_embeddings=freeze_embeddings,
                freeze_layers=freeze_layers,
                freeze_vision=freeze_vision,
                images=images,
                gradient_checkpointing=gradient_checkpointing,
                pack_tokens=pack_tokens,
            ),
            optimizer or partial(AdamW, lr=1e-6),
            schedule,
            max_grad_norm,
        )
        check_count("resample_rounds", resample_rounds, 0)
        check_count("epochs", epochs)
        if mini_batch_size is not None:
            check_count("mini_batch_size", mini_batch_size)
        check_count("overlap", overlap, 0, 16)
        if max_sampler_gap is not None:
            check_range("max_sampler_gap", max_sampler_gap, 1e-12)
        self._make_sampler = sampler or TransformersSampler
        if not check_sampler(self._make_sampler).is_remote and overlap:
            raise ConfigError("overlap needs a sampler with devices of its own: RemoteVLLMSampler")
        if lora and lora.roles and check_sampler(self._make_sampler) is not TransformersSampler:
            raise ConfigError("lora.roles needs the default sampler: vLLM is sent merged weights")
        importance = importance or (ImportanceWeights() if overlap else None)
        self._overlap = overlap
        self._max_sampler_gap = max_sampler_gap
        self.agent = agent
        self.engine = engine
        buffer = ReplayBuffer(replay) if replay else None
        self._collector = GroupCollector(
            choose_rewards(rewards), filters or (), resample_rounds, buffer
        )
        self._credit = TargetBuilder(estimator, allocation, kl)
        self.loss = loss or ClippedLoss()
        if isinstance(loss, ClippedLoss) and loss.barrier and not agent.constrain:
            raise ConfigError("loss.barrier needs agent.constrain: in free text, use entropy_bonus")
        self._objective = Objective(self.loss, aggregation, kl, importance, critic)
        self._watch = RunMonitor(self._credit.has_signal)
        self._epochs = epochs
        self._mini_batch_size = mini_batch_size
        self._method = RolloutSetup(agent, workflow)
        self._snapshots = SnapshotPool(snapshots) if snapshots else None
        self._val_temperature = val_temperature
        self._val_method = self._method.for_validation(val_temperature, val_workflow)
        self._needing_groups = [
            key
            for key, used in {
                "estimator": not critic,
                "replay": replay,
                "resample_rounds": resample_rounds,
                "filters": any(isinstance(f, VarianceFilter) for f in filters or ()),
            }.items()
            if used
        ]

    def _play_settings(self) -> PlaySettings:
        data: TaskDataModule = vars(self.trainer)["datamodule"]
        pools = {name: stream.envs for name, stream in data.train_dataloader().streams.items()}
        no_sampler: Any = None  # the workflows are only looked at
        workflows = self._val_method.workflows(pools, no_sampler).values()
        played = [*map(PlaySettings.of, workflows)]
        own = self.configured or PlaySettings(
            agent=changed_fields(self.agent),
            val_temperature=self._val_temperature,
            workflow=played[0].workflow,
        )
        trained_on = [digest for settings in played for digest in settings.trained_on]
        return replace(own, envs=data.env_entries, trained_on=trained_on)

    def training_step(self, feed: TaskFeed, batch_idx: int) -> dict[str, Any]:
        started = time.perf_counter()
        iteration = self.global_step
        seed = self._begin_iteration()
        if self._shared_cache:  # or the weights would depend, by rounding, on any validation
            self._shared_cache.clear()
        later = self.trainer.max_steps - iteration - 1 if self.trainer.max_steps > 0 else math.inf
        play = partial(self.rollouts.next_round, self._current_method(), feed, later)
        harvest = self._collector.collect(feed, play, iteration, seed, self.ranks)
        metrics = self._watch.harvest_metrics(harvest, iteration)
        metrics["time/rollout"] = time.perf_counter() - started

        self.rollouts.sampler.sleep()
        episodes = [episode for group in harvest.played for episode in group.episodes]
        if groups := self._credit.trainable(harvest.kept):
            measured, advantages = self._update(groups, seed)
            metrics = metrics | measured
            episodes = with_advantages(episodes, groups, advantages)
        else:
            _log.warning("Iteration %d has no turns to learn from.", iteration + 1)
        metrics["train/lr"] = self._end_iteration()
        self.rollouts.sampler.update_weights(self.global_step)

        metrics["time/update"] = time.perf_counter() - started - metrics["time/rollout"]
        self._record(metrics | {"groups/trained": len(groups)})
        return {"episodes": episodes}

    def validation_step(self, tasks: TaskBatch, batch_idx: int) -> dict[str, Any]:
        episodes = self.evaluate(tasks)
        self._record(episode_metrics("val", episodes))
        return {"episodes": episodes}

    def test_step(self, tasks: TaskBatch, batch_idx: int) -> dict[str, Any]:
        episodes = self.evaluate(tasks)
        self._record(episode_metrics("test", episodes))
        return {"episodes": episodes}

    def evaluate(self, tasks: TaskBatch) -> list[Episode]:
        """Play held-out tasks. Every call has the same seeds, so only the weights differ."""
        groups = self.rollouts.play(self._val_method, tasks, derive_seed(self._seed, "held out"))
        return [e for group in self._collector.reward(groups, self.ranks) for e in group.episodes]

    def _current_method(self) -> RolloutSetup:
        if not self._snapshots:
            return self._method
        dtype = DTYPES[self.trainer.precision]
        earlier = self._snapshots.samplers(self.policy, dtype, self.global_step)
        return replace(self._method, earlier=earlier)

    def _update(self, groups: Sequence[Group], seed: int) -> tuple[dict[str, float], list[float]]:
        """Returns the metrics, and each turn's advantage."""
        networks = self.networks
        objective = self._objective
        learner = self.learner
        probed = self._probe(seed) if self._overlap else None
        batch = Batch(networks.packer, [group.trajectories for group in groups], self.device)
        targets = self._credit.assign(groups, batch, networks)
        batch = batch.only(objective.turns_to_train(batch, targets))
        needs_old = objective.weighs_sequences or batch.is_split_by(self._mini_batch_size)
        if needs_old and targets.old_logprobs is None:
            targets.old_logprobs = batch.gather(networks.logprobs)

        steps = []
        rng = random.Random(seed)
        cache = self._shared_cache
        for _ in range(self._epochs):
            for turns in batch.mini_batches(self._mini_batch_size, rng):
                measured = objective.backward(
                    networks, batch, turns, targets, learner.backward, cache
                )
                steps.append(measured | self._step(measured["loss"]))
                cache = None  # the weights have changed
        computed = sum(step.pop("computed") for step in steps) / self._epochs
        names = dict.fromkeys(name for step in steps for name in step)
        means = {f"train/{name}": fmean(s[name] for s in steps if name in s) for name in names}
        assert targets.old_logprobs is not None
        gap = probed or LogProbGap.between(
            batch, targets.old_logprobs, batch.sampler_logprobs, self.global_step
        )
        self.ranks.first(lambda: gap.check(self.gap_limit))
        metrics = means | batch_metrics(batch, targets) | {"tokens/computed": computed}
        metrics["train/sampler_gap"] = gap.mean
        return metrics, batch.per_turn(targets.advantages)

    def _probe(self, seed: int) -> LogProbGap:
        """Older weights sampled the episodes that were played ahead, so probes measure the gap."""
        batch = sample_probes(self.rollouts, self.networks, self.agent.local_temperature, seed)
        return LogProbGap.between(
            batch, batch.gather(self.networks.logprobs), batch.sampler_logprobs
        )

    @property
    def gap_limit(self) -> float:
        dtypes = {self.rollouts.sampler.dtype, DTYPES[self.trainer.precision]}
        return self._max_sampler_gap or usual_limit(dtypes, self.agent.local_temperature)

    # What follows connects the module to Lightning.

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit":
            return
        if self.agent.temperature == 0:
            raise ConfigError(
                "agent.temperature must be above 0 to train: greedy episodes are all alike"
            )
        if self._needing_groups and self.trainer.datamodule.group_size < 2:  # type: ignore[attr-defined]
            key = self._needing_groups[0]
            raise ConfigError(f"model.{key} compares episodes: data.group_size must be at least 2")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self._collector.buffer:
            checkpoint["replay"] = self._collector.buffer.dump()
        if self._snapshots:
            checkpoint["snapshots"] = self._snapshots.dump()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._collector.buffer and "replay" in checkpoint:
            self._collector.buffer.load(checkpoint["replay"])
        if self._snapshots:
            self._snapshots.load(checkpoint.get("snapshots", {}))

    def teardown(self, stage: str) -> None:
        vars(self).pop("_shared_cache", None)
        if rollouts := vars(self).pop("rollouts", None):  # the next stage may load other weights
            rollouts.close()

    @cached_property
    def _shared_cache(self) -> TreeDecoder | None:
        """The sampler's cache, if an iteration's first step can start from what is in it."""
        sampler = self.rollouts.sampler
        is_usable = self.networks.can_cut and sampler.dtype == DTYPES[self.trainer.precision]
        cache = sampler.prefix_cache() if is_usable else None
        if cache and (layer := last_frozen_layer(self.policy.model)) is not None:
            cache.keep_outputs_of(layer)
        return cache

    @cached_property
    def rollouts(self) -> RolloutRunner:
        """Made on first use, when the model is on its device and a checkpoint has been loaded."""
        with torch.inference_mode(False):  # or a first use in validation would freeze the sampler
            sampler = self._make_sampler(self.policy, DTYPES[self.trainer.precision])
            sampler.update_weights(self.global_step)
        return RolloutRunner(sampler, self.engine, self.ranks, self.interrupts, self._overlap)
