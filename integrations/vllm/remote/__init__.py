"""The trainer's side of sampling on servers."""
