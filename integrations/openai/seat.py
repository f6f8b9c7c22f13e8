"""An endpoint as an opponent in a game."""

from dataclasses import replace

from envhub.agents.players.player import ModelPlayer, Player
from envhub.agents.prompting.agent import Agent
from envhub.agents.sampling.sampler import check_sampling
from envhub.integrations.openai.sampler import OpenAISampler


class EndpointSeat:
    """A seat's player: a model behind a chat endpoint, prompted as the policy is, unconstrained.

    Args:
        base_url: Such as `http://127.0.0.1:8000/v1`.
        model: The model's name at that endpoint.
        max_tokens: The limit on its replies. By default, the endpoint's.
        temperature: By default, the endpoint's.
        api_key: As for `OpenAISampler`.
        api_key_env: In place of `api_key`, the name of the variable that holds it.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
    ) -> None:
        check_sampling(max_tokens, temperature)
        self.model = model
        self._max_tokens = max_tokens
        self._temperature = temperature
        self._sampler = OpenAISampler(base_url, model, api_key=api_key, api_key_env=api_key_env)

    def player_beside(self, policy: Player) -> Player:
        agent = policy.agent if isinstance(policy, ModelPlayer) else Agent()
        if agent.constrain:  # its prompts then need not have said what a reply can be
            agent = replace(agent, system_prompt=None, turn_prompt=None, constrain=False)
        agent = replace(
            agent,
            max_tokens=self._max_tokens,
            temperature=self._temperature,
            max_prompt_tokens=None,
        )
        return ModelPlayer(self._sampler, agent)
