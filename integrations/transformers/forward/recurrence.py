"""Recurrent layers on a prefix tree, for sampling and for training.

Apart from attention, only a *mixer* carries information from one token to the next: Qwen3.5's gated
delta rule, Mamba's scan or LFM2's convolution. The rest of the model takes the tree as one flat
row. Each mixer cuts that row into runs without branches, and starts each run from the state in
which the run before it ended. Runs of equal length form a batch, so no state ever sees padding.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Cache, PreTrainedModel
from transformers.cache_utils import LinearAttentionLayer

from envhub.integrations.transformers.forward.layers import decoder_layers

State = dict[tuple[str, int], Tensor]
"""What a mixer remembers of a batch of sequences. Each tensor's first axis is the batch."""

KeptStates = dict[int, dict[int, State]]
"""The states of single sequences, by their name and then by the layer's index."""

_CONVOLUTION = "conv_states"
_RECURRENT = "recurrent_states"
_RUNS_PER_SCAN = 8  # a scan pads each run to a whole chunk, which can take a gigabyte in Mamba 2


class Run(NamedTuple):
    """Tokens of the row that follow each other in one sequence.

    Attributes:
        rows: The tokens' indices in the row. A token may be in several runs.
        start: The name of the state before the first token; None at the start of a sequence.
        end: The name of the state after the last token; None if nothing needs that state.
    """

    rows: Sequence[int]
    start: int | None
    end: int | None


class Recurrence(Cache):
    """The runs of one row. It poses as the model's cache, since that reaches every mixer.

    Args:
        runs: They cover the row. A run comes after the run that ends in its `start`, if any does.
        kept: The states from earlier rows.
        keep: The names of this row's states to add to `kept`.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        device: torch.device,
        kept: KeptStates | None = None,
        keep: Collection[int] = (),
    ) -> None:
        super().__init__(layers=[])
        self._kept = {} if kept is None else kept
        self._keep = keep
        self._batches = _in_batches(runs)
        rows = np.concatenate([run.rows for batch in self._batches for run in batch])
        self._rows = torch.from_numpy(rows).to(device)
        self._places = torch.from_numpy(np.unique(rows, return_index=True)[1]).to(device)

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        """An attention layer's keys and values as they are. Tree attention has its own cache."""
        return key_states, value_states

    def mix(self, mixer: "_Mixer", hidden: Tensor) -> Tensor:
        """The mixer's output for the row `hidden`. Both are [1, tokens, width]."""
        sizes = [len(batch) * len(batch[0].rows) for batch in self._batches]
        inputs = hidden[0].index_select(0, self._rows).split(sizes)
        states: dict[int | None, State] = {}
        outputs = []
        for batch, tokens in zip(self._batches, inputs, strict=True):
            starts = [run.start for run in batch if run.start is not None]
            before = [states.get(name) or self._kept[name][mixer.layer] for name in starts]
            output, after = mixer.advance(tokens.unflatten(0, (len(batch), -1)), _joined(before))
            outputs.append(output.flatten(0, 1))
            states |= zip((run.end for run in batch), _split(after), strict=True)
        for name in self._keep:
            self._kept.setdefault(name, {})[mixer.layer] = states[name]
        return torch.cat(outputs).index_select(0, self._places)[None]


def enable_recurrence(model: PreTrainedModel) -> None:
    """Let the model's mixers take a `Recurrence`. On ordinary input they run as before."""
    count = getattr(model.config.get_text_config(), "number_of_conv_states", 1)
    for module in decoder_layers(model).modules():
        convolves = any(isinstance(child, nn.Conv1d) for child in module.children())
        if convolves and hasattr(module, "layer_idx") and not isinstance(module.forward, _Mixer):
            module.forward = _Mixer(module, count)


def mixers_of(model: PreTrainedModel) -> list[nn.Module]:
    """The model's mixers, once `enable_recurrence` has found them."""
    modules = decoder_layers(model).modules()
    return [module for module in modules if isinstance(module.forward, _Mixer)]


def is_recurrent(model: PreTrainedModel) -> bool:
    return bool(mixers_of(model))


