"""The immutable records of episodes, which every other package shares, and their JSON form."""
