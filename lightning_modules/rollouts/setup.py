"""How a run's policy plays: its agent, in its workflow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from envhub.agents.players.player import ModelPlayer, Player
from envhub.agents.prompting.agent import Agent
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.sampling.sampler import Sampler
from envhub.agents.workflows.env_workflows import EnvWorkflow
from envhub.agents.workflows.multi_agent import usual_workflow
from envhub.errors import check_range

MakeWorkflow = Callable[[EnvPool, Player], EnvWorkflow]


@dataclass(frozen=True)
class RolloutSetup:
    """Without `as_given`, the workflow has no search or branching, and only fixed opponents."""

    agent: Agent
    workflow: MakeWorkflow | None = None
    as_given: bool = True
    earlier: Mapping[int, Sampler] = field(default_factory=dict)

    def for_validation(self, temperature: float | None, workflow: MakeWorkflow | None) -> Self:
        agent = self.agent
        if temperature is not None:
            check_range("val_temperature", temperature)
            agent = replace(agent, temperature=temperature)
        return type(self)(agent, workflow or self.workflow, as_given=bool(workflow))

    def workflows(self, envs: Mapping[str, EnvPool], sampler: Sampler) -> dict[str, EnvWorkflow]:
        player = ModelPlayer(sampler, self.agent, self.earlier)
        made = {n: (self.workflow or usual_workflow)(pool, player) for n, pool in envs.items()}
        return {name: one if self.as_given else one.for_validation() for name, one in made.items()}
