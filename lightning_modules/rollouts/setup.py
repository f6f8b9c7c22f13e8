"""How a run's policy plays: its agent, in its workflow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from envhub.agents import Agent, EnvPool, EnvWorkflow, ModelPlayer, Player, Sampler
from envhub.agents.workflows.multi_agent import default_workflow

MakeWorkflow = Callable[[EnvPool, Player], EnvWorkflow]


@dataclass(frozen=True)
class RolloutSetup:
    """An agent and its workflow.

    Attributes:
        plain: Play as a validation does, without search or branching, and against fixed opponents.
        earlier: Samplers of the policy's snapshots, by version.
    """

    agent: Agent
    workflow: MakeWorkflow | None = None
    plain: bool = False
    earlier: Mapping[int, Sampler] = field(default_factory=dict)

    def for_validation(self, temperature: float | None, workflow: MakeWorkflow | None) -> Self:
        agent = self.agent if temperature is None else replace(self.agent, temperature=temperature)
        return type(self)(agent, workflow or self.workflow, plain=not workflow)

    def workflows(self, envs: Mapping[str, EnvPool], sampler: Sampler) -> dict[str, EnvWorkflow]:
        player = ModelPlayer(sampler, self.agent, self.earlier)
        make = self.workflow or default_workflow
        workflows = {name: make(pool, player) for name, pool in envs.items()}
        return {name: w.for_validation() if self.plain else w for name, w in workflows.items()}
