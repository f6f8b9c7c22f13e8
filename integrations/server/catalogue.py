"""The environments that a server offers. A request names one of these, and never what to import."""

import asyncio
from collections.abc import Callable, Sequence

from envhub.agents import EnvPool
from envhub.contract import Split
from envhub.errors import ConfigError, suggestion
from envhub.integrations.server.responses import RequestError


class ServedEnvs:
    """Environment pools, named by id without namespace or module. A split opens on first use."""

    def __init__(self, ids: Sequence[str], open_pool: Callable[[str, str], EnvPool]) -> None:
        self.ids = {env.rpartition(":")[2].rpartition("/")[2]: env for env in ids}
        if len(self.ids) < len(set(ids)):
            raise ConfigError("two of the environments differ only in their namespace or module")
        self._open = open_pool
        self._opening = asyncio.Lock()
        self._pools: dict[tuple[str, str], EnvPool] = {}

    def check(self) -> None:
        """Open every environment, so that a wrong argument is reported at the start."""
        self._pools |= {(name, "train"): self._open(env, "train") for name, env in self.ids.items()}

    def name(self, wanted: str | None) -> str:
        """The served name that a request means. None stands for the first environment."""
        name = next(iter(self.ids), "") if wanted is None else wanted.rpartition("/")[2]
        if name not in self.ids:
            hint = suggestion(name[:100], self.ids)
            raise RequestError(404, f"{name!r:.100} is not served.{hint} See /envs", "not_found")
        return name

    async def pool(self, name: str | None, split: Split) -> EnvPool:
        name = self.name(name)
        key = (name, split)
        if key not in self._pools:
            async with self._opening:
                if key not in self._pools:
                    self._pools[key] = await asyncio.to_thread(self._open, self.ids[name], split)
        return self._pools[key]

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()
