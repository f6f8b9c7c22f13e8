"""The reinforcement-learning module: roll out, estimate advantages, update."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any

import torch
from annotated_types import Interval
from torch.optim import AdamW

from envhub.agents import Agent, Group, Reward, RolloutEngine
from envhub.agents.prompting.play_settings import PlaySettings
from envhub.agents.sampling.seeds import derive_seed
from envhub.components import changed_fields
from envhub.errors import ConfigError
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
from envhub.lightning_modules.algorithms.teacher import Teacher
from envhub.lightning_modules.data.task_order import TaskFeed
from envhub.lightning_modules.data.tasks import TaskBatch, TaskDataModule
from envhub.lightning_modules.models.inherited import (
    DEFAULT_AGENT,
    inherited_agent,
    inherited_from,
    prompt_differences,
)
from envhub.lightning_modules.models.snapshots import SnapshotPool, Snapshots
from envhub.lightning_modules.models.spec import ModelSpec
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.exchange import Exchange
from envhub.lightning_modules.policy_module import PolicyModule
from envhub.lightning_modules.rollouts.collection import CollectedGroups, GroupCollector
from envhub.lightning_modules.rollouts.filters import Filter, VarianceFilter
from envhub.lightning_modules.rollouts.mismatch import LogProbGap, rounding_limit, sample_probes
from envhub.lightning_modules.rollouts.replay import Replay, ReplayBuffer
from envhub.lightning_modules.rollouts.runner import RolloutRunner
from envhub.lightning_modules.rollouts.setup import MakeWorkflow, RolloutSetup
from envhub.lightning_modules.update import diagnostics
from envhub.lightning_modules.update.algorithm import Algorithm, Optimization
from envhub.lightning_modules.update.objective import Objective
from envhub.lightning_modules.update.optimizer_room import room_for_optimizer_state
from envhub.lightning_modules.update.optimizers import MakeOptimizer
from envhub.lightning_modules.update.resources import resource_metrics
from envhub.lightning_modules.update.schedule import Schedule
from envhub.lightning_modules.update.targets import with_advantages
from envhub.validation import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    validated,
)

_log = logging.getLogger(__name__)


class RLModule(PolicyModule):
    """Improves a language model by RL. One step of the Trainer is one iteration.

    Args:
        policy: A model's name on the Hugging Face Hub, its folder, or a random model's settings.
        agent: How the model is prompted and sampled. By default, as the policy was trained.
        workflow: How an episode, or a group of them, is played. By default, `MultiTurn`, and for a
            game self-play.
        snapshots: Keep frozen earlier versions, for a game's `earlier` seats.
        rewards: The terms whose sum is maximized. By default, the environment's reward.
        allocation: Which tokens an episode's rewards are placed on.
        replay: Bring back an earlier success when a whole group fails.
        resample_rounds: The most extra rounds of tasks, to replace groups with equal rewards.
        filters: Which episodes and groups to train on.
        estimator: Turns rewards into advantages. By default, GRPO. GAE brings a critic with it.
        loss: Turns advantages into each token's loss.
        aggregation: How the tokens' losses combine into a step's.
        kl: A penalty for straying from a reference model.
        teacher: A model to distill, which gives each token an advantage: its name, or settings.
        importance: Weights that correct for a sampler that differs from the trainer.
        epochs: Passes over each iteration's episodes.
        mini_batch_size: About how many turns an optimizer step takes. By default, all.
        optimizer: By default, AdamW at a learning rate of 1e-6.
        schedule: How the learning rate changes.
        max_grad_norm: The gradient is scaled down to this norm; null for no limit.
        lora: Train adapters, and not the model's own weights.
        freeze_embeddings: Leave the input and output embeddings as they are.
        freeze_layers: The share of the layers, from the lowest, to leave as they are. With frozen
            embeddings, the backward pass then skips them.
        freeze_vision: Leave a vision model's image encoder and projector as they are.
        images: Settings of a vision model's image processor, such as `max_pixels`.
        gradient_checkpointing: Save memory by computing each layer again in the backward pass.
        pack_tokens: The most tokens in one forward pass, unless a single turn has more.
        sampler: Makes the sampler, given the policy and the precision.
        overlap: With a remote sampler, play ahead during the update, at most this many policy
            versions behind. `importance` is then on by default.
        max_sampler_gap: A larger mean gap between the sampler's and the trainer's log-probs stops
            the run. By default, what rounding can explain.
        engine: Concurrency, timeouts and retries of episodes.
        val_temperature: The temperature on held-out tasks. By default, the agent's.
        val_workflow: How held-out tasks are played. By default as in training, but with no search
            or branching, and against fixed opponents.
    """

    data_kind = TaskDataModule
    headline = ("score", "success")

    @validated
    def __init__(
        self,
        policy: str | RandomModel,
        *,
        agent: Agent = DEFAULT_AGENT,
        workflow: MakeWorkflow | None = None,
        snapshots: Snapshots | None = None,
        rewards: list[Reward] | None = None,
        allocation: Allocation = Allocation(),
        replay: Replay | None = None,
        resample_rounds: NonNegativeInt = 0,
        filters: list[Filter] | None = None,
        estimator: Estimator | CriticEstimator | None = GRPO(),
        loss: Loss | None = ClippedLoss(),
        aggregation: Aggregation = Aggregation(),
        kl: KL | None = None,
        teacher: Teacher | str | None = None,
        importance: ImportanceWeights | None = None,
        epochs: PositiveInt = 1,
        mini_batch_size: PositiveInt | None = None,
        optimizer: MakeOptimizer | None = None,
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
        overlap: Annotated[int, Interval(ge=0, le=16)] = 0,
        max_sampler_gap: PositiveFloat | None = None,
        engine: RolloutEngine = RolloutEngine(),
        val_temperature: NonNegativeFloat | None = None,
        val_workflow: MakeWorkflow | None = None,
    ) -> None:
        estimator = estimator or GRPO()
        critic = estimator.critic if isinstance(estimator, CriticEstimator) else None
        teacher = Teacher(**Teacher.settings_for(teacher)) if isinstance(teacher, str) else teacher
        spec = ModelSpec(
            policy=policy,
            critic=critic,
            kl=kl,
            teacher=teacher,
            lora=lora,
            freeze_embeddings=freeze_embeddings,
            freeze_layers=freeze_layers,
            freeze_vision=freeze_vision,
            images=images,
            gradient_checkpointing=gradient_checkpointing,
            pack_tokens=pack_tokens,
        )
        super().__init__(spec, optimizer or partial(AdamW, lr=1e-6), schedule, max_grad_norm)
        if agent is DEFAULT_AGENT:
            agent = inherited_agent(agent, inherited_from(policy))
        self._make_sampler = sampler or TransformersSampler
        sampler_class = check_sampler(self._make_sampler)
        if overlap and not sampler_class.is_remote:
            raise ConfigError("overlap needs a sampler with devices of its own: RemoteVLLMSampler")
        if lora and lora.roles and sampler_class is not TransformersSampler:
            raise ConfigError("lora.roles needs the default sampler: vLLM is sent merged weights")
        if isinstance(loss, ClippedLoss) and loss.barrier and not agent.constrain:
            raise ConfigError("loss.barrier needs agent.constrain: in free text, use entropy_bonus")
        if teacher and not agent.constrain:
            teacher.check_free_replies(agent.local_temperature)
        if overlap and not importance:
            importance = ImportanceWeights()

        self.agent = agent
        self.engine = engine
        self._overlap = overlap
        self._max_sampler_gap = max_sampler_gap
        self._train_setup = RolloutSetup(agent, workflow)
        self._val_temperature = val_temperature
        self._val_setup = self._train_setup.for_validation(val_temperature, val_workflow)
        self._snapshots = SnapshotPool(snapshots) if snapshots else None
        buffer = ReplayBuffer(replay) if replay else None
        self._collector = GroupCollector(rewards, filters or (), resample_rounds, buffer, estimator)

        self.loss = loss or ClippedLoss()
        if kl and kl.reference == policy:  # which is the default reference, by its name
            kl = replace(kl, reference=None)
        objective = Objective(self.loss, aggregation, kl, importance, critic, teacher)
        self._algorithm = Algorithm(estimator, allocation, objective, epochs, mini_batch_size)
        self._monitor = diagnostics.RunMonitor(
            self._algorithm.has_signal, self._algorithm.without_signal
        )
        compares_episodes = {
            "estimator": self._algorithm.compares_episodes,
            "replay": replay,
            "resample_rounds": resample_rounds,
            "filters": any(isinstance(f, VarianceFilter) for f in filters or ()),
        }
        self._needing_groups = [key for key, is_used in compares_episodes.items() if is_used]

    def on_fit_start(self) -> None:
        super().on_fit_start()
        teacher = self.inputs.get("teacher")
        if teacher and self.ranks.is_first and (keys := prompt_differences(self.agent, teacher)):
            _log.warning(
                "The teacher %s was trained with another agent.%s. It reads the student's prompts, "
                "and may judge them poorly.",
                teacher,
                ", agent.".join(keys),
            )

    def training_step(self, feed: TaskFeed, batch_idx: int) -> dict[str, Any]:
        """One iteration: collect groups of episodes, update the policy, and sync the sampler.

        With several ranks, only the first has the groups, and returns their episodes.
        """
        started = time.perf_counter()
        seed = self._begin_iteration()

        exchange = Exchange(self.ranks)
        collected = self._collect(feed, seed, exchange)
        metrics = self.ranks.first(lambda: self._monitor.observe(collected, self.global_step))
        metrics["time/rollout"] = time.perf_counter() - started

        self.rollouts.sampler.sleep()
        episodes = collected.episodes
        groups = self._algorithm.trainable(collected.kept)
        metrics["groups/trained"] = self.ranks.first(lambda: len(groups))
        if metrics["groups/trained"]:
            update_metrics, advantages = self._update(groups, seed, exchange)
            metrics |= update_metrics
            episodes = with_advantages(episodes, groups, advantages)
        else:
            _log.warning("Iteration %d has no turns to learn from.", self.global_step + 1)
        metrics["train/lr"] = self._end_iteration()
        self.rollouts.sampler.update_weights(self.global_step)
        exchange.fetch_for_first()  # for the episode store and the replay buffer

        metrics["time/update"] = time.perf_counter() - started - metrics["time/rollout"]
        metrics |= resource_metrics(metrics, self.ranks, self.device, self._algorithm.epochs)
        self._record(metrics)
        return {"episodes": episodes}

    def _collect(self, feed: TaskFeed, seed: int, exchange: Exchange) -> CollectedGroups:
        """Tasks -> rollouts -> rewarded groups -> selected groups."""
        iteration = self.global_step
        if self._shared_cache:  # or the weights would depend, by rounding, on any validation
            self._shared_cache.clear()
        setup = self._train_setup
        if self._snapshots:
            earlier = self._snapshots.samplers(self.policy, self._compute_dtype, iteration)
            setup = replace(setup, earlier=earlier)
        later = self.trainer.max_steps - iteration - 1 if self.trainer.max_steps > 0 else math.inf
        play = partial(self.rollouts.next_round, setup, feed, later)
        return self._collector.collect(feed, play, iteration, seed, exchange)

    def _update(
        self, groups: Sequence[Group], seed: int, exchange: Exchange
    ) -> tuple[dict[str, float], list[float]]:
        """Groups -> advantages -> packed batch -> steps. Returns metrics and turns' advantages."""
        probed_gap = self._probe_sampler(seed) if self._overlap else None
        batch = Batch(self.models.packer, [g.trajectories for g in groups], self.device, exchange)

        optimization = Optimization(self.learner.accumulate, self._step, self._shared_cache)
        update = self._algorithm.update(self.models, groups, batch, optimization, seed)
        batch, targets, old, metrics = update

        assert old.logprobs is not None
        gap = probed_gap or LogProbGap.between(
            batch, old.logprobs, batch.sampler_logprobs, self.global_step
        )
        self.ranks.first(lambda: gap.check(self.gap_limit))
        metrics |= self.ranks.first(lambda: diagnostics.batch_metrics(batch, targets, old))
        metrics["train/sampler_gap"] = gap.mean
        return metrics, batch.per_turn(targets.advantages)

    def _probe_sampler(self, seed: int) -> LogProbGap:
        """The sampler's gap on fresh replies, since older weights played the episodes ahead."""
        batch = sample_probes(self.rollouts, self.models, self.agent.local_temperature, seed)
        return LogProbGap.to_sampler(batch, self.models)

    @property
    def gap_limit(self) -> float:
        """The largest mean gap that is allowed between the sampler's and trainer's log-probs."""
        dtypes = {self.rollouts.sampler.dtype, self._compute_dtype}
        return self._max_sampler_gap or rounding_limit(dtypes, self.agent.local_temperature)

    def evaluate(self, tasks: TaskBatch) -> diagnostics.ValidationResult:
        """Play held-out tasks. Every call has the same seeds, so only the weights differ."""
        own = self.rollouts.play(self._val_setup, tasks, derive_seed(self._seed, "held out"))
        exchange = Exchange(self.ranks)
        episodes = [e for group in self._collector.reward(own, exchange) for e in group.episodes]
        exchange.fetch_for_first()
        return diagnostics.ValidationResult(episodes, {}, self.ranks)

    def _play_settings(self) -> PlaySettings:
        streams = self._data.train_dataloader().streams
        pools = {name: stream.envs for name, stream in streams.items()}
        no_sampler: Any = None  # the workflows are only looked at
        workflows = self._val_setup.workflows(pools, no_sampler).values()
        played = [PlaySettings.of(workflow) for workflow in workflows]
        settings = self.configured or PlaySettings(
            agent=changed_fields(self.agent),
            val_temperature=self._val_temperature,
            workflow=played[0].workflow,
        )
        trained_on = [digest for env in played for digest in env.trained_on]
        return replace(settings, envs=self._data.env_entries, trained_on=trained_on)

    def _check_fit(self) -> None:
        super()._check_fit()
        if self.agent.temperature == 0:
            raise ConfigError(
                "agent.temperature must be above 0 to train: greedy episodes are all alike"
            )
        if self._needing_groups and self._data.group_size < 2:
            key = self._needing_groups[0]
            problem = f"model.{key} compares episodes: data.group_size must be at least 2"
            if key == "estimator" and self._spec.teacher:
                problem += ". To learn from the teacher alone, set model.teacher.reward_weight to 0"
            raise ConfigError(problem)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if not self.ranks.is_first:  # the other ranks' shards hold only weights and optimizer state
            return
        if self._collector.buffer:
            checkpoint["replay"] = self._collector.buffer.dump()
        if self._snapshots:
            checkpoint["snapshots"] = self._snapshots.dump()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._collector.buffer and "replay" in checkpoint and self.ranks.is_first:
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
        is_usable = self.models.can_cut and sampler.dtype == self._compute_dtype
        cache = sampler.prefix_cache() if is_usable else None
        if cache and (layer := last_frozen_layer(self.policy.model)) is not None:
            cache.keep_outputs_of(layer)
        return cache

    @cached_property
    def rollouts(self) -> RolloutRunner:
        """What plays the episodes. It is made on first use, once the weights are in place."""
        with torch.inference_mode(False):  # or a first use in validation would freeze the sampler
            with room_for_optimizer_state(self):
                sampler = self._make_sampler(self.policy, self._compute_dtype)
            sampler.update_weights(self.global_step)
        return RolloutRunner(sampler, self.engine, self.ranks, self.interrupts, self._overlap)
