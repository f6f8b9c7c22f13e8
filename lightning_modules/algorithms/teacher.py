"""On-policy distillation: a teacher's verdict on each token that the student sampled."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from torch import Tensor

from envhub.errors import ConfigError
from envhub.io.urls import parse_url
from envhub.validation import NonNegativeFloat, PositiveFloat, validated


@dataclass(frozen=True)
@validated
class Teacher:
    """A frozen model that the policy learns to imitate, on the policy's own episodes.

    A token's advantage is the teacher's log-prob minus the policy's. Its policy gradient descends
    the reverse KL divergence, KL(policy, teacher), at that token.

    Attributes:
        model: A name or a folder, or with `url` the server's name for the model, if it has
            several. The model must have the policy's tokenizer.
        weight: The weight of the teacher's advantages. At 0, the KL divergence is only measured.
        reward_weight: The weight of the estimator's advantages. 0 is pure distillation.
        temperature: The teacher's temperature. By default, the one that the policy sampled at.
        clip: The largest difference of log-probs that counts, in either direction; null for any.
        url: The vLLM server that runs the teacher. By default, each rank loads it.
        api_key_env: The environment variable that holds the server's key.
        timeout: Seconds to wait for one answer from the server.
    """

    model: str | None = None
    _: KW_ONLY
    weight: NonNegativeFloat = 1.0
    reward_weight: NonNegativeFloat = 1.0
    temperature: PositiveFloat | None = None
    clip: PositiveFloat | None = None
    url: str | None = None
    api_key_env: str | None = None
    timeout: PositiveFloat = 600.0

    def __post_init__(self) -> None:
        if self.url is not None:
            url = parse_url(self.url, "teacher.url looks like http://127.0.0.1:8000")
            if url.userinfo or url.query:
                raise ConfigError("teacher.url takes no login or query: set teacher.api_key_env")
        elif not self.model:
            raise ConfigError("teacher needs a model, or the url of a vLLM server")
        elif self.api_key_env is not None:
            raise ConfigError("teacher.api_key_env is for a server: set teacher.url")

    @staticmethod
    def settings_for(name: str) -> dict[str, Any]:
        """The settings that `teacher: NAME` stands for, where NAME is a model or a server."""
        is_server = name.startswith(("http://", "https://"))
        return {"model": None, "url": name} if is_server else {"model": name, "url": None}

    @property
    def local_model(self) -> str | None:
        """The model to load, unless a server runs it."""
        return None if self.url else self.model

    def check_free_replies(self, sampled_at: float) -> None:
        """Refuse a temperature at which a server can't score a reply that has no constraint."""
        temperature = self.temperature or sampled_at
        if self.url and temperature != 1:
            raise ConfigError(
                f"a teacher on a server scores free replies at temperature 1, not {temperature:g}: "
                "set teacher.temperature to 1, or leave out teacher.url to load the teacher here"
            )

    def advantages(self, from_rewards: Tensor, teacher: Tensor, student: Tensor) -> Tensor:
        """Each token's advantage, given the estimator's, and the two models' log-probs."""
        differences = teacher - student
        if self.clip:
            differences = differences.clamp(-self.clip, self.clip)
        return self.reward_weight * from_rewards + self.weight * differences