@torch.no_grad()
def continues_by_many(model: PreTrainedModel) -> bool:
    """Whether the mixers can continue from a state by several tokens at once.

    Those of Mamba 1 and Jamba then silently start from zero. Each kind of mixer is tested during a
    pass of the whole model, because sharded weights are whole only then.
    """
    verdicts = list[bool]()

    def test(mixer: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        verdicts.append(_reads_its_state(mixer, args[0] if args else kwargs["hidden_states"]))

    mixers = {type(mixer): mixer for mixer in mixers_of(model)}.values()
    with ExitStack() as hooks:
        for mixer in mixers:
            hooks.enter_context(mixer.register_forward_pre_hook(test, with_kwargs=True))
        if mixers:
            model(input_ids=torch.arange(4, device=model.device)[None], use_cache=False)
    return all(verdicts)


def _reads_its_state(mixer: nn.Module, hidden: Tensor) -> bool:
    """Whether a NaN in each part of the state reaches the output. Numbers show too little."""
    argument = cache_argument(mixer)
    row = range(hidden.shape[1])
    kept: KeptStates = {}
    mixer.forward(hidden, **{argument: Recurrence([Run(row, None, 0)], hidden.device, kept, [0])})
    [(layer, state)] = kept[0].items()
    for part, tensor in state.items():
        spoiled = {0: {layer: state | {part: tensor * torch.nan}}}
        onward = Recurrence([Run(row, 0, None)], hidden.device, spoiled)
        if not mixer.forward(hidden, **{argument: onward}).isnan().any():
            return False
    return True


def cache_argument(module: nn.Module) -> str:
    """The name under which the module takes its cache, or "". Models and versions differ."""
    parameters = inspect.signature(type(module).forward).parameters
    return next((n for n in ("cache", "cache_params", "past_key_values") if n in parameters), "")


class _Mixer:
    """Stands in for a mixer's `forward`, also when the backward pass computes a layer again."""

    def __init__(self, module: Any, state_count: int) -> None:
        self.layer: int = module.layer_idx
        self._forward: Callable[..., Tensor] = module.forward
        self._cache_argument = cache_argument(module)
        self._state_count = state_count

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, Recurrence):
                return argument.mix(self, args[0] if args else kwargs["hidden_states"])
        return self._forward(*args, **kwargs)

    def advance(self, hidden: Tensor, state: State) -> tuple[Tensor, State]:
        """The output for `hidden`, [batch, tokens, width], and the new state. It spoils `state`."""
        layer = _StateLayer(self._state_count, state)
        own_cache = Cache(layers=[layer] * (self.layer + 1))
        output = self._forward(hidden, **{self._cache_argument: own_cache})
        return output, layer.state()


class _StateLayer(LinearAttentionLayer):
    """A mixer's cache that replaces its tensors. The stock one overwrites what autograd needs."""

    def __init__(self, count: int, state: State) -> None:
        super().__init__(number_of_states=count)
        self.has_previous_state = dict.fromkeys(range(count), bool(state))
        for (kind, index), tensor in state.items():
            getattr(self, kind)[index] = tensor

    def state(self) -> State:
        return {
            (kind, index): tensor
            for kind in (_CONVOLUTION, _RECURRENT)
            for index, tensor in getattr(self, kind).items()
            if tensor is not None
        }

    def update_conv_state(
        self, conv_states: Tensor, state_idx: int = 0, conv_kernel_size: int | None = None, **_: Any
    ) -> Tensor:
        """Remember the last inputs of a convolution, and return the new ones after the earlier."""
        earlier = self.conv_states[state_idx]
        if earlier is None:
            earlier = conv_states.new_zeros(*conv_states.shape[:-1], conv_kernel_size or 0)
        inputs = torch.cat([earlier, conv_states], -1)
        self.conv_states[state_idx] = inputs[..., -earlier.shape[-1] :]
        return inputs

    def update_recurrent_state(self, recurrent_states: Any, state_idx: int = 0, **_: Any) -> Any:
        self.recurrent_states[state_idx] = recurrent_states
        return recurrent_states


def _in_batches(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs in batches of equal length. Each batch needs only the states of earlier batches."""
    levels: dict[int | None, int] = {}
    alike = defaultdict[tuple[int, int], list[Run]](list)
    for run in runs:
        level = 0 if run.start is None else levels.get(run.start, 0) + 1
        levels.setdefault(run.end, level)
        alike[level, len(run.rows)].append(run)
    batches = []
    for (_, length), group in sorted(alike.items()):
        size = len(group) if length == 1 else _RUNS_PER_SCAN
        batches += [group[first : first + size] for first in range(0, len(group), size)]
    return batches


def _joined(states: Sequence[State]) -> State:
    """The states as one batch, in new tensors."""
    parts = states[0] if states else ()
    return {part: torch.cat([state[part] for state in states]) for part in parts}


def _split(batch: State) -> list[State]:
    """Each sequence's state. They are copies, since a view would keep the whole batch in memory."""
    rows = zip(*(map(Tensor.clone, tensor.split(1)) for tensor in batch.values()), strict=True)
    return [dict(zip(batch, row, strict=True)) for row in rows]
