"""Sums and means over tokens and sequences."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from envhub.errors import ConfigError
from envhub.validation import PositiveInt, validated

Mode = Literal["token_mean", "seq_mean_token_mean", "seq_mean_token_sum", "constant"]
Unit = Literal["episode", "turn"]


@dataclass(frozen=True, kw_only=True)
@validated
class Aggregation:
    """How the tokens' losses combine into the loss of one optimizer step.

    Tokens and sequences are counted over the whole step, so packing does not change the gradient.

    Attributes:
        mode: The mean over tokens; the mean over sequences of their tokens' mean, or of their sum;
            or that last one divided by a `constant`. By default, the loss's `usual_aggregation`.
        sequence: Whether a sequence is an `episode` or a `turn`. GSPO and importance weights
            follow this setting too.
        max_length: The divisor in the mode `constant`.
    """

    mode: Mode | None = None
    sequence: Unit = "episode"
    max_length: PositiveInt | None = None

    def __post_init__(self) -> None:
        if (self.max_length is None) == (self.mode == "constant"):
            raise ConfigError("set aggregation.max_length with mode: constant, and only then")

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
