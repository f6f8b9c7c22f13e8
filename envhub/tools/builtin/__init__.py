"""The tools that come with EnvHub."""
