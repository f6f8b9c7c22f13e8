"""The server that `envhub serve-vllm` starts."""
