"""The processes of one run. All follow the same steps, and share out only the heavy work."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from envhub import errors

T = TypeVar("T")

# A rank waits here for the others' episodes, however slow. One that dies ends the wait at once.
_PATIENCE = timedelta(days=1)


@dataclass
class Ranks:
    """This process's place among them. Every rank must make the same calls in the same order.

    Attributes:
        failed_together: Whether all ranks have raised one error, which only the first need report.
    """

    index: int = 0
    count: int = 1
    failed_together: bool = False
    _group: Any = None

    @classmethod
    def join(cls) -> Self:
        """Those of torch's default process group."""
        group = dist.new_group(backend="gloo", timeout=_PATIENCE)
        return cls(dist.get_rank(), dist.get_world_size(), _group=group)

    @property
    def is_joined(self) -> bool:
        """Whether a strategy has set up a process group, if only for one rank."""
        return self._group is not None

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def each(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result, which must be JSON data. If one is stopped or fails, all are."""
        if self.count == 1:
            return [work()]
        failure: BaseException | None = None
        try:
            report: dict[str, Any] = {"result": work()}
        except (errors.EnvHubError, KeyboardInterrupt) as error:
            failure = error
            report = {"error": type(error).__name__, "message": str(error)}
        reports = [json.loads(text) for text in self._exchange(json.dumps(report).encode())]
        # An error goes before a stop, which would take the run for whole and save it.
        failed = sorted((r for r in reports if "error" in r), key=_is_a_stop)
        if not failed:
            return [report["result"] for report in reports]
        self.failed_together = True
        if _is_a_stop(failed[0]):
            raise KeyboardInterrupt
        kind = getattr(errors, failed[0]["error"], errors.EnvHubError)
        raise kind(failed[0]["message"]) from failure

    def first(self, work: Callable[[], T]) -> T:
        """The result of `work` on the first rank, which alone does it."""
        return self.each(lambda: work() if self.is_first else None)[0]  # type: ignore[return-value]

    def sum(self, tensor: Tensor) -> Tensor:
        """Over all ranks, in place."""
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def _exchange(self, data: bytes) -> list[bytes]:
        """torch's own `all_gather_object` would unpickle what the network sends."""
        sizes = torch.zeros(self.count, dtype=torch.long)
        sizes[self.index] = len(data)
        dist.all_reduce(sizes, group=self._group)
        messages = []
        for index, size in enumerate(sizes.tolist()):
            message = bytearray(data if index == self.index else size)
            dist.broadcast(torch.frombuffer(message, dtype=torch.uint8), index, self._group)
            messages.append(bytes(message))
        return messages


def _is_a_stop(report: dict[str, Any]) -> bool:
    return bool(report["error"] == "KeyboardInterrupt")
