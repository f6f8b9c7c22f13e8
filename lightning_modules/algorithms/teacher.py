"""On-policy distillation: a teacher's verdict on each token that the student sampled."""

from dataclasses import KW_ONLY, dataclass

from torch import Tensor

from envhub.validation import NonNegativeFloat, PositiveFloat, validated


@dataclass(frozen=True)
@validated
class Teacher:
    """A frozen model that the policy learns to imitate, on the policy's own episodes.

    A token's advantage is the teacher's log-prob minus the policy's. Its policy gradient descends
    the reverse KL divergence, KL(policy, teacher), at that token.

    Attributes:
        model: A name or a folder. The model must have the policy's tokenizer.
        weight: The weight of the teacher's advantages. At 0, the KL divergence is only measured.
        reward_weight: The weight of the estimator's advantages. 0 is pure distillation.
        temperature: The teacher's temperature. By default, the one that the policy sampled at.
        clip: The largest difference of log-probs that counts, in either direction; null for any.
    """

    model: str
    _: KW_ONLY
    weight: NonNegativeFloat = 1.0
    reward_weight: NonNegativeFloat = 1.0
    temperature: PositiveFloat | None = None
    clip: PositiveFloat | None = None

    def advantages(self, from_rewards: Tensor, teacher: Tensor, student: Tensor) -> Tensor:
        """Each token's advantage, given the estimator's, and the two models' log-probs."""
        differences = teacher - student
        if self.clip:
            differences = differences.clamp(-self.clip, self.clip)
        return self.reward_weight * from_rewards + self.weight * differences
