"""From messages and images to a model's token ids and pixel inputs."""
