"""Advantage estimators and losses. They are pure functions of tensors, and need no Lightning."""
