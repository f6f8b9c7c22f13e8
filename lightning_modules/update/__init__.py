"""From a batch to new weights: the objective, the optimizer step and the schedule."""
