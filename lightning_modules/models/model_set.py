"""A run's policy, critic, reference and teacher, and their forward passes over a pack."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from envhub.errors import ConfigError
from envhub.integrations.transformers import Policy
from envhub.integrations.transformers.forward.in_place import gradients_in_place
from envhub.integrations.transformers.forward.recurrence import is_recurrent
from envhub.integrations.transformers.sampling.decoders import TreeDecoder
from envhub.lightning_modules.algorithms.critic import Critic
from envhub.lightning_modules.algorithms.kl import KL
from envhub.lightning_modules.algorithms.teacher import Teacher
from envhub.lightning_modules.models.companions import load_companion, load_frozen
from envhub.lightning_modules.models.served_teacher import ServedTeacher
from envhub.lightning_modules.packing.batch import Batch, BatchSlice
from envhub.lightning_modules.packing.packer import Pack, Packer
from envhub.lightning_modules.packing.segments import cut
from envhub.lightning_modules.packing.tree import CPU_BLOCK

_CACHED_SEGMENT = 256  # tokens: enough for matrix products to come close to their full speed
_LARGE_TREE = 7168  # tokens, whose cached keys take about as much memory as such a segment


class TokenScores(NamedTuple):
    """The models' outputs for each sampled token. Without a critic, the values are 0."""

    logprobs: Tensor
    entropies: Tensor
    uniform_kls: Tensor
    values: Tensor


class ValueModel(nn.Module):
    """A value head that starts at 0, on its own `body`, or on the policy if that is None."""

    def __init__(self, width: int, body: PreTrainedModel | None) -> None:
        super().__init__()
        self.body = body
        self.head = _Float32Linear(width, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, hidden: Tensor) -> Tensor:
        """The values [tokens] of hidden states [tokens, width]."""
        values: Tensor = self.head(hidden)[:, 0]
        return values


