"""Collective calls among the ranks of a run, which take the same steps and divide the work."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from envhub import errors

T = TypeVar("T")

# A rank waits here for the others' episodes, however slow. One that dies ends the wait at once.
_TIMEOUT = timedelta(days=1)


@dataclass
class Ranks:
    """This process's view of all ranks. Every rank must make the same calls in the same order.

    Attributes:
        index: This process's global rank.
        count: The world size.
        failed_together: Whether all ranks raised the same error, so that only the first reports it.
        shares: For each rank, which share of a step's packs it runs. Ranks that divide one pass
            among them have the same share. By default, every rank has a share of its own.
    """

    index: int = 0
    count: int = 1
    failed_together: bool = False
    shares: Sequence[int] = ()
    _group: Any = None

    def __post_init__(self) -> None:
        self.shares = self.shares or range(self.count)

    @classmethod
    def join(cls) -> Self:
        """The ranks of torch's default process group."""
        group = dist.new_group(backend="gloo", timeout=_TIMEOUT)
        return cls(dist.get_rank(), dist.get_world_size(), _group=group)

    @property
    def is_joined(self) -> bool:
        """Whether a strategy has set up a process group, if only for one rank."""
        return self._group is not None

    @property
    def is_first(self) -> bool:
        return self.index == 0

    @property
    def share(self) -> int:
        """This rank's data-parallel index."""
        return self.shares[self.index]

    @property
    def share_count(self) -> int:
        """The data-parallel size."""
        return max(self.shares) + 1

    @property
    def leads_share(self) -> bool:
        """Whether this rank reports its share's results. It is the last, as in a pipeline."""
        return self.share not in self.shares[self.index + 1 :]

    def each(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result of `work`, which must be JSON data. If one rank raises, all do."""
        if self.count == 1:
            return [work()]
        failure: BaseException | None = None
        try:
            report: dict[str, Any] = {"result": work()}
        except (errors.EnvHubError, KeyboardInterrupt) as error:
            failure = error
            report = {"error": type(error).__name__, "message": str(error)}
        reports = [json.loads(text) for text in self._all_gather(json.dumps(report).encode())]
        if all("result" in report for report in reports):
            return [report["result"] for report in reports]
        self.failed_together = True
        for report in reports:  # an error wins over an interrupt, after which the run is saved
            if report.get("error") not in (None, "KeyboardInterrupt"):
                error_class = getattr(errors, report["error"], errors.EnvHubError)
                raise error_class(report["message"]) from failure
        raise KeyboardInterrupt

    def first(self, work: Callable[[], T]) -> T:
        """The result of `work` on the first rank, which alone runs it."""
        return self.each(lambda: work() if self.is_first else None)[0]  # type: ignore[return-value]

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all ranks, in place."""
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def sum_shares(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` in place, with one term for each share."""
        return self.sum(tensor if self.leads_share else tensor.zero_())

    def _all_gather(self, data: bytes) -> list[bytes]:
        """Every rank's `data`. torch's `all_gather_object` would unpickle what a network sends."""
        sizes = torch.zeros(self.count, dtype=torch.long)
        sizes[self.index] = len(data)
        dist.all_reduce(sizes, group=self._group)
        messages = []
        for index, size in enumerate(sizes.tolist()):
            message = bytearray(data if index == self.index else size)
            dist.broadcast(torch.frombuffer(message, dtype=torch.uint8), index, self._group)
            messages.append(bytes(message))
        return messages
