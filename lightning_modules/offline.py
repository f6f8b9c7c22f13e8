"""What SFT and DPO share: recorded episodes become tokens, and each batch is one step."""

import logging
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar

import torch
from annotated_types import Ge
from torch import Tensor
from torch.optim import AdamW

from envhub.agents import Agent, Episode, RolloutEngine, TokenRecord, Trajectory, Turn
from envhub.agents.prompting.play_settings import PlaySettings
from envhub.agents.records.model_calls import shared_length
from envhub.agents.sampling.seeds import derive_seed
from envhub.components import changed_fields, maker_of
from envhub.errors import ConfigError, DataError
from envhub.integrations.datasets.samples import Sample
from envhub.integrations.saved_settings import SavedSettings
from envhub.integrations.transformers import LoRA, Policy, RandomModel, TransformersSampler
from envhub.integrations.transformers.inputs.renderer import Options
from envhub.lightning_modules.algorithms.kl import KL
from envhub.lightning_modules.data.samples import Example, ExampleFeed, HeldOut, Validation
from envhub.lightning_modules.data.tasks import TaskBatch
from envhub.lightning_modules.models.inherited import DEFAULT_AGENT, inherited_agent, inherited_from
from envhub.lightning_modules.models.spec import ModelSpec
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.exchange import Exchange
from envhub.lightning_modules.packing.packer import Pack
from envhub.lightning_modules.policy_module import PolicyModule
from envhub.lightning_modules.rollouts.runner import RolloutRunner
from envhub.lightning_modules.rollouts.setup import RolloutSetup
from envhub.lightning_modules.update.diagnostics import ValidationResult
from envhub.lightning_modules.update.learner import Pass
from envhub.lightning_modules.update.optimizers import MakeOptimizer
from envhub.lightning_modules.update.resources import resource_metrics
from envhub.lightning_modules.update.schedule import Schedule
from envhub.validation import validated

_log = logging.getLogger(__name__)


