"""Pipeline parallelism: each stage holds a run of layers, and hands its hidden states to the next.

Every stage runs the same code as one process would. The modules of other stages do nothing, so
only the last stage's scores and losses mean anything. Passes with a gradient go through torch's
1F1B schedule. Those without need no schedule, as no stage waits for a later one.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.flex import padded_length
from envhub.integrations.transformers.forward.layers import decoder_layers
from envhub.lightning_modules.strategies.fsdp.mesh import Mesh
from envhub.lightning_modules.update.learner import Pass

# A schedule has buffers for all its passes. With this many, stages idle under 20% of the time.
_PASSES_PER_STAGE = 4


def stages_of(model: PreTrainedModel, stages: int) -> dict[nn.Module, int]:
    """The stage of each part of the model. With one stage, any model can be given."""
    if stages == 1:
        return {model: 0}
    layers = decoder_layers(model)
    by_layer = {layer: number * stages // len(layers) for number, layer in enumerate(layers)}
    on_last = dict.fromkeys([model.get_decoder().norm, model.get_output_embeddings()], stages - 1)
    return {model.get_input_embeddings(): 0} | by_layer | on_last


class Pipeline:
    """This rank's stage of a pipeline, for all of a run's models.

    Args:
        dtype: The precision of the hidden states.
    """

    def __init__(self, mesh: Mesh, dtype: torch.dtype) -> None:
        self._mesh = mesh
        self._dtype = dtype
        self._stages = mesh.degrees.pipeline_parallel
        self._is_first = mesh.stage == 0
        self.is_last = mesh.stage == self._stages - 1
        self._widths = list[int]()  # of the trained models, in the order in which they run
        # During a scheduled pass, each trained model's hidden states as they come and as they go.
        self._incoming: Iterator[Tensor] | None = None
        self._outgoing = list[Tensor]()

    def connect(self, model: PreTrainedModel, is_trained: bool) -> None:
        """Skip the parts of `model` that are on other stages, and link the rest to those."""
        width = model.config.hidden_size
        if is_trained:
            self._widths.append(width)
        stages = stages_of(model, self._stages)
        for module, stage in stages.items():
            if stage != self._mesh.stage:
                module.forward = _unchanged
        own = [layer for layer in decoder_layers(model) if stages[layer] == self._mesh.stage]
        if not self._is_first:
            model.get_input_embeddings().forward = lambda ids: self._zeros(*ids.shape, width)
            own[0].register_forward_pre_hook(self._receive, prepend=True)
        if not self.is_last:
            own[-1].register_forward_hook(self._send)
            self.skip_head(model.get_output_embeddings())

    def skip_head(self, head: nn.Module) -> None:
        """Have an output layer that is on the last stage return a 0 for each token here."""
        head.forward = lambda hidden: torch.zeros_like(hidden[..., :1], dtype=torch.float32)

    def backpropagate(self, passes: Iterable[Pass], factor: float) -> list[Tensor]:
        """Add the gradient of `factor` times each pass's loss. Only the last stage has losses."""
        passes = list(passes)
        schedules = math.ceil(len(passes) / (_PASSES_PER_STAGE * self._stages))
        size = math.ceil(len(passes) / schedules)
        losses = list[Tensor]()
        for start in range(0, len(passes), size):
            losses += self._run_schedule(passes[start : start + size], factor)
        return losses

    def _run_schedule(self, passes: Sequence[Pass], factor: float) -> list[Tensor]:
        """A schedule has fixed shapes, so states travel padded. The padding is never computed."""
        device = self._mesh.device
        longest = padded_length(max(each.tokens for each in passes))
        length = math.ceil(longest / self._mesh.degrees.context_parallel)
        states = tuple(self._zeros(1, length, width).requires_grad_() for width in self._widths)
        count = max(len(passes), self._stages)  # the schedule needs a pass for each stage
        waiting = iter(passes)
        autocast = torch.autocast(device.type, self._dtype, self._dtype != torch.float32, False)

        def forward(*inputs: Tensor) -> tuple[Tensor, ...] | Tensor:
            received = () if self._is_first else inputs
            if each := next(waiting, None):
                with autocast:
                    return self._forward(each.loss, received, length, factor)
            idle = tuple(state.clone() for state in received or states)
            return (
                torch.stack([state[:, :0].float().sum() for state in idle]).sum()[None]
                if self.is_last
                else idle
            )

        unused = torch.zeros(count, device=device)  # the passes bring their own tokens and targets
        stage = PipelineStage(
            _Function(forward),
            self._mesh.stage,
            self._stages,
            device,
            input_args=unused[:1] if self._is_first else states,
            output_args=unused[:1].requires_grad_() if self.is_last else states,
            group=self._mesh.pipeline,
        )
        schedule = Schedule1F1B(stage, count, lambda loss, _: loss, scale_grads=False)
        losses = list[Tensor]()
        inputs = [unused] if self._is_first else []
        with torch.autocast(device.type, enabled=False):  # for the backward passes
            schedule.step(*inputs, target=unused, losses=losses, return_outputs=False)
        return [loss.detach() for loss in losses]

    def _forward(
        self,
        make_loss: Callable[[], Tensor],
        received: Sequence[Tensor],
        length: int,
        factor: float,
    ) -> tuple[Tensor, ...] | Tensor:
        """One pass on this stage: its hidden states for the next, or on the last stage its loss."""
        self._incoming = iter(received)
        sent = list[Tensor]()
        self._outgoing = sent
        try:
            loss = make_loss()
        finally:
            self._incoming = None
            self._outgoing = []
        if self.is_last:
            return factor * loss[None]
        padded = (nn.functional.pad(each, (0, 0, 0, length - each.shape[1])) for each in sent)
        return tuple(each.requires_grad_() for each in padded)  # even if the stage is frozen

    def _receive(self, layer: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        hidden, *others = args
        if self._incoming:
            return next(self._incoming)[:, : hidden.shape[1]], *others
        dist.recv(hidden, group=self._mesh.pipeline, group_src=self._mesh.stage - 1)
        return args

    def _send(self, layer: nn.Module, args: object, hidden: Tensor) -> None:
        hidden = hidden.to(self._dtype).contiguous()
        if self._incoming:
            self._outgoing.append(hidden)
        else:
            dist.send(hidden, group=self._mesh.pipeline, group_dst=self._mesh.stage + 1)

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self._dtype, device=self._mesh.device)


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def _unchanged(hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return hidden
