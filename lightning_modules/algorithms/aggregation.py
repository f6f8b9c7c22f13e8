"""How the tokens' losses add up to the loss of one optimiser step."""

from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from envhub.errors import ConfigError, check_choice, check_count

Mode = Literal["token_mean", "seq_mean_token_mean", "seq_mean_token_sum", "constant"]
Unit = Literal["episode", "turn"]


@dataclass(frozen=True, kw_only=True)
class Aggregation:
    """Counts cover a whole step, so the gradient is the same however its tokens are packed.

    Args:
        mode: The mean over tokens; the mean over sequences of their tokens' mean, or of their sum;
            or that last one divided by a `constant`. By default, the usual one for the loss.
        sequence: Whether a sequence is an `episode` or a `turn`: here, in GSPO and in importance
            weights.
        max_length: The constant.
    """

    mode: Mode | None = None
    sequence: Unit = "episode"
    max_length: int | None = None

    def __post_init__(self) -> None:
        check_choice("aggregation.mode", self.mode, (*get_args(Mode), None))
        check_choice("aggregation.sequence", self.sequence, get_args(Unit))
        if (self.max_length is None) == (self.mode == "constant"):
            raise ConfigError("aggregation.max_length goes with mode: constant, which needs it")
        if self.max_length is not None:
            check_count("aggregation.max_length", self.max_length)

    def weights(self, sequences: Tensor) -> Tensor:
        """Each token's weight, given the number of its sequence."""
        _, which, lengths = sequences.unique(return_inverse=True, return_counts=True)
        ones = torch.ones(len(sequences), device=sequences.device)
        if self.mode in ("token_mean", None):
            return ones / len(sequences)
        if self.mode == "seq_mean_token_mean":
            return ones / (len(lengths) * lengths[which])  # type: ignore[no-any-return]
        return ones / (len(lengths) * (self.max_length or 1))


def sequence_sums(values: Tensor, sequences: Tensor) -> Tensor:
    """For each token, the sum of `values` over its sequence."""
    return values.new_zeros(int(sequences.max()) + 1).index_add(0, sequences, values)[sequences]
