"""Collective calls among the ranks of a run, which take the same steps and divide the work."""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch import distributed as dist

from envhub import errors

T = TypeVar("T")

# A rank waits here for the others' episodes, however slow. One that dies ends the wait at once.
_TIMEOUT = timedelta(days=1)
_COMPRESS_LEVEL = 1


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
        reports = [_decode(data) for data in self.swap_bytes([_encode(report)] * self.count)]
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

    def together(self, work: Callable[[], T]) -> T:
        """This rank's own result of `work`, which is not sent. If one rank raises, all do."""
        results = list[T]()
        self.each(lambda: results.append(work()))
        return results[0]

    def on_first(self, work: Callable[[], T]) -> T | None:
        """The result of `work` on the first rank, which alone runs it. The others get None."""
        return self.together(lambda: work() if self.is_first else None)

    def each_share(self, work: Callable[[], T]) -> list[T]:
        """Every share's result of `work`, from the rank that leads the share."""
        return list(dict(zip(self.shares, self.each(work), strict=True)).values())

    def broadcast(self, tensor: Tensor) -> Tensor:
        """Overwrite `tensor` with the first rank's."""
        if self.count > 1 and tensor.numel():
            dist.broadcast(tensor, 0)
        return tensor

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all ranks, in place."""
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def sum_shares(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` in place, with one term for each share."""
        return self.sum(tensor if self.leads_share else tensor.zero_())

    def swap(self, messages: Sequence[Any]) -> list[Any]:
        """Send each rank its item of `messages`, as JSON. Returns what each sent to this rank."""
        if self.count == 1:
            return list(messages)
        return [_decode(data) for data in self.swap_bytes([*map(_encode, messages)])]

    def swap_bytes(self, messages: Sequence[bytes]) -> list[bytes]:
        """`swap`, for bytes. torch's calls for objects would unpickle what a network sends."""
        if self.count == 1:
            return list(messages)
        sent_sizes = [len(message) for message in messages]
        sizes = torch.zeros(self.count, dtype=torch.long)
        dist.all_to_all_single(sizes, torch.tensor(sent_sizes), group=self._group)
        sent = torch.from_numpy(np.frombuffer(bytearray().join(messages), np.uint8))
        received = torch.empty(int(sizes.sum()), dtype=torch.uint8)
        dist.all_to_all_single(received, sent, sizes.tolist(), sent_sizes, self._group)
        return [part.numpy().tobytes() for part in received.split(sizes.tolist())]


def _encode(value: object) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode(), _COMPRESS_LEVEL)


def _decode(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))
