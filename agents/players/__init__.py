"""Players, which choose actions: a model, the environment's expert, or chance."""
