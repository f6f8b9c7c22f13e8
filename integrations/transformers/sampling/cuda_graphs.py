"""CUDA graphs, which launch all the kernels of a forward pass at once.

In a step of decoding, Python takes several times as long to launch the kernels as they take to run.
"""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

_CALLS_BEFORE_RECORDING = 2  # recording takes as long as a few calls, so rare shapes go without

_Shapes = tuple[torch.Size, ...]


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    output: Tensor


class CUDAGraphs:
    """Runs one function of tensors, and records a graph for each shape of them that recurs.

    A graph holds the addresses of all other tensors that the function uses, so call `clear` before
    one of them is replaced. On other devices than CUDA's, the function is simply called.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.clear()

    def clear(self) -> None:
        self._recordings: dict[_Shapes, _Recording] = {}
        self._calls = Counter[_Shapes]()

    def run(self, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
        """The function's result, which the next run may overwrite. It may be called twice."""
        shapes = tuple(tensor.shape for tensor in inputs)
        self._calls[shapes] += 1
        if self._stream and self._calls[shapes] == _CALLS_BEFORE_RECORDING + 1:
            self._record(shapes, function, inputs)
        if shapes not in self._recordings:
            return function(*(tensor.to(self._device) for tensor in inputs))
        graph, recorded_inputs, output = self._recordings[shapes]
        for recorded, tensor in zip(recorded_inputs, inputs, strict=True):
            recorded.copy_(tensor)
        graph.replay()
        return output

    def _record(
        self, shapes: _Shapes, function: Callable[..., Tensor], inputs: Sequence[Tensor]
    ) -> None:
        with torch.inference_mode(False):  # or only validation could write to them
            inputs = [tensor.to(self._device) for tensor in inputs]
        if not self._recordings and self._waits_for_gpu(function, inputs):
            self._stream = None
            return
        pool = next((other.graph.pool() for other in self._recordings.values()), None)
        graph = torch.cuda.CUDAGraph()
        with _no_garbage_collection(), torch.cuda.graph(graph, pool, self._stream, "thread_local"):
            output = function(*inputs)
        self._recordings[shapes] = _Recording(graph, inputs, output)

    def _waits_for_gpu(self, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> bool:
        """Whether it reads a result in Python, as some models' routers do. No graph can do that.

        This call also lets the libraries set up the stream, which they can't do while it records.
        """
        torch.cuda.synchronize(self._device)
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self._stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.synchronize(self._device)
        return any("called a synchronizing" in str(warning.message) for warning in caught)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Freeing another sampler's graph would spoil the one that is being recorded."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
