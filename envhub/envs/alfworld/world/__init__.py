"""The rules of ALFWorld's games: state, commands, replies and the expert."""
