"""How a model is prompted: the agent, its reply formats and its memory."""