class _Float32Linear(nn.Linear):
    """A linear layer in float32. bfloat16 has under three digits, too few for a value."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return nn.functional.linear(input.float(), self.weight.float(), self.bias.float())


class ModelSet:
    """The policy, with any critic, reference and teacher. All run on the same packs.

    It copies the policy, so make it before the policy is trained, frozen or loaded from a
    checkpoint.

    Args:
        starts_as_base: Whether the policy without its adapters can serve as the reference.

    Attributes:
        served_teacher: The teacher, if it is on a server. The first rank asks it.
        run_pass: Calls the function that makes one pack's forward pass. DeepSpeed steps in here.
    """

    def __init__(
        self,
        policy: Policy,
        pack_tokens: int,
        critic: Critic | None = None,
        kl: KL | None = None,
        starts_as_base: bool = False,
        teacher: Teacher | None = None,
    ) -> None:
        self.policy = policy
        self._pack_tokens = pack_tokens
        self.run_pass: Callable[[Callable[[], Any]], Any] = _directly
        self.critic = None
        self._critic_body = None
        self.reference = None
        if critic:
            if critic.model:
                self._critic_body = load_companion(policy, critic.model, "critic.model")
                _freeze_unused_head(self._critic_body.model)
            body = (self._critic_body or policy).model
            width = body.get_output_embeddings().weight.shape[1]
            self.critic = ValueModel(width, body if self._critic_body else None)
        if kl and (kl.reference or not starts_as_base):
            self.reference = load_frozen(policy, kl.reference or "policy", "kl.reference")
        self.teacher = None
        if teacher and teacher.local_model:
            self.teacher = load_frozen(policy, teacher.local_model, "teacher")
        self.served_teacher = ServedTeacher(teacher) if teacher and teacher.url else None
        self._teacher_temperature = teacher.temperature if teacher else None

    @property
    def frozen(self) -> list[Policy]:
        """The reference and the teacher, as far as they have weights of their own here."""
        return [other for other in (self.reference, self.teacher) if other]

    def modules(self) -> list[nn.Module]:
        critic = [self.critic] if self.critic else []
        return [self.policy.model, *critic, *(other.model for other in self.frozen)]

    def trained_weights(self) -> tuple[list[Tensor], list[Tensor]]:
        """The policy's trained weights, and the critic's."""
        critic = self.critic.parameters() if self.critic else ()
        policy = self.policy.model.parameters()
        return [w for w in policy if w.requires_grad], [w for w in critic if w.requires_grad]

    @cached_property
    def packer(self) -> Packer:
        """The packer for these models. It is made on first use, with the policy on its device."""
        others = [other for other in (self._critic_body, *self.frozen) if other]
        device = self.policy.model.device
        for other in others:
            if other.model.device != device:
                other.model.to(device)
        return Packer(self.policy, self._pack_tokens, others, for_critic=self.critic is not None)

    @property
    def can_cut(self) -> bool:
        """Whether packs can go through the policy in segments."""
        policy = self.policy
        if self.critic or policy.vision or policy.roles or is_recurrent(policy.model):
            return False
        is_one_process = (
            policy.ranks.count == 1 and self.run_pass is _directly and not policy.is_sharded
        )
        return is_one_process and policy.model.device.type == "cpu" and self.packer.uses_trees

    def cuts(self, pack: Pack, cache: TreeDecoder | None) -> bool:
        """Whether `passes` runs the pack in segments."""
        is_worth_it = cache is not None or len(pack.tree) > self._segment_size(pack, cache)
        return is_worth_it and self.can_cut and self.packer.runs_as_tree(pack) and bool(pack.turns)

    def passes(
        self, parts: Iterable[BatchSlice], cache: TreeDecoder | None = None
    ) -> Iterator[BatchSlice]:
        """The parts, in segments where that saves memory. Finish each before taking the next.

        Without the sampler's `cache`, a segment's ancestors take a further forward pass.
        """
        for pack, places in parts:
            if not self.cuts(pack, cache):
                yield BatchSlice(pack, places)
                continue
            states = cache or TreeDecoder(self.policy.model, capacity=0)
            with gradients_in_place(self.policy.model):
                for segment, indices in cut(pack, self._segment_size(pack, cache), states):
                    yield BatchSlice(segment, places[indices])

    def _segment_size(self, pack: Pack, cache: TreeDecoder | None) -> int:
        """Nodes per segment. A large tree without frozen layers needs most memory, so fewest."""
        if cache is None:
            return max(self._pack_tokens, CPU_BLOCK)
        if len(pack.tree) > _LARGE_TREE and cache.kept_layer is None:
            return CPU_BLOCK
        return max(min(self._pack_tokens, _CACHED_SEGMENT), CPU_BLOCK)

    def score(self, pack: Pack) -> TokenScores:
        """The policy's and the critic's outputs. A value head shares the policy's forward pass."""
        return TokenScores(*self.run_pass(lambda: tuple(self._score(pack))))

    @torch.no_grad()
    def logprobs(self, pack: Pack) -> Tensor:
        """The policy's log-probs, without a gradient."""
        return self.score(pack).logprobs

    @torch.no_grad()
    def reference_logprobs(self, pack: Pack) -> Tensor:
        model = (self.reference or self.policy).model
        with nullcontext() if self.reference else self.policy.without_adapters():
            logprobs: Tensor = self.run_pass(lambda: self.packer.score(pack, model)[0])
        return logprobs

    def teacher_logprobs(self, batch: Batch) -> Tensor | None:
        """Any teacher's log-probs, normalized over the tokens that the policy could choose from."""
        if served := self.served_teacher:
            logprobs = batch.ranks.on_first(lambda: served.logprobs(batch.records))
            return batch.from_first(logprobs or [])
        if not self.teacher:
            return None
        longest = batch.ranks.first(lambda: max(len(record.ids) for record in batch.records))
        if longest > self.teacher.context_length:
            raise ConfigError(
                f"a turn has {longest:,} tokens, and the teacher reads at most "
                f"{self.teacher.context_length:,}: lower model.agent.max_prompt_tokens"
            )
        return batch.gather(partial(self._score_as_teacher, self.teacher.model))

    @torch.no_grad()
    def _score_as_teacher(self, model: PreTrainedModel, pack: Pack) -> Tensor:
        if temperature := self._teacher_temperature:
            decisions = [each._replace(temperature=temperature) for each in pack.decisions]
            pack = replace(pack, decisions=decisions)
        logprobs: Tensor = self.run_pass(lambda: self.packer.score(pack, model)[0])
        return logprobs

    def _score(self, pack: Pack) -> TokenScores:
        if self.critic is None:
            logprobs, entropies, uniform_kls = self.packer.score(pack)
            return TokenScores(logprobs, entropies, uniform_kls, torch.zeros_like(logprobs))
        body = (self._critic_body or self.policy).model
        with _last_hidden_states(body) as hidden:
            logprobs, entropies, uniform_kls = self.packer.score(pack)
            if not hidden:  # the critic has a body of its own, which has not run yet
                self.packer.logits(pack, body, [0])
        nodes = torch.tensor(pack.nodes, dtype=torch.long, device=logprobs.device)
        values = self.critic(hidden[0][0].index_select(0, nodes))
        return TokenScores(logprobs, entropies, uniform_kls, values)


def _directly(forward: Callable[[], Any]) -> Any:
    return forward()


def _freeze_unused_head(model: PreTrainedModel) -> None:
    """Freeze a critic's LM head. It gets no gradient, which DeepSpeed would take for 0."""
    head = model.get_output_embeddings()
    if head.weight is not model.get_input_embeddings().weight:
        head.requires_grad_(False)


@contextmanager
def _last_hidden_states(model: PreTrainedModel) -> Iterator[list[Tensor]]:
    """Collects [1, tokens, width] from each pass. The model's own option keeps every layer's."""
    states: list[Tensor] = []
    with model.get_decoder().register_forward_hook(lambda _, __, output: states.append(output[0])):
        yield states