class OfflineModule(PolicyModule):
    """The base of SFT and DPO, which learn from a file of samples.

    Args:
        policy: A model's name on the Hugging Face Hub, its folder, or a random model's settings.
        agent: How the model is to be prompted, also when a validation plays the tasks of
            `data.env`. By default, as the dataset's episodes were.
        optimizer: By default, AdamW at a learning rate of 1e-5 for SFT, and 1e-6 for DPO.
        schedule: How the learning rate changes.
        max_grad_norm: The gradient is scaled down to this norm; null for no limit.
        max_tokens: A longer sample, with its prompt, is left out, and in DPO its whole pair. By
            default, the model's limit.
        lora: Train adapters, and not the model's own weights.
        freeze_embeddings: Leave the input and output embeddings as they are.
        freeze_layers: The share of the layers, from the lowest, to leave as they are.
        freeze_vision: Leave a vision model's image encoder and projector as they are.
        images: Settings of a vision model's image processor, such as `max_pixels`.
        gradient_checkpointing: Save memory by computing each layer again in the backward pass.
        pack_tokens: The most tokens in one forward pass, unless a single sample has more.
    """

    default_lr: ClassVar[float]
    has_reference: ClassVar[bool] = False
    needs_whole_examples: ClassVar[bool] = False
    """Whether the loss compares episodes, so that none of their samples may be missing."""

    @validated
    def __init__(
        self,
        policy: str | RandomModel,
        *,
        agent: Agent = DEFAULT_AGENT,
        optimizer: MakeOptimizer | None = None,
        schedule: Schedule = Schedule(),
        max_grad_norm: float | None = 1.0,
        max_tokens: Annotated[int, Ge(2)] | None = None,
        lora: LoRA | None = None,
        freeze_embeddings: bool = False,
        freeze_layers: float = 0.0,
        freeze_vision: bool = True,
        images: dict[str, Any] | None = None,
        gradient_checkpointing: bool = False,
        pack_tokens: int = 2048,
    ) -> None:
        spec = ModelSpec(
            policy=policy,
            critic=None,
            kl=KL() if self.has_reference else None,
            lora=lora,
            freeze_embeddings=freeze_embeddings,
            freeze_layers=freeze_layers,
            freeze_vision=freeze_vision,
            images=images,
            gradient_checkpointing=gradient_checkpointing,
            pack_tokens=pack_tokens,
        )
        optimizer = optimizer or partial(AdamW, lr=self.default_lr)
        super().__init__(spec, optimizer, schedule, max_grad_norm)
        if lora and lora.roles:
            raise ConfigError("lora.roles is for self-play: a sample belongs to no role")
        self.agent = agent
        self._max_tokens = max_tokens
        self._has_warned = False

    @abstractmethod
    def _backward(self, batch: Batch) -> dict[str, float]:
        """Add this rank's part of the gradient, and return the whole batch's metrics."""

    @abstractmethod
    def _measure(self, batch: Batch) -> tuple[dict[str, float], int]:
        """The batch's metrics without a gradient, and how many tokens or pairs they average."""

    @property
    def _inherited(self) -> SavedSettings | None:
        return inherited_from(self._spec.policy, self._data.path, self.following)

    def _play_settings(self) -> PlaySettings:
        saved = self._inherited
        envs = self._data.env_entries
        start = saved.settings if saved else PlaySettings()
        if self.following == "none":
            start = PlaySettings(trained_on=start.trained_on)
        overrides = self.configured.agent if self.configured else changed_fields(self.agent)
        is_whole = envs if self.configured else self.agent is not DEFAULT_AGENT
        agent = overrides if is_whole else start.agent_under(overrides) | overrides
        return replace(start, agent=agent, envs=envs or start.envs)

    def training_step(self, feed: ExampleFeed, batch_idx: int) -> dict[str, Any]:
        started = time.perf_counter()
        self.interrupts.stop_if_asked(self.ranks)
        self._begin_iteration()
        examples = feed.batch(self.global_step)
        metrics = dict[str, float]()
        measured = {"too_long": 1.0}
        if batch := self._batch(examples):
            measured = self._backward(batch)
            measured |= self._step(measured["loss"])
            samples = sum(len(episode) for example in examples for episode in example)
            measured["too_long"] = 1 - len(batch.turns) / samples
            metrics["tokens/in_turns"] = batch.tokens_in_turns
            metrics["tokens/computed"] = batch.tokens_computed(batch.parts)
        measured["lr"] = self._end_iteration()
        metrics["time/update"] = time.perf_counter() - started
        metrics |= resource_metrics(metrics, self.ranks, self.device)
        self._record(metrics | {f"train/{name}": value for name, value in measured.items()})
        return {}

    def evaluate(self, validation: Validation) -> ValidationResult:
        """Measure the held-out samples, and play the held-out tasks."""
        measured = self._measure_all(validation.samples) if validation.samples else {}
        episodes = self._play(validation.tasks) if validation.tasks else []
        return ValidationResult(episodes, measured, self.ranks)

    def _play(self, tasks: TaskBatch) -> list[Episode]:
        """Play held-out tasks. Every call has the same seeds, so only the weights differ."""
        sampler = TransformersSampler(self.policy, self._compute_dtype)
        rollouts = RolloutRunner(sampler, RolloutEngine(), self.ranks, self.interrupts, overlap=0)
        saved = self._inherited
        [pool, *_] = tasks.envs.values()
        is_known = saved and saved.settings.entries_of(pool.env)
        workflow = saved.workflow(with_opponents=False) if saved and is_known else None
        make = maker_of(workflow) if workflow else None
        setup = RolloutSetup(inherited_agent(self.agent, saved), make, plain=True)
        exchange = Exchange(self.ranks)
        groups = exchange.gather(rollouts.play(setup, tasks, derive_seed(self._seed, "held out")))
        exchange.fetch_for_first()
        return [episode for group in groups for episode in group.episodes]

    def _measure_all(self, held_out: HeldOut) -> dict[str, float]:
        """The means over all held-out examples."""
        sums = Counter[str]()
        total = 0
        with torch.no_grad(), self.trainer.precision_plugin.val_step_context():
            for examples in held_out.batches():
                self.interrupts.stop_if_asked(self.ranks)
                if batch := self._batch(examples):
                    measured, count = self._measure(batch)
                    sums.update({name: value * count for name, value in measured.items()})
                    total += count
        if not total:
            which = "pair has a sample of" if self.needs_whole_examples else "sample has"
            raise DataError(
                f"every held-out {which} more than {self._limit} tokens: raise "
                "model.max_tokens, or set trainer.limit_val_batches to 0"
            )
        return {name: value / total for name, value in sums.items()}

    def _descend(self, batch: Batch, slopes: Tensor) -> Tensor:
        """Backpropagate a loss with these slopes in the log-probs, and return the log-probs."""
        row = torch.zeros_like(slopes)

        def loss_of(pack: Pack, places: Tensor) -> Tensor:
            logprobs = self.models.score(pack).logprobs
            row[places] = logprobs.detach()
            return (slopes[places] * logprobs).sum()

        def passes() -> Iterator[Pass]:
            for pack, places in self.models.passes(batch.parts):
                yield Pass(len(pack.tree), partial(loss_of, pack, places))

        self.learner.accumulate(passes)
        return self.ranks.sum_shares(row)

    def _batch(self, examples: Sequence[Example]) -> Batch | None:
        """The examples as a batch, or None if all are too long. The first rank tokenizes them."""
        groups = self.ranks.on_first(lambda: self._groups(examples)) or []
        return Batch(self.models.packer, groups, self.device) or None

    def _groups(self, examples: Sequence[Example]) -> list[list[Trajectory]]:
        """The examples' tokens, without samples that are too long or pairs that need them."""
        groups = []
        for example in examples:
            group = [self._trajectory(episode) for episode in example]
            needed = [len(episode) if self.needs_whole_examples else 1 for episode in example]
            if all(len(t.turns) >= count for t, count in zip(group, needed, strict=True)):
                groups.append(group)
        return groups

    def _trajectory(self, samples: Sequence[Sample]) -> Trajectory:
        records = list(tokenise(samples, self.policy, self._template_options))
        kept = [r for r in records if r.kept + len(r.suffix) + len(r.response_ids) <= self._limit]
        if len(kept) < len(records) and not self._has_warned:
            self._has_warned = True
            which = "Pairs with a sample" if self.needs_whole_examples else "Samples"
            _log.warning(
                "%s of over %d tokens are left out: see train/too_long.", which, self._limit
            )
        turn = partial(Turn, observation="", anchor="", reply="", action="", reward=0.0)
        return Trajectory(tuple(turn(tokens=record) for record in kept))

    @cached_property
    def _template_options(self) -> Options:
        options: Options = self._play_settings().agent.get("chat_template_kwargs")
        return options

    @property
    def _limit(self) -> int:
        return min(filter(None, (self._max_tokens, self.policy.context_length)))


def tokenise(
    samples: Iterable[Sample], policy: Policy, options: Options = None
) -> Iterator[TokenRecord]:
    """An episode's samples, as a sampler would have recorded them had it given these replies.

    A sample's own template options override `options`.
    """
    renderer = policy.renderer
    record = None
    for sample in samples:
        own = {**(options or {}), **sample.template_options}
        prompt = renderer.render(sample.prompt, record, sample.tools, own)
        prompt, reply = renderer.target(prompt, sample.reply, sample.tools, own)
        kept = shared_length(record.ids, prompt) if record else 0
        record = TokenRecord(
            earlier=record,
            kept=kept,
            suffix=prompt[kept:],
            response_ids=reply,
            logprobs=(0.0,) * len(reply),
            images=tuple(image for message in sample.prompt for image in message.images),
        )
        yield record
