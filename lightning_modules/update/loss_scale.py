"""Loss scaling, for training in float16.

torch's `GradScaler` skips a step whose gradient overflows. Here that step may be an iteration's
only one, so the learner repeats its passes instead.
"""

from dataclasses import dataclass

_STEPS_TO_GROW = 200


@dataclass
class LossScale:
    """The factor on the loss, without which small gradients would round to 0 in float16.

    Attributes:
        value: The factor. It is a power of 2, so dividing the gradient by it loses nothing.
        steps: Optimizer steps since it last changed.
    """

    value: float = 2.0**16
    steps: int = 0

    def lower(self) -> bool:
        """Halve the factor after an overflow. At 1, it is not the cause, and this returns false."""
        if self.value <= 1:
            return False
        self.value /= 2
        self.steps = 0
        return True

    def count_step(self) -> None:
        """Note a step without an overflow. After enough of them, double the factor."""
        self.steps += 1
        if self.steps == _STEPS_TO_GROW:
            self.value = min(2 * self.value, 2.0**24)
            self.steps = 0
