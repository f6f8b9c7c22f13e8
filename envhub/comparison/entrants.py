"""Who takes part in a comparison, and the checks that come before the first of them plays."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from envhub.agents import Agent, EnvPool, ModelPlayer, PromptTooLong, RandomPlayer, Request
from envhub.agents.hosted.workflow import HostingWorkflow
from envhub.agents.sampling.event_loops import run_to_end
from envhub.agents.sampling.sampler import TEST_PROMPT
from envhub.comparison.checkpoints import Checkpoint, checkpoints_at, find_checkpoints
from envhub.comparison.players import naming, settings_by_player
from envhub.errors import ConfigError, Failure, Fault
from envhub.integrations.evaluation import reuse
from envhub.integrations.evaluation.reports.results import EvaluationPlan
from envhub.integrations.evaluation.settings import CompareSettings
from envhub.integrations.evaluation.splits import open_split
from envhub.integrations.saved_settings import SavedSettings
from envhub.integrations.settings.checking import SettingError
from envhub.integrations.settings.groups import PromptSettings
from envhub.integrations.settings.player_setup import PlayerSetup
from envhub.io.urls import parse_url, without_secrets


@dataclass(frozen=True)
class Entrant:
    """A checkpoint or a script, with all the settings by which it plays.

    Attributes:
        player: The name of the player that it comes from, if `players` gave it.
        saved: The saved settings that it follows, which may be another model's.
    """

    checkpoint: Checkpoint
    settings: CompareSettings
    player: str | None = None
    saved: SavedSettings | None = None
    env: str | None = None

    @property
    def setup(self) -> PlayerSetup:
        return PlayerSetup(self.settings, self.saved, self.env, is_evaluation=True)

    @property
    def is_local(self) -> bool:
        return not (self.settings.player or self.settings.endpoint)

    def with_tasks_of(self, shared: CompareSettings) -> Self:
        """The same with the split and the number of tasks that all have settled on."""
        update = {"split": shared.split, "tasks": shared.tasks}
        return replace(self, settings=self.settings.model_copy(update=update))

    def digest(self, tasks: object, finished: int) -> str:
        """The name of its results. Players with different keys may reach different models."""
        model = self.checkpoint.model
        weights = self.checkpoint.weights
        key = [self.settings.api_key_env] if self.player and self.settings.api_key_env else []
        return reuse.results_digest(
            self.settings, self.setup, model, weights, tasks, finished, *key
        )

    def own_flags(self, shared: Collection[str]) -> dict[str, Any]:
        """Who plays, and its flags other than the `shared`, as a report may show them."""
        settings = self.settings
        endpoint = settings.endpoint and without_secrets(parse_url(settings.endpoint, "a URL"))
        who = {"--player": settings.player, "--model": settings.model, "--endpoint": endpoint}
        flags = {flag: value for flag, value in who.items() if value}
        flags |= reuse.without_secrets(reuse.flags_in_effect(settings))
        return {flag: value for flag, value in flags.items() if flag not in shared}

    def check(self, envs: EnvPool, shared: CompareSettings) -> None:
        """Raise for any mistake in its settings that shows without loading a model."""
        settings = self.settings
        setup = self.setup
        agent = Agent(**setup.agent_arguments())
        workflow = setup.workflow_maker(envs)(envs, RandomPlayer())
        if not self.is_local:
            setup.make_workflow(envs)
        if settings.endpoint and (agent.constrain or agent.max_prompt_tokens):
            setting = "constrain" if agent.constrain else "max_prompt_tokens"
            raise SettingError(f"`{setting}` needs a local model: an endpoint hides its tokens")
        if not isinstance(workflow, HostingWorkflow):
            return
        kind = type(workflow).__name__
        if settings.player:
            advice = ": give it `workflow: null`" if self.player else ""
            raise ConfigError(f"{kind} needs a model, and the player is a script{advice}")
        for name, value in settings.chosen(PromptSettings).items():
            if value != getattr(shared, name):
                raise SettingError(
                    f"`{name}` has no effect, as an agent of {kind} makes its prompts"
                )

    def try_endpoint(self) -> None:
        """Raise if a named player's endpoint is not there, or refuses its key or its model."""
        if not (self.player and self.settings.endpoint):
            return
        player = self.setup.make_player()
        assert isinstance(player, ModelPlayer)
        request = Request(messages=TEST_PROMPT, **player.agent.sampling)
        with naming(self.player), suppress(Failure, Fault, PromptTooLong):
            run_to_end(player.sampler.sample(request))


