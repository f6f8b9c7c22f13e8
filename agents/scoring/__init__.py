"""Rewards, judges, and the summaries of many episodes."""
