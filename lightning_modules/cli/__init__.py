"""Training from a config: `lightning fit`, `validate`, `test` and `envhub preflight`."""
