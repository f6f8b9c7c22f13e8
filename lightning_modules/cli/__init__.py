"""The commands `lightning fit`, `validate` and `test`, and `envhub preflight`."""
