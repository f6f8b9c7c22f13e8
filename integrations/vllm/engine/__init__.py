"""The parts that vLLM loads into its engine and its workers."""