def find_entrants(shared: CompareSettings) -> list[Entrant]:
    """Each entrant in order, with the saved settings that it follows.

    A model with no saved settings, such as the model before training, borrows another's.
    """
    found = _of_checkpoints(shared) if shared.players is None else _of_players(shared)
    lenders = [entrant.saved for entrant in found if entrant.saved]
    lender = min(lenders, key=lambda saved: saved.following != "all", default=None)
    entrants = []
    for entrant in found:
        saved = entrant.saved or (lender and _borrowed(lender, entrant))
        with naming(entrant.player):
            setup = PlayerSetup(entrant.settings, saved, shared.env).with_env()
            entrants.append(replace(entrant, saved=saved, env=setup.env))
    for setup in {ascii(e.setup.saved_in_force()): e.setup for e in entrants}.values():
        setup.announce_saved()
    return entrants


def common_plan(
    shared: CompareSettings, entrants: Sequence[Entrant]
) -> tuple[EnvPool, EvaluationPlan]:
    """The first entrant's pool, closed, and the plan that all entrants must share."""
    first, *others = setups = [entrant.setup for entrant in entrants]
    if any(setup.env != first.env for setup in others):
        raise ConfigError("the checkpoints were trained on different environments: name one")
    with open_split(shared.split, setups) as envs:
        plan = shared.plan(envs)
        for entrant in entrants:  # before the folder's index points to new results
            with naming(entrant.player):
                entrant.check(envs, shared)
    expected = first.env_arguments()
    for setup in others:
        actual = setup.env_arguments()
        differing = sorted(n for n in {*expected, *actual} if expected.get(n) != actual.get(n))
        if not differing:
            continue
        with setup.open_pool(envs.split) as other:
            is_same = shared.plan(other).tasks == plan.tasks
        if not is_same or other.tasks_digest != envs.tasks_digest or "data_dir" in differing:
            raise SettingError(
                "the checkpoints were trained on different tasks, but must be compared on the "
                f"same tasks: give {', '.join(differing)}, or add `saved_settings` agent"
            )
    return envs, plan


def shared_flags(entrants: Sequence[Entrant]) -> dict[str, Any]:
    """The flags that all entrants have in common, as a report may show them."""
    first, *others = (reuse.flags_in_effect(entrant.settings) for entrant in entrants)
    common = {f: value for f, value in first.items() if all(o.get(f) == value for o in others)}
    return reuse.without_secrets(common)


def _of_checkpoints(shared: CompareSettings) -> list[Entrant]:
    if shared.player:
        return [Entrant(Checkpoint(shared.player, None), shared)]
    arguments = shared.checkpoints or [str(shared.model)]
    checkpoints = find_checkpoints(arguments, at_endpoint=bool(shared.endpoint))
    return [_of_model(checkpoint, shared, None) for checkpoint in checkpoints]


def _of_players(shared: CompareSettings) -> list[Entrant]:
    entrants: dict[str, Entrant] = {}
    for name, settings in settings_by_player(shared).items():
        with naming(name):
            if settings.model is None:
                own = [Entrant(Checkpoint(name, None), settings, name)]
            else:
                checkpoints = checkpoints_at(settings.model, name, bool(settings.endpoint))
                own = [_of_model(checkpoint, settings, name) for checkpoint in checkpoints]
            for entrant in own:
                if entrants.setdefault(entrant.checkpoint.name, entrant) is not entrant:
                    raise ConfigError(f"the name {entrant.checkpoint.name!r} is taken")
    return list(entrants.values())


def _of_model(checkpoint: Checkpoint, settings: CompareSettings, player: str | None) -> Entrant:
    settings = settings.model_copy(update={"model": checkpoint.model})
    return Entrant(checkpoint, settings, player, settings.find_saved(checkpoint.model))


def _borrowed(saved: SavedSettings, entrant: Entrant) -> SavedSettings:
    """Another model's saved settings. A script or an endpoint takes only their environment."""
    if entrant.is_local and entrant.settings.saved_settings != "none":
        return saved
    of_env = replace(saved.settings, agent={}, val_temperature=None, workflow=None)
    return replace(saved, settings=of_env)
