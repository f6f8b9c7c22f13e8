"""Methods that vLLM mixes into each of its workers, for loading new weights."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor

from envhub.errors import describe
from envhub.integrations.vllm.internals import (
    abort_nccl,
    drop_half_read_layers,
    hide_false_alarms,
    refresh_tied_head,
)
from envhub.integrations.vllm.threads import start_on

_log = logging.getLogger(__name__)


class WeightLoader:
    """A `worker_extension_cls`, whose methods are called through `collective_rpc`.

    The NCCL methods wrap vLLM's own, which would wait forever for a trainer that has gone.
    """

    _envhub_is_midway = False

    def envhub_try(self, method: str, *args: Any) -> str | None:
        """Call a method, and return its error. If it raised, vLLM would not await other workers."""
        try:
            getattr(self, method)(*args)
        except Exception as error:
            _log.exception("%s failed", method)
            return describe(error)
        return None

    def envhub_load(self: Any, weights: Iterable[tuple[str, Tensor]]) -> None:
        self._envhub_start()
        self.reload_weights(weights_iterator=weights)
        self._envhub_end()

    def envhub_load_folder(self, folder: str) -> None:
        self.envhub_load(_read(Path(folder)))

    def envhub_nccl_join(self: Any, init_info: dict[str, Any], seconds: float) -> None:
        start_on(self.device, lambda: self.init_weight_transfer_engine(init_info)).result(seconds)

    def envhub_nccl_begin(self: Any) -> None:
        self._envhub_start()
        self.start_weight_update()

    def envhub_nccl_receive(self: Any, update_info: dict[str, Any], seconds: float) -> None:
        is_late = threading.Event()

        def give_up() -> None:
            is_late.set()
            abort_nccl(self)

        watchdog = threading.Timer(seconds, give_up)
        watchdog.start()
        try:
            self.update_weights(update_info)
        finally:
            watchdog.cancel()
            watchdog.join()
        if is_late.is_set():  # an aborted broadcast returns as if it had filled its tensor
            raise TimeoutError(f"the weights did not arrive within {seconds:g} s")

    def envhub_nccl_finish(self: Any) -> None:
        self.finish_weight_update()
        self._envhub_end()

    def _envhub_start(self: Any) -> None:
        """Prepare for a load, and clear away what one that never ended has left."""
        hide_false_alarms(self)
        if self._envhub_is_midway:
            with suppress(Exception):  # it raises if no transfer is open, or if weights are missing
                self.finish_weight_update()
            drop_half_read_layers(self)
        self._envhub_is_midway = True

    def _envhub_end(self) -> None:
        refresh_tied_head(self)
        self._envhub_is_midway = False


def _read(folder: Path) -> Iterator[tuple[str, Tensor]]:
    for path in sorted(folder.iterdir(), key=lambda path: int(path.stem)):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 (it is no dict)
                yield name, file.get_tensor(name)
